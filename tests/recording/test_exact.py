"""The recording equals what torch.profiler sees, and the job cannot tell that it is recorded."""

import sys

import pytest

from support import call, notes_in, record

JOB = """
import copy, hashlib, io, json, os, pickle, signal, traceback, weakref
import torch, torch._dynamo
from kit import note, scene
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.GELU(), nn.Dropout())
        self.head = nn.Linear(32, 4)

    def forward(self, x):
        return self.head(self.body(x))

def digest(*tensors):
    return hashlib.sha256(b"".join(t.detach().numpy().tobytes() for t in tensors)).hexdigest()

def train(model, steps=3):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(8, 16)).square().mean().backward()
        optimizer.step()
    return digest(*model.state_dict().values())

torch.manual_seed(0)

@scene
def profiled():
    model = Net()
    with torch.profiler.profile(profile_memory=True) as profile:
        first = torch.empty(1001, dtype=torch.uint8)  # @first
        note(weights=train(model))
        last = torch.empty(1003, dtype=torch.uint8)  # @last
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    note(profile=[(event.name(), event.nbytes()) for event in events])

@scene
def compiled():
    for backend in ("eager", "aot_eager"):
        torch._dynamo.reset()
        torch._dynamo.utils.counters.clear()
        result = train(torch.compile(Net(), backend=backend, fullgraph=True))
        model = Net()
        model.compile(backend=backend)
        results = result, train(model), torch.compile(train, backend=backend)(Net(), 1)
        counters = torch._dynamo.utils.counters
        breaks = sum(counters["graph_break"].values())
        note(**{backend: [results, breaks, dict(counters["stats"]), dict(counters["frames"])]})

@scene
def transformed():
    model, x = Net().eval(), torch.randn(8, 16)
    scripted, traced = torch.jit.script(model), torch.jit.trace(model, x)
    note(script=[scripted.code, digest(scripted(x))], trace=[traced.code, digest(traced(x))])
    graph = torch.fx.symbolic_trace(model)
    note(fx=[graph.code, digest(graph(x))])
    exported = torch.export.export(model, (x,)).module()
    note(export=[exported.code, digest(exported(x))])
    note(func=digest(torch.func.vmap(torch.func.grad(lambda row: model(row[None]).sum()))(x)))

@scene
def copied():
    model = Net()
    train(model)
    optimizer = torch.optim.Adam(model.parameters())
    note(attributes=[sorted(vars(model)), sorted(vars(optimizer)), vars(model.head.weight)])
    note(pickle=train(pickle.loads(pickle.dumps(model))), deepcopy=train(copy.deepcopy(model)))
    note(pickle_bytes=b"memscope" in pickle.dumps((model, optimizer)))
    torch.utils.swap_tensors(model.head.bias, nn.Parameter(torch.ones(4)))
    references = weakref.ref(model), weakref.ref(model.head.weight), weakref.ref(optimizer)
    del model, optimizer
    note(released=[reference() is None for reference in references])

@scene
def failing():
    try:
        Net()(torch.ones(2, 3))
    except RuntimeError as error:
        note(traceback=traceback.format_exception(error))

@scene
def interrupted():
    class Preempted(RuntimeError, KeyError):  # what the hooks expect of their own calls
        pass

    def handler(number, frame):
        raised.append(number)
        raise Preempted

    raised, caught = [], 0
    signal.signal(signal.SIGALRM, handler)
    model = nn.Sequential(*[nn.Linear(2, 2) for _ in range(20)])
    optimizer = torch.optim.SGD(model.parameters())
    optimizer.step()

    def step_until_raised(attempt):  # Python 3.13 leaves a `while`'s jump out of a `try` around it.
        signal.setitimer(signal.ITIMER_REAL, 0.0005 + attempt * 1e-5)
        while len(raised) == attempt:
            optimizer.step()  # with no gradients, much of it the time of memscope's hooks

    for attempt in range(200):
        try:
            step_until_raised(attempt)
        except Preempted:
            caught += 1
    note(caught=caught)
"""


@pytest.fixture(scope="module")
def job(folders):
    return record(folders(), JOB)


@pytest.fixture(scope="module")
def plain(job):
    return notes_in(call([sys.executable, job.script]).stdout)


def test_allocations_equal_the_profilers(job):
    run = job.scene("profiled")
    (first,), (last,) = run.at("first"), run.at("last")
    ours = [block["size"] for block in run.blocks if first["id"] <= block["id"] <= last["id"]]
    assert len(ours) > 100
    assert ours == [size for name, size in job.notes["profile"] if name == "[memory]" and size > 0]


def test_frees_equal_the_profilers(job):
    run = job.scene("profiled")
    (first,), (last,) = run.at("first"), run.at("last")
    freed = [b for b in run.blocks if b["id"] > first["id"] and b["free_ns"]]
    freed = sorted(
        (b for b in freed if b["free_ns"] < last["alloc_ns"]), key=lambda b: b["free_ns"]
    )
    theirs = [-size for name, size in job.notes["profile"] if name == "[memory]" and size < 0]
    assert [block["size"] for block in freed] == theirs


@pytest.mark.parametrize(
    ("scene", "fact"),
    [
        (scene, fact)
        for scene, facts in {
            "profiled": "profile weights",
            "compiled": "eager aot_eager",
            "transformed": "script trace fx export func",
            "copied": "attributes pickle deepcopy pickle_bytes released",
            "failing": "traceback",
        }.items()
        for fact in facts.split()
    ],
)
def test_the_same_as_without_recording(job, plain, scene, fact):
    assert job.scene(scene).process["complete"]
    assert job.notes[fact] == plain[fact]


def test_an_exception_from_a_signal_handler_reaches_the_job(job):
    assert job.scene("interrupted").process["complete"]
    assert job.notes["caught"] == 200
