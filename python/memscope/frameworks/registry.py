"""The hooks of this process: patching their modules as these are imported, and removing them."""

import sys
from collections.abc import Iterable

from memscope import _faults
from memscope.frameworks import hooklets, pairs
from memscope.frameworks.entries import Entry, Target
from memscope.frameworks.hooklets import Hooklet
from memscope.frameworks.imports import ImportWatch
from memscope.frameworks.patches import Patch

_patches: dict[Target, Patch] = {}
_registrations: list["Registration"] = []


def _remove(hooklet: Hooklet) -> None:
    pairs.abandon(hooklet)
    _patches[hooklet.target].discard(hooklet)


class Registration:
    """Hooks that are in force until `remove()`, or to the end of a `with` block."""

    def __init__(self, members: list[Hooklet]) -> None:
        self._members = members

    @property
    def identifiers(self) -> list[str]:
        """`module@Class@function` for each hook that is still registered."""
        return [hooklet.identifier for hooklet in self._members]

    def remove(self) -> None:
        """A function that loses its last hook is restored. Calling this again does nothing."""
        while self._members:
            hooklet = self._members.pop()
            _faults.absorb(f"removing the hook on {hooklet.identifier}", _remove, hooklet)
        if self in _registrations:
            _registrations.remove(self)
            _await_modules()

    def __enter__(self) -> "Registration":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def _apply_all() -> None:
    """Apply every patch, because a module that was half imported last time gets no import hook."""
    for patch in tuple(_patches.values()):
        if patch.target.module in sys.modules:
            _faults.absorb(f"hooking {patch.target}", patch.apply)


_watch = ImportWatch(_apply_all)


def _await_modules() -> None:
    _watch.await_only(patch.target.module for patch in tuple(_patches.values()) if patch.hooklets)


def register(entries: Iterable[Entry], hook_type: str, priority: int) -> Registration:
    built = (hooklets.build(entry, hook_type, priority) for entry in entries)
    members = [hooklet for hooklet in built if hooklet is not None]
    for hooklet in members:
        _patches.setdefault(hooklet.target, Patch(hooklet.target)).add(hooklet)
    _registrations.append(registration := Registration(members))
    _await_modules()
    _apply_all()
    return registration


def remove_all() -> None:
    for registration in _registrations[::-1]:
        registration.remove()


def rebind_forward_hooks(module: object) -> None:
    """FSDP2 binds its methods as a module's forward hooks at once, perhaps before our wrappers."""
    for table in ("_forward_pre_hooks", "_forward_hooks"):
        hooks = vars(module).get(table, {})
        for key, hook in tuple(hooks.items()):
            for patch in tuple(_patches.values()):
                if (rebound := patch.rebound(hook)) is not hook:
                    hooks[key] = rebound
