"""Optimizers: their steps, their state, and the parameters that they train."""

import functools
import weakref
from collections.abc import Callable, Iterator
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
        self._known: dict[int, weakref.ref[Optimizer]] = {}
        self._first: weakref.ref[Optimizer] | None = None
        self._state_counts: dict[int, int] = {}  # of those that have run in the current step

    def __iter__(self) -> Iterator[Optimizer]:
        for reference in tuple(self._known.values()):
            if (optimizer := reference()) is not None:
                yield optimizer

    def add(self, optimizer: Optimizer) -> None:
        """PyTorch wraps each class's step(), and its wrapper reaches the function by way of C."""
        forget = functools.partial(self._known.pop, id(optimizer))  # no Python, as for modules
        self._known[id(optimizer)] = weakref.ref(optimizer, forget)
        intercept.function(type(optimizer).step, _core.CALL_OPTIMIZER_STEP, after=self._stepped)

    def parameters(self) -> list[Any]:
        return [parameter for known in self for parameter in _parameters(known)]

    def survey(self) -> None:
        for optimizer in self:
            self._tag(optimizer)

    def restart(self) -> None:
        """The next optimizer to step is the first."""
        self._first = None

    def _tag(self, optimizer: Optimizer) -> int:
        parameters = _parameters(optimizer)
        # A wrapper such as ZeroRedundancyOptimizer leaves the state to an optimizer inside it.
        inner = [part for part in tuple(vars(optimizer).values()) if id(part) in self._known]
        states = [vars(owner).get("state") for owner in (optimizer, *inner)]
        with tensors.quietly():
            tensors.tag_weights(parameters)
            tensors.tag(tensors.gradients(parameters), _core.GRADIENT)
            return tensors.tag(states, _core.OPTIMIZER_STATE)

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
