"""perfetto, snapshot and pprof, each read back by its own consumer."""

import collections
import pickle
import pickletools
import re
import shutil
import sys

import pytest

import memscope as api
from support import MEMSCOPE, Recording, call, line_of, memscope, record

ODD = '=a,"b"\n漢字'
PATH, SHOWN_PATH = (f"/job/caf{byte}{ODD}.py" for byte in "\udce9\ufffd")  # not UTF-8

JOB = f"""
import ctypes, os, torch, memscope
recorder, kept = ctypes.CDLL(None), []
report = recorder._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
report.argtypes = [ctypes.c_uint64, ctypes.c_int64, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
report(0xFF00 << 48, 3 << 30, 3 << 30, 4 << 30, 12 | 1 << 8)  # as XPU's allocator does, on xpu:1

def grow():
    kept.append(torch.ones(1000))  # @kept

grow.__code__ = grow.__code__.replace(co_name={ODD!r}, co_filename={PATH!r})
model = torch.nn.Linear(64, 64)
for _ in range(3):
    grow()
    model(torch.ones(500, 64)).sum().backward()  # @step
    memscope.step()
memscope.snapshot({ODD!r})
"""


@pytest.fixture(scope="module")
def run(folders):
    return record(folders(), JOB, ["--events", "launch", sys.executable])


def exported(run, format, *options):
    path = run.path.parent / f"{format}{len(options)}"
    memscope("export", run.path, "--to", format, "-o", path, *options)
    return path


def pools_of(run):
    return {pool["device"]: pool for pool in run.process["pools"]}


def test_perfettos_definitions_give_the_counters_and_nested_slices(run):
    from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as protos

    trace = protos.Trace.FromString(exported(run, "perfetto").read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size
    tracks, events = {}, collections.defaultdict(list)
    for packet in trace.packet:
        if packet.HasField("track_descriptor"):
            tracks[packet.track_descriptor.uuid] = packet.track_descriptor
        else:
            name = tracks[packet.track_event.track_uuid].name
            events[name.split(" ", 2)[2] if name.startswith("thread") else name].append(packet)
    assert [t.process.pid for t in tracks.values() if t.HasField("process")] == [run.process["pid"]]
    for device, pool in pools_of(run).items():
        levels = [packet.track_event.counter_value for packet in events[f"{device} tensor live"]]
        assert (max(levels), levels[-1]) == (pool["peak_live_bytes"], pool["live_bytes_at_end"])
    assert events["xpu:1 tensor reserved"][0].track_event.counter_value == 4 << 30
    assert len(events["allocations"]) == sum(pool["allocs"] for pool in pools_of(run).values())
    assert [packet.track_event.name for packet in events["marks"]] == [ODD]
    notes = [note for p in events["allocations"] for note in p.track_event.debug_annotations]
    assert SHOWN_PATH in {note.string_value for note in notes}
    assert [packet.track_event.name for packet in events["steps"][::2]] == [
        "step 1",
        "step 2",
        "step 3",
    ]
    operators = sorted(events["operators"], key=lambda packet: packet.timestamp)
    assert [packet.track_event.type for packet in operators] == [1, 2] * run.process["events"][
        "launch"
    ]
    assert "aten::linear" in {packet.track_event.name for packet in operators}


def test_pytorchs_viewer_reads_the_snapshot(run):
    from torch.cuda import _memory_viz

    data = exported(run, "snapshot", "--device", "cpu").read_bytes()
    known = "PROTO STOP MARK EMPTY_DICT EMPTY_LIST APPEND SETITEMS BINGET LONG_BINGET LONG_BINPUT "
    known += "BININT BININT1 LONG1 BINUNICODE NEWFALSE TUPLE2"
    assert {opcode.name for opcode, _, _ in pickletools.genops(data)} <= set(known.split())
    snapshot, pool = pickle.loads(data), pools_of(run)["cpu"]
    (entries,) = snapshot["device_traces"]
    level = peak = 0
    for entry in entries:
        level += {"alloc": 1, "free_completed": -1}.get(entry["action"], 0) * entry["size"]
        peak = max(peak, level)
    assert (peak, level) == (pool["peak_live_bytes"], pool["live_bytes_at_end"])
    assert {"filename": SHOWN_PATH, "line": line_of(run.script, "kept"), "name": ODD} in [
        entry["frames"][0] for entry in entries if entry["frames"]
    ]
    assert f"{len(entries)} entries" in _memory_viz.trace(snapshot)
    assert f"segments: {pool['live_blocks_at_end']}\n" in _memory_viz.segsum(snapshot)


def test_a_device_keeps_its_number_and_its_high_addresses(run):
    path = exported(run, "snapshot")
    snapshot = pickle.loads(path.read_bytes())
    assert [[entry["addr"] for entry in trace] for trace in snapshot["device_traces"]] == [
        [],
        [0xFF00 << 48],
    ]
    command = [sys.executable, "-m", "torch.cuda._memory_viz", "stats", path]
    assert "total_allocated: 3.0GiB" in call(command).stdout


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("go"), reason="needs Go's pprof (Debian: golang-go)")
def test_pprof_gives_the_totals_and_the_lines(run):
    path, pool = run.path.parent / "heap.pb.gz", pools_of(run)["cpu"]
    api.open(run.path).export("pprof", path)

    def top(*options):
        common = ["-top", "-lines", "-unit=B", "-nodefraction=0", "-tagfocus=device=cpu"]
        return call(
            ["go", "tool", "pprof", *common, *options, path], env={"HOME": str(path.parent)}
        ).stdout

    def total(*options):
        return int(re.search(r"accounting for (\d+)", top(*options))[1])

    assert total() == pool["peak_live_bytes"]
    assert total("-sample_index=alloc_space") == pool["allocated_bytes"]
    line = f"{ODD} {SHOWN_PATH}:{line_of(run.script, 'kept')}"
    assert re.search(rf"12000B .* {re.escape(line)}", top("-alloc_space"))


def test_an_imported_snapshot_has_the_same_counts_peaks_and_text(run):
    again = Recording(exported(run, "snapshot", "--device", "cpu"))
    (pool,) = again.process["pools"]
    for field in "allocs frees allocated_bytes peak_live_bytes live_bytes_at_end".split():
        assert pool[field] == pools_of(run)["cpu"][field]
    assert ODD in {block["site"]["function"] for block in again.blocks if block["site"]}


@pytest.mark.parametrize("format", ["perfetto", "snapshot", "pprof"])
def test_a_failed_export_loses_nothing(tmp_path, format):
    run = record(tmp_path, "from kit import make\nfor size in range(1, 3000): make(size)")
    trace, old = run.process["trace"], tmp_path / "old"
    memscope("export", run.path, "--to", format, "-o", old)
    earlier = old.read_bytes()
    assert (
        "this is the input"
        in memscope("export", run.path, "--to", format, "-o", trace, status=2).stderr
    )
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 0; exec "$@"', "-", MEMSCOPE]
    refused = call([*limited, "export", run.path, "--to", format, "-o", old], status=2)
    assert "old: cannot write it: File too large" in refused.stderr
    assert old.read_bytes() == earlier and not list(tmp_path.glob(".*"))
    assert Recording(run.path).process["complete"]
