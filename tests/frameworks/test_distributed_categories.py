"""DDP's and FSDP's own buffers count as weights or gradients, by sizes computed from the model."""

import pytest

from support import ROOT, Recording, call, torchrun

pytestmark = pytest.mark.slow

MATRIX_BYTES = 256 * 256 * 4
MODEL_BYTES = 4 * (MATRIX_BYTES + 256 * 4)
SHARDED = ["fsdp1", "fsdp1-layers-orig", "fsdp2", "fsdp2-layers"]


@pytest.fixture(scope="module")
def run(folders):
    folder = folders()
    job = [*torchrun(), ROOT / "tests/jobs/distributed_categories.py", "ddp", "ddp-view", *SHARDED]
    result = call(job, cwd=folder, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert "memscope: Warning" not in result.stderr and "Traceback" not in result.stderr
    return lambda name: Recording(folder / name / "0")


@pytest.mark.parametrize(("name", "copies"), [("ddp", 2), ("ddp-view", 1)])
def test_buckets_are_gradients(run, name, copies):
    (peak,) = run(name).json("peak")["peaks"]
    # Gloo may still hold the few bytes with which the ranks agreed on the buckets.
    assert peak["by_category"]["gradient"] == pytest.approx(copies * MODEL_BYTES, abs=100)
    assert peak["by_category"]["weight"] == MODEL_BYTES


@pytest.mark.parametrize("name", SHARDED)
def test_all_that_fsdp_gathers_or_reduces_is_weights_or_gradients(run, name):
    """The batch is one row, so nothing else is as large as half a matrix."""
    large = [b for b in run(name).blocks if b["size"] >= MATRIX_BYTES / 2 and b["site"]]
    steady = [block for block in large if block["step"] == 2]
    assert {block["category"] for block in steady} == {"weight", "gradient"}
    forward = [block for block in steady if block["phase"] == "forward"]
    assert {block["category"] for block in forward} == {"weight"}
    assert sum(block["size"] for block in forward) >= MODEL_BYTES
    matrices = [b for b in steady if (b["size"], b["category"]) == (MATRIX_BYTES, "gradient")]
    assert len(matrices) == 4
