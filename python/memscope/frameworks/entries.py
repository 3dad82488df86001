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
    """Labels that go on before the function and stay on until one that `Closes` equal labels.

    A `confined` window also ends with the module call or backward pass in which it was opened.
    """

    def __init__(self, labels: Iterable[tuple[str, int]], *, confined: bool = False) -> None:
        super().__init__(labels)
        self.confined = confined


class Closes(Labels):
    """After the function, one opening of equal labels ends, if this thread has one."""


class ClosesAll(Labels):
    """After the function, every opening of equal labels on this thread ends."""


class Defaults(Labels):
    """A window that fills only the levels that have no label yet."""


def target_of(entry: Entry) -> Target:
    return Target(entry[0], entry[1] or "", entry[2])


def action_of(entry: Entry) -> object:
    return entry[3] if len(entry) > 3 else None


def first_of_each(entries: Iterable[Entry]) -> list[Entry]:
    """In order, without those whose target has come before."""
    kept: dict[Target, Entry] = {}
    for entry in entries:
        kept.setdefault(target_of(entry), entry)
    return list(kept.values())
