"""Optimizers: their steps, their state, and the parameters that they train."""

import weakref
from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer

from memscope import _core
from memscope.hooks import intercept, tensors


def _parameters(optimizer: Optimizer) -> list[Any]:
    groups = vars(optimizer).get("param_groups", ())
    return [parameter for group in groups for parameter in group["params"]]


class Optimizers:
    def __init__(self, before_step_ends: Callable[[object], None]) -> None:
        self._before_step_ends = before_step_ends
        self._known: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()
        self._first: weakref.ref[Optimizer] | None = None
        self._state_counts: dict[int, int] = {}  # of those that have run in the current step

    def add(self, optimizer: Optimizer) -> None:
        """PyTorch wraps each class's step(), and its wrapper reaches the function by way of C."""
        self._known[id(optimizer)] = optimizer
        intercept.function(type(optimizer).step, _core.CALL_OPTIMIZER_STEP, after=self._stepped)

    def parameters(self) -> list[Any]:
        return [parameter for known in self._known.values() for parameter in _parameters(known)]

    def survey(self) -> None:
        for optimizer in tuple(self._known.values()):
            self._tag(optimizer)

    def restart(self) -> None:
        """The next optimizer to step is the first."""
        self._first = None

    def _tag(self, optimizer: Optimizer) -> int:
        parameters = _parameters(optimizer)
        with tensors.quietly():
            tensors.tag_weights(parameters)
            tensors.tag(tensors.gradients(parameters), _core.GRADIENT)
            return tensors.tag([vars(optimizer).get("state")], _core.OPTIMIZER_STATE)

    def _stepped(self, optimizer: Optimizer) -> None:
        first = self._first and self._first()
        if first is None:  # Another takes over from one that is gone, as after a search for a rate.
            first = optimizer
            self._first = weakref.ref(optimizer)
        try:
            self._state_counts[id(optimizer)] = self._tag(optimizer)
            self._before_step_ends(optimizer)
        finally:
            if optimizer is first:
                _core.held(_core.OPTIMIZER_STATE, sum(self._state_counts.values()))
                self._state_counts.clear()
                _core.step(_core.STEP_OPTIMIZER)
