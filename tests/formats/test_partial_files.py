"""A file that lacks a part of its run never passes for the whole, and a copy counts once."""

import gzip
import json
import os
import pickle
import shutil
import sys

import pytest

from foreign import MIB, Dump, csv_text, entry, frames, sample_dump, shared
from msmemscope_support import msmemscope
from support import Recording, memscope, record, write

JOB = """
import os, signal, sys, memscope
from kit import drop, make
weights = make(4096)
for _ in range(30):
    drop(make(1 << 20))
    memscope.step()
"""
KILL = "os.kill(os.getpid(), signal.SIGKILL)\n"


def assert_partial(path, words):
    run = Recording(path)
    assert not all(process["complete"] for process in run.processes)
    assert words in " ".join(run.json("peak")["warnings"])
    assert words in memscope("summary", path).stdout
    memscope("check", path, "--max-peak", "1t", status=1)


def assert_whole(path):
    summary = Recording(path).json("summary")
    assert all(process["complete"] for process in summary["processes"])
    assert not summary["warnings"]
    memscope("check", path, "--max-peak", "1t")


def export(source, target, format="csv", *options):
    memscope("export", source, "--to", format, "-o", target, *options)
    return target


@pytest.fixture(scope="module")
def whole(folders):
    return record(folders(), JOB).path


@pytest.fixture(scope="module")
def killed(folders):
    return record(folders(), JOB + KILL, status=None).path


@pytest.mark.parametrize("format", ["csv", "db", "snapshot"])
def test_an_export_is_as_complete_as_its_run(whole, killed, tmp_path, format):
    assert_whole(export(whole, tmp_path / "whole", format))
    assert_partial(export(killed, tmp_path / "killed", format), "the job was killed")
    assert_partial(export(tmp_path / "killed", tmp_path / "again", format), "a part of the run")


@pytest.mark.parametrize("format", ["csv", "db", "snapshot"])
@pytest.mark.parametrize("option", [("--pid", 7), ("--device", "npu:0")])
def test_a_narrowed_export_says_so(tmp_path, format, option):
    dump = sample_dump()
    dump.pid = 8
    dump.malloc(0x1000, 64)
    source = dump.csv(tmp_path / "dump")
    assert_partial(export(source, tmp_path / "out", format, *option), "left out other")


def test_the_command_marks_a_killed_jobs_dump(tmp_path):
    for name, end in ("whole", ""), ("killed", KILL):
        script = write(tmp_path / "job.py", JOB + end)
        msmemscope("--device=cpu", "-o", tmp_path / name, sys.executable, script, status=None)
    assert_whole(tmp_path / "whole")
    assert_partial(tmp_path / "killed", "the job was killed")


def test_an_export_that_has_lost_any_row_says_so(tmp_path):
    dump = Dump()
    for step in range(1, 4):
        dump.malloc(0x1000, 64)
        dump.free(0x1000)
        dump.system("STEP", step)
    (path,) = export(dump.csv(tmp_path / "dump"), tmp_path / "out").rglob("memscope_dump_*")
    lines = path.read_text().splitlines(keepends=True)
    for at in range(2, len(lines)):
        path.write_text("".join(lines[:at]))
        assert_partial(path, "cut short")
    for at in range(1, len(lines) - 1):
        path.write_text("".join(lines[:at] + lines[at + 1 :]))
        assert_partial(path, "and has only")
    path.write_text("".join([lines[0], *lines[:0:-1]]))
    assert_whole(path)


def test_a_folder_that_lacks_a_device_says_so(tmp_path):
    (home,) = export(sample_dump().csv(tmp_path / "dump"), tmp_path / "out").iterdir()
    assert_whole(home)
    shutil.rmtree(home / "device_cpu")
    assert_partial(tmp_path / "out", "lacks the dump of device_cpu")
    assert_whole(home / "device_0")


@pytest.mark.skipif(os.geteuid() == 0, reason="root can read any folder")
def test_a_device_folder_that_cannot_be_read_is_not_passed_over(tmp_path):
    for device in 0, 1:
        sample_dump().csv(tmp_path / f"device_{device}/dump/memscope_dump_1.csv")
    (tmp_path / "device_1").chmod(0)
    message = memscope("summary", tmp_path, status=2).stderr
    (tmp_path / "device_1").chmod(0o700)
    assert "device_1: cannot look for dumps" in message


def leaking_dump(older_bytes=0):
    """Returns it, and the rows that msMemScope writes only at exit."""
    dump, live = Dump(), []
    for step in range(1, 31):
        used, kept, brief = older_bytes + step * MIB, 2 * step, 2 * step + 1
        live.append(dump.malloc(kept * MIB, MIB, allocation_id=kept, used=used))
        dump.malloc(0x100, 512, allocation_id=brief, used=used + 512)
        dump.add("FREE", "PTA", ptr=0x100, size=512, allocation_id=brief, used=used)
        dump.system("STEP", step)
    return dump, live


@pytest.mark.parametrize("lost", [slice(None), slice(1), slice(-1, None)])
def test_used_shows_the_rows_that_a_dump_lacks(tmp_path, lost):
    dump, live = leaking_dump()
    assert_whole(dump.csv(tmp_path / "whole"))
    dump.rows = [row for row in dump.rows if row not in live[lost]]
    assert_partial(dump.csv(tmp_path / "cut"), "lacks rows")
    assert_partial(dump.db(tmp_path / "cut.db"), "1.00 MiB away")


def test_used_shows_a_short_lived_block_that_was_filtered_out(tmp_path):
    dump = Dump()
    dump.malloc(0x100, 512, allocation_id=1, used=512)
    dump.malloc(0x300, 512, allocation_id=3, used=1024 + MIB)
    dump.add("FREE", "PTA", ptr=0x300, size=512, allocation_id=3, used=512)
    assert_partial(dump.csv(tmp_path / "dump"), "at ID 1")


def test_a_late_start_and_racing_threads_are_no_gaps(tmp_path):
    dump, _ = leaking_dump(older_bytes=5 * MIB)
    dump.system("START_TRACE")[4] -= 10**6
    first, second = dump.rows[40:42]
    first[4], second[4], second[6] = second[4], first[4], 8
    assert_whole(dump.csv(tmp_path / "dump"))


@pytest.mark.parametrize("recorded", [False, True])
def test_a_history_that_has_overflowed_says_so(tmp_path, recorded):
    block = {"size": 512, "state": "active_allocated", "frames": frames(1) if recorded else []}
    segment = {"address": 0x1000, "total_size": MIB, "blocks": [block]}
    history = [entry("alloc", 0x2000, 512), entry("free_completed", 0x2000, 512)]
    path = tmp_path / "snapshot"
    path.write_bytes(pickle.dumps({"segments": [segment], "device_traces": [history]}))
    if recorded:
        assert_partial(path, "max_entries")
    else:
        assert_whole(path)


@pytest.mark.parametrize(
    "name",
    [
        *(f"dumps/{n}.csv" for n in ("baseline", "leaks", "memscope_dump_20250428113810")),
        *(f"snapshots/{n}.pickle" for n in ("cuda_transformer_window", "npu_expandable")),
        "snapshots/memscope_host_pinned.db",
    ],
)
def test_real_files_get_no_warning(name):
    assert_whole(shared(name))


def test_a_baseline_remembers_that_its_run_had_a_gap(whole, killed, tmp_path):
    saved = tmp_path / "baseline.json"
    memscope("check", killed, "--save-baseline", saved, "--allow-incomplete")
    assert "killed" in memscope("check", whole, "--baseline", saved, status=1).stdout
    memscope("check", whole, "--save-baseline", saved)
    assert "incomplete" not in json.loads(saved.read_text())
    memscope("check", whole, "--baseline", saved)


@pytest.mark.parametrize("form", ["csv", "csv.gz", "db", "sorted.csv"])
def test_a_copy_of_a_dump_counts_once(tmp_path, form):
    dump, _ = leaking_dump()
    original = dump.csv(tmp_path / "z/msmemscope_7_1_ascend/device_0/dump/memscope_dump_1.csv")
    expected = Recording(tmp_path).process["pools"]
    copy = tmp_path / f"memscope_dump_1 (copy).{form}"
    if form == "db":
        dump.db(copy)
    elif form == "sorted.csv":
        copy.write_text(csv_text([dump.table()[0], *dump.table()[:0:-1]]))
    else:
        copy.write_bytes((gzip.compress if form == "csv.gz" else bytes)(original.read_bytes()))
    summary = Recording(tmp_path).json("summary")
    assert [process["pools"] for process in summary["processes"]] == [expected]
    assert f"{copy} is a copy of {original}" in summary["warnings"][0]
    memscope("check", tmp_path, "--max-peak", "1t")


def test_two_versions_of_a_dump_are_pointed_out(tmp_path):
    dump, _ = leaking_dump()
    dump.csv(tmp_path / "memscope_dump_1.csv")
    del dump.rows[-8:]
    dump.csv(tmp_path / "memscope_dump_2.csv")
    assert "may be counted twice" in Recording(tmp_path).text("summary")


def test_a_copy_of_a_trace_counts_once(whole, tmp_path):
    folder = shutil.copytree(whole, tmp_path / "run")
    (trace,) = folder.glob("*.mstrace")
    shutil.copy(trace, folder / f"{trace.stem} (copy).mstrace")
    summary = Recording(folder).json("summary")
    assert len(summary["processes"]) == 1
    assert f"is a copy of {trace}" in summary["warnings"][0]
