"""The recorder, cross-compiled for AArch64 and run under qemu-user. The host reads its traces."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from cann import Cann, assert_counters_equal, pools_of
from support import ROOT, Recording, call, memscope, sizes

COMPILER, QEMU = "aarch64-linux-gnu-gcc", ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
needs_tools = pytest.mark.skipif(
    not (shutil.which(COMPILER) and shutil.which(QEMU[0])),
    reason="needs gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user",
)
pytestmark = [needs_tools, pytest.mark.slow]


@pytest.fixture(scope="module")
def built(folders):
    """By the project's own build, with warnings as errors."""
    folder = folders()
    tools = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    settings = ["SYSTEM_NAME=Linux", f"C_COMPILER={COMPILER}", "C_FLAGS=-O2 -Werror"]
    defined = [f"-DCMAKE_{setting}" for setting in settings]
    call(["cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", *defined], env=tools)
    targets = ["memscope_recorder", "ascend_kernel_hook", "ms_tools_ext"]
    call(["cmake", "--build", folder, "--target", *targets], env=tools)
    return folder


def emulate(folder, command, options=(), **variables):
    """The launcher's own preload is for the host, so the guest's environment is given apart."""
    guest = [word for name, text in variables.items() for word in ("-E", f"{name}={text}")]
    host = ["env", "-u", "LD_PRELOAD", *QEMU]
    result = memscope("run", "-o", "run", *options, *host, *guest, *command, cwd=folder)
    return Recording(folder / "run", result=result)


@pytest.fixture(scope="module")
def job(built):
    source = ROOT / "tests/standins/aarch64.c"
    cc = [COMPILER, "-D_GNU_SOURCE", f"-I{ROOT}/src", f"-L{built}", f"-Wl,-z,now,-rpath,{built}"]
    call([*cc, "-shared", "-fPIC", "-DLIBRARY", "-o", built / "libtorch_cpu.so", source])
    (built / "libc10.so").symlink_to("libtorch_cpu.so")
    call([*cc, "-o", built / "job", source, "-ltorch_cpu", "-pthread"])
    return built / "job"


@pytest.fixture(scope="module")
def host_job(built, job, folders):
    """Its exit status says that the refusal was caught and the operator's callback behaved."""
    return emulate(folders(), [job], LD_PRELOAD=built / "libmemscope_recorder.so")


def test_threads_and_a_fork(host_job):
    parent, child = sorted(host_job.processes, key=lambda each: -each["pools"][0]["allocs"])
    pool = pools_of(parent)["cpu", "tensor"]
    assert (pool["allocs"], pool["frees"], pool["live_bytes_at_end"]) == (20005, 20000, 4100)
    assert (pool["unmatched_frees"], parent["damaged_bytes"], parent["lost_events"]) == (0, 0, 0)
    assert (sizes(host_job.of(child["pid"]).blocks), child["ended"]) == ([777], "exit")


def test_a_refusal_is_noticed_as_the_exception_passes(host_job):
    (failure,) = host_job.json("oom")["failures"]
    assert (failure["device"], failure["requested_bytes"]) == ("cpu", 1 << 50)


def test_a_window_patches_the_offset_tables(built, job, tmp_path):
    command = ["-U", "MEMSCOPE_RUN", job, built / "libmemscope_recorder.so", tmp_path / "run"]
    run = emulate(tmp_path, command, LD_LIBRARY_PATH=built)
    assert sizes(run.blocks) == [2]


@pytest.fixture(scope="module")
def npu_job(built, folders):
    cann = Cann(folders(), compiler=COMPILER)
    preload = f"{built}/libmemscope_recorder.so:{built}/memscope-libascend_kernel_hook.so"
    return emulate(folders(), [cann.job], ["--events", "launch"], LD_PRELOAD=preload, **cann.env)


def test_two_ascend_ranks(npu_job):
    for rank in "01":
        own = npu_job.notes[rank]
        process = npu_job.of(own["pid"]).process
        assert_counters_equal(pools_of(process)[f"npu:{rank}", "tensor"], own)
        assert (process["steps"], process["kernels"]) == (30, 300)
    (leak,), (failure,) = npu_job.json("leaks")["leaks"], npu_job.json("oom")["failures"]
    assert (leak["device"], failure["device"]) == ("npu:1", "npu:1")
