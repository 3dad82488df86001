"""--events launch, access and calls, and --steps, on real PyTorch."""

import json
import sys
from collections import Counter

import pytest

import memscope as api
from support import call, line_of, memscope, record

JOB = """
import sys, threading
import torch, memscope
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor
from kit import note, scene

class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2
    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2

def training():
    model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=True)
    y = model(torch.randn(40, 8))  # @model
    y = Double.apply(y)  # @custom
    y = y.sin()  # @sine
    y = y.sum()
    y.backward()  # @backward
    optimizer.step()  # @update

@scene
def accesses():
    x = torch.ones(6, 4)  # @x
    row = x[2:].t()  # @view
    total = row.sum(0)  # @sum
    x.mul_(x)  # @in_place
    out = torch.empty(0)  # @empty
    torch.add(x, x, out=out)  # @out
    out.copy_(x)  # @copy
    torch.zeros_like(x, dtype=torch.bfloat16)  # @like
    x.contiguous()  # @nothing_to_do
    torch.cat([x, out])  # @list
    inner = torch.from_numpy(x.numpy()[3:])
    inner.neg_()  # @alias
    torch.frombuffer(bytearray(8), dtype=torch.uint8).any()  # @foreign
    torch.ones([1] * 7).neg()  # @dimensions
    pair = TwoTensor(x, out)
    pair.cos()  # @wrapper
    @torch.library.custom_op("mine::look", mutates_args=[])
    def look(x: torch.Tensor) -> None:
        pass
    look(x)  # @look
    try:
        x @ x
    except RuntimeError:
        torch.ones(3)  # @after_error
    worker = threading.Thread(target=lambda: torch.arange(5))  # @thread
    worker.start(), worker.join()

@scene
def graph():
    training()

@scene
def beside_profiler():
    with torch.profiler.profile(profile_memory=True) as profiler:
        memscope.step()
        training()
        memscope.step()
    def is_outermost(event):
        parent = event.cpu_parent
        return parent is None or (not parent.name.startswith("aten::") and is_outermost(parent))
    events = sorted(profiler.events(), key=lambda event: event.time_range.start)
    note(profiled=[e.name for e in events if e.name.startswith("aten::") and is_outermost(e)])
    note(inner=sorted({e.name for e in events if not is_outermost(e)}))
"""


def events_of(run):
    rows = map(json.loads, run.text("events", "--json").splitlines())
    return sorted(rows, key=lambda event: event["start_ns"])


@pytest.fixture(scope="module")
def job(folders):
    return record(folders(), JOB, ["--events", "launch,access", sys.executable])


def test_each_operator_has_its_reads_and_writes(job):
    run = job.scene("accesses")
    events = events_of(run)

    def seen(marker, name):
        line = line_of(job.script, marker)
        (event,) = [e for e in events if e["site"]["line"] == line and e["name"] == name]
        assert event["start_ns"] <= event["end_ns"]
        return [(a["mode"], a["block"], a["dtype"], a["shape"]) for a in event["accesses"]]

    x, total, out = (run.at(marker)[0]["id"] for marker in ("x", "sum", "out"))
    whole = "float32", [6, 4]
    assert seen("x", "aten::ones") == [("write", x, *whole)]
    assert seen("view", "aten::t") == seen("empty", "aten::empty") == []
    assert seen("sum", "aten::sum") == [
        ("read", x, "float32", [4, 4]),
        ("write", total, "float32", [4]),
    ]
    assert seen("in_place", "aten::mul_") == [("read_write", x, *whole), ("read", x, *whole)]
    assert seen("out", "aten::add") == [("read", x, *whole)] * 2 + [("write", out, *whole)]
    assert seen("copy", "aten::copy_") == [("write", out, *whole), ("read", x, *whole)]
    assert seen("like", "aten::zeros_like") == [
        ("write", run.at("like")[0]["id"], "bfloat16", [6, 4])
    ]
    assert [access[:2] for access in seen("list", "aten::cat")][:2] == [("read", x), ("read", out)]
    assert seen("alias", "aten::neg_") == [("read_write", x, "float32", [3, 4])]
    assert seen("foreign", "aten::any")[0] == ("read", None, "uint8", [8])
    assert seen("dimensions", "aten::neg")[0][3] == [1] * 7
    assert [access[1] for access in seen("look", "mine::look")] == [x]
    wrapped = [e for e in events if e["site"]["line"] == line_of(job.script, "wrapper")]
    assert {x, out} <= {a["block"] for e in wrapped for a in e["accesses"] if a["mode"] == "read"}


def test_a_block_has_its_outermost_operator_and_its_uses(job):
    run = job.scene("accesses")
    assert [run.at(m)[0]["op"] for m in ("x", "sum", "out", "after_error", "thread")] == [
        "aten::ones",
        "aten::sum",
        "aten::add",
        "aten::ones",
        "aten::arange",
    ]
    (block,) = run.at("out")
    assert (block["reads"], block["writes"], block["shape"]) == (2, 2, [6, 4])
    assert block["alloc_ns"] <= block["last_access_ns"]


def test_backward_is_tied_to_its_node_and_forward_line(job):
    run = job.scene("graph")
    found = {(b["node"], b["forward_site"]["line"]) for b in run.blocks if b["forward_site"]}
    lines = {
        "SinBackward0": "sine",
        "DoubleBackward": "custom",
        "AddmmBackward0": "model",
        "NativeBatchNormBackward0": "model",
    }
    assert found == {(node, line_of(job.script, marker)) for node, marker in lines.items()}
    gradients = [block for block in run.blocks if block["category"] == "gradient"]
    assert len(gradients) == 4 and all(block["forward_site"] for block in gradients)
    for marker, phase in (("model", "forward"), ("backward", "backward"), ("update", "optimizer")):
        assert {block["phase"] for block in run.at(marker)} == {phase}


def test_operators_equal_the_profilers_outermost_ones(job):
    events = events_of(job.scene("beside_profiler"))
    ours = [e["name"] for e in events if e["kind"] == "op" and e["step"] == 2]
    assert len(ours) > 30 and ours == job.notes["profiled"]
    assert {"aten::addmm", "aten::t"} <= set(job.notes["inner"])  # The profiler loses none to us.


STEPS = """
import sys, threading, torch, memscope

def helper():
    return torch.ones(4)  # @helper

def pause():
    yield

model = torch.nn.Sequential(torch.nn.ReLU())
memscope.step()
for _ in range(6):
    model(helper())  # @call
    list(pause())
    thread = threading.Thread(target=helper)
    thread.start(), thread.join()
    memscope.step()
with memscope.record("window", events=["access"], steps=[2]):
    for _ in range(3):
        torch.zeros(2).neg()
        memscope.step()
"""


@pytest.fixture(scope="module")
def chosen_steps(folders):
    return record(
        folders(), STEPS, ["--events", "launch,calls", "--steps", "3,5-6", sys.executable]
    )


def test_steps_limit_the_extra_events_and_nothing_else(chosen_steps):
    events = events_of(chosen_steps)
    assert {event["step"] for event in events if event["kind"] in ("op", "module")} == {3, 5, 6}
    ops = {block["step"]: block["op"] for block in chosen_steps.at("helper")}
    assert ops == {step: "aten::ones" if step in (3, 5, 6) else None for step in range(2, 8)}


def test_calls_and_modules_are_nested_spans(chosen_steps):
    events = [event for event in events_of(chosen_steps) if event["step"] == 5]
    calls = [e for e in events if e["kind"] == "call" and e["name"] in ("helper", "pause")]
    assert Counter(e["name"] for e in calls) == {"helper": 2, "pause": 2}
    assert len({e["tid"] for e in calls}) == 2 and all(e["end_ns"] for e in calls)
    root, child = (event for event in events if event["kind"] == "module")
    (relu,) = (event for event in events if event["name"] == "aten::relu")
    assert (root["name"], child["name"]) == ("", "0")
    assert root["site"]["line"] == line_of(chosen_steps.script, "call")
    times = [e["start_ns"] for e in (root, child, relu)] + [
        e["end_ns"] for e in (relu, child, root)
    ]
    assert times == sorted(times)


def test_a_window_has_its_own_events_and_steps(chosen_steps):
    window = api.open(chosen_steps.path.parent / "window")
    seen = [(event.name, event.step, len(event.accesses)) for event in window.events()]
    assert seen == [("aten::zeros", 2, 1), ("aten::neg", 2, 2)]
    assert window.summary().processes[0].events == {"launch": 2, "access": 3}


UNHARMED = """
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8))
optimizer = torch.optim.Adam(model.parameters())
x = torch.randn(4, 8)

def train(forward):
    loss = forward(x).float().square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(loss.item().hex())

train(torch.compile(model, backend="aot_eager", fullgraph=True))
train(lambda x: checkpoint(model, x, use_reentrant=False))
train(lambda x: checkpoint(model, x.clone().requires_grad_(), use_reentrant=True))
train(torch.autocast("cpu")(model))
with torch.inference_mode():
    print(model(x).sum().item().hex())
table = nn.Embedding(10, 4, sparse=True)
table(torch.tensor([1, 2])).sum().backward()
print(table.weight.grad.coalesce().values().sum(), (x.to_sparse_csr() @ x.T).sum().item().hex())
print(nn.Linear(8, 3, device="meta")(x.to("meta")).shape, x.to_mkldnn().relu().to_dense().sum())
print(torch.vmap(torch.func.grad(lambda row: model(row).sum()))(x).sum().item().hex())
print(torch.nested.nested_tensor([x, x[:2]]).relu().unbind()[1].sum().item().hex())
shared = torch._lazy_clone(x)
print(shared.sum().item().hex(), torch._C._is_cow_tensor(shared))
print(dict(counters["graph_break"]), dict(counters["frames"]), dict(counters["stats"]))
"""


@pytest.mark.slow
def test_every_extra_leaves_results_and_graphs_unchanged(tmp_path):
    options = ["-q", "--events", "launch,access,calls", "--native", sys.executable]
    run = record(tmp_path, UNHARMED, options)
    plain = call([sys.executable, run.script])
    assert (run.result.stdout, run.result.stderr) == (plain.stdout, plain.stderr)
    assert run.json("summary")["warnings"] == [] and run.process["events"]["access"] > 100


def test_wrong_options_and_a_run_without_events_name_the_way_out(tmp_path):
    refused = memscope("run", "--events", "lunch", "true", cwd=tmp_path, status=2)
    assert "calls and driver" in refused.stderr and not list(tmp_path.iterdir())
    run = record(tmp_path, "import kit; kit.make(8)")
    assert "--events launch" in memscope("events", run.path, status=2).stderr
