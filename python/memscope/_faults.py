"""What to do when our code fails, or is misused, on a thread that belongs to the job.

Code that runs in the job uses these functions or `_core.attempt`, and no `except` of its own. That
would also catch what a signal handler or another thread raises meanwhile: a TimeoutError, for one,
is an OSError. src/python/job/guard.h says how the two are told apart.
"""

import functools
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from memscope import _core

_Result = TypeVar("_Result")
_Kinds = type[Exception] | tuple[type[Exception], ...]

_MAX_WARNINGS = 100  # A label built from a counter would otherwise warn for a week.
_warned: set[str] = set()


def catch(
    kinds: _Kinds,
    on_failure: Callable[[Any], _Result],
    function: Callable[..., _Result],
    *arguments: object,
) -> _Result:
    """Call `function`. If it fails with one of `kinds`, return `on_failure(error)` instead."""

    def handle(error: Exception) -> _Result:
        if not isinstance(error, kinds):
            raise error
        return on_failure(error)

    result: _Result = _core.attempt(handle, function, *arguments)
    return result


def write(stream: Any, text: str) -> None:
    """Write and flush. Does nothing if the stream is None or closed, or if nobody reads it."""

    def write_and_flush() -> None:
        stream.write(text)
        stream.flush()

    if stream is not None:
        _core.attempt(None, write_and_flush)


def warn(message: str, topic: str | None = None) -> None:
    """Warn once for each topic. This avoids `warnings`, which the job may turn into errors."""
    topic = topic or message
    if topic in _warned or len(_warned) >= _MAX_WARNINGS:
        return
    _warned.add(topic)
    write(sys.stderr, f"memscope: Warning: {message}\n")


def _report(what: str, error: Exception) -> None:
    if os.environ.get("MEMSCOPE_DEBUG") and what not in _warned:
        traceback.print_exception(error)
    reason = traceback.format_exception_only(error)[0].strip()
    warn(f"{what} failed ({reason}); the job goes on. MEMSCOPE_DEBUG=1 shows where", what)


def reporter(what: str) -> Callable[[Exception], None]:
    """For `_core.attempt`: it warns that `what` has failed.

    The warning is guarded too, since it fails as well where the stack has no room left.
    """
    return functools.partial(_core.attempt, None, _report, what)


def absorb(what: str, function: Callable[..., _Result], *arguments: object) -> _Result | None:
    """Call `function`. If it fails, warn that `what` has failed and return None."""
    result: _Result | None = _core.attempt(reporter(what), function, *arguments)
    return result
