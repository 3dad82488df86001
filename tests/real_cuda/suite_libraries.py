"""Beside PyTorch's real CUDA allocator: mapped ranges, sleep, cuBLAS, pinned memory, FSDP."""

import sys

import pytest
from suite import (  # noqa: F401 (some are fixtures)
    MIB,
    PRELUDE,
    RELEASE,
    STAND_INS,
    assert_equal_to_pytorch,
    built,
    conf,
    job,
    pool,
    stand_in,
    window,
)

from support import call, line_of, summary, write

# ruff: noqa: F811 (tests take the imported fixtures)

KV_CACHE = """
import ctypes
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p
driver = ctypes.CDLL("libcuda.so.1")

def back(address, size):
    handle = c_void_p()
    driver.cuMemCreate(byref(handle), c_size_t(size), (c_int * 4)(0, 0, 1, 0), None)  # @map
    driver.cuMemMap(c_void_p(address), c_size_t(size), None, handle, None)

def wrap(address, size):
    \"""A DLManagedTensor of bytes on cuda:0.\"""
    wrap.shape = c_int64(size)
    words = address, 2, 1 | 1 << 32 | 8 << 40 | 1 << 48, ctypes.addressof(wrap.shape), 0, 0, 0, 0
    wrap.managed, new = (ctypes.c_uint64 * 8)(*words), ctypes.pythonapi.PyCapsule_New
    new.restype = ctypes.py_object
    return torch.from_dlpack(new(wrap.managed, b"dltensor", None))

def serve():
    weights, start = empty(32 * MIB), c_void_p()
    driver.cuMemAddressReserve(byref(start), c_size_t(220 * MIB), None, None, None)
    for offset in range(0, 100 * MIB, 20 * MIB):
        back(start.value + offset, 20 * MIB)
    cache = wrap(start.value, 220 * MIB)
    memscope.label(cache[:10], "kv_cache")
    back(start.value + 100 * MIB, 100 * MIB)
    return weights, cache
"""
STARTS = {
    "run": (job, "kept = {}()\nfinish()"),
    "record": (window, 'with memscope.record("run"):\n    kept = {}()\nfinish()'),
}


@pytest.mark.parametrize("start", STARTS)
def test_a_cache_that_is_mapped_through_ctypes_is_recorded_and_labelled(tmp_path, stand_in, start):
    launch, ending = STARTS[start]
    run = launch(tmp_path, stand_in, KV_CACHE + ending.format("serve"))
    assert_equal_to_pytorch(run)
    assert sum(b["size"] for b in run.blocks if b["owner"] == "kv_cache") == 200 * MIB
    heading, details = run.text("peak").split("\n", 1)
    assert "232.0 MiB" in heading and "kv_cache" in details


def test_expandable_segments_that_are_found_with_dlsym(tmp_path, stand_in, built):
    """PyTorch 2.6 and 2.7 get the driver's functions so. Here our runtime hook is bypassed."""
    write(
        tmp_path / "old.c",
        """
        #include <dlfcn.h>
        int cudaGetDriverEntryPointByVersion(char *name, void **out, int a, long b, int *status)
        {
            void *driver = dlopen("libcuda.so.1", RTLD_NOW);
            *out = dlsym(driver, name) ? dlsym(driver, name) : dlsym(driver, "cuCtxSetCurrent");
            return *status = 0;
        }
        """,
    )
    call(["cc", "-shared", "-fPIC", "-o", "old.so", "old.c"], cwd=tmp_path)
    first = ("sh", "-c", f'LD_PRELOAD="{tmp_path}/old.so $LD_PRELOAD" exec "$@"', "sh")
    env = conf(stand_in, "expandable_segments:True")
    run = job(tmp_path, env, "kept = empty(50 * MIB); finish()", "--", *first)
    assert_equal_to_pytorch(run)
    assert pool(run, layer="driver")["live_bytes_at_end"] == 60 * MIB


SLEEP = """
import ctypes
sleeper = ctypes.CDLL("./libsleeper.so")
names = "./libsleeper.so", "sleeper_alloc", "sleeper_free"
allocator = torch.cuda.memory.CUDAPluggableAllocator(*names)
mempool = torch.cuda.MemPool(allocator._allocator)

def load():
    with torch.cuda.use_mem_pool(mempool), memscope.label("rollout"):
        return [empty(60 * MIB) for _ in range(3)]  # @load

def train():
    for step in range(3):
        sleeper.sleeper_sleep()
        state = empty(150 * MIB)  # @train
        try:
            empty(120 * MIB * (step == 2))
        except torch.OutOfMemoryError:
            note(free=torch.cuda.mem_get_info()[0])
        del state
        torch.cuda.empty_cache()
        assert sleeper.sleeper_wake() == 0
    return empty(20 * MIB)
"""


@pytest.mark.parametrize("start", STARTS)
def test_sleeping_tensors_are_not_on_the_device(tmp_path, stand_in, built, start):
    sources = STAND_INS / "sleeper.c", built / "libcuda.so.1"
    call(["cc", "-shared", "-fPIC", "-o", tmp_path / "libsleeper.so", *sources])
    launch, ending = STARTS[start]
    run = launch(tmp_path, stand_in, f"{SLEEP}weights = load()\n{ending.format('train')}")
    tensors, truth = pool(run), run.notes["counters"][0]
    assert truth["peak_live_bytes"] == 330 * MIB
    assert tensors["peak_live_bytes"] == tensors["peak_reserved_bytes"] == 200 * MIB
    for name in ("live_bytes_at_end", "reserved_bytes_at_end"):
        assert tensors[name] == truth[name] == pool(run, layer="driver")["live_bytes_at_end"]
    (failure,) = run.json("oom")["failures"]
    assert (failure["cause"], failure["live_bytes"]) == ("working_set", 150 * MIB)
    assert [share["site"]["line"] for share in failure["by_site"]] == [line_of(run.script, "train")]
    assert run.notes["free"] == 106 * MIB and "106.0 MiB" in run.text("oom")
    assert "Nothing is missing" in summary(run)


LINEAR = """
def multiply():
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Linear(256, 256)).cuda()
    model(torch.ones(8, 256, device="cuda")).sum().backward()
"""


def test_workspaces_are_not_activations_and_belong_to_no_module(tmp_path, stand_in):
    source = """
multiply()
before = torch.cuda.memory_allocated()
torch._C._cuda_clearCublasWorkspaces()
note(workspaces=before - torch.cuda.memory_allocated())
finish()
"""
    run = job(tmp_path, stand_in, LINEAR + source)
    assert_equal_to_pytorch(run)
    workspaces = [b for b in run.blocks if b["owner"] == "cuBLAS workspace"]
    assert sum(b["size"] for b in workspaces) == run.notes["workspaces"] >= 64 * MIB
    assert {(b["category"], b["module"]) for b in workspaces} == {("other", None)}


def test_a_budget_does_not_depend_on_which_test_multiplies_first(tmp_path, stand_in):
    tests = """
import pytest

@pytest.mark.max_peak("4MiB")
def test_first(): multiply()

@pytest.mark.max_peak("4MiB")
def test_second(): multiply()

@pytest.mark.max_peak("4MiB")
def test_too_large(): multiply(); empty(5 * MIB)
"""
    script = write(tmp_path / "test_job.py", PRELUDE + LINEAR + tests)
    command = [sys.executable, "-m", "pytest", "-q", "--memscope", script]
    output = call(command, cwd=tmp_path, env=stand_in, status=1).stdout
    assert "1 failed, 2 passed" in output and "FAILED test_job.py::test_too_large" in output


PINNED = """
def load():
    torch.cuda.init()  # pinning alone does not, and then there are no counters
    kept = []
    for step in range(40):
        torch.empty(MIB, dtype=torch.uint8, pin_memory=True)
        kept.append(torch.empty(MIB, dtype=torch.uint8).pin_memory())  # @leak
        memscope.step()
    return kept
"""


@pytest.mark.parametrize("start", STARTS)
def test_a_pinned_leak_names_the_line_that_keeps_taking_blocks(tmp_path, stand_in, start):
    launch, ending = STARTS[start]
    run = launch(tmp_path, stand_in, PINNED + ending.format("load"))
    (leak,) = run.json("leaks")["leaks"]
    assert (leak["layer"], leak["bytes_per_step"]) == ("pinned", MIB)
    assert leak["site"]["line"] == line_of(run.script, "leak")
    assert pool(run, "cpu", "pinned")["peak_live_bytes"] == 40 * MIB


FSDP = """
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore

class Fails(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())

    @staticmethod
    def backward(context, gradient):
        raise ValueError

dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
for device in DEVICES:
    mesh = dist.init_device_mesh(device, (2,))
    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256, device=device) for _ in range(2)))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    x = torch.ones(8, 256, device=device, requires_grad=True)
    with memscope.label("learn"):
        model(x).sum().backward()
        try:
            model(Fails.apply(x)).sum().backward()
        except ValueError:
            pass
    torch.ones(777, 128, device=device, requires_grad=True).sin().sum().backward()  # @unrelated
finish()
"""


def test_labels_are_the_same_on_the_cpu_and_on_cuda(tmp_path, stand_in):
    devices = ["cpu", "cuda:0"] if RELEASE >= (2, 8) else ["cuda:0"]  # FSDP2 needed a GPU
    run = job(tmp_path, stand_in, f"DEVICES = {[each.split(':')[0] for each in devices]}{FSDP}")

    def owners(device):
        blocks = [b for b in run.blocks if (b["device"], b["layer"]) == (device, "tensor")]
        return {b["owner"] for b in blocks if b["phase"] == "backward"} - {"cuBLAS workspace"}

    assert owners("cuda:0") == owners(devices[0]) >= {"fsdp2@backward@learn"}
    assert not any(b["owner"] for b in run.at("unrelated") if b["layer"] == "tensor")


SAVER = """
#include "driver.h"
void *sleeper_alloc(size_t size_bytes, int device), sleeper_free(void *address);
int cudaMalloc(void **out, size_t size) { return (*out = sleeper_alloc(size, 0)) ? 0 : 2; }
int cudaFree(void *address) { return address ? sleeper_free(address), 0 : 0; }
"""
PAUSE = """
import ctypes
saver = ctypes.CDLL("./saver.so")
kept = empty(180 * MIB)
saver.sleeper_sleep()
empty(150 * MIB)
torch.cuda.empty_cache()
assert saver.sleeper_wake() == 0
more = empty(MIB)
finish()
"""


@pytest.mark.parametrize(
    "preload", ["$SAVER $LD_PRELOAD", "$OURS $SAVER $DRIVER", "$SAVER $DRIVER"]
)
def test_a_library_that_replaces_cudamalloc_and_even_ld_preload(tmp_path, stand_in, built, preload):
    """As torch_memory_saver does: before the recorder, behind it, or in its place."""
    sources = write(tmp_path / "saver.c", SAVER), STAND_INS / "sleeper.c", built / "libcuda.so.1"
    call(["cc", "-shared", "-fPIC", f"-I{STAND_INS}", "-o", tmp_path / "saver.so", *sources])
    env = stand_in | {"SAVER": str(tmp_path / "saver.so"), "DRIVER": stand_in["LD_PRELOAD"]}
    shell = f'OURS=${{LD_PRELOAD%%[ :]*}}; LD_PRELOAD="{preload}" exec "$@"'
    run = job(tmp_path, env, PAUSE, "--", "sh", "-c", shell, "sh")
    assert run.notes["counters"][0]["peak_live_bytes"] == 330 * MIB
    assert pool(run)["peak_live_bytes"] == pool(run)["live_bytes_at_end"] == 181 * MIB
    assert pool(run, layer="driver")["peak_live_bytes"] == 182 * MIB
    assert "Nothing is missing" in summary(run)
