"""Under torch.compile, a block's site is the line that made it, and its category is as in eager."""

import sys

import pytest

from support import Recording, call, record, write

pytestmark = pytest.mark.slow

# Each marked line makes a tensor of a size of its own.
JOB = """
import os, torch
from torch import nn
from torch._dynamo.utils import counters
from kit import note

compile = lambda target: torch.compile(target, backend=os.environ["BACKEND"])
up, down = nn.Linear(8, 101), nn.Linear(101, 3)

@compile
def encode(inputs):
    hidden = up(inputs)
    hidden = hidden.tanh()  # @hidden
    return down(hidden), hidden.view(-1)  # @outputs

class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 53)
    def forward(self, inputs):
        return self.layer(inputs)  # @module

def twin_a(inputs, weight):
    return inputs @ weight  # @twin_a
def twin_b(left, right):
    return left @ right  # @twin_b

wide, twins = compile(Wide()), [compile(twin_a), compile(twin_b)]

def step():
    outputs, hidden = encode(torch.ones(16, 8))
    (outputs.sum() + wide(torch.ones(16, 8)).sum()).backward()
    kept = [twin(torch.ones(16, 8), torch.ones(8, 59)) for twin in twins]
    for module in up, down, wide:
        module.zero_grad()

step()
if "WINDOW" in os.environ:
    import memscope
    with memscope.record("window"):
        step()
note(misses=counters["inductor"]["fxgraph_cache_miss"], graphs=counters["stats"]["unique_graphs"])
"""


def found(run, marker, size):
    return {(b["phase"], b["category"]) for b in run.at(marker) if b["size"] == size}


def check_lines(run):
    forward, gradient = ("forward", "activation"), ("backward", "gradient")
    assert forward in found(run, "hidden", 16 * 101 * 4)
    assert forward in found(run, "outputs", 16 * 3 * 4)
    assert forward in found(run, "module", 16 * 53 * 4)
    assert found(run, "outputs", 101 * 3 * 4) == {gradient}
    assert found(run, "module", 8 * 53 * 4) == {gradient}
    assert not any(b["phase"] == "backward" and b["category"] == "activation" for b in run.blocks)


def check_twins(run):
    for twin in "twin_a", "twin_b":
        assert found(run, twin, 16 * 59 * 4) == {("forward", "activation")}


def test_lines_and_categories_with_aot_eager(tmp_path):
    run = record(tmp_path, JOB, env={"BACKEND": "aot_eager"})
    check_lines(run)
    check_twins(run)


@pytest.fixture(scope="module")
def warm(folders):
    """Inductor's disk cache, as filled by a job that ran without `memscope run`."""
    folder = folders()
    env = {
        "BACKEND": "inductor",
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }
    script = write(folder / "job.py", JOB)
    result = call([sys.executable, script], cwd=folder, env=env | {"WINDOW": "1"})
    return env, Recording(folder / "window", script, result)


def test_code_that_inductor_compiled_before_the_recording(warm):
    _, run = warm
    check_lines(run)
    assert run.notes["misses"] > 0


def test_a_cache_from_another_file_is_used_and_gives_the_present_lines(warm, tmp_path):
    env, plain = warm
    run = record(tmp_path, "\n" * 3 + JOB.replace("hidden.tanh()", "torch.tanh(hidden)"), env=env)
    assert (run.notes["misses"], run.notes["graphs"]) == (0, plain.notes["graphs"])
    check_lines(run)
    check_twins(run)
