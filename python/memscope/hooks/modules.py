"""The job's modules: which exist, what each is called, and where their weights are."""

import functools
import weakref
from collections.abc import Iterator
from typing import Any

from torch.nn import Module

from memscope import _core
from memscope.hooks import tensors

# Dynamo's graph of a compiled optimizer step holds the optimizer's state as buffers of this name.
_BORROWED = "self___state_"


def members(module: Module, table: str) -> tuple[Any, ...]:
    """The values of `_parameters` or `_buffers`. A module under construction may have neither."""
    found = vars(module).get(table)
    pairs = () if found is None else tuple(found.items())
    return tuple(value for name, value in pairs if not name.startswith(_BORROWED))


def _children(module: Module) -> list[tuple[str, Module]]:
    found = vars(module).get("_modules")
    pairs = () if found is None else tuple(found.items())
    return [(name, child) for name, child in pairs if child is not None]


class Modules:
    """Every table is keyed by id(), since a module may define its own equality."""

    def __init__(self) -> None:
        self.known: dict[int, weakref.ref[Module]] = {}
        self._named: dict[int, None] = {}
        self._parents: dict[int, weakref.ref[Module]] = {}
        self._unlinked: dict[int, weakref.ref[Module]] = {}

    def __iter__(self) -> Iterator[Module]:
        for reference in tuple(self.known.values()):
            if (module := reference()) is not None:
                yield module

    def add(self, module: Module) -> None:
        key = id(module)
        if key not in self.known:
            # In C: Dynamo would try to compile a Python callback, and an exception that a signal
            # handler raised inside one would be lost.
            tables = self.known, self._named, self._parents, self._unlinked
            forget = functools.partial(_core.forget_module, tables, key)
            self.known[key] = weakref.ref(module, forget)
        self._unlinked[key] = self.known[key]

    def changed(self, module: Module) -> None:
        """It is new, or has a new submodule or new tensors, and may get more before it is used."""
        self.add(module)
        self._tag(module)
        _core.refresh_at(0)

    def added_buffer(self, module: Module) -> None:
        """Look at it later: it may be one of thousands."""
        self.add(module)
        _core.refresh_at(0)

    def assigned(self, assignment: tuple[Module, Any]) -> None:
        """Look only at the new member, or filling a large module would take quadratic time."""
        module, value = assignment
        if id(module) not in self.known:
            self._tag(module)
        elif not issubclass(type(value), Module):
            with tensors.quietly():
                tensors.tag_weights([value])  # a buffer
        if issubclass(type(value), Module):
            self._tag(value)
        self.add(module)
        _core.refresh_at(0)

    def catch_up(self, everything: bool = False) -> None:
        """Find the weights and the children of the modules that have changed, or of all."""
        if everything:
            self._unlinked.update(tuple(self.known.items()))
        while self._unlinked:
            for key in reversed(tuple(self._unlinked)):
                reference = self._unlinked.pop(key, None)  # another thread may be quicker
                if reference is not None and (module := reference()) is not None:
                    self._tag(module)
                    self._link(module)

    def name(self, module: Module) -> None:
        """Name a module, and all others under its root, as the root's named_modules() would."""
        self.add(module)
        self.catch_up()
        root = self._root_of(module)
        root_class = type(root).__name__
        seen = set()
        pending = [("", root)]
        while pending:
            path, member = pending.pop()
            if id(member) in seen:
                continue
            seen.add(id(member))
            if id(member) not in self._named:
                self.add(member)  # to look again: a lazy module gets its buffers in its first call
                defined = _core.define_module(path, root_class, type(member).__name__)
                _core.name_module(id(member), defined, not path)
                self._named[id(member)] = None
            prefix = f"{path}." if path else ""
            pending += [(f"{prefix}{name}", child) for name, child in reversed(_children(member))]
        _core.refresh_at(0)

    def forget_names(self) -> None:
        for key in tuple(self._named):
            _core.forget_module((self._named,), key, None)

    def _tag(self, module: Module) -> None:
        with tensors.quietly():
            tensors.tag_weights(members(module, "_parameters") + members(module, "_buffers"))

    def _parent_of(self, module: Module) -> Module | None:
        reference = self._parents.get(id(module))
        return None if reference is None else reference()

    def _link(self, module: Module) -> None:
        for _, child in _children(module):
            if id(child) not in self.known:
                self.add(child)
            # The first parent stays, so that a slice of a Sequential renames nothing.
            if self._parent_of(child) is None:
                self._parents[id(child)] = self.known[id(module)]
                # The child has been wrapped, as by DDP, or has moved its new siblings along.
                if id(child) in self._named or id(module) in self._named:
                    self.forget_names()

    def _root_of(self, module: Module) -> Module:
        seen = {id(module)}
        while (parent := self._parent_of(module)) is not None and id(parent) not in seen:
            if not any(child is module for _, child in _children(parent)):
                self._parents.pop(id(module), None)  # It has moved: look for its new parent.
                self.catch_up(everything=True)
                continue
            seen.add(id(parent))
            module = parent
        return module
