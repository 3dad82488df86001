"""Optimizers: their steps, their state, and the parameters that they train."""

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from torch.optim import Optimizer

from memscope import _core
from memscope.hooks import intercept, tensors
from memscope.hooks.pace import Pace


def _share_in_use(optimizer: Optimizer, gradients: int) -> float:
    """How much of its state belongs to parameters that it trains, or that are frozen on purpose."""
    state = vars(optimizer).get("state")
    if not isinstance(state, dict) or len(state) <= gradients:
        return 1
    in_use = sum(
        not each.requires_grad or any(grad is not None for grad in _core.gradients_of([each]))
        for each in _core.parameters_of(optimizer)
        if each in state
    )
    return in_use / len(state)


class Optimizers:
    def __init__(self, before_step_ends: Callable[[object], None]) -> None:
        self._before_step_ends = before_step_ends
        self._known: dict[int, weakref.ref[Optimizer]] = {}
        self._pace = Pace()
        # Gradients and state tensors of those that have run in the current step.
        self._counts: dict[int, tuple[int, int]] = {}

    def __iter__(self) -> Iterator[Optimizer]:
        for reference in tuple(self._known.values()):
            if (optimizer := reference()) is not None:
                yield optimizer

    def add(self, optimizer: Optimizer) -> None:
        """Observe an optimizer. PyTorch's wrapper calls step() through C, so the hook sees it."""
        forget = functools.partial(self._known.pop, id(optimizer))  # no Python, as for modules
        self._known[id(optimizer)] = weakref.ref(optimizer, forget)
        stepped = functools.partial(_core.ran_step, self._stepped)
        intercept.function(type(optimizer).step, _core.CALL_OPTIMIZER_STEP, after=stepped)
        _core.expect_step(None)  # It may have the address of a dead one.
        self._tag(optimizer)  # load_state_dict() comes here too

    def parameters(self) -> list[Any]:
        return [parameter for known in self for parameter in _core.parameters_of(known)]

    def survey(self) -> None:
        for optimizer in self:
            self._tag(optimizer)

    def restart(self) -> None:
        """Let the next optimizer that steps define the steps."""
        _core.expect_step(None)
        self._pace = Pace()

    def _inside(self, optimizer: Optimizer) -> list[Optimizer]:
        """A wrapper such as ZeroRedundancyOptimizer leaves the state to an optimizer inside it."""
        return [part for part in tuple(vars(optimizer).values()) if id(part) in self._known]

    def _tag(self, optimizer: Optimizer) -> int:
        """Tag its weights and state. Returns the number of state tensors, without any history."""
        with tensors.quietly():
            tensors.tag_weights(_core.parameters_of(optimizer))
            return sum(map(_core.tag_state, (optimizer, *self._inside(optimizer))))

    def _stepped(self, optimizer: Optimizer) -> None:
        """Runs after each step that is not as `expect_step` has described it."""
        steps = self._pace.steps_ended_by(optimizer)
        is_alone = not self._counts
        try:
            _core.note_trainer()
            with tensors.quietly():
                found = _core.gradients_of(_core.parameters_of(optimizer))
                gradients = _core.tag_storages(found, _core.GRADIENT)
                share = _share_in_use(optimizer, gradients)
            state = self._tag(optimizer)
            self._counts[id(optimizer)] = gradients, (in_use := round(state * share))
            self._before_step_ends(optimizer)
            if steps and is_alone and self._pace.is_settled() and not self._inside(optimizer):
                _core.expect_step(optimizer, gradients, state, in_use)
        finally:
            if steps:
                counts, self._counts = tuple(self._counts.values()), {}
                _core.end_optimizer_steps(
                    steps, sum(count for count, _ in counts), sum(count for _, count in counts)
                )
