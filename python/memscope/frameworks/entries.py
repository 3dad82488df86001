"""What a table of hooks is made of."""

from collections.abc import Iterable
from typing import Any, NamedTuple

Labels = list[tuple[str, int]]

DECOMPOSE = "decompose"
SNAPSHOT = "snapshot"
HOOK_TYPES = (DECOMPOSE, SNAPSHOT)


class Target(NamedTuple):
    module: str
    owner: str  # a class, perhaps dotted; "" for a plain function
    function: str

    def __str__(self) -> str:
        return "@".join(self)


# (module, class or "", function), and perhaps an action: a list of (label, level), or a callback.
Entry = tuple[Any, ...]
# framework -> version key -> component -> hook type -> entries
Table = dict[str, dict[str, dict[str, dict[str, list[Entry]]]]]


class Opens(Labels):
    """Apply labels from the start of this function until one that `Closes` the same labels.

    With `confined`, they also end with the enclosing module call or backward pass.
    """

    def __init__(self, labels: Iterable[tuple[str, int]], *, confined: bool = False) -> None:
        super().__init__(labels)
        self.confined = confined


class Closes(Labels):
    """After the function, end this thread's latest `Opens` of the same labels, if there is one."""


class ClosesAll(Labels):
    """After the function, end all of this thread's `Opens` of the same labels."""


class Defaults(Labels):
    """Label the call, but only at the levels that have no label yet."""


def target_of(entry: Entry) -> Target:
    return Target(entry[0], entry[1] or "", entry[2])


def action_of(entry: Entry) -> object:
    return entry[3] if len(entry) > 3 else None


def first_of_each(entries: Iterable[Entry]) -> list[Entry]:
    """The entries in order, keeping only the first for each target."""
    kept: dict[Target, Entry] = {}
    for entry in entries:
        kept.setdefault(target_of(entry), entry)
    return list(kept.values())
