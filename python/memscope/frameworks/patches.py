"""One wrapper on one function, shared by all of its hooklets."""

import functools
import inspect
import sys
from types import MethodType, ModuleType
from typing import Any

from memscope import _core
from memscope._wrapping import RAISED, Leave, wrap
from memscope.frameworks.entries import Target
from memscope.frameworks.hooklets import Hooklet

_Started = list[tuple[Hooklet, object]]


def _begin(hooklet: Hooklet, started: _Started) -> None:
    started.append((hooklet, hooklet.before()))


def _leave(started: _Started, args: tuple[Any, ...], kwargs: Any, result: object) -> None:
    """Last in, first out. An exception of the job's own waits until every label is off."""
    while started:
        hooklet, state = started.pop()
        try:
            _core.attempt(hooklet.report_failure, hooklet.after, state, result, args, kwargs)
        except BaseException:
            _leave(started, args, kwargs, RAISED)
            raise


class Patch:
    """The wrapper on one function.

    It outlives its hooklets, because the job may have kept a reference to it. Without hooklets it
    passes calls through, and it works again when new ones are added.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.hooklets: tuple[Hooklet, ...] = ()
        self._owner: Any = None  # while the wrapper is in place
        self._original: Any = None
        self._wrapper: Any = None
        self._is_inherited = False

    def add(self, hooklet: Hooklet) -> None:
        self.hooklets = tuple(sorted((*self.hooklets, hooklet), key=lambda each: each.priority))

    def discard(self, hooklet: Hooklet) -> None:
        self.hooklets = tuple(each for each in self.hooklets if each is not hooklet)
        # If something has wrapped our wrapper since, restoring would undo its work too.
        if not self.hooklets and self._owner is not None and self._is_on_top():
            if self._is_inherited:
                delattr(self._owner, self.target.function)
            else:
                setattr(self._owner, self.target.function, self._original)
            self._owner = None

    def apply(self) -> None:
        """Put the wrapper in, if it is wanted and the target exists by now."""
        owner = self._find_owner() if self.hooklets else None
        if owner is None or owner is self._owner:
            return
        name = self.target.function
        original = inspect.getattr_static(owner, name, None)
        if not (callable(original) or isinstance(original, classmethod)):
            return
        if isinstance(original, type):
            raise TypeError("it is a class; hook its __init__ instead")
        self._is_inherited = name not in vars(owner)
        if original is not self._original:
            self._wrapper, self._original = self._wrap(owner, original), original
        setattr(owner, name, self._wrapper)
        self._owner = owner

    def rebound(self, method: object) -> object:
        """Return a method that was bound before it was wrapped, bound to the wrapper instead."""
        if self._owner and type(method) is MethodType and method.__func__ is self._original:
            return MethodType(self._wrapper, method.__self__)
        return method

    def _is_on_top(self) -> bool:
        return vars(self._owner).get(self.target.function) is self._wrapper

    def _find_owner(self) -> Any:
        """Look the owner up without calling a module's __getattr__, which may import things."""
        owner = sys.modules.get(self.target.module)
        for name in filter(None, self.target.owner.split(".")):
            owner = None if owner is None else inspect.getattr_static(owner, name, None)
        return owner if isinstance(owner, type | ModuleType) else None

    def _wrap(self, owner: Any, original: Any) -> Any:
        wrapper = wrap(original, self._enter)
        if self._is_inherited:  # Pickle finds a function by these names.
            wrapper.__module__ = owner.__module__
            wrapper.__qualname__ = f"{owner.__qualname__}.{self.target.function}"
        binds = hasattr(type(original), "__get__") and type(original) is not MethodType
        return staticmethod(wrapper) if isinstance(owner, type) and not binds else wrapper

    def _enter(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Leave:
        started: _Started = []
        try:
            for hooklet in self.hooklets:
                _core.attempt(hooklet.report_failure, _begin, hooklet, started)
        except BaseException:
            _leave(started, args, kwargs, RAISED)
            raise
        return functools.partial(_leave, started, args, kwargs)
