"""Every `.grad` is found, and looking for them never touches another thread's."""

import pytest

from support import record

JOB = """
import threading
import torch, torch._dynamo
from torch import nn
from torch.utils.checkpoint import checkpoint
from kit import scene

def train():
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(300):
        optimizer.zero_grad()
        model(torch.randn(4, 64)).sum().backward()
        optimizer.step()

@scene
def two_trainers():
    threads = [threading.Thread(target=train) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

@scene
def beside_a_trainer():
    trainer = threading.Thread(target=train)
    trainer.start()
    while trainer.is_alive():
        x = torch.ones(3, requires_grad=True)
        torch.autograd.grad((x * x).sum(), x)

@scene
def roles():
    x = torch.ones(101, requires_grad=True)
    x.sin().sum().backward()
    inner = nn.Parameter(torch.ones(102))
    start = torch.ones(1, requires_grad=True)
    checkpoint(lambda y: y * inner.sin(), start, use_reentrant=True).sum().backward()
    returned = torch.ones(103, requires_grad=True)
    torch.autograd.grad(returned.sin().sum(), returned)

class Doubles(torch.autograd.Function):
    forward = staticmethod(lambda context, x: 2 * x)
    backward = staticmethod(lambda context, gradient: 2 * gradient)

@scene
def deep_graph():
    leaf, side = torch.ones(105, requires_grad=True), torch.ones(106, requires_grad=True)
    x = Doubles.apply(leaf).sum()
    for _ in range(60_000):
        x = x.neg()
    x = Doubles.apply(x + side.sum())
    x.backward()
    del x

class Watchful(torch.overrides.TorchFunctionMode):
    asked = set()

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        self.asked.add(getattr(getattr(function, "__self__", None), "__name__", None))
        return function(*arguments, **keywords or {})

class Subclass(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, arguments=(), keywords=None):
        Watchful.asked.add(getattr(getattr(function, "__self__", None), "__name__", None))
        return super().__torch_function__(function, types, arguments, keywords)

@scene
def changes_between_equal_steps():
    first, late = nn.Parameter(torch.ones(111)), nn.Parameter(torch.ones(112))
    odd = torch.ones(113).as_subclass(Subclass).detach().requires_grad_()
    optimizer = torch.optim.SGD([first, odd], lr=0.1, momentum=0.9)
    for step in range(40):
        if step == 10:  # The counts stay as they are, and only the storages change.
            first.data, first.grad = torch.ones(114), None
            optimizer.state[first]["momentum_buffer"] = torch.ones(114)
        if step == 20:
            optimizer.add_param_group({"params": [late]})
        if step == 30:
            first.data, first.grad = torch.ones(115), None
            optimizer.state[first]["momentum_buffer"] = torch.ones(115)
            Watchful().__enter__()
        optimizer.zero_grad()
        (first.sum() + late.sum() + odd.sum()).backward()
        optimizer.step()
    assert not Watchful.asked & {"_base", "_cdata"} and "grad" in Watchful.asked, Watchful.asked

@scene
def odd_gradients_after_plain_ones():
    plain, frozen = nn.Parameter(torch.ones(121)), nn.Parameter(torch.ones(122), False)
    table = nn.Embedding(500, 123, sparse=True)
    inner = 2 * torch.ones(124, requires_grad=True)
    inner.retain_grad()
    optimizer = torch.optim.SGD([plain, frozen, table.weight, inner], lr=0)
    for _ in range(20):
        optimizer.zero_grad()
        (plain.sum() + table(torch.tensor([7])).sum()).backward()
        inner.grad = torch.ones(124)
        optimizer.step()

@scene
def loaded_state():
    weight = nn.Parameter(torch.ones(104))
    optimizer = torch.optim.SGD([weight], momentum=0.9)
    saved = optimizer.state_dict() | {"state": {0: {"momentum_buffer": torch.ones(104)}}}
    optimizer.load_state_dict(saved)
"""


@pytest.fixture(scope="module")
def job(folders):
    return record(folders(), JOB)


@pytest.mark.parametrize("name", ["two_trainers", "beside_a_trainer"])
def test_threads_that_use_autograd_do_not_crash(job, name):
    process = job.scene(name).process
    assert (process["complete"], process["steps"] >= 300) == (True, True)


def sizes_of(run, category):
    return {block["size"] // 4 for block in run.blocks if block["category"] == category}


def test_the_grad_of_any_leaf_is_a_gradient(job):
    assert sizes_of(job.scene("roles"), "gradient") == {1, 101, 102}


def test_a_deep_graph_can_still_be_freed_and_has_its_leaves_found(job):
    run = job.scene("deep_graph")
    assert run.process["complete"]
    assert sizes_of(run, "gradient") == {105, 106}


def test_loaded_state_counts_before_any_step(job):
    assert sizes_of(job.scene("loaded_state"), "optimizer_state") == {104}


def test_steps_that_are_handled_in_c_find_new_tensors_and_run_no_override(job):
    run = job.scene("changes_between_equal_steps")
    assert (run.process["complete"], run.process["steps"]) == (True, 40)
    for category in "weight", "gradient", "optimizer_state":
        assert sizes_of(run, category) == {111, 112, 113, 114, 115}
    born = [block["step"] for block in run.blocks if block["category"] == "gradient"]
    assert all(born.count(step) >= 2 for step in range(1, 41))


def test_a_sparse_gradient_counts_at_every_step_and_that_of_an_inner_tensor_never(job):
    blocks = job.scene("odd_gradients_after_plain_ones").blocks
    found = [block["size"] // 4 for block in blocks if block["category"] == "gradient"]
    assert [found.count(size) for size in (121, 123, 124)] == [20, 20, 0]
