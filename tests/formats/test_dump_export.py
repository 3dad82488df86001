"""`export --to csv|db`, read with pandas and sqlite3, and by our own importer."""

import json
import re
import sqlite3
import stat
import sys
from contextlib import closing

import pandas
import pytest

import memscope as api
from cann import pools_of
from support import MEMSCOPE, ROOT, Recording, call, line_of, memscope, record, write

COLUMNS = ["ID", "Event", "Event Type", "Name", "Timestamp(ns)", "Process Id", "Thread Id"]
COLUMNS += ["Device Id", "Ptr", "Attr", "Call Stack(Python)", "Call Stack(C)"]
TIME, STACK = COLUMNS[4], COLUMNS[10]
ODD = '=a,"b"\n漢字'
LABEL = '=a,"b"; 漢字'
MIB = 1 << 20

JOB = f"""
import os, sys, torch, memscope

def grow():
    kept.append(torch.ones(1000))  # @kept

grow.__code__ = grow.__code__.replace(co_name={ODD!r}, co_filename="/job/" + {ODD!r})
model, kept = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU()), []
optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
for _ in range(3):
    with memscope.label({LABEL!r}):
        grow()
    model(torch.ones(5, 64)).sum().backward()  # @step
    optimizer.step()
    optimizer.zero_grad()
memscope.snapshot({ODD!r})
try:
    torch.empty(1 << 50, dtype=torch.uint8)  # @refused
except RuntimeError:
    pass
if os.fork() == 0:
    kept.clear()  # frees of blocks that are not its own
    kept.append(torch.ones(7))
    os._exit(0)
os.wait()
os._exit(0)
"""


@pytest.fixture(scope="module")
def cpu(folders):
    return record(folders(), JOB, ["--events", "access", "--native", sys.executable])


@pytest.fixture(scope="module")
def npu(cann, folders):
    folder = folders()
    result = memscope("run", "-o", "run", "--events", "launch", cann.job, cwd=folder, env=cann.env)
    return Recording(folder / "run", result=result)


def split_attr(text):
    return dict(pair.split(":", 1) for pair in re.split(r",(?=\w+:)", text[1:-1])) if text else {}


def unquoted(text):
    assert text == "" or text[0] == text[-1] == '"'
    return text[1:-1]


def read(path):
    """A dump in order of time, with a column for each key of Attr."""
    if path.suffix == ".csv":
        rows = pandas.read_csv(path, keep_default_na=False, dtype={"Device Id": str, "Name": str})
        attrs = map(split_attr, rows.Attr)
    else:
        with closing(sqlite3.connect(path)) as db:
            rows = pandas.read_sql("SELECT * FROM memscope_dump", db)
        attrs = map(json.loads, rows.Attr)
        rows[STACK] = rows[STACK].map(unquoted)
        rows["Call Stack(C)"] = rows["Call Stack(C)"].map(unquoted)
        rows.loc[rows.Event == "MSTX", "Name"] = rows.Name[rows.Event == "MSTX"].map(unquoted)
    assert list(rows.columns) == COLUMNS
    attrs = list(attrs)
    rows = rows.join(pandas.DataFrame(attrs)).assign(keys=[",".join(attr) for attr in attrs])
    return rows.sort_values(TIME, kind="stable")


class Tree:
    def __init__(self, run, format):
        self.run, self.format, self.path = run, format, run.path.parent / f"{format} 漢字"
        api.open(run.path).export(format, self.path)
        self.files = sorted(self.path.rglob("memscope_dump_*"))
        self.dumps = {
            (int(path.parts[-4].split("_")[1]), path.parts[-3]): read(path) for path in self.files
        }

    def of(self, process, device):
        return self.dumps[process["pid"], f"device_{device}"]


@pytest.fixture(scope="module", params=["csv", "db"])
def trees(request, cpu, npu):
    return {"cpu": Tree(cpu, request.param), "npu": Tree(npu, request.param)}


@pytest.fixture(params=["cpu", "npu"])
def tree(request, trees):
    return trees[request.param]


@pytest.fixture
def rows(trees, cpu):
    return trees["cpu"].of(cpu.processes[0], "cpu")


def test_the_tree_has_a_file_for_each_process_and_device(tree):
    assert set(tree.dumps) == {
        (process["pid"], "device_" + pool["device"].removeprefix("npu:"))
        for process in tree.run.processes
        for pool in process["pools"]
    }
    name = rf"msmemscope_\d+_(\d{{14}})_ascend/device_\w+/dump/memscope_dump_\1\.{tree.format}"
    for path in tree.files:
        assert re.fullmatch(name, str(path.relative_to(tree.path)))
        assert [stat.S_IMODE(p.stat().st_mode) for p in (path, path.parent)] == [0o600, 0o750]
        assert list(path.parent.iterdir()) == [path]
        text = (path.parents[2] / "config.json").read_text(encoding="utf-8")
        config = json.loads(text)
        assert text == json.dumps(config, indent=4, sort_keys=True, ensure_ascii=False) + "\n"
        assert (config["dataFormat"], config["outputDir"]) == (tree.format == "db", str(tree.path))


def test_usage_is_the_running_sum_and_every_block_is_freed(tree):
    for rows in tree.dumps.values():
        assert rows.ID.is_unique
        blocks = rows[rows.Event.isin(["MALLOC", "FREE"]) & rows.allocation_id.notna()]
        change = blocks["size"].astype(int).where(blocks.Event == "MALLOC", lambda size: -size)
        assert len(blocks) and not change.groupby(blocks.allocation_id).sum().any()
        level = change.groupby(blocks["Event Type"].replace("PTA_WORKSPACE", "PTA")).cumsum()
        stated = blocks.get("used", blocks.get("total"))
        assert (stated.isna() == (blocks.shadow == "true")).all()
        assert list(level[stated.notna()]) == list(stated.dropna().astype(int))


def test_an_import_has_the_same_counts_and_peaks(tree):
    fields = "allocs frees unmatched_frees allocated_bytes peak_live_bytes live_bytes_at_end"

    def figures(run):
        return {
            (process["pid"], process["steps"], *name): [pool[field] for field in fields.split()]
            for process in run.processes
            for name, pool in pools_of(process).items()
        }

    assert figures(Recording(tree.path)) == figures(tree.run)


@pytest.mark.parametrize("trees", ["db"], indirect=True)
def test_mindstudio_insights_needs(tree):
    """In the order of docs/topics/msmemscope.md."""
    for path, ((pid, device), rows) in zip(tree.files, tree.dumps.items(), strict=True):
        assert re.fullmatch(r"memscope_dump_\d+\.db", path.name)
        with closing(sqlite3.connect(path)) as db:
            kinds = [column[2] for column in db.execute("PRAGMA table_info(memscope_dump)")]
            assert [i for i, kind in enumerate(kinds) if kind != "TEXT"] == [0, 4, 5, 6]
            assert db.execute("SELECT name FROM sqlite_master").fetchall() == [("memscope_dump",)]
            assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
            values = "SELECT DISTINCT j.type FROM memscope_dump, json_each(Attr) j"
            assert db.execute(values).fetchall() == [("text",)]
        rows = rows[rows["Device Id"] != "N/A"]
        assert set(rows["Device Id"]) == {device[7:]} and set(rows["Process Id"]) == {pid}
        assert 0 < rows[TIME].min() < rows[TIME].max()
        blocks = rows[rows.Event.isin(["MALLOC", "FREE"]) & (rows["size"] != "0")]
        assert (blocks.allocation_id.astype(int) > 0).all()
        assert blocks.owner[blocks.Event == "MALLOC"].notna().all()
        for _, uses in blocks.groupby(["Ptr", "Event Type"]):
            assert uses[TIME].is_unique
            assert list(uses.Event) == ["MALLOC", "FREE"] * (len(uses) // 2)


def test_operators_enclose_their_blocks_and_accesses(rows, cpu):
    name = "torch._ops.aten.linear.default"
    start, end = rows.ID[(rows.Name == name) & (rows.Event == "OP_LAUNCH")].iloc[:2]
    inside = rows[rows.ID.between(start, end)]
    assert list(inside["Event Type"]) == "ATEN_START HOST READ READ READ WRITE ATEN_END".split()
    accesses = inside[inside.Event == "ACCESS"]
    assert set(accesses["keys"]) == {"allocation_id,addr,size,type,dtype,shape"}
    assert accesses[["size", "dtype", "shape"]].values.tolist() == [
        [size, "torch.float32", f"torch.Size({shape})"]
        for size, shape in [("1280", [5, 64]), ("8192", [32, 64]), ("128", [32]), ("640", [5, 32])]
    ]
    made = inside[inside.Event == "MALLOC"].iloc[0]
    assert made.allocation_id == accesses.allocation_id.iloc[-1]
    assert made[STACK].endswith(f"{cpu.script}({line_of(cpu.script, 'step')}): <module>\n")
    assert re.fullmatch(r"(\S+\(\S*\+0x[0-9a-f]+\) \[0x[0-9a-f]+\]\n)+", made["Call Stack(C)"])
    assert set(inside["Call Stack(C)"][inside.Event != "MALLOC"]) == {""}


def test_owners_say_what_a_block_is(rows):
    made = rows[rows.Event == "MALLOC"]
    made = made[~made.owner.isin(["HOST", "HOST@ops@aten"])]
    assert made["size"].astype(int).groupby(made.owner).sum().to_dict() == {
        "HOST@model@weight": 8320,
        "HOST@model@gradient": 3 * 8320,
        "HOST@model@optimizer_state": 8320,
        f"HOST@{LABEL}": 12000,
    }


def test_a_refused_cpu_allocation_has_its_rows(rows, cpu):
    found = rows[rows.Name.str.startswith("OOM_")]
    names = ["OOM_Snapshot", "OOM_Trigger", *["OOM_RecentAlloc"] * 10, *["OOM_TopAlloc"] * 10]
    live = [
        block["size"] for block in cpu.of(cpu.processes[0]["pid"]).blocks if not block["free_ns"]
    ]
    assert list(found.Name.unique()) == list(dict.fromkeys(names))
    assert found.req_size.iloc[1] == str(1 << 50) and found.allocated.iloc[0] == str(sum(live))
    assert f"({line_of(cpu.script, 'refused')}): <module>" in found[STACK].iloc[0]
    sizes = found["size"].dropna().astype(int).groupby(found.Name).agg(list)
    assert sizes["OOM_RecentAlloc"] == live[::-1][:10]
    assert sizes["OOM_TopAlloc"] == sorted(live, reverse=True)[:10]


def test_text_survives_and_is_no_formula(trees, rows, cpu):
    tree, line = trees["cpu"], line_of(cpu.script, "kept")
    guard = "'" if tree.format == "csv" else ""
    assert rows.Name[rows.Event == "SNAPSHOT"].iloc[0] == guard + ODD
    assert (
        rows[STACK][rows.owner == f"HOST@{LABEL}"]
        .iloc[0]
        .startswith(f"/job/{ODD}({line}): {ODD}\n")
    )
    again = Recording(tree.path).of(cpu.processes[0]["pid"])
    assert again.process["snapshots"][0]["name"] == ODD
    assert [block["site"] for block in again.blocks if block["owner"] == f"HOST@{LABEL}"] == [
        {"file": f"/job/{ODD}", "line": line, "function": ODD}
    ] * 3


def test_a_card_has_rows_of_every_kind(trees, npu):
    process = npu.of(npu.notes["1"]["pid"]).process
    rows, host = (trees["npu"].of(process, device) for device in (1, "cpu"))
    counts = rows.groupby(["Event", "Event Type"]).size()
    assert counts["MSTX"].to_dict() == {"Mark": 31, "Range_start": 60, "Range_end": 60}
    assert counts["KERNEL_LAUNCH"].to_dict() == {"KERNEL_LAUNCH": 300}
    assert counts["MALLOC", "PTA"] == npu.notes["1"]["allocs"]
    for dump in rows, host:
        system = ["START_TRACE", "ACL_INIT", "ACL_FINI", "STOP_TRACE"]
        assert list(dump["Event Type"][dump.Event == "SYSTEM"]) == system
    made = pandas.concat([rows, host]).query("Event == 'MALLOC'").groupby("Event Type").first()
    assert made["keys"].str.removeprefix("allocation_id,addr,size,").to_dict() == {
        **dict.fromkeys(["PTA", "PTA_WORKSPACE", "ATB", "MINDSPORE"], "used,total,owner"),
        "HAL": "used,owner,page_type,alloc_type",
        "HOST_PINNED": "pinned,used,owner",
    }
    assert {"CANN@HCCL", "CANN@APP", "PTA"} <= set(rows.owner)
    (trigger,) = rows[rows.Name == "OOM_Trigger"].itertuples()
    assert (trigger.func, trigger.req_size) == ("halMemAlloc", str(152 * MIB))
    (snapshot,) = rows[rows.Name == "OOM_Snapshot"].itertuples()
    assert [snapshot.allocated, snapshot.reserved, snapshot.total] == [
        str(size)
        for size in (*map(npu.notes["1"].get, ["live_bytes", "reserved_bytes"]), 256 * MIB)
    ]


@pytest.mark.slow
def test_the_python_trace_names_functions_and_classes(tmp_path):
    source = """
    import torch, memscope
    model = torch.nn.Sequential(torch.nn.ReLU())
    def run():  # @run
        model(torch.ones(1))
    with memscope.record("run", events=["calls"]):
        with memscope.label("x"):
            run()
    """
    script = write(tmp_path / "job.py", source)
    call([sys.executable, script], cwd=tmp_path)
    for format in "csv", "db":
        memscope("export", "run", "--to", format, "-o", format, cwd=tmp_path)
    calls = pandas.read_csv(next(tmp_path.rglob("python_trace_*.csv")), dtype=str, na_filter=False)
    with closing(sqlite3.connect(next(tmp_path.rglob("*.db")))) as db:
        stored = pandas.read_sql(f"SELECT * FROM python_trace_{calls['Process Id'][0]}", db)
    assert stored.astype(str).equals(calls) and stored["Thread Id"].dtype == "int64"
    names = [f"{script}({line_of(script, 'run')}): run", "nn.Module: Sequential", "nn.Module: ReLU"]
    assert not calls.FuncInfo.str.contains("-packages/memscope/").any()
    found = calls.set_index("FuncInfo").loc[names]
    times = [*found["StartTime(ns)"], *found["EndTime(ns)"][::-1]]
    assert times == sorted(set(times), key=int)


@pytest.mark.parametrize("name", ["leaks.csv", "baseline.csv"])
def test_a_real_dump_comes_out_as_it_went_in(tmp_path, name):
    original = ROOT.parent / "shared/dumps" / name
    if not original.exists():
        pytest.skip("needs msMemScope's sample dumps")
    memscope("export", original, "--to", "csv", "-o", tmp_path)
    (ours,) = tmp_path.rglob("*.csv")

    def facts(rows):
        rows = rows[(rows.get("shadow", rows.ID) != "true") & (rows.Event != "SYSTEM")].copy()
        rows.loc[rows["Event Type"] != "PTA", ["used", "total"]] = ""
        return rows[[*COLUMNS[1:9], "size", "used", "total"]].fillna("").values.tolist()

    assert facts(read(ours)) == facts(read(original))


@pytest.mark.parametrize("format", ["csv", "db"])
def test_a_failed_export_loses_nothing(npu, tmp_path, format):
    export = ["export", npu.path, "--to", format, "-o"]
    assert "this is the input" in memscope(*export, npu.path, status=2).stderr
    (tmp_path / "file").touch()
    assert "cannot make this folder" in memscope(*export, tmp_path / "file", status=2).stderr
    memscope(*export, tmp_path, "--rank", "1", "--device", "npu")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert [path.parts[-3] for path in before if "dump" in path.name] == ["device_1"]
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 16; exec "$@"', "-", MEMSCOPE]
    refused = call([*limited, *export, tmp_path, "--rank", "1", "--device", "npu"], status=2)
    assert f".{format}: cannot write it" in refused.stderr
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
