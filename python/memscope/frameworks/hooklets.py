"""What happens before and after one target."""

import reprlib
from collections.abc import Callable
from typing import Any

from memscope import _core, _faults, levels
from memscope._wrapping import RAISED
from memscope.frameworks import pairs
from memscope.frameworks.entries import (
    SNAPSHOT,
    Closes,
    ClosesAll,
    Defaults,
    Entry,
    Labels,
    Opens,
    Target,
    action_of,
    target_of,
)

DEFAULT_PRIORITY = 100


def are_valid(labels: object) -> bool:
    return labels is None or (
        isinstance(labels, list)
        and all(
            isinstance(pair, tuple | list) and len(pair) == 2 and levels.is_valid(*pair)
            for pair in labels
        )
    )


class Hooklet:
    """One action on one function. It sees a call's arguments and result, and changes neither."""

    def __init__(self, target: Target, priority: int = DEFAULT_PRIORITY) -> None:
        self.target = target
        self.priority = priority
        self.report_failure = _faults.reporter(f"the hook on {target}")

    @property
    def identifier(self) -> str:
        return str(self.target)

    def before(self) -> Any:
        """What this returns comes back to `after` as `state`."""

    def after(self, state: Any, result: object, args: tuple[Any, ...], kwargs: Any) -> None:
        """`result` is RAISED if the target raised."""


class Window(Hooklet):
    def __init__(self, target: Target, labels: Any, priority: int = DEFAULT_PRIORITY) -> None:
        super().__init__(target, priority)
        if not are_valid(labels):
            _faults.warn(
                f"the labels {reprlib.repr(labels)} of {target} are ignored: they must be a list "
                f"of (label, level), where {levels.RULE}"
            )
            labels = None
        self.labels: Labels = [(label, level) for label, level in labels or ()]

    def _to_push(self) -> Labels:
        return self.labels

    def before(self) -> Labels:
        labels = self._to_push()
        for label, level in labels:
            levels.push(label, level)
        return labels

    def after(self, state: Labels | None, *_: Any) -> None:
        for label, level in self.labels if state is None else state:
            levels.pop(label, level)


class _DefaultsWindow(Window):
    def _to_push(self) -> Labels:
        taken = levels.current()
        return [(label, level) for label, level in self.labels if not taken[level]]


class _Opener(Window):
    def __init__(self, target: Target, labels: Opens, priority: int) -> None:
        super().__init__(target, labels, priority)
        self._confined = labels.confined

    def before(self) -> Labels:
        pairs.begin(self, self.labels, self._confined)
        return self.labels

    def after(self, state: Labels | None, *call: Any) -> None:
        if call[0] is RAISED:
            pairs.end(self.labels)


class _Closer(Window):
    def __init__(self, target: Target, labels: Closes | ClosesAll, priority: int) -> None:
        super().__init__(target, labels, priority)
        self._every = isinstance(labels, ClosesAll)

    def _to_push(self) -> Labels:
        return []

    def after(self, state: Labels | None, *_: Any) -> None:
        pairs.end(self.labels, self._every)


class Callback(Hooklet):
    def __init__(self, target: Target, callback: Callable[..., object], priority: int) -> None:
        super().__init__(target, priority)
        self._callback = callback

    def after(self, state: None, result: object, args: tuple[Any, ...], kwargs: Any) -> None:
        if result is not RAISED and _core.is_recording():
            self._callback(result, *args, **kwargs)


class Snapshots(Hooklet):
    def before(self) -> None:
        _core.snapshot(f"{self.identifier}@Start")

    def after(self, *_: Any) -> None:
        _core.snapshot(f"{self.identifier}@End")


def _is_entry(entry: object) -> bool:
    return (
        isinstance(entry, tuple | list)
        and len(entry) in (3, 4)
        and all(isinstance(name, str) for name in target_of(tuple(entry)))
    )


def build(entry: Entry, hook_type: str, priority: int = DEFAULT_PRIORITY) -> Hooklet | None:
    """Turn an entry into a Hooklet. An invalid entry gives a warning and None."""
    if not _is_entry(entry):
        _faults.warn(
            f"the hook {reprlib.repr(entry)} is skipped: an entry is (module, class or '', "
            "function), with a list of labels or a callback as an optional fourth item"
        )
        return None
    target, action = target_of(entry), action_of(entry)
    if not (action is None or isinstance(action, list) or callable(action)):
        _faults.warn(
            f"the hook on {target} is skipped: its fourth item is of type "
            f"{type(action).__name__}, not a list of (label, level) or a callable"
        )
        return None
    if hook_type == SNAPSHOT:
        return Snapshots(target, priority)
    if callable(action):
        return Callback(target, action, priority)
    if isinstance(action, Opens):
        return _Opener(target, action, priority)
    if isinstance(action, Closes | ClosesAll):
        return _Closer(target, action, priority)
    return (_DefaultsWindow if isinstance(action, Defaults) else Window)(target, action, priority)
