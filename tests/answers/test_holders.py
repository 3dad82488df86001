"""What keeps a leak alive: every kind of holder, the three ways to ask, and an unharmed job."""

import json
import os
import re
import signal
import sys

import pytest

import memscope as api
from support import (
    MEMSCOPE,
    ROOT,
    Recording,
    call,
    line_of,
    memscope,
    notes_in,
    record,
    started,
    write,
)

JOB = ROOT / "tests/jobs/holders.py"

# By the marked line: the kind, the path (N is any number, * any text), and a word of the advice.
HOLDERS = {
    "attribute": ("reference", "__main__.trainer.history['loss'][N]", None),
    "class_attribute": ("reference", "__main__.Trainer.registry[N]", None),
    "view": ("reference", "__main__.views[N]", ".clone()"),
    "numpy": ("reference", "__main__.arrays[N].base.base", None),
    "memoryview": ("reference", "__main__.buffers[N].obj.base", None),
    "object_array": ("reference", "__main__.objects[N][0]", None),
    "storage": ("reference", "__main__.storages[N]", None),
    "dlpack": ("reference", "__main__.capsules[N]", None),
    "partial": ("reference", "__main__.partials[N].keywords['end']", None),
    "method": ("reference", "__main__.methods[N].__self__.history", None),
    "deque": ("reference", "__main__.line[N]", None),
    "queue": ("reference", "__main__.waiting.queue[N]", None),
    "set": ("reference", "__main__.members.<Tensor>", None),
    "key": ("reference", "__main__.by_tensor.<key>", None),
    "ordered": ("reference", "__main__.ordered[(N, 'a')]", None),
    "touchy_key": ("reference", "__main__.by_touchy[<Touchy>]", None),
    "odd_key": ("reference", rf"__main__.odd_keys['\x1b[2J\'\udc80é{'0' * 41}...']", None),
    "list_subclass": ("reference", "__main__.strict[N]", None),
    "touchy": ("reference", "__main__.touchy[N].field", None),
    "chain": ("reference", "__main__.state.chain.previous.payload", None),
    "thread_local": ("reference", "__main__.local.stash[N]", None),
    "context_variable": ("reference", "__main__.variable.get()[N]", None),
    "closure": ("reference", "__main__.closure.__closure__.enclosed[N]", None),
    "default": ("reference", "__main__.remember.__defaults__.seen[N]", None),
    "generator": ("reference", "__main__.collector.gi_frame.f_locals['gathered'][N]", None),
    "cycled": ("reference", "__main__.endless.<list>[N]", None),
    "cached": ("reference", "__main__.cached.<cache>[N]", "maxsize"),
    "cached_with_limit": ("reference", "__main__.cached_with_limit.<cache>", "maxsize"),
    "traceback": (
        "reference",
        "__main__.errors[N].__traceback__.tb_next.tb_frame.f_locals['rows']",
        "str(error)",
    ),
    "log_record": ("reference", "__main__.logger.handlers[0].buffer[N].args[0]", None),
    "task": ("reference", "__main__.loop._scheduled[N]._args[1]", None),
    "thread": ("reference", "<frame serve>.backlog[N]", None),
    "local": ("reference", "<frame train>.logs[N]", None),
    "temporary": ("reference", "<frame *>.<list>[N]", None),
    "submodule": ("reference", "__main__.model[1].probe.outputs[N]", None),
    "hook": ("reference", "__main__.model[0]._forward_hooks[N].args[0]", ".remove()"),
    "library": ("reference", "library.table[N]", None),
    "tensor_attribute": ("reference", "__main__.tagged[N].extra", None),
    "subclass": ("reference", "__main__.wrapped[N].inner", None),
    "sparse": ("reference", "__main__.sparse[N]._values()", None),
    "onednn": ("reference", "__main__.opaque[N]", None),
    "accumulation_hook": (
        "reference",
        "__main__.probed._post_accumulate_grad_hooks[N].__self__",
        ".remove()",
    ),
    "torchscript": ("native", "<Tensor>", None),
    "future": ("native", "<Tensor>", None),
    "beside_bounded": ("reference", "__main__.trainer.history['other'][N][0]", None),
    "replaced": ("reference", "__main__.state.cache", None),
    "grad": ("reference", "__main__.leaves[N].grad", None),
    "graph": (
        "autograd",
        "__main__.graphs[N].grad_fn.next_functions[0][0]._saved_result",
        ".item()",
    ),
    "base": ("autograd", "__main__.bases[N]._base.grad_fn._saved_other", ".detach()"),
    "saved_list": ("autograd", "__main__.indexed[N].grad_fn*.saved_tensors[0]", "no_grad"),
    "in_place": ("autograd", "__main__.in_place[N].grad_fn.<operator>._saved_other", "no_grad"),
    "function": ("autograd", "__main__.customs[N].grad_fn.saved_tensors[0]", "no_grad"),
    "packed": ("autograd", "__main__.packed[N].grad_fn*._saved_other[0]", "no_grad"),
    "checkpoint": ("autograd", "__main__.checkpointed[N].grad_fn*", "no_grad"),
    "node_hook": ("autograd", "__main__.hooked[N].grad_fn.<hooks>[N].args[0]", "no_grad"),
    "cycle": ("cycle", "<Loop>.again.__self__.rows", "gc.enable()"),
    "context_cycle": ("cycle", "<RemembersBackward>.saved[0].grad_fn", "save_for_backward"),
    "hook_cycle": ("cycle", "<Tensor>._backward_hooks[N].__closure__.own", ".detach()"),
    "loose": ("native", "<list>[N]", None),
    "native": ("native", "<native>", None),
}


def matches(pattern, path):
    expression = re.sub(r"(?<=[\[(])N\b", r"\\d+", re.escape(pattern)).replace(r"\*", ".*")
    return re.fullmatch(expression, path) is not None


def by_line(answer):
    return {leak["site"]["line"]: leak for leak in answer["leaks"]}


@pytest.fixture(scope="module")
def every_kind(folders):
    folder = folders() / "run"
    result = memscope("run", "--holders", "-o", folder, sys.executable, JOB)
    return Recording(folder, JOB, result)


@pytest.fixture(scope="module")
def leaks(every_kind):
    answer = every_kind.json("leaks")
    return by_line({"leaks": answer["leaks"] + answer["filling"]})


@pytest.mark.parametrize("marker", HOLDERS)
def test_the_path_its_bytes_and_the_fix(leaks, marker):
    kind, path, advice = HOLDERS[marker]
    leak = leaks[line_of(JOB, marker)]
    holder = leak["holder"]
    assert holder["kind"] == kind and matches(path, holder["path"]), holder
    assert advice in holder["advice"] if advice else holder["advice"] is None
    blocks = holder["step"] - (marker == "temporary")  # the step ends before its item is made
    assert holder["step"] >= 19
    assert holder["bytes"] == pytest.approx(blocks * leak["bytes_per_step"], rel=0.01)


def test_a_search_runs_nothing_collects_nothing_and_keeps_nothing(every_kind):
    """The job checks that around each of its steps."""
    assert every_kind.notes["finished"] and every_kind.json("leaks")["holder_searches"] >= 2


def test_the_reports_show_it(every_kind):
    assert "held by " in every_kind.result.stderr
    text = every_kind.text("leaks", "--all")
    assert "held by __main__.trainer.history['loss'][" in text and "fix: a view keeps" in text
    assert "\x1b" not in text
    assert every_kind.text("holders", "--all").startswith(text)  # its searches outlast it
    assert {leak.holder.kind for leak in api.open(every_kind.path).holders().leaks} == {
        kind for kind, _, _ in HOLDERS.values()
    }


SCENES = """
import os, resource, signal, sys, threading, time
import torch, torch._dynamo
import memscope
from kit import note, scene

model = torch.nn.Identity()

@scene
def killed():
    kept = []
    for step in range(21):
        kept.append(torch.ones(1024))
        memscope.step()
    os.kill(os.getpid(), signal.SIGKILL)

@scene
def out_of_memory():
    kept = []
    size = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
    resource.setrlimit(resource.RLIMIT_AS, (size + (3 << 30), resource.RLIM_INFINITY))
    try:
        while True:
            kept.append(torch.empty(256 << 20, dtype=torch.uint8))
            memscope.step()
    except RuntimeError:
        pass

@scene
def beside_a_larger_buffer():
    batch, history = [], []
    for step in range(30):
        if step % 10 == 0:
            batch.clear()
        rows = [torch.ones(1024) for _ in range(4)]
        batch += rows
        history.append({"sample": rows[0]})
        memscope.step()

@scene
def beside_a_ring():
    ring, state = [None] * 10, {"logs": {"all": []}}
    for step in range(30):
        ring[step % 10] = row = torch.ones(1024)
        state["logs"]["all"].append(row)
        time.sleep(0.5 * (step == 16))
        memscope.step()

@scene
def while_backward_runs():
    weight, kept, done = torch.ones(64, requires_grad=True), [], threading.Event()

    def churn():
        while not done.is_set():
            value = weight
            for _ in range(300):
                value = value.sin()
            value.sum().backward()
            weight.grad = None

    thread = threading.Thread(target=churn)
    thread.start()
    for step in range(20):
        kept.append(torch.ones(1 << 16))
        done.wait(0.01)
        memscope.step()
    done.set()
    thread.join()
"""


@pytest.fixture(scope="module")
def scenes(folders):
    return record(folders(), SCENES, ("--holders", sys.executable))


def test_the_answer_survives_a_kill(scenes):
    (leak,) = scenes.of(scenes.notes["killed"]["pid"]).json("leaks")["leaks"]
    assert matches("<frame killed>.kept[N]", leak["holder"]["path"])


def test_a_failure_names_the_holder_of_its_leak(scenes):
    run = scenes.scene("out_of_memory")
    (failure,) = run.json("oom")["failures"]
    assert failure["cause"] == "leak" and failure["step"] < 20
    assert matches("<frame out_of_memory>.kept[N]", failure["holder"]["path"])
    assert "held by <frame out_of_memory>.kept[" in run.text("oom")


def test_a_buffer_that_is_emptied_is_not_blamed(scenes):
    (leak,) = scenes.scene("beside_a_larger_buffer").json("leaks")["leaks"]
    assert ".history[" in leak["holder"]["path"]


def test_a_ring_with_the_newest_blocks_is_not_blamed_after_a_pause(scenes):
    (leak,) = scenes.scene("beside_a_ring").json("leaks")["leaks"]
    assert matches("<frame beside_a_ring>.state['logs']['all'][N]", leak["holder"]["path"])


def test_another_thread_may_be_in_backward(scenes):
    first, *_ = scenes.scene("while_backward_runs").json("leaks")["leaks"]
    assert matches("<frame while_backward_runs>.kept[N]", first["holder"]["path"])


@pytest.mark.slow
def test_a_window(folders):
    source = """
        import torch, memscope
        from kit import note

        def train(name, **options):
            kept = []
            with memscope.record(name, **options) as run:
                for step in range(20):
                    kept.append(torch.ones(1024))
                    memscope.step()
                if name == "asked":
                    run.holders()
            holder = run.leaks().leaks[0].holder
            note(**{name: holder and holder.path})

        train("wanted", holders=True), train("plain", holders=False), train("asked", holders=False)
        train("default")
    """
    folder = folders()
    paths = notes_in(call([sys.executable, write(folder / "job.py", source)], cwd=folder).stdout)
    assert matches("<frame train>.kept[N]", paths["wanted"]) and paths["asked"] == paths["wanted"]
    assert paths["default"] == paths["wanted"]
    assert paths["plain"] is None and not list((folder / "plain").glob("*.holders"))


# No PyTorch: the blocks are the stand-in's, each behind a DLPack capsule.
RUNNING = """
import ctypes, os, select, sys, memscope
from kit import make

capsule = ctypes.pythonapi.PyCapsule_New
capsule.restype = ctypes.py_object
NAME, headers, kept = b"dltensor", [], []

def step():
    headers.append(ctypes.c_void_p(make(4096)))
    kept.append(capsule(ctypes.byref(headers[-1]), NAME, None))
    memscope.step()

for _ in range(30):
    step()
print(os.getpid(), flush=True)
while not select.select([0], [], [], 0.02)[0]:
    step()
os.read(0, 1)
print("idle", flush=True)
os.read(0, 1)
"""


def test_asking_a_running_job(folders):
    folder = folders()
    run, script = folder / "run", write(folder / "job.py", RUNNING)
    with started([MEMSCOPE, "run", "-q", "--no-holders", "-o", run, sys.executable, script]) as job:
        pid = int(job.stdout.readline())
        assert Recording(run).json("leaks")["leaks"][0]["holder"] is None
        assert f"memscope holders {run}" in Recording(run).text("leaks")

        answer = json.loads(memscope("holders", run, "--json", "--timeout", 600).stdout)
        assert matches("__main__.kept[N]", answer["leaks"][0]["holder"]["path"])
        assert api.open(run).holders(timeout=600).holder_searches == 2
        assert all(path.stat().st_mode & 0o077 == 0 for path in run.glob("*.holders"))

        os.kill(pid, signal.SIGSTOP)
        assert f"kill -CONT {pid}" in memscope("holders", run, "--timeout", 600, status=2).stderr
        os.kill(pid, signal.SIGCONT)
        job.stdin.write("\n")
        job.stdin.flush()
        assert job.stdout.readline() == "idle\n"
        silence = memscope("holders", run, "--timeout", 0.2, status=2).stderr
        assert "did not answer within 0.2 s" in silence
        assert job.communicate("\n") == ("", "") and job.returncode == 0
    assert Recording(run).process["complete"]
    assert Recording(run).json("leaks")["holder_searches"] == 2


def test_what_cannot_be_asked(folders):
    run = record(folders(), "import kit; kit.make(1)")
    assert "run --holders" in memscope("holders", run.path, status=2).stderr
    for timeout in "0", "soon", "nan", "":
        assert (
            "not a timeout" in memscope("holders", run.path, "--timeout", timeout, status=2).stderr
        )
