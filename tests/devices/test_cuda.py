"""The CUDA hooks, over stand-ins and without PyTorch. tests/real_cuda has the real allocator."""

import json
import os
import sys
from pathlib import Path

import pytest

import memscope as package
from support import ROOT, Recording, call, memscope, record, summary

MIB = 1 << 20
STAND_INS = ROOT / "tests/standins/cuda"
RECORDER = Path(package._core.__file__).with_name(package._core.RECORDER_LIBRARY)

# Device, layer, size, whether it is freed, and owner.
THROUGH_RUNTIME = [
    ("cuda:0", "driver", 1000, True, None),
    ("cuda:1", "driver", 2000, False, None),
    ("cuda:1", "driver", 3000, True, None),
    ("cuda:1", "driver", 4096, False, None),
    ("cpu", "pinned", 5000, True, None),
    ("cpu", "pinned", 6000, True, None),
    ("cuda:1", "driver", 7000, True, None),
]
THROUGH_DRIVER = [
    ("cuda:0", "driver", 6 * MIB, False, "NCCL"),
    ("cpu", "pinned", 4096, True, "NCCL"),
    ("cuda:1", "driver", 4 * MIB, True, "NCCL"),
    ("cuda:0", "driver", 512, True, "NCCL"),
]
BY_DEFAULT = [THROUGH_DRIVER[2], *THROUGH_RUNTIME]  # of NCCL's, only what it maps by hand


@pytest.fixture(scope="module")
def built(folders):
    """A folder with the stand-ins, linked as the real libraries are, and a job that uses them."""
    folder = folders()

    def compile_c(name, source, *flags):
        places = [f"-Wl,-rpath,{folder},--no-as-needed", f"-I{ROOT}/src", "-D_GNU_SOURCE"]
        call(["cc", "-fPIC", *places, "-o", name, source, *flags, "-ldl"], cwd=folder)

    def library(name, source, *flags):
        compile_c(name, STAND_INS / source, "-shared", f"-Wl,-soname,{Path(name).name}", *flags)

    (folder / "cupti").mkdir()
    library("libcuda.so.1", "driver.c")
    library("cupti/libcupti.so", "cupti.c", "libcuda.so.1")
    for name in ("libcudart.so.12", "libcudart.so.13"):
        library(name, "runtime.c", "libcuda.so.1", "-Wl,--default-symver")
    library("libnccl.so.2", "nccl.c", "libcudart.so.12", "libcuda.so.1")
    c10 = os.environ["STAND_IN_C10"]
    needed = ["libcudart.so.13", "libnccl.so.2", "libcuda.so.1", c10]
    compile_c("job", ROOT / "tests/jobs/cuda_calls.c", *needed, f"-Wl,-rpath,{Path(c10).parent}")
    return folder


@pytest.fixture
def run(built, tmp_path):
    def run_scene(scene, *options, **env):
        env = {"LD_LIBRARY_PATH": str(built / "cupti")} | env
        result = memscope("run", "-o", tmp_path / "run", *options, built / "job", scene, env=env)
        return Recording(tmp_path / "run", result=result)

    return run_scene


def described(run):
    return [
        (b["device"], b["layer"], b["size"], b["free_ns"] is not None, b["owner"] or None)
        for b in run.blocks
    ]


def events(run, kind):
    result = memscope("events", run.path, "--json", status=None)
    assert result.returncode == 0 or "record with" in result.stderr  # it has none of any kind
    rows = map(json.loads, result.stdout.splitlines())
    return [row for row in rows if row["kind"] == kind]


def test_the_runtimes_calls_and_mappings_are_recorded_by_default(run):
    recorded = run("everything")
    assert described(recorded) == BY_DEFAULT
    assert not any(pool["unmatched_frees"] for pool in recorded.process["pools"])
    assert not events(recorded, "kernel") and "not recorded" not in summary(recorded)


def test_cupti_adds_other_libraries_and_kernels_and_counts_nothing_twice(run):
    recorded = run("everything", "--events", "driver")
    assert described(recorded) == THROUGH_DRIVER + THROUGH_RUNTIME
    assert not any(pool["unmatched_frees"] for pool in recorded.process["pools"])
    kernels = [(k["name"], k["device"]) for k in events(recorded, "kernel")]
    assert kernels == [("reduce", "cuda:0"), ("gather", "cuda:0")]
    mapped, later = recorded.blocks[2:4]
    assert mapped["free_ns"] >= later["alloc_ns"]  # at its unmapping, not at a release


def test_chosen_steps_limit_kernels_but_not_allocations(run):
    recorded = run("everything", "--events", "driver", "--steps", "5")
    assert described(recorded) == THROUGH_DRIVER + THROUGH_RUNTIME
    assert not events(recorded, "kernel")


def test_cupti_that_another_tool_holds(run):
    recorded = run("everything", "--events", "driver", STAND_IN_CUPTI_TAKEN="1")
    assert described(recorded) == BY_DEFAULT
    assert "another tool holds CUPTI" in summary(recorded)


@pytest.mark.parametrize("fault", ["lacks its functions", "cannot be loaded"])
def test_cupti_that_is_missing(built, run, tmp_path, fault):
    for name in ("libcupti.so", "libcupti.so.12", "libcupti.so.13"):  # hide the machine's own
        content = (built / "libnccl.so.2").read_bytes() if fault == "lacks its functions" else b""
        (tmp_path / name).write_bytes(content)
    recorded = run("everything", "--events", "driver", LD_LIBRARY_PATH=str(tmp_path))
    assert described(recorded) == BY_DEFAULT
    assert "no usable libcupti" in summary(recorded)


def test_cupti_starts_at_a_runtime_call_if_the_driver_loads_another_tool(run):
    recorded = run("everything", "--events", "driver", CUDA_INJECTION64_PATH="libc.so.6")
    assert described(recorded) == BY_DEFAULT and "not recorded" not in summary(recorded)


def test_a_window_sees_the_same_and_gives_cupti_back(built, tmp_path):
    call([built / "job", "window", RECORDER, tmp_path], env={"LD_LIBRARY_PATH": f"{built}/cupti"})
    assert described(Recording(tmp_path)) == THROUGH_DRIVER + THROUGH_RUNTIME


def test_a_refusal_reaches_the_job_and_the_report(run):
    (failure,) = run("refused", "--events", "driver").json("oom")["failures"]
    assert (failure["device"], failure["requested_bytes"]) == ("cuda:0", 256 * MIB + 1)
    assert failure["cause"] == "request_too_large"


@pytest.mark.parametrize("env", [{}, {"STAND_IN_NO_MEMORY_INFO": "1"}], ids=["answered", "failing"])
def test_our_queries_leave_the_device_the_contexts_and_the_last_error_alone(built, run, env):
    call([built / "job", "device-state"], env=env)  # it checks that itself
    assert len(run("device-state", **env).blocks) == 1


def test_each_caller_reaches_its_own_release_of_the_runtime(built, run):
    call([built / "job", "two-runtimes"])  # it checks that itself
    run("two-runtimes")


def test_nvtx_gives_steps_marks_and_ranges(run):
    recorded = run("nvtx")
    assert recorded.process["steps"] == 3
    assert [block["step"] for block in recorded.blocks] == [1, 2, 3]
    assert [mark["name"] for mark in events(recorded, "mark")] == ["wide é中😀"]
    assert [each["name"] for each in events(recorded, "range")] == ["step start"] * 3 + [
        "registered"
    ]


def test_another_tools_nvtx_is_left_alone(run):
    recorded = run("everything", NVTX_INJECTION64_PATH="/opt/nsight/libinjection.so")
    assert "NVTX_INJECTION64_PATH names another tool" in summary(recorded)


def test_a_job_that_finds_our_function_without_a_runtime_gets_an_error(tmp_path):
    source = """
    import ctypes
    from kit import note

    note(error=ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), 8))
    """
    recorded = record(tmp_path, source, ("--events", "driver", sys.executable))
    assert recorded.notes["error"] == 100  # cudaErrorNoDevice
    assert "cudaMalloc, which no library of its own provides" in summary(recorded)


def test_a_runtime_outside_the_global_scope_and_autograds_threads(built, tmp_path):
    source = f"""
    import ctypes, threading
    from memscope import _core

    runtime = ctypes.CDLL("{built}/libcudart.so.13")
    allocate = ctypes.CDLL(None).cudaMalloc

    def work(name, size):
        bytearray(8 << 20)  # so that the heap is sampled before the thread has its name
        ctypes.CDLL(None).prctl(15, name)
        assert allocate(ctypes.byref(ctypes.c_void_p()), size) == 0

    def backward(_):
        for name, size in ((b"pt_autograd_0", 100), (b"other", 200)):
            thread = threading.Thread(target=work, args=(name, size))
            thread.start()
            thread.join()

    _core.configure(lambda _: None, lambda _: False, type, {{}}, id, id)
    _core.intercept(backward, _core.CALL_BACKWARD, None, None)
    _core.set_labels("rollout")
    list(map(backward, [None]))  # @backward
    """
    recorded = record(tmp_path, source)
    rows = map(json.loads, recorded.text("blocks", "--json", "--stacks").splitlines())
    lent, other = sorted(rows, key=lambda block: block["size"])
    assert (lent["owner"], other["owner"] or None) == ("rollout", None)
    assert "<module>" in [frame["function"] for frame in lent["stack"]]
    assert "<module>" not in [frame["function"] for frame in other["stack"]]
