"""msMemScope's CSV, databases and folders, wherever a run is taken."""

import gzip
import json
import random
import re
import sqlite3
from contextlib import closing

import pytest

import memscope as api
from foreign import (
    MIB,
    ODD,
    START_NS,
    Dump,
    csv_text,
    figures,
    pools_of,
    refusal,
    sample_dump,
    shared,
)
from support import Recording, memscope, sizes

REAL_DUMPS = [f"memscope_dump_2025042811381{n}.csv" for n in "01"] + ["baseline.csv", "leaks.csv"]


@pytest.mark.parametrize("name", REAL_DUMPS)
def test_real_dumps_give_the_figures_of_a_plain_replay(name):
    groups = json.loads(shared("dumps/expected.json").read_text())[name]["groups"]
    pools = pools_of(shared(f"dumps/{name}"))
    assert len(pools) == len(groups)
    for group in groups:
        device = {"host": "cpu", "N/A": "unknown"}.get(group["device"], f"npu:{group['device']}")
        pool = pools[group["pid"], device, {"PTA": "tensor", "HAL": "driver"}[group["pool"]]]
        assert figures(pool) == figures(group)
        assert pool["live_blocks_at_end"] == group["live_blocks_at_end"]


def test_a_real_database_that_insight_has_written_into():
    run = Recording(shared("snapshots/memscope_host_pinned.db"))
    (peak,) = run.json("peak")["peaks"]
    assert (peak["device"], peak["layer"], peak["live_bytes"]) == ("cpu", "pinned", 22_683_648)
    assert sum(sizes(b for b in run.blocks if b["free_ns"] is None)) == 19_664_896
    assert [(row["site"]["line"], row["blocks"]) for row in peak["by_site"]] == [(11, 6)]


def test_real_dumps_are_compared_by_operator_or_by_kernel():
    def ops(base, other):
        return Recording(shared(f"dumps/{base}")).json("compare", shared(f"dumps/{other}"))["ops"]

    added = [op["name"] for op in ops(*REAL_DUMPS[2:]) if op["base_bytes"] is None]
    assert sorted(added) == ["aten::_to_copy"] * 2 + ["aten::randn"] * 2
    kernels = ops(*REAL_DUMPS[:2])
    assert (len(kernels), sum(op["other_bytes"] is None for op in kernels)) == (12, 2)


@pytest.mark.parametrize("form", ["csv", "db"])
def test_every_kind_of_row_reaches_the_reports(tmp_path, form):
    path = getattr(sample_dump(), form)(tmp_path / "named like nothing")
    before = path.read_bytes(), path.stat().st_mtime_ns
    run = Recording(path)
    assert {key[1:]: figures(pool) for key, pool in pools_of(path).items()} == {
        ("npu:0", "tensor"): [2, 1, 0, 5120, 5632, 4608],
        ("npu:0", "driver"): [1, 0, 0, 2 * MIB, 2 * MIB, 2 * MIB],
        ("npu:0", "atb"): [1, 0, 0, 300, 300, 300],
        ("cpu", "tensor"): [1, 0, 0, 100, 100, 100],
        ("cpu", "pinned"): [1, 0, 0, 200, 200, 200],
    }
    process = run.process
    assert (process["pid"], process["host"], process["complete"]) == (7, None, True)
    assert (process["steps"], process["step_source"], process["kernels"]) == (1, "range", 1)
    weight, segment, kept, output, *_ = run.blocks
    assert (weight["category"], weight["reads"], weight["shape"]) == ("weight", 1, [2, 3])
    assert (segment["page"], segment["site"]["line"]) == ("huge", 3)
    assert (kept["owner"], kept["alloc_ns"]) == ("PTA@模型,a:b@ops", START_NS + 4000)
    assert kept["site"] == {"file": "/模型/train.py", "line": 11, "function": "<module>"}
    assert (output["op"], output["dtype"]) == ("aten::add", "float32")
    assert ODD in [event.name for event in api.open(path).events()]
    (failure,) = run.json("oom")["failures"]
    assert (failure["cause"], failure["site"]) == ("request_too_large", kept["site"])
    assert (failure["reserved_bytes"], failure["requested_bytes"]) == (2 * MIB, 128 * MIB)
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_shadow_free_ends_a_block_only_if_recording_went_on(tmp_path):
    dump = Dump()
    dump.malloc(0x1000, 100)
    dump.malloc(0x2000, 20)
    dump.system("STOP_TRACE")
    dump.free(0x1000, shadow="true")
    dump.system("START_TRACE")
    dump.malloc(0x3000, 3)
    dump.system("STOP_TRACE")
    dump.free(0x2000, shadow="true")
    dump.free(0x3000, shadow="true")
    (pool,) = pools_of(dump.csv(tmp_path / "dump")).values()
    assert figures(pool) == [3, 1, 0, 123, 120, 23]


@pytest.mark.parametrize("seed", range(5))
def test_rows_in_any_order_give_the_peak_of_the_job(tmp_path, seed):
    dice, dump, live, peak = random.Random(seed), Dump(), {}, 0
    for _ in range(2000):
        address = dice.randrange(1, 60) << 12
        if live.pop(address, None):
            dump.free(address)
        else:
            live[address] = dice.randrange(1, 1 << 40)
            dump.malloc(address, live[address])
        peak = max(peak, sum(live.values()))
        dump.rows[-1][4] = START_NS + len(dump.rows) // 5  # only the ID orders those of one time
    dice.shuffle(dump.rows)
    (pool,) = pools_of((dump.db if seed % 2 else dump.csv)(tmp_path / "dump")).values()
    assert figures(pool)[4:] == [peak, sum(live.values())]
    assert pool["unmatched_frees"] == 0


def test_a_folder_joins_the_devices_of_each_process(tmp_path):
    for host, form in ("a", "csv"), ("a", "db"), ("b", "db"):
        for device in "0", "cpu":
            dump = Dump()
            dump.system("STEP", "1")
            dump.malloc(
                0x1000, 64 if host == "a" else 32, "PTA" if device == "0" else "HOST", device=device
            )
            folder = (
                tmp_path / host / "msmemscope_7_20260101000000_ascend" / f"device_{device}/dump"
            )
            getattr(dump, form)(folder / f"memscope_dump_20260101000000.{form}")
            (folder / "python_trace_20260101000000.csv").write_text("FuncInfo,StartTime(ns)\n")
    for path, count in (tmp_path, 2), (tmp_path / "a", 1):
        processes = Recording(path).processes
        assert [p["steps"] for p in processes] == [1] * count
        for process in processes:
            assert [(p["device"], p["allocs"]) for p in process["pools"]] == [
                ("cpu", 1),
                ("npu:0", 1),
            ]


def test_a_leak_is_found_over_its_steps(tmp_path):
    dump = Dump()
    for step in range(1, 31):
        dump.malloc(step << 20, 4096, line=5)
        dump.malloc(0x100, MIB, line=6)
        dump.free(0x100)
        dump.system("STEP", step)
    for step in range(1, 31):
        dump.free(step << 20, shadow="true")
    (leak,) = api.open(dump.db(tmp_path / "old.db", "leaks_dump")).leaks().leaks
    assert (leak.site.line, leak.bytes_per_step, leak.blocks) == (5, 4096, 30)


@pytest.mark.parametrize("launch", [True, False])
def test_access_rows_show_waste(tmp_path, launch):
    dump = Dump()
    dump.operator("ones", writes=[0x1000], makes=(0x1000, 8 * MIB, 5), launch=launch)
    dump.operator("sum", reads=[0x1000], writes=[0x100], makes=(0x100, 4, 6), launch=launch)
    for _ in range(3):
        dump.operator("mul", [0x100], [0x9000000], (0x9000000, 16 * MIB, 7), launch=launch)
        dump.operator("mean", reads=[0x9000000], launch=launch)
        dump.free(0x9000000)
    dump.free(0x1000)
    first = Recording(dump.csv(tmp_path / "dump")).json("waste")["findings"][0]
    assert (first["kind"], first["site"]["line"]) == ("late_deallocation", 5)
    assert first["peak_saving_bytes"] == 8 * MIB


def regroup(table):
    return [table[0], *([*row[:4], f"{row[4]:,}", f"{row[5]}.0", *row[6:]] for row in table[1:])]


SAVED = {
    "byte-order mark": lambda table: csv_text(table).encode("utf-8-sig"),
    "CRLF": lambda table: csv_text(table, lineterminator="\r\n").encode(),
    "CRLF in cells": lambda table: csv_text(table).replace("\n", "\r\n").encode(),
    "semicolons": lambda table: csv_text(table, ";").encode(),
    "UTF-16 and tabs": lambda table: csv_text(table, "\t", "\r\n").encode("utf-16"),
    "UTF-16BE": lambda table: ("\ufeff" + csv_text(table)).encode("utf-16-be"),
    "blank rows": lambda table: csv_text(r for row in table for r in ([], [""] * 12, row)).encode(),
    "title": lambda table: csv_text([["[rank 0] 内存, Attr"], ["sep=,"], *table]).encode(),
    "reordered": lambda table: csv_text([*row[::-1], "note"] for row in table).encode(),
    "header case": lambda table: csv_text(
        [[f" {c.upper()}" for c in table[0]], *table[1:]]
    ).encode(),
    "all quoted": lambda table: csv_text(table, quoting=1).encode(),
    "formatted numbers": lambda table: csv_text(regroup(table)).encode(),
    "exact exponents": lambda table: re.sub(
        r",(\d)(\d{18}),", r",\1.\2E+18,", csv_text(table)
    ).encode(),
    "sums": lambda table: csv_text([*table, ["Total", "", "", "", 10**20]]).encode(),
    "gzipped": lambda table: gzip.compress(csv_text(table).encode()),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_dump_that_went_through_a_spreadsheet_reads_like_the_clean_one(tmp_path, way):
    clean, saved = Recording(sample_dump().csv(tmp_path / "clean")), Recording(tmp_path / "saved")
    saved.path.write_bytes(SAVED[way](sample_dump().table()))
    assert saved.process["complete"]
    for command in ["blocks", "--stacks"], ["events"], ["oom"]:
        assert saved.text(*command, "--json") == clean.text(*command, "--json")


@pytest.mark.parametrize(
    ("column", "cell", "words"),
    [
        (4, "1.76E+18", ["line 4", "`Timestamp(ns)`", "1.76E+18", "lost digits"]),
        (4, "1,76E+18", ["`Timestamp(ns)`", "lost digits"]),
        (5, "many", ["`Process Id`", "'many'"]),
        (9, {"size": "big"}, ["`Attr`", "`size`"]),
    ],
)
def test_a_cell_that_cannot_be_read_is_named(tmp_path, column, cell, words):
    dump = Dump()
    for address in range(1, 5):
        dump.malloc(address, 8)
    dump.rows[2][column] = cell
    message = refusal(dump.csv(tmp_path / "dump"))
    assert all(word in message for word in words), message


def test_a_dump_that_is_cut_short_says_so(tmp_path):
    path = sample_dump().csv(tmp_path / "dump")
    path.write_bytes(path.read_bytes()[:-20])
    summary = Recording(path).json("summary")
    assert not summary["processes"][0]["complete"]
    assert "cut short" in summary["warnings"][0]


def test_rows_in_a_running_writers_log_are_read_and_nothing_is_written_beside_it(tmp_path):
    with closing(sqlite3.connect(tmp_path / "live.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        sample_dump().fill(connection)
        before = {path: path.read_bytes() for path in tmp_path.iterdir() if "shm" not in path.name}
        assert len(pools_of(tmp_path / "live.db")) == 5
        assert {path: path.read_bytes() for path in before} == before


def test_what_is_beyond_the_limits_or_no_dump_is_refused(tmp_path):
    header = csv_text(Dump().table())
    many = "".join(f"1,SYSTEM,STEP,1,{START_NS},{pid},1,N/A,N/A,,,\n" for pid in range(1, 5000))
    for text, words in [
        (header, "no rows"),
        (header.replace("Ptr", "Pointer"), "`Ptr` is missing"),
        (header + '1,MSTX,Mark,"' + "x" * (40 * MIB), "over 16 MiB"),
        (header + many, "more than 4096 processes"),
        ("PK\3\4", "workbook"),
        ("a,b\n1,2\n", "an msMemScope dump"),
    ]:
        (tmp_path / "input").write_text(text)
        assert words in refusal(tmp_path / "input")
    with closing(sqlite3.connect(tmp_path / "other.db")) as connection:
        connection.execute("CREATE VIEW memscope_dump AS SELECT 1")
    assert "no table `memscope_dump`" in refusal(tmp_path / "other.db")
    missing = {"TMPDIR": str(tmp_path / "missing")}
    result = memscope("peak", sample_dump().csv(tmp_path / "dump"), env=missing, status=2)
    assert "TMPDIR" in result.stderr


@pytest.mark.parametrize("lacks", ["FREE", "MALLOC", None])
def test_a_dump_of_only_one_kind_of_row_is_not_judged(tmp_path, lacks):
    dump = Dump()
    for step in range(1, 31):
        fields = {"allocation_id": step, "used": MIB if lacks else step * MIB, "size": MIB}
        dump.add("FREE" if lacks == "MALLOC" else "MALLOC", "PTA", ptr=step * MIB, **fields)
        dump.system("STEP", step)
    run = Recording(dump.csv(tmp_path / "a.csv"))
    assert run.json("leaks")["verdict"] == ("inconclusive" if lacks else "leak")
    assert run.process["complete"] == (not lacks)
    assert (f"has no {lacks} rows" in run.text("summary")) == bool(lacks)


def test_a_pause_does_not_pass_a_gate(tmp_path):
    dump = Dump()
    for status in 0, 1:
        dump.system("START_TRACE")
        dump.malloc(MIB << status, 512)
        dump.system("STOP_TRACE")
        result = memscope("check", dump.csv(tmp_path / "a.csv"), "--max-peak", "1g", status=status)
    assert "stopped and started again" in result.stdout
