"""Hooks that label the memory of FSDP, DDP, vLLM and verl, and of functions that you name.

The labelling hooks need no call: every recording has them. Nothing here imports a framework or
raises for a wrong name. See docs/topics/labels.md.
"""

from collections.abc import Iterable

from memscope import _faults
from memscope.frameworks import automatic, catalog, registry
from memscope.frameworks.entries import (
    DECOMPOSE,
    HOOK_TYPES,
    SNAPSHOT,
    Closes,
    ClosesAll,
    Defaults,
    Entry,
    Opens,
)
from memscope.frameworks.hooklets import DEFAULT_PRIORITY
from memscope.frameworks.registry import Registration

__all__ = [
    "Closes",
    "ClosesAll",
    "Defaults",
    "Opens",
    "Registration",
    "cleanup_framework_hooks",
    "enable_snapshots",
    "init_framework_hooks",
    "register",
]


def register(
    entries: Iterable[Entry], hook_type: str = DECOMPOSE, *, priority: int = DEFAULT_PRIORITY
) -> Registration:
    """Hook functions of your choice, now or when their modules are imported.

    An entry is `(module, class or "", function, action)`. The action is a list of
    `(label, level)` that applies during the call, or `callback(result, *args, **kwargs)` to run
    after it. With the hook type "snapshot" it may be left out. Of several hooks on one function,
    the lowest priority begins first and ends last.
    """
    if hook_type not in HOOK_TYPES:
        _faults.warn(f"unknown hook type {hook_type!r}; the choices are {', '.join(HOOK_TYPES)}")
        entries = ()
    if not isinstance(priority, int):
        _faults.warn(f"the priority {priority!r} is no whole number; {DEFAULT_PRIORITY} is used")
        priority = DEFAULT_PRIORITY
    return registry.register(entries, hook_type, priority)


def enable_snapshots(
    framework: str, version: str | None = None, component: str | None = None
) -> Registration:
    """Take a snapshot before and after each main function of a framework; None means all."""
    return register(catalog.find(framework, version, component, SNAPSHOT), SNAPSHOT)


def init_framework_hooks(
    framework: str, version: str, component: str, hook_type: str
) -> Registration:
    """Register one part of the tables, as msMemScope's function of this name does.

    Calling it twice registers twice. After any call for "decompose", even one that finds nothing,
    later recordings of this process no longer add labelling hooks by themselves.
    """
    if hook_type == DECOMPOSE:
        automatic.leave_labels_to_user()
    entries = catalog.find(framework, version, component, hook_type)
    return registry.register(entries, hook_type, DEFAULT_PRIORITY)


def cleanup_framework_hooks() -> None:
    """Remove every hook, whether it came by itself or was registered. There may be none."""
    registry.remove_all()
