"""Memory that a library maps by hand, over the stand-in driver and without PyTorch."""

import sys
import textwrap

import pytest

from support import ROOT, call, record, summary

MIB = 1 << 20
STAND_INS = ROOT / "tests/standins/cuda"

PRELUDE = """
import ctypes, os
from ctypes import byref, c_int, c_size_t, c_void_p
import memscope
from memscope import _core, levels
from kit import make, note, scene

MIB = 1 << 20
_core.connect(None)
driver = ctypes.CDLL(FOLDER + "/libcuda.so.1")
sleeper = ctypes.CDLL(FOLDER + "/libsleeper.so")
sleeper.sleeper_alloc.restype = c_void_p
driver.cudaSetDevice(0)

def reserve(size, api=driver):
    address = c_void_p()
    assert api.cuMemAddressReserve(byref(address), c_size_t(size), None, None, None) == 0
    return address.value

def back(address, size, api=driver):
    handle, where = c_void_p(), (c_int * 4)(0, 0, 1, 0)
    assert api.cuMemCreate(byref(handle), c_size_t(size), where, None) == 0
    assert api.cuMemMap(c_void_p(address), c_size_t(size), None, handle, None) == 0
    assert api.cuMemRelease(handle) == 0

def malloc(size):
    address = c_void_p()
    assert ctypes.CDLL(None).cudaMalloc(byref(address), c_size_t(size)) == 0
    return address.value

# What PyTorch's allocator calls for each block. The last argument is the device's type and index.
_report = ctypes.CDLL(None)["_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"]
_report.argtypes = [c_void_p, ctypes.c_int64, c_size_t, c_size_t, ctypes.c_int16]
report = eval("lambda address, size, reserved, kind=1: _report(address, size, 0, reserved, kind)")
"""


@pytest.fixture(scope="module")
def built(folders):
    folder = folders()
    driver = [STAND_INS / "driver.c", STAND_INS / "runtime.c", "-Wl,-Bsymbolic-functions"]
    shared = ["cc", "-shared", "-fPIC"]
    call([*shared, "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1", *driver], cwd=folder)
    call([*shared, "-o", "libsleeper.so", STAND_INS / "sleeper.c", "libcuda.so.1"], cwd=folder)
    return folder


@pytest.fixture
def job(built, tmp_path):
    def run(source, **env):
        source = f"FOLDER = {str(built)!r}\n{PRELUDE}{textwrap.dedent(source)}"
        return record(tmp_path, source, env={"LD_PRELOAD": f"{built}/libcuda.so.1"} | env)

    return run


def peak_of(run, layer):
    peaks = run.json("peak")["peaks"]
    (found,) = [each for each in peaks if (each["device"], each["layer"]) == ("cuda:0", layer)]
    return found


def pool(run, layer="tensor"):
    (found,) = [p for p in run.process["pools"] if (p["device"], p["layer"]) == ("cuda:0", layer)]
    return found


def test_each_way_to_reach_the_driver_is_recorded_once(job):
    run = job("""
    class Asked:
        def __init__(self, ask):
            self.ask = ask

        def __getattr__(self, name):
            found = c_void_p()
            assert self.ask(name.encode(), byref(found), 12000, None, None) == 0
            return ctypes.cast(found, type(driver.cuInit))

    everywhere = ctypes.CDLL(None)
    ways = driver, everywhere, Asked(driver.cuGetProcAddress_v2)
    for count, api in enumerate((*ways, Asked(everywhere.cudaGetDriverEntryPointByVersion)), 1):
        address = reserve(count * MIB, api)
        back(address, count * MIB, api)
        assert api.cuMemUnmap(c_void_p(address), c_size_t(count * MIB)) == 0
    sleeper.sleeper_alloc(c_size_t(5 * MIB), 0)
    with memscope.label("cache"):
        sleeper.sleeper_alloc(c_size_t(6 * MIB), 0)
    """)
    assert [(b["size"] // MIB, bool(b["free_ns"]), b["owner"] or None) for b in run.blocks] == [
        *((count, True, None) for count in range(1, 5)),
        (5, False, "libsleeper.so"),
        (6, False, "cache"),
    ]
    assert "Nothing is missing" in summary(run)


def test_a_label_covers_its_range_now_and_as_it_grows(job):
    run = job("""
    report(malloc(8 * MIB), 8 * MIB, 8 * MIB)
    start = reserve(200 * MIB)
    for offset in (0, 20, 100):
        back(start + offset * MIB, 20 * MIB)
    levels.label_address(start, [("kv_cache", 3)], 100 * MIB)
    for offset in (40, 120):
        back(start + offset * MIB, 20 * MIB)
    assert driver.cuMemUnmap(c_void_p(start), c_size_t(200 * MIB)) == 0
    assert driver.cuMemAddressFree(c_void_p(start), c_size_t(200 * MIB)) == 0
    back(reserve(200 * MIB), 2 * MIB)
    """)
    labelled = [block["size"] for block in run.blocks if block["owner"] == "kv_cache"]
    assert labelled == [20 * MIB] * 3
    assert peak_of(run, "driver")["live_bytes"] == 108 * MIB
    heading, details = run.text("peak").partition("Peak")[2].split("\n", 1)
    assert "108.0 MiB" in heading and "kv_cache" in details


SLEEP = """
segment = sleeper.sleeper_alloc(c_size_t(200 * MIB), 0)
report(segment, 150 * MIB, 200 * MIB)  # @weights
report(segment + 150 * MIB, 30 * MIB, 200 * MIB)
levels.label_address(segment, [("weights", 3)])
for step in range(STEPS):
    sleeper.sleeper_sleep()
    other = malloc(170 * MIB)
    report(other, 170 * MIB, 370 * MIB)
    report(other, -170 * MIB, 370 * MIB)
    ctypes.CDLL(None).cudaFree(c_void_p(other))
    if step == 0:
        report(segment + 150 * MIB, -30 * MIB, 200 * MIB)
    assert sleeper.sleeper_wake() == 0
    memscope.step()
report(segment + 150 * MIB, 40 * MIB, 200 * MIB)
"""


def test_sleeping_tensors_are_not_live_and_wake_as_they_were(job):
    run = job(f"STEPS = 30\n{SLEEP}")
    tensors = pool(run)
    assert (tensors["peak_live_bytes"], tensors["live_bytes_at_end"]) == (190 * MIB, 190 * MIB)
    assert (tensors["peak_reserved_bytes"], tensors["unmatched_frees"]) == (200 * MIB, 0)
    assert {p["layer"] for p in run.process["pools"]} == {"tensor", "driver"}
    (woken,) = [b for b in run.at("weights") if not b["free_ns"]]
    assert (woken["layer"], woken["size"], woken["owner"]) == ("tensor", 150 * MIB, "weights")
    assert run.json("leaks")["leaks"] == [] and "Nothing is missing" in summary(run)


def test_a_segment_that_its_allocator_frees_is_not_asleep(job):
    run = job("""
    segment = sleeper.sleeper_alloc(c_size_t(200 * MIB), 0)
    report(segment, 150 * MIB, 200 * MIB)
    report(segment, -150 * MIB, 200 * MIB)
    sleeper.sleeper_free(c_void_p(segment))
    report(malloc(20 * MIB), MIB, 20 * MIB)
    """)
    assert pool(run)["reserved_bytes_at_end"] == 20 * MIB


@pytest.mark.parametrize(("unseen_mib", "is_named"), [(160, True), (20, False)])
def test_a_large_unexplained_part_of_the_device_is_named(job, unseen_mib, is_named):
    run = job(f"""
    report(malloc(2 * MIB), MIB, 2 * MIB)
    _core.cuda_started()
    driver.cuMemAlloc_v2(byref(c_void_p()), c_size_t({unseen_mib} * MIB))
    memscope.step()
    """)
    assert ("160.0 MiB of the 256.0 MiB on cuda:0" in summary(run)) == is_named
    assert ("Nothing is missing" in summary(run)) != is_named


def test_a_forked_child_that_drops_a_tensor_has_nothing_on_the_device(job):
    run = job("""
    address = malloc(20 * MIB)
    report(address, MIB, 20 * MIB)
    scene(lambda: report(address, -MIB, 20 * MIB))
    scene(lambda: (make(1000), report(address, -MIB, 20 * MIB)))
    """)
    pools = [[p["device"] for p in each["pools"]] for each in run.json("summary")["processes"]]
    assert sorted(pools) == [["cpu"], ["cuda:0", "cuda:0"]]


def test_rocms_reports_go_to_the_pool_that_python_names(job):
    run = job("""
    CUDA, HIP = 1, 6
    _core.adopt_on_device(CUDA, 0, _core.LAYER_TENSOR, 1 << 30, MIB)
    report(1 << 31, MIB, 2 * MIB, CUDA)
    report(1 << 31, -MIB, 2 * MIB, HIP)
    """)
    assert (pool(run)["live_bytes_at_end"], pool(run)["unmatched_frees"]) == (0, 0)


def test_labels_on_autograds_threads_merge_and_end_with_their_pass(job):
    run = job("""
    from concurrent.futures import ThreadPoolExecutor
    from memscope.frameworks import pairs

    engine = ThreadPoolExecutor(1, "", ctypes.CDLL(None).prctl, (15, b"pt_autograd_0"))

    def backward(hook):
        engine.submit(hook).result()

    def hooked():
        pairs.begin(None, [("fsdp2", 1), ("backward", 2)], confined=True)
        with memscope.label("inner"):
            make(100)

    def unrelated():
        make(200)
        with memscope.label("later"):
            make(300)

    _core.configure(lambda _: None, lambda _: False, type, {}, id, id)
    _core.intercept(backward, _core.CALL_BACKWARD, None, None)
    levels.push("verl", 1)
    levels.push("update_actor", 4)
    with memscope.label("learn"):
        list(map(backward, [hooked]))
    list(map(backward, [unrelated]))
    """)
    assert [block["owner"] for block in run.blocks] == [
        "fsdp2@backward@update_actor@learn@inner",
        "verl@update_actor",
        "verl@update_actor@later",
    ]


def test_dlsym_still_answers_for_its_caller(tmp_path):
    """RTLD_NEXT and RTLD_DEFAULT depend on who asks, and an error is there for dlerror."""
    (tmp_path / "asks.c").write_text("""
    #define _GNU_SOURCE
    #include <dlfcn.h>
    int twin(void) { return 1; }
    int next_twin(void) { return ((int (*)(void))dlsym(RTLD_NEXT, "twin"))(); }
    int finds_own(void) { return dlsym(RTLD_DEFAULT, "finds_own") != 0; }
    int misses(void) { return !dlsym(dlopen("libm.so.6", RTLD_NOW), "cuMemMap") && dlerror(); }
    """)
    (tmp_path / "twin.c").write_text("int twin(void) { return 2; }")
    shared = ["cc", "-shared", "-fPIC", "-Wl,--no-as-needed"]
    call([*shared, "-o", "twin.so", "twin.c"], cwd=tmp_path)
    call([*shared, "-o", "asks.so", "asks.c", tmp_path / "twin.so", "-ldl"], cwd=tmp_path)
    source = f"""
    import ctypes
    from kit import note

    asks = ctypes.CDLL("{tmp_path}/asks.so")
    note(answers=[asks.next_twin(), asks.finds_own(), asks.misses()])
    """
    assert record(tmp_path, source, (sys.executable,)).notes["answers"] == [2, 1, 1]
