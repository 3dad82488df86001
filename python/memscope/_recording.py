"""Starting and marking a recording from inside the job."""

import os
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from memscope import _core, _faults, levels

if TYPE_CHECKING:
    from memscope._run import Run
    from memscope.hooks.watcher import Watcher

# Set by the pytest plugin, whose window yields to the test's own, and whose steps are its repeats.
give_way: Callable[[], None] | None = None
takes_steps = True


def _install_hooks() -> "Watcher | None":
    """If they do not fit this PyTorch, blocks and stacks are still recorded, and reports say so."""
    try:
        from memscope import hooks

        return hooks.install()
    except Exception as error:
        if _faults.belongs_to_job(error):
            raise
        if os.environ.get("MEMSCOPE_DEBUG"):
            traceback.print_exception(error)
        _core.add_facts(_core.FACT_HOOK_FAILED)
        _core.notice(f"only memscope.step() marks steps here: {error}")
        return None


def attach() -> None:
    """Hook into a PyTorch that is imported, if `memscope run` is recording this process."""
    if not _core.connect(None):
        return
    _core.torch_loaded()
    if watcher := _install_hooks():
        from memscope.frameworks import automatic

        _core.run_guarded(watcher.extras.update, None)
        automatic.start()


def step() -> None:
    """Mark the end of a step. Once used, these marks alone count as the process's steps.

    Outside a recording this does nothing.
    """
    if takes_steps:
        _core.step(_core.STEP_EXPLICIT)


def get_include() -> str:
    """The folder of `memscope.h`, by which an allocator in C or C++ reports its own pool."""
    return os.path.join(os.path.dirname(_core.__file__), "include")


def as_list(values: Iterable[object] | None) -> str | None:
    if isinstance(values, range) and values.step == 1:
        return f"{values.start}-{values.stop - 1}"
    return values if values is None or isinstance(values, str) else ",".join(map(str, values))


@contextmanager
def record(
    folder: str | os.PathLike[str] | None = None,
    *,
    events: Iterable[str] = (),
    steps: Iterable[int] | str | None = None,
    native: bool = False,
    watch: str | None = None,
    append: bool = False,
    holders: bool = False,
    max_size: int | str | None = None,
) -> Iterator["Run"]:
    """Record this process, and those that it forks, for the length of a `with` block.

    `folder` must be new or empty unless `append` is set; the default is a new
    `memscope-<date>-<time>`. Tensors that exist already count, without a site. The `Run` that
    this gives can be read during the block and after it. `events`, `steps`, `native`, `watch`,
    `holders` and `max_size` are as for `memscope run`. Raises `memscope.Error`.
    """
    import torch  # noqa: F401  (the recorder hooks into libraries that are loaded)

    from memscope._run import Run

    recorder = os.path.join(os.path.dirname(_core.__file__), _core.RECORDER_LIBRARY)
    _core.connect(recorder)
    if give_way:
        give_way()
    cap = None if max_size is None else str(max_size)
    path = _core.open_window(
        folder, append, as_list(events) or None, as_list(steps), native, watch, cap
    )
    with ExitStack() as after_closing, ExitStack() as at_end:
        at_end.callback(_core.close_window)
        at_end.callback(_core.want_holders, False)
        if watcher := _install_hooks():
            from memscope.frameworks import automatic
            from memscope.hooks import census, devices, npu

            after_closing.callback(automatic.stop)
            after_closing.callback(watcher.extras.update, None)
            _core.run_guarded(devices.take_census, None)
            _core.run_guarded(npu.take_census, None)
            _core.run_guarded(census.take, watcher)
            _core.run_guarded(watcher.extras.update, None)
            automatic.start(watcher.modules)
            at_end.callback(_core.search_at_end)
            at_end.callback(_core.run_guarded, watcher.survey, None)
            at_end.enter_context(devices.nvtx_injected(recorder))
        levels.publish()
        _core.want_holders(bool(holders))
        yield Run(path)


_core.connect(None)  # so that step() counts even before PyTorch is imported
