"""Jobs that really run out of memory, and what was foretold a third of the way there."""

import json
import re
import shlex
import sys

import pytest

import memscope as api
from cgroups import cgroup_of
from forecasts import assert_foretold, family_of, record_deaths
from support import ROOT, Recording, memscope, write

MIB = 1 << 20
QUICK = ["evaluation", "pinning", "large_start", "once_an_epoch", "worker"]
MORE = [
    "steady",
    "two_rhythms",
    "late_start",
    "one_late_allocation",
]
MORE += ["random_sizes", "ever_larger", "with_holes", "arrays", "objects"]
KEYS = """pid rank role device limit_bytes limit_source bytes_per_step fails_at_step
fails_in_seconds earliest_step latest_step""".split()


@pytest.fixture(scope="module")
def deaths(folders):
    return record_deaths(folders(), "cpu", "data", *QUICK)


@pytest.fixture
def third(deaths, tmp_path):
    """The first third of a job that died in an evaluation."""
    return family_of(deaths, deaths.notes["evaluation"]["third"]["pid"], tmp_path)


@pytest.mark.parametrize("scene", QUICK)
def test_the_step_is_foretold_under_ulimit_d(deaths, scene, tmp_path):
    first = assert_foretold(deaths, scene, tmp_path, "ulimit_d")
    assert first["role"] == ("worker" if scene == "worker" else "main")


@pytest.mark.slow
@pytest.mark.parametrize(
    "limit, source, scenes", [("data", "ulimit_d", MORE), ("space", "ulimit_v", ["evaluation"])]
)
def test_other_shapes_of_growth(folders, limit, source, scenes):
    run = record_deaths(folders(), "cpu", limit, *scenes)
    for scene in scenes:
        assert_foretold(run, scene, folders(), source)


@pytest.mark.slow
def test_the_processes_of_a_cgroup_count_together(folders):
    scenes = "evaluation", "worker", "workers"
    with cgroup_of(600 * MIB) as cgroup:
        enter = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', cgroup]
        run = record_deaths(folders(), "cpu", "none", *scenes, before=enter)
    for scene in scenes:
        # The kernel's own pages count too, so an evaluation that just fits may fail.
        first = assert_foretold(run, scene, folders(), "cgroup", 35 * (scene == "evaluation"))
        assert first["limit_bytes"] == 600 * MIB


def test_every_view_gives_the_same_step(third, tmp_path):
    (entry,) = third.json("forecast")["forecasts"]
    assert None not in [entry[key] for key in KEYS if key != "rank"]
    near = f"would run out of memory near step {entry['fails_at_step']}"
    assert near in third.text("forecast") and "held by" in third.text("forecast")
    assert near in third.text("top")
    assert third.json("top")["forecasts"] == [entry]
    assert api.open(third.path).forecast().forecasts[0].fails_at_step == entry["fails_at_step"]
    memscope("report", third.path, "-o", page := tmp_path / "page.html")
    assert near in page.read_text()


def test_check_gates_on_the_step(deaths, third, tmp_path_factory):
    step = third.json("forecast")["forecasts"][0]["fails_at_step"]
    memscope("check", third.path, "--survives", step - 1)
    failed = memscope("check", third.path, "--survives", step, status=1).stdout
    assert "FAILED: survives on cpu: its" in failed and "dying.py" in failed
    assert api.open(third.path).check(survives=step - 1)
    whole = deaths.notes["evaluation"]["whole"]
    died = family_of(deaths, whole["pid"], tmp_path_factory.mktemp("whole"))
    assert not api.open(died.path).check(survives=whole["step"], allow_incomplete=True)


def test_a_given_limit_replaces_the_recorded_ones(folders):
    run = record_growth(folders(), "kept.append(np.ones(MIB, np.uint8))")
    near, far = (run.json("forecast", "--limit", size)["forecasts"][0] for size in ("1g", "2g"))
    assert (near["limit_bytes"], near["limit_source"]) == (1 << 30, "option")
    assert far["fails_at_step"] - near["fails_at_step"] == pytest.approx(1024, rel=0.02)
    assert re.search(r"forecast: pid \d+ would run out of memory near step", run.result.stderr)


def record_growth(folder, statement, *options, pause=0, steps=60, room=0, status=0):
    job = f"""
    import collections, re, resource, time, memscope, numpy as np
    MIB = 1 << 20
    kept, recent = [], collections.deque(maxlen=200)
    if {room}:
        used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        resource.setrlimit(resource.RLIMIT_DATA, (used + {room} * MIB,) * 2)
    for step in range({steps}):
        {statement}
        time.sleep({pause})
        memscope.step()
    """
    script = write(folder / "it's $(touch pwned).py", job)
    result = memscope(
        "run", "-o", "run", *options, sys.executable, script, cwd=folder, status=status
    )
    return Recording(folder / "run", script, result)


def test_a_bound_gets_a_date_only_if_it_does_not_fit(tmp_path):
    run = record_growth(tmp_path, "recent.append(np.ones(MIB, np.uint8))")
    answer = run.json("forecast")
    assert answer["outlook"] == "bounded" and answer["forecasts"][0]["limit_bytes"]
    assert [answer["forecasts"][0][key] for key in KEYS[6:]] == [None] * 5
    assert "forecast" not in run.result.stderr
    memscope("check", run.path, "--survives", 10**9)
    assert 60 < run.json("forecast", "--limit", "150MiB")["forecasts"][0]["fails_at_step"] <= 150
    assert run.json("forecast", "--limit", "10MiB")["outlook"] == "too_large"


def test_a_short_or_old_recording_gets_no_date():
    for version in "v1", "v2", "v3":
        answer = Recording(ROOT / "tests/fixtures" / version).json("forecast")
        assert answer["forecasts"] and not any(e["fails_at_step"] for e in answer["forecasts"])


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        (["forecast", "--limit", "0"], "give a size"),
        (["check", "--survives", "-3"], "whole number of steps"),
        (["check", "--limit", "1GiB"], "--limit needs --survives"),
    ],
)
def test_wrong_options(arguments, complaint):
    assert complaint in memscope(*arguments, ROOT / "tests/fixtures/v3", status=2).stderr


DIES = {"pause": 0.015, "steps": 10_000, "room": 400, "status": 1}
LEAK = "kept.append(np.empty(MIB, np.uint8))"


def test_the_warning_comes_in_time_and_again_at_half_the_time(tmp_path):
    command = f"cat >> {shlex.quote(str(tmp_path / 'told'))}; echo $LD_PRELOAD$MEMSCOPE_RUN."
    run = record_growth(tmp_path, LEAK, "--on-forecast", command, **DIES)
    died = run.json("oom")["failures"][0]["step"]
    text = run.result.stderr
    steps = re.findall(r"memscope: pid \d+ will run out of memory near step (\d+), in about", text)
    assert steps and all(int(step) == pytest.approx(died, rel=0.1) for step in steps)
    assert (
        LEAK in text.split("Traceback")[0] and "held by __main__.kept" in text.split("Traceback")[0]
    )
    told = [json.loads(line)["forecasts"][0] for line in (tmp_path / "told").open()]
    left = [entry["fails_in_seconds"] for entry in told]
    assert len(told) == len(steps) == text.splitlines().count(".")
    assert all(later <= earlier / 2 + 0.001 for earlier, later in zip(left, left[1:], strict=False))
    assert run.result.stdout == "" and not (tmp_path / "pwned").exists()


def test_quiet_still_runs_the_command_and_nothing_waits_for_it(tmp_path):
    command = "touch told; exec sleep 600 >/dev/null 2>&1"
    run = record_growth(tmp_path, LEAK, "-q", "--on-forecast", command, **DIES | {"room": 200})
    assert (tmp_path / "told").exists() and "memscope:" not in run.result.stderr


def test_a_job_that_gathers_results_is_not_warned(tmp_path):
    gather = "kept.append(np.ones(MIB // 16, np.uint8)); step == 199 and np.concatenate(kept)"
    run = record_growth(tmp_path, gather, pause=0.01, steps=200, room=400)
    assert "run out of memory" not in run.result.stderr
