"""Typed answers. The fields are those of each command's JSON, which docs/commands/ explains."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin

_Result = TypeVar("_Result")


class Answer:
    """What a command answers. It is shown as the command's text, when printed or displayed."""

    def __repr__(self) -> str:
        text: str | None = vars(self).get("_text") or vars(self).get("text")
        return text.rstrip("\n") if text else f"{type(self).__name__}({vars(self)})"

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(repr(self))


class JsonAnswer(Answer, dict[str, Any]):
    """The JSON of a command that has no class of its own."""

    def __init__(self, data: dict[str, Any], text: str) -> None:
        dict.__init__(self, data)
        self._text = text


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str


@dataclass(frozen=True)
class CellFrame(Frame):
    """A frame in a notebook, whose `file` does not exist."""

    cell: int  # the N of In[N]
    source: str | None


@dataclass(frozen=True)
class Pool:
    device: str
    layer: str
    allocs: int
    frees: int
    unmatched_frees: int
    allocated_bytes: int
    peak_live_bytes: int
    live_bytes_at_end: int
    live_blocks_at_end: int
    peak_reserved_bytes: int | None = None
    reserved_bytes_at_end: int | None = None
    limit_bytes: int | None = None
    waiting_bytes_at_end: int | None = None
    private_reserved_bytes_at_end: int | None = None


@dataclass(frozen=True)
class Allocator:
    settings: str
    expandable_segments: bool
    empty_cache_calls: int


@dataclass(frozen=True)
class PoolLevel:
    device: str
    layer: str
    live_bytes: int
    live_blocks: int
    peak_live_bytes: int
    reserved_bytes: int | None = None
    device_total_bytes: int | None = None
    device_free_bytes: int | None = None


@dataclass(frozen=True)
class Snapshot:
    name: str
    time_ns: int
    step: int
    resident_bytes: int | None
    pools: list[PoolLevel]


@dataclass(frozen=True)
class HeapLayer:
    layer: str
    samples: int
    peak_live_bytes: int
    live_bytes_at_end: int


@dataclass(frozen=True)
class Process:
    pid: int | None
    rank: int | None
    role: Literal["main", "worker"]
    parent_pid: int | None
    host: str | None
    command: str | None
    trace: str
    imported_from: str | None
    ended: Literal["exit", "killed", "running"]
    complete: bool
    stopped: str | None
    lost_events: int
    damaged_bytes: int
    steps: int
    step_source: str | None
    step_is: str | None
    peak_resident_bytes: int | None
    events: dict[str, int]
    native: bool
    pools: list[Pool]
    snapshots: list[Snapshot]
    marks: int = 0
    kernels: int = 0
    heap: list[HeapLayer] = field(default_factory=list)
    detail_from_step: int | None = None
    detail_from_ns: int | None = None
    torch_version: str | None = None
    allocator: Allocator | None = None


@dataclass(frozen=True, repr=False)
class Summary(Answer):
    schema: int
    warnings: list[str]
    processes: list[Process]


@dataclass(frozen=True)
class Block:
    id: int
    pid: int | None
    rank: int | None
    role: Literal["main", "worker"]
    tid: int
    device: str
    layer: str
    addr: int
    size: int
    alloc_ns: int
    free_ns: int | None
    step: int | None
    category: str
    module: str | None
    owner: str | None
    phase: Literal["forward", "backward", "optimizer"] | None
    op: str | None
    site: Frame | None
    origin: Frame | None
    forward_site: Frame | None
    node: str | None
    reads: int | None
    writes: int | None
    first_access_ns: int | None
    last_access_ns: int | None
    dtype: str | None
    shape: list[int] | None
    stack: list[Frame] | None
    page: Literal["normal", "huge", "giant"] | None = None
    requested_size: int | None = None
    stream: int | None = None
    private_pool: list[int] | None = None
    deferred: bool | None = None


@dataclass(frozen=True)
class Access:
    block: int | None
    mode: Literal["read", "write", "read_write"]
    dtype: str | None
    shape: list[int] | None


@dataclass(frozen=True)
class Event:
    kind: Literal["op", "node", "module", "call", "range", "mark", "kernel"]
    name: str | None
    overload: str | None
    pid: int | None
    rank: int | None
    role: Literal["main", "worker"]
    tid: int
    start_ns: int
    end_ns: int | None
    step: int
    frame: Frame | None
    site: Frame | None
    origin: Frame | None
    accesses: list[Access] | None
    device: str | None = None


@dataclass(frozen=True)
class SiteShare:
    site: Frame | None
    origin: Frame | None
    bytes: int
    blocks: int


@dataclass(frozen=True)
class Peak:
    pid: int | None
    rank: int | None
    role: Literal["main", "worker"]
    device: str
    layer: str
    live_bytes: int
    time_ns: int | None
    step: int | None
    resident_bytes: int | None
    resident_tensor_bytes: int | None
    by_category: dict[str, int]
    by_module: dict[str, int]
    by_owner: dict[str, int]
    by_phase: dict[str, int] | None
    by_site: list[SiteShare]
    stage: Literal["setup", "training", "evaluation", "inference", "saving"] | None = None
    reserved_bytes: int | None = None
    private_unused_bytes: int | None = None
    waiting_bytes: int | None = None
    driver_bytes: int | None = None
    device_used_bytes: int | None = None
    device_total_bytes: int | None = None


@dataclass(frozen=True, repr=False)
class Peaks(Answer):
    schema: int
    warnings: list[str]
    peaks: list[Peak]


@dataclass(frozen=True)
class HostSiteShare(SiteShare):
    memory: Literal["tensor", "numpy", "python", "native"]


@dataclass(frozen=True)
class ResidentProcess:
    pid: int | None
    rank: int | None
    role: Literal["main", "worker"]
    step: int | None
    resident_bytes: int
    peak_resident_bytes: int
    parts: dict[str, int]
    by_site: list[HostSiteShare]


@dataclass(frozen=True, repr=False)
class Resident(Answer):
    schema: int
    warnings: list[str]
    processes: list[ResidentProcess]


@dataclass(frozen=True)
class FurtherHolder:
    kind: Literal["reference", "autograd"]
    path: str
    bytes: int


@dataclass(frozen=True)
class LargeHolder:
    pid: int | None
    rank: int | None
    role: Literal["main", "worker"]
    device: str
    layer: str
    exact: bool
    kind: Literal["reference", "autograd", "cycle", "native"]
    path: str
    part: str | None
    bytes: int
    blocks: int | None
    step: int
    also: list[str]
    advice: str | None


@dataclass(frozen=True)
class Holder:
    kind: Literal["reference", "autograd", "cycle", "native"]
    path: str
    bytes: int
    step: int
    advice: str | None
    bound_items: int
    held_items: int
    also: list[FurtherHolder]


@dataclass(frozen=True)
class Leak:
    pid: int | None
    rank: int | None
    role: Literal["main", "worker"]
    device: str
    layer: str
    memory: Literal[
        "tensor", "numpy", "python", "native", "fragmentation", "copy_on_write", "processes"
    ]
    exact: bool
    step_is: str | None
    bytes_per_step: int
    bytes_per_second: int | None
    uncertainty_bytes_per_step: int
    inside_step: int | None
    live_bytes: int
    blocks: int
    site: Frame | None
    origin: Frame | None
    stack: list[Frame]
    holder: Holder | None


@dataclass(frozen=True)
class Filling(Leak):
    """Growth that stops at a container's bound. The fields are None if the bound is not visible."""

    held_items: int | None
    bound_items: int | None
    end_bytes: int | None


@dataclass(frozen=True)
class Collected:
    """Results that a line gathered, and that the job then joined."""

    pid: int | None
    rank: int | None
    role: Literal["main", "worker"]
    device: str
    layer: str
    memory: Literal["tensor", "numpy", "python"]
    exact: bool
    piled_bytes: int
    releases: int
    site: Frame | None
    origin: Frame | None
    stack: list[Frame]
    joined_at: Frame | None


@dataclass(frozen=True, repr=False)
class Leaks(Answer):
    schema: int
    warnings: list[str]
    verdict: Literal["leak", "none", "inconclusive"]
    reason: str
    step_is: str | None
    missing: str | None
    least_heap_bytes_per_step: int | None
    leaks: list[Leak]
    minor: list[Leak]
    doubtful: list[Leak]
    filling: list[Filling]
    collected: list[Collected]
    holder_searches: int
    holder_pause_ns: int


@dataclass(frozen=True, repr=False)
class Holders(Leaks):
    largest_holders: list[LargeHolder]


@dataclass(frozen=True)
class Forecast:
    """One process on one device. The fields from `bytes_per_step` on are None unless it fails."""

    pid: int | None
    rank: int | None
    role: Literal["main", "worker"]
    device: str
    outlook: Literal["fails", "too_large", "inconclusive", "bounded", "level"]
    step: int
    limit_bytes: int | None
    limit_source: str | None
    bytes_per_step: int | None
    fails_at_step: int | None
    fails_in_seconds: float | None
    earliest_step: int | None
    latest_step: int | None
    site: Frame | None
    origin: Frame | None
    holder: Holder | None


@dataclass(frozen=True, repr=False)
class Forecasts(Answer):
    schema: int
    warnings: list[str]
    outlook: Literal["fails", "too_large", "inconclusive", "bounded", "level"]
    reason: str | None
    forecasts: list[Forecast]


@dataclass(frozen=True)
class NewBlock:
    site: Frame | None
    origin: Frame | None
    size: int
    step: int


@dataclass(frozen=True)
class Moment:
    """What a pool held when a request failed, or when its process was killed."""

    pid: int | None
    rank: int | None
    role: Literal["main", "worker"]
    device: str
    time_ns: int
    step: int | None
    live_bytes: int
    resident_bytes: int | None
    leaked_bytes: int
    by_category: dict[str, int]
    by_site: list[SiteShare]
    newest: list[NewBlock]
    largest_holders: list[LargeHolder]
    parts: dict[str, int] | None
    host_by_site: list[HostSiteShare] | None


@dataclass(frozen=True)
class Failure(Moment):
    layer: str
    killed: bool
    requested_bytes: int | None
    reserved_bytes: int | None
    private_unused_bytes: int | None
    waiting_bytes: int | None
    largest_free_bytes: int | None
    capacity_bytes: int | None
    limit_bytes: int | None
    outside_bytes: int | None
    limited_by: Literal["device", "pool", "ulimit_d", "ulimit_v", "cgroup", "machine"] | None
    cause: Literal["request_too_large", "leak", "fragmentation", "outside_pool", "working_set"]
    reason: str
    advice: str
    replayed: bool
    allocator_settings: str | None
    leak_site: Frame | None
    holder: Holder | None
    site: Frame | None
    origin: Frame | None
    stack: list[Frame]


@dataclass(frozen=True)
class SavedPool:
    """What a pool held when a file with no history was saved."""

    pid: int | None
    rank: int | None
    role: Literal["main", "worker"]
    device: str
    layer: str
    live_bytes: int
    reserved_bytes: int | None
    by_site: list[SiteShare]


@dataclass(frozen=True, repr=False)
class OutOfMemory(Answer):
    schema: int
    warnings: list[str]
    failures: list[Failure]
    failures_left_out: int
    killed: list[Moment]
    without_history: list[SavedPool]


@dataclass(frozen=True)
class Finding:
    kind: Literal["early_allocation", "late_deallocation", "temporary_idleness", "never_used"]
    pid: int | None
    rank: int | None
    role: Literal["main", "worker"]
    device: str
    layer: str
    site: Frame | None
    origin: Frame | None
    use_site: Frame | None
    bytes: int
    blocks: int
    peak_saving_bytes: int


@dataclass(frozen=True, repr=False)
class Waste(Answer):
    schema: int
    warnings: list[str]
    findings: list[Finding]


@dataclass(frozen=True)
class PeakChange:
    rank: int | None
    device: str
    layer: str
    base_bytes: int
    other_bytes: int
    delta_bytes: int


@dataclass(frozen=True)
class SiteChange(PeakChange):
    site: Frame | None
    origin: Frame | None
    base_site: Frame | None


@dataclass(frozen=True)
class NamedChange(PeakChange):
    name: str


@dataclass(frozen=True)
class WatchedTensor:
    tensor: str
    pid: int | None
    rank: int | None
    role: str
    device: str
    dtype: str | None
    shape: list[int] | None
    bytes: int
    watches: int
    changes: int | None
    ended: str | None


@dataclass(frozen=True)
class TensorVersion:
    tensor: str
    op: str | None
    site: Frame | None
    origin: Frame | None
    forward_site: Frame | None
    step: int
    time_ns: int
    pid: int | None
    rank: int | None
    role: str
    run: str
    initial: bool
    argument: str | None
    previous_op: str | None
    previous_site: Frame | None
    next_op: str | None
    checksum: str
    nans: int
    infinities: int
    contents: str | None


@dataclass(frozen=True, repr=False)
class Watch(Answer):
    schema: int
    warnings: list[str]
    tensors: list[WatchedTensor]
    initial: list[TensorVersion]
    changes: list[TensorVersion]
    first_nonfinite: TensorVersion | None
    first_nan: TensorVersion | None
    first_difference: TensorVersion | None
    counterpart: TensorVersion | None


@dataclass(frozen=True)
class OperatorChange:
    name: str
    base_bytes: int | None
    other_bytes: int | None
    delta_bytes: int
    rank: int | None
    index: int
    step: int
    site: Frame | None


@dataclass(frozen=True)
class PartChange:
    name: str
    base_bytes: int
    other_bytes: int
    delta_bytes: int
    changed: bool


@dataclass(frozen=True)
class ResidentChange:
    rank: int | None
    base_bytes: int
    other_bytes: int
    delta_bytes: int
    changed: bool
    parts: list[PartChange]


@dataclass(frozen=True)
class HeapChange:
    rank: int | None
    memory: str
    site: Frame | None
    base_site: Frame | None
    base_bytes: int
    other_bytes: int
    delta_bytes: int
    uncertainty_bytes: int


@dataclass(frozen=True)
class NewLeak:
    pid: int | None
    rank: int | None
    role: Literal["main", "worker"]
    memory: str
    site: Frame | None
    origin: Frame | None
    bytes_per_step: int


@dataclass(frozen=True, repr=False)
class Comparison(Answer):
    schema: int
    warnings: list[str]
    peak_delta_bytes: int
    peaks: list[PeakChange]
    sites: list[SiteChange]
    categories: list[NamedChange]
    modules: list[NamedChange]
    ops_shortest: bool
    ops: list[OperatorChange]
    resident: list[ResidentChange]
    heap_sites: list[HeapChange]
    new_leaks: list[NewLeak]


@dataclass(frozen=True)
class Blame:
    site: Frame | None
    origin: Frame | None
    bytes: int
    base_bytes: int | None
    bytes_per_step: int | None
    step_is: str | None
    holder: Holder | None


@dataclass(frozen=True)
class Outcome:
    check: Literal["max-peak", "no-leaks", "max-growth", "complete"]
    status: Literal["failed", "inconclusive", "passed"]
    message: str
    pid: int | None
    rank: int | None
    device: str | None
    layer: str | None
    peak_bytes: int | None
    limit_bytes: int | None
    base_bytes: int | None
    lines: list[Blame]
    memory: str | None = None


@dataclass(frozen=True, repr=False)
class Check(Answer):
    schema: int
    warnings: list[str]
    passed: bool
    checks: list[Outcome]
    saved_baseline: str | None
    text: str

    def __bool__(self) -> bool:
        """So that `assert run.check(...)` can fail."""
        return self.passed


@dataclass(frozen=True)
class PredictedFailure:
    step: int | None
    site: Frame | None
    requested_bytes: int


@dataclass(frozen=True)
class Prediction:
    pid: int | None
    rank: int | None
    role: Literal["main", "worker"]
    device: str
    layer: str
    changes: dict[str, Any]
    recorded_live_bytes: int
    live_bytes: int
    reserved_bytes: int | None
    step: int | None
    phase: Literal["forward", "backward", "optimizer"] | None
    by_category: dict[str, int]
    by_site: list[SiteShare]
    budget_bytes: int | None
    within_budget: bool | None
    largest: int | None
    failure: PredictedFailure | None
    unmatched_bytes: int
    inexact_bytes: int
    check_error: float | None
    predicted: Literal[True]
    confirm: str
    how: list[str]


@dataclass(frozen=True)
class Fit(Prediction):
    plan: list[Prediction] = field(default_factory=list)


@dataclass(frozen=True, repr=False)
class Fits(Answer):
    schema: int
    warnings: list[str]
    runs: list[str]
    fits: list[Fit]


@functools.cache
def _converter(kind: Any) -> Callable[[Any], Any]:
    if kind is Frame:
        return lambda row: CellFrame(**row) if "cell" in row else Frame(**row)
    if get_origin(kind) is UnionType:
        convert = _converter(get_args(kind)[0])
        return lambda value: None if value is None else convert(value)
    if get_origin(kind) is list:
        convert = _converter(get_args(kind)[0])
        return lambda values: [convert(value) for value in values]
    if isinstance(kind, type) and is_dataclass(kind):
        hints: dict[str, Any] = {field.name: field.type for field in fields(kind)}
        known = {name: _converter(hint) for name, hint in hints.items()}
        return lambda row: kind(**{name: known[name](value) for name, value in row.items()})
    return lambda value: value


def from_json(kind: type[_Result], value: dict[str, Any], text: str = "") -> _Result:
    """Build one of this module's classes from parsed JSON. An `Answer` is shown as `text`."""
    key: Any = kind
    result: _Result = _converter(key)(value)
    return shown_as(text, result) if text else result


def shown_as(text: str, answer: _Result) -> _Result:
    """Give an `Answer` its text. That is no field, so that the fields stay those of the JSON."""
    vars(answer)["_text"] = text
    return answer
