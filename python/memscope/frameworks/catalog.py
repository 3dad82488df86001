"""Finding entries in the tables."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from memscope import _faults
from memscope.frameworks import versions
from memscope.frameworks.entries import Entry, Table, first_of_each
from memscope.frameworks.extra_targets import EXTRA_TARGETS
from memscope.frameworks.msmemscope_targets import MSMEMSCOPE_TARGETS

_Value = TypeVar("_Value")

TABLES = (
    EXTRA_TARGETS,
    MSMEMSCOPE_TARGETS,
)  # A target keeps its first entry, so corrections come first.


def _unknown(what: str, name: object, choices: Iterable[str]) -> None:
    _faults.warn(f"unknown {what} {name!r}; the choices are {', '.join(sorted(set(choices)))}")


def _descend(nodes: Sequence[dict[str, _Value]], name: str | None, what: str) -> list[_Value]:
    found = [value for node in nodes for key, value in node.items() if name in (None, key)]
    if nodes and not found:
        _unknown(what, name, (key for node in nodes for key in node))
    return found


def find(
    framework: str | None,
    version: str | None,
    component: str | None,
    hook_type: str,
    tables: Sequence[Table] = TABLES,
) -> list[Entry]:
    """The matching entries, one for each target. None stands for all.

    An unknown name gives a warning that lists the choices, and no entries.
    """
    frameworks = _descend(tables, framework, "framework")
    releases = [
        keys[key]
        for keys in frameworks
        for key in (keys if version is None else versions.select(keys, str(version)))
    ]
    if frameworks and not releases:
        _unknown(f"{framework} version", version, (key for keys in frameworks for key in keys))
    components = _descend(releases, component, f"{framework} component")
    lists = _descend(components, hook_type, f"{component or framework} hook type")
    return first_of_each(entry for entries in lists for entry in entries)
