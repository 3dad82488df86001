"""A real job: distilgpt2 under Hugging Face's Trainer, with two DataLoader workers."""

import json
import linecache
import sys

import pytest

from support import ROOT, Recording, call, memscope, torchrun

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples/finetune_distilgpt2.py"
LOGITS_BYTES_PER_TOKEN = 50257 * 4
# Much of a step is otherwise spent on faulting fresh pages in.
KEEP_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}

FETCH = """
import huggingface_hub, importlib.util
for package in "transformers", "accelerate":
    assert importlib.util.find_spec(package), f"{package} is not installed"
files = ["*config.json", "model.safetensors", "tokenizer.json", "vocab.json", "merges.txt"]
huggingface_hub.snapshot_download("distilbert/distilgpt2", allow_patterns=files)
"""


@pytest.fixture(scope="module")
def finetune(folders):
    fetched = call([sys.executable, "-c", FETCH], status=None)
    if fetched.returncode:
        pytest.skip(f"cannot get distilbert/distilgpt2: {fetched.stderr.splitlines()[-1]}")

    def run(command, *options):
        folder = folders() / "run"
        small = ["--steps", 20, "--batch-size", 1, "--length", 4]
        job = [*command, EXAMPLE, *small, *options]
        result = memscope("run", "-o", folder, *job, env={"HF_HUB_OFFLINE": "1"} | KEEP_HEAP)
        return Recording(folder, EXAMPLE, result)

    return run


def assert_whole_and_counted(run, ranks):
    assert run.json("summary")["warnings"] == []
    roles = [(process["role"], process["rank"]) for process in run.processes]
    for rank in ranks:
        assert (roles.count(("main", rank)), roles.count(("worker", rank))) == (1, 2)
    counted = json.loads(run.result.stdout.splitlines()[-1])
    peaks = [peak for peak in run.json("peak")["peaks"] if peak["role"] == "main"]
    assert len(peaks) == len(ranks)
    for peak in peaks:
        assert {name: peak["by_category"][name] for name in counted} == counted


def tensor_leaks(run):
    """Whether their blocks also fragment the heap is luck."""
    return [leak for leak in run.json("leaks")["leaks"] if leak["memory"] != "fragmentation"]


def source_of(frame):
    return linecache.getline(frame["file"], frame["line"])


def test_a_healthy_job(finetune):
    run = finetune([sys.executable])
    assert run.json("leaks")["verdict"] == "none"
    assert_whole_and_counted(run, [None])


def test_a_leak_in_the_script(finetune):
    run = finetune(["--holders", sys.executable], "--last-block", "--leak", "script")
    (leak,) = tensor_leaks(run)
    assert "._forward_hooks[" in leak["holder"]["path"] and ".kept[" in leak["holder"]["path"]
    assert "softmax" in source_of(leak["site"])
    assert leak["bytes_per_step"] == 4 * LOGITS_BYTES_PER_TOKEN


def test_a_leak_inside_a_package_on_two_ranks(finetune):
    # Long enough for the leak to outgrow the copy of the weights that DDP broadcasts at the start.
    run = finetune(torchrun(), "--last-block", "--length", 72, "--leak", "package")
    assert_whole_and_counted(run, [0, 1])
    leaks = tensor_leaks(run)
    assert sorted(leak["rank"] for leak in leaks) == [0, 1]
    for leak in leaks:
        assert "trainer.train()" in source_of(leak["site"])
        assert "/transformers/" in leak["origin"]["file"] and "lm_head" in source_of(leak["origin"])
        assert leak["bytes_per_step"] == 72 * LOGITS_BYTES_PER_TOKEN
    assert "ranks 0-1" in run.result.stderr
