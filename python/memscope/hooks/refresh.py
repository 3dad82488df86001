"""Rescanning the job's modules and optimizers, using a bounded share of its time."""

import os
from time import monotonic_ns

import torch

from memscope import _core
from memscope.hooks import activity, tensors
from memscope.hooks.extras import Extras
from memscope.hooks.gradients import Gradients
from memscope.hooks.modules import Modules, members
from memscope.hooks.optimizers import Optimizers

# A full scan finds only what no hook has seen, such as `weight.data = new`, so it can be rare.
_PAUSE_PER_SURVEY = 1000


class Refresher:
    def __init__(self) -> None:
        self.extras = Extras()
        self.modules = Modules()
        self.gradients = Gradients()
        self.optimizers = Optimizers(self.refresh)
        self._next_survey_ns = 0
        self._has_group = False

    def refresh(self, _: object) -> None:
        self.extras.keep_profile_hook()
        started_ns = monotonic_ns()
        if started_ns < self._next_survey_ns:
            self.modules.catch_up()
        else:
            self.modules.catch_up(everything=True)
            self.note_rank(None)
            _core.expect_step(None)  # The next step is looked at in full too.
            self._next_survey_ns = started_ns + (monotonic_ns() - started_ns) * _PAUSE_PER_SURVEY
        _core.refresh_at(self._next_survey_ns)

    def survey(self, _: object) -> None:
        """Scan all known modules and optimizers now."""
        self._next_survey_ns = 0
        self.refresh(None)
        self.optimizers.survey()
        if self.gradients.are_all_ours():
            parameters = self.optimizers.parameters()
            for module in self.modules:
                parameters += members(module, "_parameters")
            with tensors.quietly():
                _core.tag_storages(_core.gradients_of(parameters), _core.GRADIENT)

    def made_parameter(self, parameter: object) -> None:
        """Tag it at once, because a job may die while it is still building its model."""
        with tensors.quietly():
            tensors.tag_weights([parameter])
        activity.note_building(parameter)

    def note_rank(self, _: object) -> None:
        """The job may set RANK itself, after the trace's header has been written."""
        text = os.environ.get("RANK", "")
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            self._has_group = True
            _core.set_rank(torch.distributed.get_rank())
        elif text.isascii() and text.isdigit() and not self._has_group:
            _core.set_rank(int(text))

    def forked(self) -> None:
        """The recorder starts afresh in a child, so the parent's ids mean nothing there."""
        self.modules.forget_names()
        self.optimizers.restart()
        self._next_survey_ns = 0
        _core.refresh_at(0)
