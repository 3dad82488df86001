"""The answers as text for people, and through memscope.open()."""

import dataclasses
import os
import re
import sys

import pytest

import memscope
from support import call, line_of, record, write

JOB = """
import os
import memscope
from kit import drop, make, scene

def work(rank, leak_bytes):
    os.environ["RANK"] = str(rank)
    for _ in range(30):
        make(leak_bytes)  # @leak
        drop(make(100))
        memscope.step()

for rank in range(4):
    scene(lambda: work(rank, 1 << 20 if rank < 3 else 3 << 20))
"""


@pytest.fixture(scope="module")
def job(folders):
    return record(folders(), JOB)


@pytest.mark.parametrize("command", ["summary", "peak", "leaks"])
def test_ranks_that_agree_are_folded(job, command):
    text = job.text(command)
    assert "ranks 0-2" in text and "rank 3" in text and "rank 1" not in text


@pytest.mark.parametrize(("command", "size"), [("peak", "90.0 MiB"), ("leaks", "3.00 MiB a step")])
def test_the_line_is_named_and_quoted(job, command, size):
    text = job.text(command)
    assert f"job.py:{line_of(job.script, 'leak')}" in text and "make(leak_bytes)" in text
    assert size in text


def test_the_verdict_is_a_few_lines_that_say_what_to_run_next(job):
    verdict = job.result.stderr
    assert len(verdict.splitlines()) < 10
    assert "memscope: peak 90.0 MiB" in verdict and "make(leak_bytes)" in verdict
    assert verdict.endswith("next: memscope leaks run\n")


def test_control_characters_never_reach_the_terminal(tmp_path):
    source = "import kit, memscope\nfor _ in range(30): kit.make(4096); memscope.step() # \x1b[2J\a"
    run = record(tmp_path / "\x1b]0;title\a", source)
    for text in (run.result.stderr, *map(run.text, ["summary", "peak", "leaks", "blocks"])):
        assert "job.py" in text and not re.search(r"[\x00-\x09\x0b-\x1f\x7f]", text)
    assert run.blocks[0]["site"]["file"] == str(run.script)


def test_a_source_that_has_changed_or_gone(tmp_path):
    run = record(tmp_path, "import kit\nkit.make(4096)")
    os.utime(write(run.script, "\nsomething_else()"), (0, 2**32))
    assert "the file has changed since" in run.text("peak")
    run.script.unlink()
    assert "job.py:2" in run.text("peak")


@pytest.mark.parametrize("command", ["summary", "peak", "leaks"])
def test_typed_results_have_the_fields_of_the_json(job, command):
    answer = getattr(memscope.open(job.path), command)
    assert dataclasses.asdict(answer()) == job.json(command)
    assert dataclasses.asdict(answer(rank=3)) == job.json(command, "--rank", 3)


def test_blocks_can_be_narrowed(job):
    run = memscope.open(job.path)
    assert len(list(run.blocks())) == 240
    assert [block.free_ns for block in run.blocks(live=True)] == [None] * 120
    assert [block.rank for block in run.blocks(min_size="2MiB")] == [3] * 30
    assert len(job.text("blocks", "--json", "--live", "--min-size", "2m").splitlines()) == 30


def test_to_pandas_keeps_every_digit(job):
    table = memscope.open(job.path).blocks().to_pandas()
    assert list(table.columns) == list(job.blocks[0])
    freed = sorted(block["free_ns"] for block in job.blocks if block["free_ns"])
    assert sorted(table["free_ns"].dropna()) == freed
    assert table["site"][0]["file"] == str(job.script)
    assert memscope.open(job.path).blocks(min_size="1g").to_pandas().shape == (0, table.shape[1])


def test_open_finds_the_newest_run_and_imports_nothing_heavy(job):
    code = "import memscope, sys; memscope.step(); print(memscope.open().leaks().verdict, "
    code += "{'torch', 'pandas'} & set(sys.modules))"
    assert call([sys.executable, "-c", code], cwd=job.path.parent).stdout == "leak set()\n"


def test_open_raises_its_own_error(job):
    with pytest.raises(memscope.Error, match="job.py"):
        memscope.open(job.script)
    with pytest.raises(memscope.Error, match="rank 9"):
        memscope.open(job.path).peak(rank=9)
