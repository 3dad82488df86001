"""The job's modules: which exist, what each is called, and where their weights are."""

import functools
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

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


def _child(module: Module, name: str) -> Any:
    found = vars(module).get("_modules")
    return found[name] if found is not None and name in found else None


def _children(module: Module) -> list[tuple[str, Module]]:
    found = vars(module).get("_modules")
    pairs = () if found is None else tuple(found.items())
    return [(name, child) for name, child in pairs if child is not None]


def _drain(table: dict[int, "weakref.ref[Module]"]) -> Iterator[Module]:
    """Empty a table that may grow meanwhile, latest entry first."""
    while table:
        for key in reversed(tuple(table)):
            reference = table.pop(key, None)  # another thread may be quicker
            if reference is not None and (module := reference()) is not None:
                yield module


class _Name(NamedTuple):
    path: str  # as in the root's named_modules()
    root_class: str

    def of_child(self, key: str) -> "_Name":
        return _Name(f"{self.path}.{key}" if self.path else key, self.root_class)


class Modules:
    """Every table is keyed by id(), since a module may define its own equality.

    A forward pass may make, assign and call modules all the time. So a change costs time only for
    the modules whose names it changes, and never for the rest of the model.
    """

    def __init__(self) -> None:
        self.known: dict[int, weakref.ref[Module]] = {}
        self._names: dict[int, _Name] = {}
        self._parents: dict[int, tuple[weakref.ref[Module], str]] = {}  # with the child's key
        self._unlinked: dict[int, weakref.ref[Module]] = {}  # may have new children and weights
        self._untagged: dict[int, weakref.ref[Module]] = {}  # may have new weights
        tables = self.known, self._names, self._parents, self._unlinked, self._untagged
        # In C: Dynamo would try to compile a Python callback of a weak reference, and an exception
        # that a signal handler raised inside one would be lost.
        self._forget = functools.partial(_core.forget_module, tables)

    def __iter__(self) -> Iterator[Module]:
        for reference in tuple(self.known.values()):
            if (module := reference()) is not None:
                yield module

    def add(self, module: Module) -> None:
        key = id(module)
        if key not in self.known:
            self.known[key] = weakref.ref(module, functools.partial(self._forget, key))
        self._unlinked[key] = self.known[key]

    def changed(self, module: Module) -> None:
        """Note that a module is new or has new members. It may get more before it is used."""
        self.add(module)
        self._tag(module)
        _core.refresh_at(0)

    def added_buffer(self, module: Module) -> None:
        """Queue the module for later, because this buffer may be one of thousands."""
        if reference := self.known.get(id(module)):
            self._untagged[id(module)] = reference
        else:
            self.add(module)
        _core.refresh_at(0)

    def assigned(self, assignment: tuple[Module, str, Any]) -> None:
        """Look only at the new member, or filling a large module would take quadratic time."""
        module, key, value = assignment
        if id(module) not in self.known:
            self.changed(module)
            if not issubclass(type(value), Module):
                return
        elif not issubclass(type(value), Module):
            with tensors.quietly():
                tensors.tag_weights([value])  # a buffer
            return
        self._tag(value)
        name = self._names.get(id(module))
        if name is None or _child(module, key) is not value:
            self.add(module)
            _core.refresh_at(0)
        elif self._adopt(module, key, value):
            self._name_tree(value, name.of_child(key))

    def catch_up(self, everything: bool = False) -> None:
        """Find the weights and the children of the modules that have changed, or of all."""
        if everything:
            self._unlinked.update(tuple(self.known.items()))
        self._link_changed()
        for module in _drain(self._untagged):
            self._tag(module)

    def name(self, module: Module) -> None:
        """Name a module, and all others under its root, as the root's named_modules() would."""
        self.add(module)
        self._link_changed()
        if id(module) not in self._names:
            self._name_from_above(module)

    def forget_names(self) -> None:
        for key in tuple(self._names):
            _core.forget_module((self._names,), key, None)

    def _tag(self, module: Module) -> None:
        if found := members(module, "_parameters") + members(module, "_buffers"):
            with tensors.quietly():
                tensors.tag_weights(found)

    def _link_changed(self) -> None:
        for module in _drain(self._unlinked):
            self._tag(module)
            if name := self._names.get(id(module)):
                self._name_tree(module, name)  # An insertion may have moved its children along.
                continue
            adopted = [child for key, child in _children(module) if self._adopt(module, key, child)]
            if any(id(child) in self._names for child in adopted):  # It wraps them, as DDP does.
                self._name_from_above(module)

    def _parent_of(self, module: Module) -> Module | None:
        """The module's parent, or None if it has none or the parent no longer contains it."""
        link = self._parents.get(id(module))
        if link is None or (parent := link[0]()) is None:
            return None
        if _child(parent, link[1]) is module or any(
            each is module for _, each in _children(parent)
        ):
            return parent
        return None

    def _lineage(self, module: Module) -> Iterator[Module]:
        """The module itself, and its ancestors up to its root."""
        seen = set()
        member: Module | None = module
        while member is not None and id(member) not in seen:
            seen.add(id(member))
            yield member
            member = self._parent_of(member)

    def _is_root_of(self, candidate: Module, module: Module) -> bool:
        """True if `candidate` is an ancestor: a layer may keep its own model as an attribute."""
        if not vars(candidate).get("_modules"):
            return False
        return any(each is candidate for each in self._lineage(module))

    def _adopt(self, module: Module, key: str, child: Module) -> bool:
        """Link a child to its parent. The first parent wins, so slicing renames nothing."""
        if id(child) not in self.known:
            self.add(child)
        link = self._parents.get(id(child))
        if link is not None and link[0]() is module:
            if link[1] != key and _child(module, link[1]) is child:
                return False  # The parent has it twice.
        elif self._parent_of(child) is not None or self._is_root_of(child, module):
            return False
        self._parents[id(child)] = self.known[id(module)], key
        return True

    def _name_from_above(self, module: Module) -> None:
        """Name a module from its nearest ancestor that has a name, or else from its root."""
        for top in self._lineage(module):
            if name := self._names.get(id(top)):
                self._name_tree(top, name)
                return
        self._name_tree(top, _Name("", type(top).__name__))

    def _name_tree(self, top: Module, top_name: _Name) -> None:
        """Name `top` and its descendants, stopping at each module whose name is already right."""
        seen = set()
        pending: list[tuple[Module, _Name, Module | None, str]] = [(top, top_name, None, "")]
        while pending:
            module, name, parent, key = pending.pop()
            old_name = self._names.get(id(module))
            if id(module) in seen:
                continue
            if parent is not None:
                if old_name is None:  # A shared module goes by its first path.
                    self._parents.pop(id(module), None)
                if not self._adopt(parent, key, module) or old_name == name:
                    continue
            seen.add(id(module))
            if old_name != name:
                defined = _core.define_module(name.path, name.root_class, type(module).__name__)
                _core.name_module(id(module), defined, not name.path)
                self._names[id(module)] = name
            if old_name is None:  # Look again: a lazy module gets its buffers in its first call.
                self.added_buffer(module)
            for key, child in reversed(_children(module)):
                pending.append((child, name.of_child(key), module, key))
