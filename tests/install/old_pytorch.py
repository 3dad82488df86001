"""For `make test-matrix`: on a PyTorch too old for the hooks, the job is unharmed and is told."""

import sys

import pytest

from support import MEMSCOPE, Recording, call, line_of, notes_in, record, write

JOB = """
import memscope, torch
from kit import note, scene

def train():
    torch.manual_seed(0)
    model, kept = torch.nn.Linear(16, 16), []
    optimizer = torch.optim.Adam(model.parameters())
    memscope.watch(model.weight)
    memscope.label(model.bias, "bias")
    for _ in range(30):
        with memscope.label("forward"):
            loss = model(torch.ones(4, 16)).square().sum()
        loss.backward()
        optimizer.step()
        kept.append(torch.ones(1 << 16))  # @leak
        memscope.step()
    note(loss=loss.item())
"""
EVERYTHING = "--holders", "--native", "--events", "launch,access,calls", sys.executable


@pytest.fixture(scope="module")
def loss(folders):
    script = write(folders() / "job.py", JOB + "train()")
    return notes_in(call([sys.executable, script]).stdout)["loss"]


def check(run, loss):
    assert run.notes["loss"] == loss
    (leak,) = run.json("leaks")["leaks"]
    assert (leak["site"]["line"], leak["bytes_per_step"]) == (line_of(run.script, "leak"), 4 << 16)
    assert leak["holder"] is None or "kept" in leak["holder"]["path"]
    summary = call([MEMSCOPE, "summary", run.path])
    said = summary.stdout + summary.stderr
    assert "does not support its version of PyTorch" in said and "need PyTorch 2.3 or newer" in said
    assert "not installed" not in said


def test_under_the_launcher(folders, loss):
    check(record(folders(), JOB + "train()", EVERYTHING), loss)


def test_in_a_forked_child(folders, loss):
    run = record(folders(), JOB + "scene(train)", EVERYTHING)
    assert run.notes["train"]["status"] == 0
    check(run, loss)


def test_in_a_window(folders, loss):
    folder = folders()
    script = write(folder / "job.py", JOB + "with memscope.record('run', holders=True): train()")
    check(Recording(folder / "run", script, call([sys.executable, script], cwd=folder)), loss)


def test_a_gate_fails_with_the_reason_and_other_tests_run(tmp_path):
    source = """
        import pytest, torch

        @pytest.mark.max_peak("1 GiB")
        def test_gated(): pass

        def test_plain(): pass
    """
    command = [sys.executable, "-m", "pytest", write(tmp_path / "test_it.py", source)]
    output = call(command, cwd=tmp_path, status=1).stdout
    assert "1 failed, 1 passed" in output and "need PyTorch 2.3 or newer" in output
