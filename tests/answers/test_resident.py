"""`resident`, and `oom` for NumPy and Python, on real processes."""

import sys

import pytest

import memscope as api
from support import ROOT, Recording, call, line_of, memscope, record, write

MIB = 1 << 20

JOB = """
import ctypes, mmap, os, re, resource, time, numpy as np, memscope
from kit import drop, make, note, scene
MIB = 1 << 20

def status(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

def allow(more):
    resource.setrlimit(resource.RLIMIT_DATA, (status("VmData") + more, resource.RLIM_INFINITY))

@scene
def mixed():
    ctypes.memset(make(20 * MIB), 1, 20 * MIB)  # @tensor
    rows = np.full(60 * MIB, 1, np.uint8)  # @rows
    spare = np.zeros(200 * MIB, np.uint8)  # @spare
    text = b"x" * (40 * MIB)  # @text
    memscope.step()
    memscope.step()
    print("resident", status("VmRSS"), flush=True)

@scene
def peak_after_quick_steps():
    for _ in range(50_000):
        memscope.step()
    spare, texts = np.empty(400 * MIB, np.uint8), []
    for _ in range(60):
        texts.append(b"x" * (3 * MIB))  # @late_text
        make(64)
        time.sleep(0.004)
    del spare, texts

def make_brief_peak(use):
    for step in range(30):
        if step == 10:
            use(200 * MIB)
        memscope.step()
    note(**{f"highest {os.getpid()}": status("VmHWM")})

@scene
def brief_numpy():
    make_brief_peak(lambda size: np.ones(size, np.uint8))  # @brief_numpy

@scene
def brief_native():
    def use(size):
        with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as pages:  # @brief_native
            ctypes.memset(ctypes.byref(ctypes.c_char.from_buffer(pages)), 1, size)
    make_brief_peak(use)

@scene
def brief_tensor():
    make_brief_peak(lambda size: drop(ctypes.memset(make(size), 1, size)))  # @brief_tensor

@scene
def brief_use_of_a_reserve():
    reserve = mmap.mmap(-1, 200 * MIB, mmap.MAP_PRIVATE)
    def use(size):
        ctypes.memset(ctypes.byref(ctypes.c_char.from_buffer(reserve)), 1, size)
        reserve.madvise(mmap.MADV_DONTNEED)
    make_brief_peak(use)

def fill(make_one):
    allow(100 * MIB)
    kept = []
    try:
        while True:
            kept.append(make_one())
            memscope.step()
    except MemoryError:
        kept.clear()

@scene
def numpy():
    fill(lambda: np.empty(8 * MIB, np.uint8))  # @numpy

@scene
def python():
    fill(lambda: bytearray(8 * MIB))  # @python

@scene
def absurd():
    try:
        np.empty(1 << 50, np.uint8)  # @absurd
    except MemoryError:
        pass

@scene
def probes():
    memscope.step()
    assert not ctypes.CDLL(None).malloc(ctypes.c_size_t(1 << 50))
"""


@pytest.fixture(scope="module")
def job(folders):
    return record(folders(), JOB)


def test_the_parts_add_up_to_what_the_kernel_says_and_have_their_lines(job):
    (process,) = api.open(job.path).resident(pid=job.notes["mixed"]["pid"]).processes
    truth = int(job.result.stdout.split("resident")[1].split()[0])
    assert sum(process.parts.values()) == process.resident_bytes == pytest.approx(truth, rel=0.02)
    lines = [(each.memory, each.site.line, round(each.bytes / MIB)) for each in process.by_site[:3]]
    assert lines == [
        ("numpy", line_of(job.script, "rows"), 60),
        ("python", line_of(job.script, "text"), 40),
        ("tensor", line_of(job.script, "tensor"), 20),
    ]


def test_quick_steps_leave_readings_for_a_peak_that_follows_them(job):
    pid = job.notes["peak_after_quick_steps"]["pid"]
    (process,) = api.open(job.path).resident(pid=pid).processes
    largest = process.by_site[0]
    assert (largest.memory, largest.site.line) == ("python", line_of(job.script, "late_text"))
    assert 150 * MIB < largest.bytes < 190 * MIB


@pytest.mark.parametrize("memory", ["numpy", "native", "tensor"])
def test_a_block_that_is_filled_and_freed_at_once_makes_the_peak(job, memory):
    pid = job.notes[f"brief_{memory}"]["pid"]
    (process,) = api.open(job.path).resident(pid=pid).processes
    assert process.resident_bytes == pytest.approx(job.notes[f"highest {pid}"], rel=0.02)
    largest = process.by_site[0]
    assert (largest.memory, largest.site.line) == (memory, line_of(job.script, f"brief_{memory}"))
    assert (process.step, round(largest.bytes / MIB)) == (11, 200)


def test_a_peak_between_two_samples_is_known_from_the_kernel(job):
    scene = job.scene("brief_use_of_a_reserve")
    truth = pytest.approx(job.notes[f"highest {scene.process['pid']}"], rel=0.02)
    (process,) = scene.json("resident")["processes"]
    assert scene.process["peak_resident_bytes"] == process["peak_resident_bytes"] == truth
    assert process["resident_bytes"] < 100 * MIB
    assert "Higher between samples" in scene.text("resident")
    assert "between samples" not in job.scene("brief_numpy").text("resident")


@pytest.mark.slow
def test_a_window_has_its_own_brief_peak_and_not_an_earlier_one(tmp_path):
    source = """
    import memscope, torch
    b"x" * (200 << 20)
    for name, size in ("calm", 0), ("busy", 300 << 20):
        with memscope.record(name, heap=False):
            torch.ones(64)
            memscope.step()
            b"x" * size
            memscope.step()
    """
    call([sys.executable, write(tmp_path / "job.py", source)], cwd=tmp_path)
    calm, busy = (Recording(tmp_path / name) for name in ("calm", "busy"))
    more = busy.process["peak_resident_bytes"] - calm.process["peak_resident_bytes"]
    assert more == pytest.approx(300 * MIB, rel=0.05)
    (peak,) = busy.json("peak")["peaks"]
    assert peak["resident_bytes"] == busy.process["peak_resident_bytes"]
    assert peak["resident_tensor_bytes"] is None


@pytest.mark.slow
def test_a_later_window_sees_a_brief_peak_below_an_earlier_one(tmp_path):
    source = """
    import memscope, numpy as np
    for size in 300, 200:
        with memscope.record(str(size)):
            memscope.step()
            np.ones(size << 20, np.uint8)
            memscope.step()
    """
    call([sys.executable, write(tmp_path / "job.py", source)], cwd=tmp_path)
    (process,) = api.open(tmp_path / "200").resident().processes
    assert process.parts["numpy"] == pytest.approx(200 * MIB, rel=0.02)


@pytest.mark.parametrize("layer", ["numpy", "python"])
def test_a_memory_error_is_a_failure_with_its_leak(job, layer):
    (failure,) = api.open(job.path).oom(pid=job.notes[layer]["pid"]).failures
    assert (failure.layer, failure.cause) == (layer, "leak")
    assert failure.site.line == failure.leak_site.line == line_of(job.script, layer)
    assert failure.host_by_site[0].memory == layer
    assert failure.requested_bytes == pytest.approx(8 * MIB, abs=64)


def test_an_absurd_array_is_a_failure_and_a_survived_probe_is_none(job):
    (failure,) = job.scene("absurd").json("oom")["failures"]
    assert (failure["cause"], failure["requested_bytes"]) == ("request_too_large", 1 << 50)
    assert job.scene("probes").json("oom")["failures"] == []


def test_an_old_recording_says_what_it_cannot_know():
    text = memscope("resident", ROOT / "tests/fixtures/v2").stdout
    assert "Not recorded: NumPy arrays" in text and "an older memscope" in text


def test_the_variables_of_a_library_with_a_later_segment_as_patchelf_adds(tmp_path):
    source = """
        __attribute__((section(".later"))) int later = 1;
        char table[40 << 20];
        void fill(void) { __builtin_memset(table, later, sizeof table); }
    """
    library, placed = tmp_path / "libtable.so", "-Wl,--section-start=.later=0x4000000"
    call(["cc", "-shared", "-fPIC", placed, "-o", library, write(tmp_path / "table.c", source)])
    job = f"import ctypes, memscope as m\nctypes.CDLL('{library}').fill()\nm.step(), m.step()"
    (process,) = record(tmp_path, job).json("resident")["processes"]
    assert process["parts"]["runtime"] >= 40 << 20 > 10 * process["parts"]["unexplained"]
