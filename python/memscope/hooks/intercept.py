"""Attaching callbacks to PyTorch's functions; src/python/job/intercept.c does the work."""

import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from memscope import _core
from memscope._compiler import not_compiled

Callback = Callable[[Any], object]


def function(
    target: object,
    kind: int = _core.CALL_PLAIN,
    before: Callback | None = None,
    after: Callback | None = None,
) -> None:
    """Observe calls made from C or as `f(*args)`, to `target` and to each function it wraps."""
    found = False
    seen = set()
    while target is not None and id(target) not in seen:
        seen.add(id(target))
        if isinstance(target, FunctionType):
            _core.intercept(target, kind, before, after)
            found = True
        target = getattr(target, "__wrapped__", None)
    if not found:
        raise TypeError("not a Python function")


def attribute(
    owner: object,
    name: str,
    kind: int = _core.CALL_PLAIN,
    before: Callback | None = None,
    after: Callback | None = None,
) -> None:
    """Observe every call of `owner.name`. Use it only for functions that Dynamo need not trace."""
    target = getattr(owner, name)
    function(target, kind, before, after)
    if sys.version_info[:2] == (3, 11):
        # CPython 3.11 inlines a plain call, and so bypasses the function's C entry point.
        @not_compiled
        def detour(*args: Any, **kwargs: Any) -> Any:
            return target(*args, **kwargs)

        setattr(owner, name, functools.update_wrapper(detour, target))
