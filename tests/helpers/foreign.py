"""Other tools' files, made up. Run as a script, this writes tests/fixtures/imports again."""

import csv
import io
import json
import pickle
import sqlite3
from contextlib import closing

import pytest

from support import ROOT, Recording, memscope

COLUMNS = "ID,Event,Event Type,Name,Timestamp(ns),Process Id,Thread Id,Device Id,Ptr,Attr"
COLUMNS = [*COLUMNS.split(","), "Call Stack(Python)", "Call Stack(C)"]
START_NS = 1_760_000_000_123_456_789
MIB = 1 << 20
ODD = '=a,"b"\n漢字'
FIGURES = "allocs frees unmatched_frees allocated_bytes peak_live_bytes live_bytes_at_end".split()


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"no ../shared/{name}")
    return path


def pools_of(path):
    return {
        (process["pid"], pool["device"], pool["layer"]): pool
        for process in Recording(path).processes
        for pool in process["pools"]
    }


def figures(pool):
    return [pool[name] for name in FIGURES]


def refusal(path):
    result = memscope("summary", path, status=2)
    assert result.stderr.startswith(f"memscope: {path}")
    assert not result.stdout
    return result.stderr


class Dump:
    """msMemScope's rows, a microsecond apart."""

    def __init__(self, pid=7):
        self.pid, self.rows = pid, []

    def add(self, event, kind, name="N/A", device=0, ptr=None, stack="", native="", **attr):
        number = len(self.rows)
        address = "N/A" if ptr is None else f"0x{ptr:016x}"
        attr = attr if ptr is None else {"addr": address} | attr
        cells = [number, event, kind, name, START_NS + number * 1000, self.pid, self.pid, device]
        self.rows.append([*cells, address, attr, stack, native])
        return self.rows[-1]

    def malloc(self, ptr, size, kind="PTA", line=None, **more):
        more |= {"stack": f"/job/train.py({line}): main\n"} if line else {}
        return self.add("MALLOC", kind, ptr=ptr, size=size, **more)

    def free(self, ptr, kind="PTA", **more):
        return self.add("FREE", kind, ptr=ptr, size=1, **more)

    def system(self, kind, name="N/A"):
        return self.add("SYSTEM", kind, name, "N/A")

    def operator(self, name, reads=(), writes=(), makes=None, launch=True):
        name = f"torch._ops.aten.{name}.default"
        if launch:
            self.add("OP_LAUNCH", "ATEN_START", name)
        if makes:
            self.malloc(makes[0], makes[1], line=makes[2])
        view = {"dtype": "torch.float32", "shape": "torch.Size([2, 3])"}
        for kind, addresses in ("READ", reads), ("WRITE", writes):
            for ptr in addresses:
                self.add("ACCESS", kind, name, ptr=ptr, size=24, type="PTA", **view)
        if launch:
            self.add("OP_LAUNCH", "ATEN_END", name)

    def table(self):
        def spell(attr):
            return "{" + ",".join(f"{k}:{v}" for k, v in attr.items()) + "}" if attr else ""

        return [COLUMNS, *([*row[:9], spell(row[9]), *row[10:]] for row in self.rows)]

    def csv(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(csv_text(self.table()).encode())
        return path

    def db(self, path, table="memscope_dump"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA page_size = 512")
            self.fill(connection, table)
        return path

    def fill(self, connection, table="memscope_dump"):
        types = ["INTEGER" if i in (0, 4, 5, 6) else "TEXT" for i in range(12)]
        columns = ", ".join(f'"{name}" {kind}' for name, kind in zip(COLUMNS, types, strict=True))
        connection.execute(f"CREATE TABLE {table} ({columns})")
        for row in self.rows:
            attr = json.dumps({key: str(value) for key, value in row[9].items()})
            name = f'"{row[3]}"' if row[1] == "MSTX" else row[3]
            cells = [*row[:3], name, *row[4:9], attr, *(s and f'"{s}"' for s in row[10:])]
            connection.execute(f"INSERT INTO {table} VALUES ({','.join('?' * 12)})", cells)
        connection.commit()


def csv_text(table, delimiter=",", lineterminator="\n", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=lineterminator, **options).writerows(table)
    return text.getvalue()


def sample_dump():
    """Every kind of row."""
    dump = Dump()
    dump.system("START_TRACE")
    dump.malloc(0x9000, 512, shadow="true", owner="PTA@model@weight")
    dump.add("MSTX", "Range_start", "step start")
    native = "/lib/libhal.so(halMemAlloc+0x118) [0xf79b279760c8]\n"
    dump.malloc(0x200000, 2 * MIB, "HAL", 3, native=native, page_type="huge", alloc_type="alloc")
    stack = "/env/site-packages/torch/_ops.py(841): __call__\n/模型/train.py(11): <module>\n"
    dump.malloc(0x200000, 4096, stack=stack, used=4608, total=2 * MIB, owner="PTA@模型,a:b@ops")
    dump.operator("add", reads=[0x9000], writes=[0x300000], makes=(0x300000, 1024, 12))
    dump.add("KERNEL_LAUNCH", "KERNEL_LAUNCH", "Add", streamId=2, taskId=5)
    dump.add("MSTX", "Mark", ODD)
    dump.malloc(0x5000, 100, "HOST", device="cpu", total=100)
    dump.malloc(0x6000, 200, "HOST", device="cpu", pinned="true")
    dump.malloc(0x7000, 300, "ATB")
    dump.free(0x300000)
    dump.add("MSTX", "Range_end", "Range end from id 1")
    dump.add("SNAPSHOT", "SNAPSHOT", "OOM_Snapshot", stack=stack, total=64 * MIB, free=MIB)
    dump.add("OOM_DETAIL", "OOM_TRIGGER", "OOM_Trigger", func="halMemAlloc", req_size=128 * MIB)
    dump.system("STOP_TRACE")
    dump.free(0x200000, shadow="true")
    return dump


def frames(line, *inner):
    return [*inner, {"filename": "/job/train.py", "line": line, "name": "main"}]


def entry(action, addr, size, line=1, **more):
    common = {"action": action, "size": size, "stream": 0, "frames": frames(line)}
    return common | {"device_free" if action == "oom" else "addr": addr} | more


def segment(address, *blocks, device=0):
    """Each block is its size, and the bytes requested or None."""
    return {
        "device": device,
        "address": address,
        "total_size": sum(size for size, _ in blocks),
        "blocks": [
            {"size": size, "requested_size": asked or 7, "frames": frames(99)}
            | {"state": "active_allocated" if asked else "inactive"}
            for size, asked in blocks
        ],
    }


def sample_snapshot():
    """A history that starts late, and ends in a failure for fragmentation."""
    base = 0x7F00 << 32
    native = {"filename": "CUDACachingAllocator.cpp", "line": 40, "name": "c10::malloc(long)"}
    history = [
        entry("free_requested", base + MIB, 500),
        entry("free_completed", base + MIB, 500),
        entry("segment_map", base + 2 * MIB, 8 * MIB),
        entry("alloc", base + 4 * MIB, MIB, frames=frames(5, native)),
        entry("segment_unmap", base + 8 * MIB, 2 * MIB),
        entry("oom", 1000, 5 * MIB, 6),
    ]
    for number, item in enumerate(history):
        item["time_us"] = START_NS // 1000 + number
    step = {"stage": "END", "name": "Optimizer.step#SGD.step", "time_us": START_NS // 1000 + 4}
    blocks = (1024, 1000), (4 * MIB - 1024, None), (MIB, MIB), (3 * MIB, None)
    return {
        "segments": [segment(base, *blocks, device=1)],
        "device_traces": [[], history],
        "external_annotations": [step],
        "allocator_settings": {"max_split_size": -1, "threshold": 0.5, "expandable": True},
    }


def span(category, name, ts, dur):
    return {"ph": "X", "cat": category, "name": name, "pid": 7, "tid": 8, "ts": ts, "dur": dur}


def memory(ts, size, addr, live, name="[memory]"):
    args = {"Total Reserved": 2 * MIB, "Total Allocated": live, "Bytes": size, "Addr": addr}
    args |= {"Device Id": 1, "Device Type": 1}
    return {"ph": "i", "name": name, "pid": 7, "tid": 8, "ts": ts, "args": args}


def sample_profile():
    """A GPU's, with 5,000 bytes live before it."""
    events = [
        memory(40, -1000, 0x1000, 4512),
        memory(20.5, 512, 0x2000, 5512),
        span("cpu_op", "aten::empty", 20, 1),
        span("cpu_op", "aten::linear", 15, 10),
        span("python_function", "nn.Module: Linear_0", 12, 20),
        span("python_function", "torch/nn/modules/linear.py(124): forward", 13, 18),
        span("python_function", "train.py(3): main", 1, 90),
        span("user_annotation", ODD, 10, 25),
        span("user_annotation", "Optimizer.step#SGD.step", 50, 5),
        span("user_annotation", "ProfilerStep#1", 2, 60),
        span("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 38, 5),
        span("kernel", "gemm", 22, 1) | {"pid": 1},
        memory(70, 8 * MIB, 0, 4512, "[OutOfMemory]"),
    ]
    return {"distributedInfo": {"rank": 3}, "traceEvents": events, "baseTimeNanoseconds": START_NS}


if __name__ == "__main__":
    names = "csv/dump.csv", "database/dump.db", "snapshot/snapshot.pickle", "profile/trace.json"
    paths = [ROOT / "tests/fixtures/imports" / name for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
    sample_dump().csv(paths[0])
    sample_dump().db(paths[1])
    paths[2].write_bytes(pickle.dumps(sample_snapshot(), 4))
    paths[3].write_text(json.dumps(sample_profile()) + "\n")
