"""Uses of the `msmemscope` module on the CPU. Each is a forked child, in a folder of its name."""

import atexit
import gc
import glob
import json
import multiprocessing
import os
import subprocess
import sys
import types

import torch

import kit
import msmemscope
from msmemscope import describe


def scene(function):
    gc.freeze()  # Each child would otherwise spend most of its time on PyTorch's own objects.
    sys.stdout.flush()
    if pid := os.fork():
        kit.note(**{function.__name__: {"pid": pid, "status": os.waitpid(pid, 0)[1]}})
        return
    os.mkdir(function.__name__)
    os.chdir(function.__name__)
    os.dup2(os.open("stderr", os.O_WRONLY | os.O_CREAT), 2)
    function()
    sys.exit()


def begin(**keywords):
    msmemscope.config(device="cpu", output_path="o", **keywords)
    msmemscope.start()


def of_bytes(count):
    return torch.empty(count, dtype=torch.uint8)


def raises(error, function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except error:
        return
    raise AssertionError(f"no {error.__name__} for {arguments} {keywords}")


@scene
def tensors():
    entries = torch.tensor, torch.Tensor.to, torch.Tensor.cpu
    begin(call_stack="python")
    msmemscope.start()
    assert entries == (torch.tensor, torch.Tensor.to, torch.Tensor.cpu)
    made = torch.tensor([0] * 1001, dtype=torch.uint8)
    assert made.to("cpu") is made and made.cpu() is made
    view = made[7:20].view(13, 1)
    kit.note(storage=made.data_ptr())
    del made
    of_bytes(1002)
    del view
    torch.tensor([])
    torch.empty(1003, dtype=torch.uint8, device="meta")
    foreign = torch.frombuffer(bytearray(1004), dtype=torch.uint8)
    foreign.to("cpu")
    del foreign
    missed = [torch.zeros(1005), torch.randn(1005), torch.nn.Linear(1005, 1).weight]
    missed += [missed[0].clone(), missed[0] + 1]
    msmemscope.stop()
    of_bytes(1006)


@scene
def windows():
    old, brief = of_bytes(1001), of_bytes(1002)
    msmemscope.config(device="cpu", output_path="o", events="alloc,free")
    del brief
    msmemscope.start()
    freed = of_bytes(1003)
    msmemscope.stop()
    msmemscope.stop()
    (path,) = glob.glob("o/*/device_cpu/dump/*.csv")
    with open(path) as file:
        kit.note(flushed=file.read())
    del freed
    msmemscope.config(device="cpu", output_path="p", format="db", events="launch")
    msmemscope.start()
    of_bytes(1004).neg()
    msmemscope.stop()
    msmemscope.config(level="kernel")
    del old


@scene
def wrong_calls():
    raises(TypeError, msmemscope.config, "device")
    raises(TypeError, msmemscope.config, level=0)
    raises(ValueError, msmemscope.config)
    raises(ValueError, msmemscope.config, steps="1")
    raises(ValueError, msmemscope.config, device="cpu", level="2")
    raises(ValueError, msmemscope.config, device="cpu\0")
    raises(ValueError, msmemscope.RecordFunction, "名" * 43)
    raises(ValueError, describe.describer, owner="a" * 129)
    raises(NotImplementedError, describe.describer, object(), owner="a")
    msmemscope.stop()
    msmemscope.step()
    msmemscope.cleanup_framework_hooks()
    assert os.listdir() == ["stderr"]


@scene
def labels():
    begin(analysis="decompose")
    with describe.describer(owner="outer"), describe.describer(owner="inner"):
        of_bytes(1001)
    describe.describer(owner="decorated")(of_bytes)(1002)
    describe.describer(owner="split").__enter__()
    of_bytes(1003)
    describe.describer(owner="split").__exit__()
    tensors = [of_bytes(size) for size in (1004, 1005, 1006, 1007)]
    assert describe.describer(tensors[0], owner="tensor") is None
    describe.describer(tensors[1].data_ptr(), owner="address")
    describe.describe_addr(tensors[2].data_ptr(), [("b", describe.PROCESS), ("a", 1)])
    describe.describe_label("engine", describe.COMPONENT)
    of_bytes(1008)
    describe.undescribe_label("engine", describe.COMPONENT)


@scene
def hooks():
    engine = sys.modules["vllm_ascend.worker.model_runner_v1"] = types.ModuleType("engine")

    class NPUModelRunner:
        def profile_run(self):
            return of_bytes(1001)

    engine.NPUModelRunner, plain = NPUModelRunner, vars(NPUModelRunner)["profile_run"]

    def is_hooked():
        return vars(NPUModelRunner)["profile_run"] is not plain

    begin()
    assert not is_hooked()
    begin(analysis="decompose")
    assert is_hooked()
    NPUModelRunner().profile_run()
    msmemscope.stop()
    assert not is_hooked()
    msmemscope.init_framework_hooks("vllm_ascend", "11.0", "worker", "decompose")
    assert is_hooked()
    msmemscope.cleanup_framework_hooks()
    msmemscope.start()
    assert not is_hooked()


def traced():
    pass


def untraced():
    pass


@scene
def traces():
    with msmemscope.RecordFunction("too early"):
        pass
    begin(format="db")
    untraced()
    twice = msmemscope.RecordFunction('a, "b"')
    with twice, twice:
        msmemscope.RecordFunction("decorated")(untraced)()
    msmemscope.tracer.start()
    msmemscope.tracer.start()
    traced()
    torch.nn.ReLU()(torch.ones(1))
    msmemscope.stop()
    untraced()
    msmemscope.start()
    traced()
    msmemscope.tracer.stop()
    msmemscope.tracer.stop()
    untraced()
    assert sys.getprofile() is None


@scene
def traceback_event():
    begin(events="alloc,free,traceback")
    traced()
    msmemscope.stop()


@scene
def snapshots():
    kept = of_bytes(1 << 20)
    msmemscope.take_snapshot(name="before config")
    msmemscope.config(device="cpu", output_path="o")
    msmemscope.take_snapshot()
    msmemscope.take_snapshot(device_mask=[1, 2], name="masked")

    @msmemscope.TakeSnapshot(device_mask=0, name="failing")
    def fail():
        raise KeyError

    raises(KeyError, fail)
    with msmemscope.TakeSnapshot(name="block"):
        del kept


def in_worker():
    begin()
    kit.note(worker_pid=os.getpid())
    of_bytes(1001)


@scene
def worker():
    process = multiprocessing.get_context("fork").Process(target=in_worker)
    process.start()
    process.join()


@scene
def children():
    begin(level="kernel")
    if not (pid := os.fork()):
        of_bytes(1001)
        os._exit(0)
    os.waitpid(pid, 0)
    shown = subprocess.check_output('cat "$MSMEMSCOPE_CONFIG_PATH"', shell=True)
    kit.note(child=pid, inherited=json.loads(shown))


def after_parent_is_exiting(pipe):
    os.read(pipe, 1)
    kit.note(unjoined_pid=os.getpid())
    of_bytes(1001)


@scene
def unjoined():
    reading, writing = os.pipe()
    atexit.register(os.write, writing, b"!")  # so that it runs just after msmemscope's hook
    begin()
    context = multiprocessing.get_context("fork")
    context.Process(target=after_parent_is_exiting, args=[reading]).start()


@scene
def orphan():
    begin()
    reading, writing = os.pipe()
    if not os.fork():
        os.close(writing)
        os.read(reading, 1)
        kit.note(orphan_pid=os.getpid())
        msmemscope.start()
        of_bytes(1001)


@scene
def unwritable():
    begin()
    (home,) = glob.glob("o/*")
    open(f"{home}/device_cpu", "w").close()
    of_bytes(1001)
    msmemscope.stop()
