"""A run of more ranks than the reader may open files."""

import json
import sys

import pytest

from support import MEMSCOPE, ROOT, call

RANKS, ODD = 80, 57


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = tmp_path_factory.mktemp("ranks") / "run"
    record = f"churn.record(Path(sys.argv[1]), 0, 100, 100, {RANKS}, {ODD})"
    source = f"import churn, sys; from pathlib import Path; {record}"
    call([sys.executable, "-c", source, run], cwd=ROOT / "bench")
    return run


def read(*arguments, prefix=""):
    return call(["sh", "-c", f'ulimit -n 64; {prefix} "$@"', "-", MEMSCOPE, *arguments]).stdout


@pytest.mark.parametrize("command", ["summary", "peak", "leaks"])
def test_one_screen_names_the_odd_rank(run, command):
    text = read(command, run)
    assert f"rank {ODD}" in text and len(text.splitlines()) <= 30


@pytest.mark.parametrize("command", ["summary", "peak", "leaks"])
def test_the_number_of_cores_changes_no_answer(run, command):
    one_core = "taskset -c $(grep Cpus_allowed_list /proc/self/status | grep -o '[0-9]*$')"
    assert read(command, run, "--json") == read(command, run, "--json", prefix=one_core)


def test_top_has_every_rank(run):
    rows = json.loads(read("top", run, "--json"))["rows"]
    assert [row["bytes_per_step"] for row in rows] == [4096 * (r == ODD) for r in range(RANKS)]
