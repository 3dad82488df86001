import itertools
import json
import sys

import pytest

import memscope as api
from foreign import Dump
from support import ROOT, Recording, memscope, record, write

TORCH_JOB = """
import torch
from kit import scene

def train(extra=False, width=64):
    model = torch.nn.Sequential(torch.nn.Linear(64, width), torch.nn.Linear(width, 1))
    for _ in range(3):
        batch = torch.ones(32, 64)
        if extra:
            buffer = torch.ones(12345)  # @extra
        model(batch).sum().backward()

@scene
def base(): train()
@scene
def same(): train()
@scene
def extra(): train(extra=True)
@scene
def wider(): train(width=128)
"""


def compare(base, other, *options):
    return json.loads(memscope("compare", base, other, "--json", *options).stdout)


@pytest.fixture(scope="module")
def traces(folders):
    run = record(folders(), TORCH_JOB, ["--events", "launch", sys.executable])
    return {name: run.scene(name).process["trace"] for name in run.notes}


def test_identical_runs_show_no_difference(traces):
    answer = compare(traces["base"], traces["same"])
    rows = [
        row for key in ("peaks", "sites", "categories", "modules", "ops") for row in answer[key]
    ]
    assert answer["ops"] and answer["peak_delta_bytes"] == 0
    assert all(row["base_bytes"] == row["other_bytes"] for row in rows)
    assert "operators are the same" in memscope("compare", traces["base"], traces["same"]).stdout


def test_an_extra_buffer_is_first_by_line_and_by_operator(traces):
    answer = compare(traces["base"], traces["extra"])
    differing = [row for row in answer["ops"] if row["base_bytes"] != row["other_bytes"]]
    assert [(row["name"], row["base_bytes"], row["other_bytes"]) for row in differing] == [
        ("aten::ones", None, 4 * 12345)
    ] * 3
    assert answer["sites"][0]["site"] == differing[0]["site"]
    backwards = api.open(traces["extra"]).compare(traces["base"])
    assert backwards.peak_delta_bytes == -answer["peak_delta_bytes"] < 0
    assert backwards.ops[0].other_bytes is None


def test_a_wider_model_shows_by_category_and_module(traces):
    answer = compare(traces["base"], traces["wider"])
    changes = {row["name"]: row["delta_bytes"] for row in answer["categories"]}
    assert changes["weight"] == 4 * (64 * 64 + 64 + 64)
    for key in ("sites", "categories", "modules"):
        assert sum(row["delta_bytes"] for row in answer[key]) == answer["peak_delta_bytes"]


BEFORE = """\
from kit import make
first = make(1000)
second = make(1000)
def helper():
    return make(500)
third = helper()
fourth = make(2000)
"""

AFTER = """\
# A new comment,
# and another.
from kit import make
added = make(1000)
first = make(1000)
second = make(1000)  # as before
def helper():

    return make(500)
third = helper()
fourth = make(2300)
"""


def run_of(script, source, folder, **options):
    write(script, source)
    memscope("run", "-q", "-o", folder, "--append", sys.executable, script, **options)
    return folder


@pytest.mark.parametrize("second", ["a/job.py", "b/job.py", "b/renamed.py"])
def test_lines_match_after_an_edit_a_move_or_a_new_name(tmp_path, second):
    base = run_of(tmp_path / "a/job.py", BEFORE, tmp_path / "base")
    answer = compare(base, run_of(tmp_path / second, AFTER, tmp_path / "other"))
    rows = [
        (row["base_site"] and row["base_site"]["line"], row["site"]["line"], row["delta_bytes"])
        for row in answer["sites"]
    ]
    assert rows[:2] == [(None, 4, 1000), (7, 11, 300)]
    assert set(rows[2:]) == {(2, 5, 0), (3, 6, 0), (5, 9, 0)}
    assert answer["peak_delta_bytes"] == 1300


def test_ranks_are_matched_by_rank_and_an_extra_one_is_named(tmp_path):
    source = "import os; from kit import make; make(int(os.environ['SIZE']))"
    for folder, sizes in {"base": {0: 100, 1: 900}, "other": {2: 5000, 1: 950, 0: 100}}.items():
        for rank, size in sizes.items():
            env = {"RANK": str(rank), "SIZE": str(size)}
            run_of(tmp_path / "job.py", source, tmp_path / folder, env=env)
    answer = compare(tmp_path / "base", tmp_path / "other")
    assert [(row["rank"], row["delta_bytes"]) for row in answer["peaks"]] == [(1, 50), (0, 0)]
    assert any("1 process is left out" in warning for warning in answer["warnings"])
    assert compare(tmp_path / "base", tmp_path / "other", "--rank", 0)["peak_delta_bytes"] == 0
    assert "needs two runs" in memscope("compare", tmp_path / "base", status=2).stderr
    assert len(Recording(tmp_path / "other").processes) == 3


def test_any_two_kinds_of_input_can_be_compared(traces):
    imports = [next(path.iterdir()) for path in (ROOT / "tests/fixtures/imports").iterdir()]
    peaks = {
        path: sorted(peak["live_bytes"] for peak in Recording(path).json("peak")["peaks"])
        for path in (traces["base"], *imports)
    }
    for base, other in itertools.product(peaks, repeat=2):
        answer = compare(base, other)
        for path, side in (base, "base_bytes"), (other, "other_bytes"):
            assert sorted(row[side] for row in answer["peaks"] if row[side]) == peaks[path]
        assert sum(row["delta_bytes"] for row in answer["sites"]) == answer["peak_delta_bytes"]
    snapshot = ROOT / "tests/fixtures/imports/snapshot/snapshot.pickle"
    answer = compare(traces["base"], snapshot)
    assert answer["categories"] == answer["modules"] == []
    assert "Peak on cpu, then on cuda:1: " in memscope("compare", traces["base"], snapshot).stdout


def test_the_processes_of_dumps_are_matched_by_device(tmp_path):
    for name, blocks in {"base": (3, 2), "other": (3, 5)}.items():
        for device, count in enumerate(blocks):
            dump = Dump(pid=20 - device)
            for i in range(count):
                dump.malloc(0x1000 * (i + 1), 512, device=device)
            dump.csv(tmp_path / name / f"device_{device}/dump/memscope_dump_20250101000000.csv")
    peaks = compare(tmp_path / "base", tmp_path / "other")["peaks"]
    assert [(row["device"], row["delta_bytes"]) for row in peaks] == [("npu:1", 1536), ("npu:0", 0)]
