"""Predictions against real recordings of what they predict."""

import json
import sys

import pytest

import memscope as api
from support import ROOT, call, memscope, torchrun, write

pytestmark = pytest.mark.slow

JOBS = ROOT / "tests/jobs"
CHECKPOINT = "--checkpoint blocks.?"


def scaled(job, name, values, at, limit=1):
    runs = [f"{job} --{name} {value}" for value in values]
    return (
        runs,
        f"--vary {name}={','.join(map(str, values))} --at {at}",
        f"{job} --{name} {at}",
        limit,
    )


def checkpointed(job, limit=2):
    return [job], "--checkpoint blocks.*", f"{job} {CHECKPOINT}", limit


def adam(job, recorded, form):
    return [f"{job} --optimizer {recorded}"], f"--optimizer {form}", f"{job} --optimizer {form}", 1


def sharded(job):
    return [job], "--shard-optimizer 4", f"{job} --ranks 4", 5


# The recorded jobs, the question, the job that it is about, and the largest error in percent.
QUICK = [
    scaled("transformer", "batch", (2, 4), 16),
    scaled("gru", "length", (16, 32), 128),  # more blocks, not larger ones
    scaled("encoder", "length", (16, 24, 32), 128),
    checkpointed("encoder --length 128"),
    checkpointed("in-place --batch 8"),
    checkpointed("lstm --batch 16", limit=10),
    adam("gru --length 8", "fused", "foreach"),
    adam("gru --length 8", "foreach", "single"),
    sharded("lstm"),
    (
        ["encoder --length 16", "encoder --length 32"],
        "--vary length=16,32 --at 128 --checkpoint TransformerEncoderLayer",
        f"encoder --length 128 {CHECKPOINT}",
        2,
    ),
]
FORMS = [
    (a, b) for a in ("foreach", "single", "fused") for b in ("foreach", "single", "fused") if a != b
]
THOROUGH = [
    scaled("transformer", "batch", (2, 4), 32),
    scaled("transformer", "length", (32, 64), 512),
    (["transformer --batch 16"], "--checkpoint blocks.*", "transformer --batch 16 --checkpoint", 2),
    *(
        adam(job, *forms)
        for job in ("transformer", "conv --length 4", "lstm --length 4")
        for forms in FORMS
    ),
    *(scaled(job, "batch", (2, 4), 32) for job in ("conv", "lstm", "gru", "encoder")),
    *(scaled(job, "length", (16, 32), 128) for job in ("conv", "lstm")),
    scaled("unpadded", "length", (32, 48), 128),
    *(checkpointed(f"{job} --batch 32") for job in ("conv", "unpadded", "shared")),
    *(checkpointed(f"{job} --batch 32", limit=10) for job in ("lstm", "gru")),
    *(
        case
        for job in ("encoder --autocast", "encoder --accumulate 3", "encoder --optimizer sgd")
        for case in (scaled(job, "batch", (2, 4), 32), checkpointed(f"{job} --batch 32"))
    ),
    *map(sharded, ("conv", "encoder", "encoder --optimizer sgd")),
    adam("gru --decay 0.1", "foreach", "single"),
    adam("gru --decay 0.1", "single", "foreach"),
]
TRAINER = [
    scaled("trainer", "batch", (2, 4), 32),
    scaled("trainer", "length", (32, 64), 256),
    (["trainer --batch 32"], "--checkpoint GPT2Block", "trainer --batch 32 --checkpoint", 2),
    *(adam("trainer", *forms) for forms in FORMS),
    sharded("trainer"),
]
OTHERS = ["encoder --batch 1", "encoder --ragged", "encoder --optimizer sgd"]


def record_all(folder, cases, others=()):
    """Each job's run, by the job."""
    jobs = dict.fromkeys([*others, *(job for runs, _, truth, _ in cases for job in (*runs, truth))])
    runs = {job: folder / str(number) for number, job in enumerate(jobs)}
    commands = []
    for job, run in runs.items():
        script, _, options = job.partition(" ")
        if not (JOBS / f"{script}.py").exists():
            script, options = "networks", job
        commands.append(f"'{run}' '{JOBS}/{script}.py' {options}")
    call([sys.executable, JOBS / "record_each.py", *commands])
    return runs


def fit(*arguments):
    return json.loads(memscope("fit", *arguments, "--json").stdout)


def peak_of(run):
    return api.open(run).peak().peaks[0]


def check(runs, case):
    jobs, question, truth, limit = case
    (answer,) = fit(*(runs[job] for job in jobs), *question.split())["fits"]
    real = peak_of(runs[truth]).live_bytes
    print(f"{100 * (answer['live_bytes'] / real - 1):+.3f}%  {jobs[-1]}: {question}")
    assert answer["live_bytes"] == pytest.approx(real, rel=limit / 100)
    assert sum(answer["by_category"].values()) == answer["live_bytes"]
    assert sum(site["bytes"] for site in answer["by_site"]) == answer["live_bytes"]
    return answer["recorded_live_bytes"] / real - 1


def name_of(case):
    return f"{case[0][-1]}: {case[1]}"


@pytest.fixture(scope="module")
def runs(folders):
    return record_all(folders(), QUICK, OTHERS)


@pytest.fixture(scope="module")
def more_runs(folders):
    return record_all(folders(), THOROUGH)


@pytest.fixture(scope="module")
def trainer_runs(folders):
    pytest.importorskip("transformers")
    return record_all(folders(), TRAINER)


@pytest.mark.parametrize("case", QUICK, ids=name_of)
def test_a_prediction_is_near_the_real_peak_and_the_recorded_peak_is_not(runs, case):
    assert abs(check(runs, case)) > 2 * case[3] / 100


@pytest.mark.parametrize("case", THOROUGH, ids=name_of)
def test_more_jobs(more_runs, case):
    check(more_runs, case)


@pytest.mark.parametrize("case", TRAINER, ids=name_of)
def test_distilgpt2_under_the_trainer(trainer_runs, case):
    check(trainer_runs, case)


def test_it_says_what_fills_the_peak_and_finds_the_largest_batch(runs):
    small = runs["transformer --batch 2"], runs["transformer --batch 4"]
    real = peak_of(runs["transformer --batch 16"])
    answer = api.fit(*small, vary={"batch": [2, 4]}, budget=real.live_bytes)
    (found,) = answer.fits
    assert (found.largest, found.changes["batch"], found.within_budget) == (16, 16, True)
    assert (found.by_category, found.step, found.phase) == (real.by_category, real.step, "backward")
    assert found.by_site[0] == real.by_site[0]
    assert (found.unmatched_bytes, found.inexact_bytes, answer.warnings) == (0, 0, [])
    assert (
        repr(answer).startswith("Prediction: the largest batch that fits")
        and "batch 16" in found.confirm
    )
    first = api.open(small[1])
    assert first.fit(small[0], vary="batch=4,2", budget=real.live_bytes - 1).fits[0].largest == 15
    (none,) = first.fit(small[0], vary="batch=4,2", budget="1MiB").fits
    assert (none.largest, none.within_budget) == (0, False)


def test_the_plan_ranks_changes_and_checkpoints_the_fewest_modules(runs):
    run = runs["transformer --batch 16"]
    best, *others = api.fit(run, budget="140MiB").fits
    assert [each.live_bytes for each in others] == [best.recorded_live_bytes] * 3
    assert [each.changes["optimizer"] for each in others] == ["fused", "single", None]
    assert best.changes["checkpoint"] == ["blocks.0", "blocks.1", "blocks.2"] and best.within_budget
    assert (
        not api.fit(run, checkpoint=["blocks.0", "blocks.1"], budget="140MiB").fits[0].within_budget
    )


def test_changes_are_combined_if_none_is_enough_alone(runs):
    together, *alone = api.fit(runs["transformer --batch 4"], budget="88MiB").fits
    assert (together.changes["checkpoint"], together.changes["optimizer"]) == (
        ["blocks.0"],
        "fused",
    )
    assert together.within_budget and not any(each.within_budget for each in alone)


def test_the_advised_code_gives_the_predicted_peak(runs, tmp_path):
    recorded = peak_of(runs["encoder --length 128"]).live_bytes
    best = api.fit(runs["encoder --length 128"], budget=recorded * 2 // 3).fits[0]
    line = "    optimizer = make_optimizer("
    code = "\n".join(best.how)
    (tmp_path / "job.py").write_text(
        (JOBS / "networks.py").read_text().replace(line, f"    exec({code!r})\n{line}")
    )
    call([sys.executable, JOBS / "record_each.py", "run job.py encoder --length 128"], cwd=tmp_path)
    assert peak_of(tmp_path / "run").live_bytes == pytest.approx(best.live_bytes, rel=0.02)


def test_three_runs_give_the_error_on_the_largest(runs):
    three = [runs[f"encoder --length {length}"] for length in (16, 24, 32)]
    assert api.fit(*three, vary="length=16,24,32", at=64).fits[0].check_error == 0
    wrong = api.fit(*three, vary="length=16,24,48", at=64)
    assert wrong.fits[0].check_error > 0.2 and "miss the peak of the largest" in repr(wrong)


@pytest.mark.parametrize(
    ("jobs", "options", "doubt"),
    [
        (["encoder --batch 1", "encoder --length 32"], "--vary batch=1,2 --at 16", "a batch of 1"),
        (
            ["encoder --length 16", "encoder --length 32"],
            "--vary batch=2,3 --at 16",
            "no exact ratio",
        ),
        (["encoder --ragged"], "--optimizer fused", "depend on the data"),
    ],
)
def test_a_doubtful_answer_says_so(runs, jobs, options, doubt):
    text = memscope("fit", *(runs[job] for job in jobs), *options.split()).stdout
    assert text.startswith("Warning: ") and doubt in text and "\nRough prediction: " in text


@pytest.mark.parametrize(
    ("jobs", "options", "reason"),
    [
        (["lstm", "transformer --batch 4"], "--vary batch=2,4", "different programs"),
        (["lstm", "gru --length 128"], "--vary batch=2,4", "different programs"),
        (["lstm", "lstm --batch 16"], "--vary batch=16,2", "in the order of the runs"),
        (["lstm", "lstm"], "--vary batch=2,4", "tensors of the same sizes"),
        (["lstm", "lstm --batch 16"], "--vary batch=2,16 --at 2000000000", "over 4 TiB"),
        (["lstm", "lstm --batch 16"], "", "say what differs"),
        (["lstm"], "--vary batch=2,4", "needs 2 runs"),
        (["lstm"], "--at 4", "needs runs of two sizes"),
        (["lstm"], "--checkpoint blocks.*,layers.*", "'layers.*' matches no module"),
        (["lstm"], "--allocator expandable_segments:True", "cannot be replayed"),
        (["encoder --optimizer sgd"], "--optimizer fused", "not torch.optim's Adam"),
    ],
)
def test_a_question_that_has_no_answer_is_refused(runs, jobs, options, reason):
    result = memscope("fit", *(runs[job] for job in jobs), *options.split(), status=2)
    assert reason in result.stderr and not result.stdout


DISTRIBUTED = """
import itertools, sys, torch
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer

torch.distributed.init_process_group("gloo")
layers = [nn.Linear(*each) for each in itertools.pairwise([256, 1024, 512, 300])]
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
if sys.argv[1] == "sharded":
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, foreach=True)
else:
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
for _ in range(3):
    model(torch.ones(4, 256)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def test_a_job_of_two_ranks_is_offered_sharding_and_each_rank_gets_its_share(tmp_path):
    script = write(tmp_path / "job.py", DISTRIBUTED)
    for name in ("plain", "sharded"):
        memscope("run", "-o", tmp_path / name, *torchrun(), script, name)
    plan = api.fit(tmp_path / "plain").fits
    predicted = {
        each.rank: each.live_bytes for each in plan if each.changes["shard_optimizer"] == 2
    }
    real = {each.rank: each.live_bytes for each in api.open(tmp_path / "sharded").peak().peaks}
    assert predicted == pytest.approx({rank: real[rank] for rank in (0, 1)}, rel=0.01)
