"""Real FSDP1, FSDP2 and DDP on two gloo ranks. Three launches serve all of these tests."""

import pytest

from support import ROOT, Recording, call, memscope, notes_in, torchrun

pytestmark = pytest.mark.slow

JOBS = ROOT / "tests/jobs"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}
RANKS = 0, 1
OWN_BYTES, BETWEEN_BYTES = 4444, 5555
GATHER = {"fsdp1": "all_gather", "fsdp2": "all_gather_output"}

UNMODIFIED = ["fsdp1", "fsdp2-meta"]
SHARDED = [
    "whole:fsdp1-orig",
    "whole:fsdp1-meta",
    "whole:fsdp1-orig-meta",
    "whole:fsdp1-frozen",
    "whole:fsdp1-recompute",
    "whole:fsdp2",
    "whole:fsdp2-frozen",
    "whole:fsdp2-grouped",
    "whole:fsdp2-mixed",
    "whole:fsdp2-recompute",
    "late:fsdp1",
    "late:fsdp2",
    "halfway:fsdp1",
    "halfway:fsdp2",
]
FAILING = ["failing:fsdp1", "failing:fsdp2"]
COMPILED = ["compiled:fsdp1-orig", "compiled:fsdp2", "compiled:ddp"]


def framework(name):
    return name.split(":")[-1].split("-")[0]


def owners(run, size=None):
    return {block["owner"] for block in run.blocks if size in (None, block["size"])}


def sharded_bytes_at_peak(run):
    (peak,) = run.json("peak")["peaks"]
    return sum(
        size for owner, size in peak["by_owner"].items() if "sharded_weight" in owner.split("@")
    )


@pytest.fixture(scope="module")
def windows(folders):
    folder = folders()
    baselines = [f"unrecorded:{name}" for name in (*UNMODIFIED, "fsdp2")]
    requests = [*baselines, *SHARDED, "whole:ddp", *FAILING, *COMPILED]
    result = call([*torchrun(), JOBS / "sharded_windows.py", *requests], cwd=folder, env=LOOPBACK)
    assert "memscope: Warning" not in result.stderr and "Traceback" not in result.stderr
    return lambda name, rank=0: (
        Recording(folder / name / str(rank)),
        notes_in(result.stdout).get(f"{name}/{rank}"),
    )


@pytest.fixture(scope="module", params=UNMODIFIED)
def launched(request, folders):
    folder = folders()
    job = [*torchrun(), JOBS / "sharded.py", request.param]
    result = memscope("run", "-o", "run", *job, cwd=folder, env=LOOPBACK)
    ranks = [Recording(folder / "run", None, result, ("--rank", rank)) for rank in RANKS]
    return request.param, ranks


def test_an_unmodified_job_gets_every_label_and_no_other(launched):
    name, ranks = launched
    kind = framework(name)
    wanted = {
        f"{kind}@sharded_weight",
        f"{kind}@activation",
        f"{kind}@activation@{GATHER[kind]}",
        f"{kind}@backward",
        f"{kind}@backward@{GATHER[kind]}",
        f"{kind}@backward@gradient",
    }
    for run in ranks:
        assert owners(run) - {None, "fsdp1@unsharded_weight"} == wanted
        assert owners(run, OWN_BYTES) == {f"{kind}@activation"}
        assert owners(run, BETWEEN_BYTES) == {None}


def test_an_unmodified_job_has_its_shards_labelled_to_the_byte(launched):
    name, ranks = launched
    for rank, run in enumerate(ranks):
        assert sharded_bytes_at_peak(run) == run.notes[f"{name}/{rank}"]["shard_bytes"]


def test_an_unmodified_job_computes_and_prints_what_it_would_have(launched, windows):
    name, ranks = launched
    for rank, run in enumerate(ranks):
        _, unrecorded = windows(f"unrecorded:{name}", rank)
        assert run.notes[f"{name}/{rank}"]["losses"] == unrecorded["losses"]
    assert all(line.startswith("note ") for line in run.result.stdout.splitlines())
    assert "Warning: " not in run.result.stderr.replace("UserWarning: ", "")


def test_sharded_training_has_the_right_categories_and_no_leak(launched):
    name, (run, _) = launched
    kind = framework(name)

    def categories(owner):
        return {block["category"] for block in run.blocks if block["owner"] == owner}

    assert categories(f"{kind}@sharded_weight") == {"weight"}
    assert "weight" in categories(f"{kind}@backward@{GATHER[kind]}")
    assert "gradient" in categories(f"{kind}@backward@gradient")
    assert "gradient" in categories(f"{kind}@backward")
    assert categories(f"{kind}@activation") == {"activation"}
    assert "optimizer_state" in categories(None)
    assert run.json("leaks")["verdict"] == "none"


def test_every_gather_is_labelled_and_not_only_the_first(launched):
    name, (run, _) = launched
    gathered = [b for b in run.blocks if b["category"] == "weight" and b["step"] == 10]
    assert len(gathered) >= 6  # three blocks, in forward and in backward
    assert {block["owner"].split("@")[-1] for block in gathered} == {GATHER[framework(name)]}


@pytest.mark.parametrize("name", SHARDED)
def test_shards_are_labelled_to_the_byte(windows, name):
    for rank in RANKS:
        run, facts = windows(name, rank)
        assert sharded_bytes_at_peak(run) == facts["shard_bytes"]


@pytest.mark.parametrize("name", SHARDED)
def test_windows_cover_forward_and_backward_and_then_shut(windows, name):
    run, _ = windows(name)
    kind = framework(name)
    assert owners(run, OWN_BYTES) == {f"{kind}@activation"}
    assert {f"{kind}@backward", f"{kind}@backward@gradient"} <= owners(run)
    assert owners(run, BETWEEN_BYTES) == {None}


@pytest.mark.parametrize("name", [name for name in SHARDED if not name.startswith("whole")])
def test_losses_are_the_same_when_recording_starts_or_stops_halfway(windows, name):
    losses = windows(name)[1]["losses"]
    assert losses == windows(f"unrecorded:{framework(name)}")[1]["losses"][: len(losses)]


@pytest.mark.parametrize("name", FAILING)
def test_no_label_outlasts_a_forward_or_backward_that_raises(windows, name):
    run, _ = windows(name)
    assert f"{framework(name)}@backward" in owners(run)
    assert [block["owner"] for block in run.blocks if block["size"] == BETWEEN_BYTES] == [None] * 2


def test_ddp_buckets_are_labelled_before_and_after_they_are_rebuilt(windows):
    run, facts = windows("whole:ddp")
    buckets = [b for b in run.blocks if b["owner"] == "ddp@bucket" and b["size"] > 1024]
    assert [(b["step"], b["size"]) for b in buckets] == [(n, facts["shard_bytes"]) for n in (1, 2)]


@pytest.mark.parametrize("name", COMPILED)
def test_hooks_add_no_graph_break(windows, name):
    run, facts = windows(name)
    recorded, plain = facts["recorded"], facts["plain"]
    assert recorded["losses"] == plain["losses"]
    assert recorded["graphs"] == plain["graphs"] > 0
    # Dynamo counts a break on entering FSDP1's own forward(), and none on entering our wrapper.
    assert recorded["breaks"] <= plain["breaks"]
    kind = framework(name)
    assert ("ddp@bucket" if kind == "ddp" else f"{kind}@activation") in owners(run)
    assert owners(run, BETWEEN_BYTES) == {None}
