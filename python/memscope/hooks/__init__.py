"""Hooks for what only Python objects can tell: steps, modules, ranks and tensors' categories.

Importing this package imports PyTorch. No hook holds a tensor, changes a result, or runs Python for
an operator or for the call of a module that it has seen before. See docs/internals/python-hooks.md.
"""

import atexit
import functools
import os

import torch

from memscope import _core

if not hasattr(torch._C, "_data_address"):
    raise ImportError(f"memscope's hooks need PyTorch 2.3 or newer, not {torch.__version__}")

from memscope.hooks import activity, devices, intercept, npu
from memscope.hooks.refresh import Refresher


def _describe_installation() -> None:
    for file in (torch.__file__, os.__file__, _core.__file__):
        _core.define_folder(os.path.dirname(file))
    _core.define_torch(str(torch.__version__))


def _hook_modules(refresher: Refresher) -> None:
    modules, module = refresher.modules, torch.nn.Module
    # Module.compile() skips the inner function, and Python 3.11 may skip the outer one's entry.
    intercept.function(module.__call__, _core.CALL_MODULE)
    intercept.function(module._call_impl, _core.CALL_MODULE)
    intercept.function(module.__setattr__, _core.CALL_ASSIGNMENT, after=modules.assigned)
    for container in (torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ModuleDict):
        intercept.function(container.__init__, after=modules.changed)
    intercept.attribute(module, "__setstate__", after=modules.changed)  # copies and pickles
    intercept.attribute(module, "_apply", before=modules.changed, after=modules.changed)  # .to()
    intercept.function(module.register_buffer, after=modules.added_buffer)
    intercept.function(torch.nn.Parameter.__new__, after=refresher.made_parameter)


def _hook_training(refresher: Refresher) -> None:
    intercept.attribute(
        torch.optim.Optimizer, "_patch_step_function", after=refresher.optimizers.add
    )
    intercept.attribute(
        torch.autograd,
        "_engine_run_backward",
        _core.CALL_BACKWARD,
        after=refresher.gradients.backward_hook(),
    )
    intercept.attribute(torch.autograd, "_make_grads", _core.CALL_BACKWARD)  # the first gradient


def _hook_ranks(refresher: Refresher) -> None:
    if torch.distributed.is_available():
        intercept.function(torch.distributed.init_process_group, after=refresher.note_rank)


def _hook_workers(_: Refresher) -> None:
    """Count a DataLoader worker's batches. It calls `is_alive` before each, and while it idles."""
    watchdog = torch.utils.data._utils.worker.ManagerWatchdog
    intercept.attribute(watchdog, "is_alive", after=_core.batch_done)


def _after_fork(refresher: Refresher) -> None:
    refresher.forked()
    _core.remember_thread_state()
    _describe_installation()


def _at_exit(refresher: Refresher) -> None:
    try:
        _core.run_guarded(refresher.survey, None)
        _core.search_at_exit()
    finally:
        _core.finalizing()


@functools.cache
def install() -> Refresher:
    """Install the hooks, once and for good. Outside a recording they only pass calls through."""
    refresher = Refresher()
    modules = refresher.modules
    _core.configure(
        torch._C._dynamo.eval_frame.set_eval_frame,
        _describe_installation,
        torch.nn.Module,
        modules.known,
        modules.name,
        refresher.refresh,
    )
    _core.remember_thread_state()
    _describe_installation()
    for hook in (
        _hook_modules,
        _hook_training,
        _hook_ranks,
        _hook_workers,
        activity.hook,
        devices.hook,
        npu.hook,
    ):
        _core.run_guarded(hook, refresher)  # One that this PyTorch lacks leaves the others on.
    after_fork = functools.partial(_after_fork, refresher)
    os.register_at_fork(after_in_child=functools.partial(_core.call_deferring, after_fork))
    atexit.register(_at_exit, refresher)
    _core.add_flags(_core.FLAG_PYTHON_LAYER)
    return refresher
