"""Starting and marking a recording from inside the job."""

import atexit
import functools
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from memscope import _cells, _children, _core, _faults, levels

if TYPE_CHECKING:
    from memscope._run import Run
    from memscope.hooks.refresh import Refresher

# Closes a recording that the job did not ask for, so that its own `record()` can start. That is the
# pytest plugin's recording, or one joined from an ancestor process.
give_way: Callable[[], None] | None = None
_RECORDER = os.path.join(os.path.dirname(_core.__file__), _core.RECORDER_LIBRARY)
takes_steps = True  # The pytest plugin clears this, since its steps are a test's repeats.


def _import_and_install_hooks() -> "Refresher":
    from memscope import hooks

    return hooks.install()


def _note_missing_hooks(error: Exception) -> None:
    if os.environ.get("MEMSCOPE_DEBUG"):
        traceback.print_exception(error)
    _core.add_flags(_core.FLAG_HOOK_FAILED)
    _core.notice(f"only memscope.step() marks steps here: {error}")


def _install_hooks() -> "Refresher | None":
    """Return None if the hooks do not fit this PyTorch. Blocks and stacks are still recorded."""
    return _faults.catch(Exception, _note_missing_hooks, _import_and_install_hooks)


def load_recorder() -> None:
    """In a process of `memscope run` that was not preloaded, it records into that run."""
    if not _core.has_recorder():
        _core.connect(_RECORDER)


def attach() -> None:
    """Call once PyTorch is imported: join whatever recording this process was started in."""
    if "MEMSCOPE_RUN" in os.environ or _core.is_recording():
        _attach_to_run()
    if invitation := _children.received_invitation():
        _join(invitation)


def attach_to_numpy() -> None:
    """Call once NumPy is imported, so that a process without PyTorch searches for holders too."""
    _core.connect(None)


def attach_to_ipython() -> None:
    """Call once IPython's compiler is imported. Its cells need not use PyTorch."""
    _cells.follow()


@functools.cache  # so that it happens once
def _attach_to_run() -> None:
    if not _core.connect(None):
        if not _core.has_recorder():  # Another release's recorder still writes a trace.
            _core.note_unrecorded(os.environ["MEMSCOPE_RUN"], os.environ.get("MEMSCOPE_LAUNCH", ""))
        return
    _core.torch_loaded()
    if refresher := _install_hooks():
        from memscope.frameworks import automatic

        _core.run_guarded(refresher.extras.update, None)
        automatic.start()


def _join(invitation: _children.Invitation) -> None:
    """Record into an ancestor's `record()`, until that ends or this process does."""
    global give_way
    folder, launch, options = invitation
    if not _core.launch_is_open(folder, launch):
        return
    joined = ExitStack()

    def leave() -> None:
        global give_way
        give_way = None
        joined.close()
        if _core.launch_is_open(folder, launch):
            _core.note_unrecorded(folder, launch)

    try:
        joined.enter_context(window(folder, options, append=True, launch=launch))
    except _core.Error:
        leave()
        return
    give_way = leave
    atexit.register(joined.close)
    if not _core.launch_is_open(folder, launch):  # It has ended meanwhile.
        leave()


def step() -> None:
    """Mark the end of a step. Once used, these marks alone count as the process's steps.

    Outside a recording this does nothing.
    """
    if takes_steps:
        _core.step()


def get_include() -> str:
    """The folder of `memscope.h`, by which an allocator in C or C++ reports its own pool."""
    return os.path.join(os.path.dirname(_core.__file__), "include")


def as_list(values: Iterable[object] | None) -> str | None:
    if isinstance(values, range) and values.step == 1:
        return f"{values.start}-{values.stop - 1}"
    return values if values is None or isinstance(values, str) else ",".join(map(str, values))


@contextmanager
def window(
    folder: str | os.PathLike[str] | None,
    options: _children.Options,
    append: bool,
    launch: str | None = None,
    is_attached: bool = False,
) -> Iterator[str]:
    """Record this process and those that it forks, and yield the folder's absolute path.

    A window is a recording that starts and ends inside the process, unlike one by `memscope run`.
    One that `is_attached` opens amid a job's threads, so it neither imports PyTorch nor changes
    the environment.
    """
    if not is_attached:
        import torch  # noqa: F401  (the recorder hooks into libraries that are loaded)

    _core.connect(_RECORDER)
    if give_way:
        give_way()
    events, steps, native, watch, max_size, holders, heap = options
    path = _core.open_window(
        folder, append, events, steps, native, watch, max_size, launch, heap, True, is_attached
    )
    with ExitStack() as after_closing, ExitStack() as at_end:
        at_end.callback(_core.close_window)
        at_end.callback(_core.want_holders, False)
        _cells.follow()
        if heap and "ctypes" in sys.modules:
            from memscope import _ctypes_allocators

            _faults.absorb("following ctypes' allocators", _ctypes_allocators.look_up_again, None)
        at_end.callback(_core.search_at_end, is_attached or _cells.is_notebook())
        if "torch" in sys.modules and (refresher := _install_hooks()):
            from memscope.frameworks import automatic
            from memscope.hooks import devices, initial_scan, npu

            after_closing.callback(automatic.stop)
            after_closing.callback(refresher.extras.update, None)
            _core.run_guarded(devices.adopt_existing_blocks, None)
            _core.run_guarded(npu.adopt_existing_blocks, None)
            _core.run_guarded(initial_scan.take, refresher)
            _core.run_guarded(refresher.extras.update, None)
            automatic.start(refresher.modules)
            at_end.callback(_core.run_guarded, refresher.survey, None)
            if not is_attached:
                at_end.enter_context(devices.nvtx_injected(_RECORDER))
        levels.publish()
        _core.want_holders(holders)
        yield path


def _enter_window(
    stack: ExitStack,
    folder: str | os.PathLike[str] | None,
    options: _children.Options,
    append: bool,
    launch: str,
) -> str:
    """Start recording. A finished run that is in the way is kept in a folder of its own."""
    from memscope import _earlier_runs

    try:
        return stack.enter_context(window(folder, options, append, launch))
    except _core.RunExistsError:
        if folder is None:
            raise
    try:
        with _earlier_runs.locked(folder):
            try:  # Another rank may have made room meanwhile.
                return stack.enter_context(window(folder, options, append, launch))
            except _core.RunExistsError:
                if not _earlier_runs.is_finished(folder):
                    raise
            _earlier_runs.set_aside(folder)
            return stack.enter_context(window(folder, options, True, launch))
    except OSError as error:
        raise _core.Error(
            f"{folder}: cannot move the earlier run aside: {error.strerror}; pass another folder"
        ) from error


@contextmanager
def record(
    folder: str | os.PathLike[str] | None = None,
    *,
    events: Iterable[str] = (),
    steps: Iterable[int] | str | None = None,
    native: bool = False,
    watch: str | None = None,
    append: bool = False,
    holders: bool | None = None,
    heap: bool = True,
    max_size: int | str | None = None,
) -> Iterator["Run"]:
    """Record this process, and the Pythons that it starts, for the length of a `with` block.

    `folder` must be new or empty, or hold a run; the default is a new `memscope-<date>-<time>`. An
    earlier run moves to `folder/earlier-N`, unless `append` adds to it. Tensors that exist already
    count, without a site. The `Run` that this gives can be read during the block and after it.
    `events`, `steps`, `native`, `watch` and `max_size` are as for `memscope run`. `holders=True` is
    its `--holders`, `holders=False` its `--no-holders`, and `heap=False` its `--no-heap`. Raises
    `memscope.Error`.
    """
    from memscope._run import Run

    cap = None if max_size is None else str(max_size)
    searches = None if holders is None else bool(holders)
    options = _children.Options(
        as_list(events) or None, as_list(steps), bool(native), watch, cap, searches, bool(heap)
    )
    launch = _core.new_launch()
    with ExitStack() as stack:
        path = _enter_window(stack, folder, options, append, launch)
        stack.enter_context(_children.invited(_children.Invitation(path, launch, options)))
        yield Run(path)


_core.connect(None)  # so that step() counts even before PyTorch is imported
atexit.register(_core.search_at_exit)
