"""Verdicts at the edges: the end of a run, passes inside a step, and short-lived workers."""

import pytest

from support import line_of, record

JOB = """
import atexit, time
from collections import deque
import torch, torch._dynamo
from torch import nn
from kit import scene

model = nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
kept = []

def train(steps, batches=None):
    for _ in batches or range(steps):
        optimizer.zero_grad()
        model(torch.ones(8)).sum().backward()
        optimizer.step()

def validate(calls, into):
    for _ in range(calls):
        into.append(torch.ones(1024))  # @leak
        model(torch.ones(8))

def finish():
    atexit._run_exitfuncs()

@scene
def three_epochs():
    for _ in range(3):
        train(10)
        validate(30, kept)

@scene
def three_short_passes():
    for _ in range(3):
        train(10)
        validate(8, kept)
    finish()

@scene
def early_pass():
    train(5)
    validate(30, kept)
    train(25)

@scene
def then_a_test_pass():
    train(30)
    validate(60, kept)
    validate(10, deque(maxlen=1))

@scene
def then_other_calls():
    validate(100, kept)
    for _ in range(5):
        model(torch.ones(8))

@scene
def released_every_epoch():
    for _ in range(4):
        train(10)
        validate(30, [])

@scene
def bounded_inside_a_pass():
    train(30)
    validate(60, deque(maxlen=30))

@scene
def history_in_optimizer_state():
    for _ in range(30):
        train(1)
        optimizer.state[model.weight].setdefault("all", []).append(torch.ones(1024))  # @state

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 20
    def __getitem__(self, index):
        kept.append(torch.ones(1024))  # @worker
        return 0

def slowly(loader):
    for batch in loader:
        time.sleep(0.05)  # so that the workers run ahead, and then idle
        yield batch

@scene
def twenty_steps_with_workers():
    loader = torch.utils.data.DataLoader(Rows(), num_workers=2, multiprocessing_context="fork")
    train(20, slowly(loader))
"""


@pytest.fixture(scope="module")
def job(folders):
    return record(folders(), JOB)


@pytest.mark.parametrize(
    ("name", "marker", "rate"),
    [
        ("three_epochs", "leak", 3 * 4096),
        ("three_short_passes", "leak", 0.8 * 4096),
        ("early_pass", "leak", 4096),
        ("then_a_test_pass", "leak", 4096),
        ("then_other_calls", "leak", 4096),
        ("history_in_optimizer_state", "state", 4096),
    ],
)
def test_a_leak_has_its_line_and_rate(job, name, marker, rate):
    (leak,) = job.scene(name).json("leaks")["leaks"]
    assert leak["site"]["line"] == line_of(job.script, marker)
    assert leak["bytes_per_step"] == pytest.approx(rate, rel=0.15)


@pytest.mark.parametrize("name", ["released_every_epoch", "bounded_inside_a_pass"])
def test_growth_that_ends_is_no_leak(job, name):
    assert job.scene(name).json("leaks")["verdict"] == "none"


def test_twenty_steps_are_enough_for_workers_too(job):
    lines = [
        leak["site"]["line"] for leak in job.json("leaks")["leaks"] if leak["role"] == "worker"
    ]
    assert lines == [line_of(job.script, "worker")] * 2
