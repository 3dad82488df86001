"""The extension module, built from src/python. Nothing here is public but `Error`."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from types import CodeType, FunctionType
from typing import Any, TypeAlias

_Path: TypeAlias = str | os.PathLike[str]
_Callback: TypeAlias = Callable[[Any], object]

class Error(Exception): ...
class RunExistsError(Error): ...

RECORDER_LIBRARY: str
TOOL_LIBRARY: str
DUMP_MARK: str
NO_ALLOCATION: str
TRACES_FOLDER: str
WEIGHT: int
GRADIENT: int
LAYER_TENSOR: int
LAYER_DRIVER: int
FLAG_PYTHON_LAYER: int
FLAG_HOOK_FAILED: int
FLAG_BLOCKS_UNSEEN: int
FLAG_CALLS_MISSED: int
EXTRA_LAUNCH: int
EXTRA_ACCESS: int
EXTRA_CALLS: int
EXTRA_BUILTINS: int
EXTRA_BORROWED: int
ACTIVITY_BUILDING: int
ACTIVITY_STATE_DICT: int
ACTIVITY_SAVED: int
CALL_PLAIN: int
CALL_OPTIMIZER_STEP: int  # observed only when outermost
CALL_BACKWARD: int  # observed only if it sets `.grad`
CALL_MODULE: int  # handled in C alone
CALL_ASSIGNMENT: int  # observed only for a new module, a submodule or a buffer

# Reading: see src/python/reading/reading.c.
def find_run(path: _Path | None, /) -> str: ...
def list_reports() -> list[tuple[str, str, bool]]:
    """The name and summary of each report, and whether its JSON is one object a line."""

def answer(
    command: str,
    runs: tuple[bytes, ...],
    options: tuple[tuple[str] | tuple[str, bytes], ...],
    fd: int,
    is_test: bool,
    text_fd: int = -1,
    as_json: bool = True,
    /,
) -> bytes:
    """Run a command. Its JSON goes to `fd`, or is returned if that is -1."""

# Holders: see src/python/job/holder_schedule.c.
def want_holders(wanted: bool | None, /) -> None: ...
def batch_done(unused: object, /) -> None: ...
def search_own_run(run: _Path, /) -> None: ...
def search_at_end(is_notebook: bool, /) -> None: ...
def search_at_exit() -> None: ...

# Writing files: see src/python/reading/writing.c.
def write_files(files: list[tuple[_Path, Iterable[bytes], int, bool]], /) -> None:
    """Write all the files or none.

    Each is a path, its contents, the mode for a new file, and whether it is a JUnit report. A JUnit
    report may replace only an earlier one. The others replace any file.
    """

def is_stream(path: _Path, /) -> bool:
    """Whether writing there adds to a pipe, a device or a log, as with /dev/stdout."""

def mask_secrets(text: str, /) -> str:
    """Return the text with `***` in place of anything that looks like a secret."""

def check_junit_path(path: _Path, other_output: _Path | None, /) -> None:
    """Raises `Error` if a report written there would destroy something."""

# Gates: see src/python/reading/gate.c.
def parse_size(text: str, /) -> int: ...
def validate_growth(text: str, /) -> None: ...
def show_size(size: int, /) -> str: ...
def instances_of(*kinds: type) -> list[Any]:
    """Those among `gc.get_objects()`. Unlike that, it is safe while other threads run."""

# Recording: see src/format/recorder_api.h.
def connect(library: _Path | None, /) -> bool:
    """Find the preloaded recorder, else load `library`. Returns whether it is recording."""

def open_window(
    folder: _Path | None,
    append: bool,
    events: str | None,
    steps: str | None,
    native: bool,
    watch: str | None = None,
    max_size: str | None = None,
    launch: str | None = None,
    heap: bool = True,
    workspaces: bool = True,
    is_attached: bool = False,
    /,
) -> str: ...
def close_window() -> None: ...
def has_recorder() -> bool: ...
def has_window() -> bool: ...
def new_launch() -> str: ...
def roster_path(folder: str, launch: str, /) -> str: ...
def note_unrecorded(folder: str, launch: str, /) -> None: ...
def launch_is_open(folder: str, launch: str, /) -> bool: ...
def end_launch(folder: str, launch: str, /) -> None: ...
def watch(
    tensor: int, address: int, size: int, name: bytes, full_content: bool, checks: int, /
) -> str | None:
    """Watch a TensorImpl, or if that is 0, the given memory. Returns the reason for a refusal."""

def unwatch(tensor: int, address: int, /) -> bool: ...
def set_watch(window: bool, spec: str | None, /) -> None: ...
def has_watch_spec() -> bool: ...
def adopt(address: int, size: int, mapped: bool, /) -> None: ...
def add_flags(facts: int, /) -> None: ...
def set_rank(rank: int, /) -> None: ...
def step() -> None: ...
def configure_tensors(
    tensor: type,
    parameter: type,
    quietly: Callable[[], AbstractContextManager[object]],
    has_mode: Callable[[], bool],
    addresses: Callable[[list[Any]], list[int]],
    /,
) -> None:
    """`addresses` finds the storages behind any values that are not ordinary tensors."""

def check_tensor_layout(tensor: object, impl: int, storage: int, address: int, /) -> None:
    """Read ordinary tensors directly from now on, if this one is laid out as expected."""

def tag_storages(values: list[Any], category: int, /) -> int:
    """Give the storages behind `values` a category. Returns how many there are."""

def gradients_of(tensors: list[Any], /) -> list[Any]:
    """The gradients of those that are leaves."""

def configure_gradients(
    variable: object, python_node: type, native_nodes: _Callback, trainers: set[int], /
) -> None: ...
def ran_backward(outputs: Any, /) -> None: ...
def note_trainer() -> None: ...
def parameters_of(optimizer: object, /) -> list[Any]: ...
def tag_state(optimizer: object, /) -> int:
    """Returns the number of its state tensors, without any history."""

def expect_step(optimizer: object, gradients: int = 0, state: int = 0, in_use: int = 0, /) -> None:
    """Let `ran_step` end this thread's steps of `optimizer` alone, while it finds these counts."""

def ran_step(otherwise: _Callback, optimizer: object, /) -> object: ...
def npu_refused(device: int, size: int, allowed: int, free: int, /) -> None: ...
def tag_weight(address: int, offset: int, size: int, /) -> None: ...
def end_optimizer_steps(count: int, gradients: int, state_in_use: int, /) -> None: ...
def configure_activity(is_grad_enabled: Callable[[], bool], /) -> None: ...
def note_activity(activity: int, subject: object, /) -> None:
    """`subject` is unused, so that this can be a hook's callback."""

def inline_frames(code: CodeType, rows: tuple[tuple[int, bytes, int, bytes], ...], /) -> object:
    """Rows are (generated line, file, line, function). They apply while the result is kept."""

def finalizing() -> None: ...
def torch_loaded() -> None: ...
def define_module(path: str, root_class: str, own_class: str, /) -> int: ...
def is_recording() -> bool: ...
def set_labels(*labels: str) -> None:
    """Give this thread's allocations a label, or "", for each of the eight levels.

    Call it again when a recording starts and after a fork.
    """

def backward_pass() -> int:
    """On autograd's own threads, the number of the latest backward pass. On others, 0."""

def is_mapped_by_hand(address: int, /) -> bool: ...
def label_block(address: int, level: int, label: str, mapped_bytes: int = 0, /) -> None:
    """Replace one level of the live block whose storage starts at `address`."""

def snapshot(name: str, /) -> None: ...
def define_cell(file: str, number: int, code: bytes, /) -> None: ...
def define_folder(path: str, /) -> int: ...

# Devices, each given as a c10::DeviceType and an index: see src/recorder/core/pools.h.
def adopt_on_device(kind: int, index: int, layer: int, address: int, size: int, /) -> None: ...
def reserved(kind: int, index: int, size: int, /) -> None: ...
def capacity(kind: int, index: int, free: int, total: int, /) -> None: ...
def limit(kind: int, index: int, size: int, /) -> None: ...
def notice(text: str, /) -> None: ...
def cuda_started() -> None: ...
def npu_started() -> None: ...
def cuda_reserved_earlier(index: int, size: int, /) -> None: ...
def before_snapshot(callback: Callable[[], None], /) -> None: ...
def current_npu() -> int: ...

# The caching allocator: see src/recorder/hooks/caching_allocator.h. A private pool's id is a pair.
def define_torch(release: str, /) -> None: ...
def track_allocator(has_private_pools: bool, /) -> bool: ...
def allocator_settings(text: str, expandable: bool, /) -> None: ...
def empty_cache() -> None: ...
def adopt_request(
    kind: int,
    index: int,
    address: int,
    size: int,
    requested: int,
    stream: int,
    first: int,
    second: int,
    /,
) -> None: ...
def describe_segment(
    kind: int, index: int, size: int, stream: int, first: int, second: int, /
) -> None: ...
def adopt_waiting_block(kind: int, index: int, address: int, size: int, /) -> None: ...
def route_requests(index: int, first: int, second: int, /) -> None: ...
def note_pool_of_segment(address: int, size: int, first: int, second: int, /) -> None: ...
def adopt_private_segment(kind: int, index: int, first: int, second: int, size: int, /) -> None: ...

# Marks: see src/recorder/core/marks.h.
def mark(text: str, /) -> None: ...
def begin_range(text: str, /) -> int: ...
def end_range(number: int, /) -> None: ...
def hear_sanitizer_marks(callback: Callable[[str], None] | None, /) -> None: ...

# The `msmemscope` module: see src/msmemscope/binding. Failures are ValueError and OSError.
def compat_inherit() -> None:
    """Take the settings that MSMEMSCOPE_CONFIG_PATH names, else the defaults."""

def compat_configure(keywords: dict[str, str], is_fixed: bool, /) -> str:
    """Returns the warnings."""

def compat_settings() -> tuple[int, int, int, bool, bool, bool, bool, bool, str, str]: ...
def compat_begin() -> str:
    """Create this process's output folder, and return the folder for the recording's traces."""

def compat_publish(traces: str, is_used: bool, /) -> str:
    """Write the settings into this process's output folder, and return that folder.

    If `is_used`, they also go into the process's record, from which its dumps are made.
    """

def compat_flush(traces: str, /) -> None: ...
def compat_finish(traces: str, /) -> tuple[str, str]:
    """Returns the analyses and the warnings."""

def compat_check_leaks(path: _Path, mark: str, first: int, /) -> str: ...
def compat_check_inefficient(
    path: _Path, kinds: int, min_size: int, idle_ticks: int, /
) -> tuple[int, int, int, int]: ...

# Extra events: see src/python/job/extras.c.
def extras() -> int: ...
def set_extras(window: bool, kinds: int, /) -> None: ...
def mute(muted: bool, /) -> None: ...
def begin_probe(tensor: int, storage: int, address: int, /) -> bool: ...
def end_probe() -> bool: ...
def notice_extensions(exec_dynamic: object, modules: list[Any], /) -> None: ...
def notice_conversions(to: object, cpu: object, examine: Callable[[list[Any]], object], /) -> None:
    """When one of the methods returns its own tensor, `examine` gets `[tensor]`.

    If it appends an address and a size, those are recorded as borrowed memory.
    """

def borrowed_bytes(tensor: int, /) -> int: ...
def loan_ender(loans: dict[int, object], address: int, /) -> Callable[[object], None]:
    """A weak reference's callback that records that memory's end, and drops it from `loans`."""

def notice_exposure(function: object, address_of: Callable[[Any], int], /) -> None:
    """Wrap a C function for good, to record that it exposes its first argument's memory."""

def profile(*event: object) -> None:
    """Record this thread's Python calls from now on. It can be given to `sys.setprofile`."""

# Interception: see src/python/job/intercept.c.
def configure(
    set_eval_frame: _Callback,
    any_python_function: Callable[..., object],
    module_type: type,
    known_modules: dict[int, Any],
    name_module: _Callback,
    refresh: _Callback,
    /,
) -> None: ...
def intercept(
    function: FunctionType, kind: int, before: _Callback | None, after: _Callback | None, /
) -> None:
    """Callbacks get the call's first argument; after `__new__`, the new object; after an
    assignment, the module, the name and the value. The function is not kept alive."""

def name_module(address: int, definition: int, is_root: bool, /) -> None: ...
def forget_module(tables: tuple[dict[int, Any], ...], address: int, reference: object, /) -> None:
    """Drop its name, and its key from each table. `reference` is for use as a weakref callback."""

def memory_file() -> int:
    """As `os.memfd_create`, which the builds of conda-forge lack."""

def remember_thread_state() -> None: ...
def refresh_at(monotonic_ns: int, /) -> None:
    """Have `refresh` run before the first outermost module call from then on."""

def at_return(callback: _Callback, /) -> bool:
    """Call back, with None, when the innermost module call or backward pass ends, even by raising.

    Outside both, it only returns False.
    """

def run_guarded(callback: _Callback, subject: object, /) -> None:
    """Run a callback as the hooks do: only while recording, and hiding our own failures."""

def attempt(
    on_failure: Callable[[Exception], Any] | None,
    function: Callable[..., Any],
    /,
    *arguments: object,
) -> Any:
    """Return what `function` does, or if it fails, `on_failure(error)`, or None.

    An exception of the job's, such as a signal handler's, is raised instead.
    src/python/job/guard.h says how it is recognised.
    """

def call_deferring(function: Callable[[], object], /) -> None:
    """For a hook whose exceptions Python ignores: one of the job's is raised just afterwards."""

def own_metrics() -> tuple[str, int, str] | None:
    """The run's folder, this process's rank, and its own metrics in Prometheus's text format.

    None if nothing is being recorded.
    """
