"""What the heap sampler records of Python jobs."""

import sys

import pytest

from samples import estimate, heap_of
from support import call, record

MIB = 1 << 20

OBJECTS = """
import os, sys, tracemalloc
from kit import note

def small():
    return [(float(i), None, None) for i in range(100_000)]

def large():
    return [bytes(5000) for _ in range(2000)]

def resized():
    rows = [bytearray(100) for _ in range(30_000)]
    for row in rows:
        row += bytes(200)
    return rows

def churn():
    for i in range(100_000):
        {"a": [i], "b": str(i)}

def bytes_of(rows):
    inner = [row[0] for row in rows if type(row) is tuple]
    return sum(map(sys.getsizeof, [rows, *rows, *inner]))

kept = {"small": small()}
tracemalloc.stop()
kept.update(large=large(), resized=resized())
churn()
note(**{name: bytes_of(rows) for name, rows in kept.items()})
os._exit(0)
"""


def check_objects(run, overhead=1.0):
    heap = heap_of(run.path)
    for function, true_bytes in run.notes.items():
        samples = heap.live_under(function)
        found, margin = estimate(samples)
        assert {s.layer for s in samples} == {"python"}
        assert true_bytes - margin < found < true_bytes * overhead + margin, function
    assert estimate(heap.live_under("churn"))[0] < MIB
    assert not [s for s in heap.all if s.layer == "mapping" and s.size >= 16384]  # no arena


def test_objects_weigh_what_python_says_in_every_release(pythons, folders):
    for python in pythons:
        check_objects(record(folders(), OBJECTS, [python]))


@pytest.mark.parametrize(
    "variable", ["PYTHONMALLOC=malloc", "PYTHONMALLOC=debug", "PYTHONTRACEMALLOC=1"]
)
def test_objects_under_other_allocator_settings(tmp_path, variable):
    run = record(tmp_path, OBJECTS, env=dict([variable.split("=")]))
    check_objects(run, overhead=1.6 if "debug" in variable else 1.0)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="it cannot empty that cache safely")
def test_names_do_not_linger_in_the_cache_of_attributes(tmp_path):
    source = """
    import os, time, memscope
    def look_up(parts=("__cl", "ass__")):
        for _ in range(1_000_000):
            getattr(os, "".join(parts))  # a new string, as PyObject_GetAttrString makes
    look_up()
    time.sleep(0.25)
    memscope.step()
    os._exit(0)
    """
    heap = heap_of(record(tmp_path, source).path)
    assert len(heap.all) > 200 and len(heap.live_under("look_up")) < 5


def test_objects_under_pythons_mimalloc(pythons, folders):
    variables = {"PYTHONMALLOC": "mimalloc"}
    for python in pythons:
        if call([python, "-c", ""], env=variables, status=None).returncode:
            pytest.skip("this Python has no mimalloc")
        check_objects(record(folders(), OBJECTS, [python], env=variables))


def test_arrays_mappings_and_failures_have_their_layers(tmp_path):
    job = """
        import ctypes, mmap, os, numpy
        def arrays():
            return numpy.empty(2**24, "u1"), numpy.zeros(2**24, "u1"), numpy.random.bytes(1)
        def others():
            return mmap.mmap(-1, 2**24), ctypes.CDLL("libc.so.6").malloc(2**24), bytes(2**24 - 33)
        kept = arrays(), others()
        for fails in lambda: numpy.empty(2**50, "u1"), lambda: bytes(2**51 - 33):
            try:
                fails()
            except MemoryError:
                pass
        os._exit(0)
    """
    heap = heap_of(record(tmp_path, job).path)
    layers = {
        function: sorted(s.layer for s in heap.live_under(function) if s.size == 16 * MIB)
        for function in ("arrays", "others")
    }
    assert layers == {"arrays": ["numpy"] * 2, "others": ["mapping", "native", "python"]}
    assert heap.failures == [("numpy", 2**50), ("python", 2**51)]


def test_only_pythons_that_use_memory_get_a_trace(tmp_path):
    job = """
        import os, subprocess, sys
        from kit import note, scene

        def early():
            return bytes(2**21)

        kept = early(), bytes(2**23)

        @scene
        def exits():
            pass

        @scene
        def execs():
            os.execv("/bin/sh", ["sh", "-c", "seq 1000000 | sort >/dev/null"])

        @scene
        def works():
            global rows
            rows = [str(i) for i in range(200_000)]

        subprocess.run([sys.executable, "-c", "import argparse, asyncio, json"], check=True)
        spawned = subprocess.Popen([sys.executable, "-c", "bytes(2**24)"])
        note(spawned=spawned.pid, status=spawned.wait(), pid=os.getpid())
        os._exit(0)
    """
    run = record(tmp_path, job)
    pids = run.notes["pid"], run.notes["works"]["pid"], run.notes["spawned"]
    assert sorted(p["pid"] for p in run.processes) == sorted(pids)
    parent, forked, _ = (heap_of(run.path, pid) for pid in pids)
    assert 2**21 + 33 in [s.size for s in parent.live_under("early")]
    found, margin = estimate(forked.live_under("works"))
    assert found == pytest.approx(200_000 * (sys.getsizeof("123456") + 8), abs=margin)
    assert not forked.live_under("early")


def test_frames_that_are_being_built_or_torn_down_and_a_busy_exit(pythons, folders):
    job = """
        import _thread, zlib

        class Noisy:
            def __del__(self):
                bytes(40_000)

        def generator(*values, **names):
            local = Noisy()
            yield (lambda: local)

        def descend(depth, *values):
            local = Noisy()
            next(generator(*values, key=local))
            exec("def short_lived(x=Noisy()): return [x]\\nshort_lived()", {"Noisy": Noisy})
            if depth:
                descend(depth - 1, *values)
            raise ValueError(local)

        def work(rounds):
            for _ in range(rounds):
                try:
                    descend(60, *range(300))
                except ValueError:
                    zlib.compress(bytes(1000))  # It allocates without the GIL.

        for _ in range(2):
            _thread.start_new_thread(work, (10**9,))
        kept = bytes(2**23)
        work(1)
    """
    for python in pythons:
        run = record(folders(), job, [python])
        heap, lines = heap_of(run.path), run.script.read_text().splitlines()
        blamed = [heap.frames(s)[0] for s in heap.all if s.size == 40_033 and s.stack]
        assert len(blamed) > 60
        assert {lines[line - 1].strip() for _, _, line in blamed} == {"bytes(40_000)"}


@pytest.mark.slow
def test_tensors_count_once_and_borrowed_memory_is_found(tmp_path):
    job = """
        import os, numpy, torch, memscope

        def own():
            return torch.empty(2**22), torch.empty(2**22).share_memory_()

        def borrowed():
            return (
                torch.from_numpy(numpy.empty(2**24, "u1")),
                torch.from_dlpack(numpy.empty(2**24, "u1")),
                torch.frombuffer(bytearray(2**24 - 1), dtype=torch.uint8),
            )

        for folder, heap in ("with", True), ("without", False):
            with memscope.record(folder, heap=heap):
                try:
                    torch.empty(2**50)
                except RuntimeError:
                    kept = own(), borrowed()
            del kept
        os._exit(0)
    """
    record(tmp_path, job, ["env", "-u", "LD_PRELOAD", "-u", "MEMSCOPE_RUN", sys.executable])
    heap, without = heap_of(tmp_path / "with"), heap_of(tmp_path / "without")
    layers = {
        function: sorted(s.layer for s in heap.live_under(function) if s.size >= 16 * MIB)
        for function in ("own", "borrowed")
    }
    assert layers == {"own": ["tensor"] * 2, "borrowed": ["numpy", "numpy", "python"]}
    assert heap.failures == [("tensor", 2**52)]
    assert not without.is_sampled and {s.layer for s in without.all} == {"tensor"}
