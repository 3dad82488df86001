"""The hooks keep nothing of the job's alive, and cost no more for a change than its size."""

import pytest

from support import record

JOB = """
import gc, sys, weakref
import memscope, torch
from kit import note, scene
from torch import nn
from torch.nn.utils import parametrize

torch.optim.SGD([torch.ones(1)]).step()
gc.freeze()

def trial():
    held = nn.Linear(2, 2)

    class Model(nn.Sequential):
        @memscope.label("model")
        def forward(self, x):
            return super().forward(held(x))

    class Clipped(torch.optim.SGD):
        @torch.no_grad()
        def step(self):
            held.weight.grad.clamp_(-1, 1)
            return super().step()

    model = Model(nn.Linear(2, 2))
    optimizer = Clipped([*model.parameters(), *held.parameters()])
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    kept = held, model, optimizer, Model, Clipped, Clipped.step, Model.forward
    return list(map(weakref.ref, kept))

@scene
def classes():
    references = trial() + trial()
    gc.collect()
    note(alive=[repr(reference()) for reference in references if reference()])

def assign_module(block, parent, x):
    block.act = nn.Sequential(nn.Tanh())
    return block.act(x)

def assign_to_parent(block, parent, x):
    block.register_buffer("seen", x)
    parent.register_buffer("seen", x)
    parent.act = nn.Tanh()
    return parent.act(x)

def add_module(block, parent, x):
    block.add_module("act", nn.Tanh())
    return block.act(x)

def call_new_modules(block, parent, x):
    return nn.Sequential(block.linear, nn.Tanh())(x)

def assign_tensors(block, parent, x):
    block.scale = nn.Parameter(torch.ones(2))
    block.register_buffer("last", None)
    block.last = x.detach()
    return x * block.scale

def parametrize_anew(block, parent, x):
    parametrize.register_parametrization(block.linear, "weight", nn.Tanh())
    x = block.linear(x)
    parametrize.remove_parametrizations(block.linear, "weight")
    return x

def make_optimizer(block, parent, x):
    optimizer = torch.optim.SGD([block.linear.weight])
    optimizer.add_param_group({"params": [block.linear.bias]})
    optimizer.step()
    return x

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def forward(self, change, parent, x):
        return change(self, parent, x)

class Model(nn.ModuleList):
    def forward(self, change, x):
        for block in self.children():
            if isinstance(block, Block):
                blocks.append(block)
        while blocks:
            x = blocks.pop()(change, self, x)
        return x

blocks = []

def our_calls(change, count):
    model, calls = Model(Block() for _ in range(count)), []
    model(change, torch.ones(2))
    best = float("inf")
    for _ in range(3):  # A survey of all modules may fall into one of these.
        sys.setprofile(lambda frame, *_: calls.append(frame.f_code.co_filename))
        model(change, torch.ones(2))
        sys.setprofile(None)
        best = min(best, sum(name.startswith(memscope.__path__[0]) for name in calls))
        calls.clear()
    return best

@scene
def changes():
    for name in CHANGES:
        note(**{name: [our_calls(globals()[name], count) for count in (10, 40)]})

@scene
def names():
    model = nn.ModuleDict({"blocks": nn.ModuleList([Block(), Block()])})
    first, second = model.blocks
    for _ in range(2):
        second(assign_module, None, torch.ones(101))
    first.linear(torch.ones(102, 2))
    first.linear = nn.Sequential(first.linear)  # as an adapter wraps a layer
    first.linear(torch.ones(103, 2))
    model.blocks[0], model.blocks[1] = second, first
    first.linear(torch.ones(104, 2))
    wrapper = nn.ModuleDict({"module": model})
    first.linear(torch.ones(105, 2))
"""
CHANGES = """assign_module assign_to_parent add_module call_new_modules assign_tensors
    parametrize_anew make_optimizer""".split()


@pytest.fixture(scope="module")
def job(folders):
    return record(folders(), f"CHANGES = {CHANGES}{JOB}")


def test_classes_and_what_they_close_over_are_freed(job):
    assert job.notes["alive"] == []


@pytest.mark.parametrize("change", CHANGES)
def test_changing_every_block_in_a_forward_pass_takes_linear_work(job, change):
    job.scene("changes")
    ten, forty = job.notes[change]
    assert 0 < forty < 4.4 * ten


def test_names_follow_the_changes(job):
    blocks = [block for block in job.scene("names").blocks if block["category"] == "activation"]
    assert [(block["size"], block["module"]) for block in blocks if block["size"] > 400] == [
        (404, "blocks.1.act.0"),
        (404, "blocks.1.act.0"),
        (816, "blocks.0.linear"),
        (824, "blocks.0.linear.0"),
        (832, "blocks.1.linear.0"),
        (840, "module.blocks.1.linear.0"),
    ]
