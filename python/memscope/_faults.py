"""What to do when our code fails, or is misused, on a thread that belongs to the job."""

import os
import sys
import traceback
from contextlib import suppress
from types import FrameType

_MAX_WARNINGS = 100  # A label built from a counter would otherwise warn for a week.
_warned: set[str] = set()


def _is_signal_handler(frame: FrameType) -> bool:
    """A handler is called with the frame that it interrupts."""
    for value in frame.f_locals.values():
        if any(item is frame.f_back for item in (value if type(value) is tuple else (value,))):
            return True
    return False


def belongs_to_job(error: BaseException) -> bool:
    """Whether an exception only passed through our code, and must go on to the job."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return not isinstance(error, Exception) or any(map(_is_signal_handler, frames[1:]))


def warn(message: str, topic: str | None = None) -> None:
    """Once for each topic. Not by `warnings`, which the job may have turned into errors."""
    topic = topic or message
    if topic in _warned or len(_warned) >= _MAX_WARNINGS:
        return
    _warned.add(topic)
    if sys.stderr is not None:
        with suppress(OSError, ValueError):  # closed, or nobody is reading
            sys.stderr.write(f"memscope: Warning: {message}\n")


def absorb(error: Exception, what: str) -> None:
    """Turn the failure of `what` into a warning, or raise it again if it is the job's own."""
    if belongs_to_job(error):
        raise error
    if os.environ.get("MEMSCOPE_DEBUG") and what not in _warned:
        traceback.print_exception(error)
    reason = traceback.format_exception_only(error)[0].strip()
    warn(f"{what} failed ({reason}); the job goes on. MEMSCOPE_DEBUG=1 shows where", what)
