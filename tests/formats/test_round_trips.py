"""An export, imported again, gives the same counts and peaks."""

import json
import pickle
import re
import sys

import pytest

import memscope as api
from foreign import ODD, figures, sample_dump, sample_profile, sample_snapshot, shared
from support import Recording, memscope, record

JOB = f"""
import torch, memscope

def grow():
    with memscope.label('=a,"b",c:漢字'):
        kept.append(torch.ones(1000))

grow.__code__ = grow.__code__.replace(co_name='=f,"漢"', co_filename={ODD + ".py"!r})
model, kept = torch.nn.Linear(64, 64), []
optimizer = torch.optim.Adam(model.parameters())
for _ in range(24):
    grow()
    model(torch.ones(500, 64)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
memscope.snapshot({ODD!r})
"""
FORMATS = "csv", "db", "snapshot"
REAL = ["dumps/leaks.csv", "dumps/memscope_dump_20250428113810.csv"]
REAL += [f"snapshots/{name}.pickle" for name in ("cuda_transformer_window", "npu_expandable")]


@pytest.fixture(scope="module")
def run(folders):
    return record(folders(), JOB, ["--events", "access", sys.executable])


def again(run, format, folder):
    memscope("export", run.path, "--to", format, "-o", folder / format)
    return Recording(folder / format)


def totals(run, format):
    """A snapshot has only tensors, of one kind of device, and no free that matches nothing."""
    pools = [pool for process in run.processes for pool in process["pools"]]
    if format != "snapshot":
        return sorted((pool["layer"], figures(pool)) for pool in pools)
    tensors = [pool for pool in pools if pool["layer"] == "tensor"]
    shown = [pool for pool in tensors if pool["device"] != "cpu"] or tensors
    return sorted([p["allocs"], p["frees"] - p["unmatched_frees"], *figures(p)[3:]] for p in shown)


@pytest.mark.parametrize("format", FORMATS)
def test_a_recording(run, format, tmp_path):
    back = again(run, format, tmp_path)
    assert totals(back, format) == totals(run, format)
    assert [(b["size"], b["site"]) for b in back.blocks] == [
        (b["size"], b["site"]) for b in run.blocks
    ]
    (leak,) = back.json("leaks")["leaks"]
    assert leak["site"]["file"].endswith(f"{ODD}.py")
    assert (leak["site"]["function"], leak["bytes_per_step"]) == ('=f,"漢"', 4000)
    if format != "snapshot":
        assert back.process["steps"] == 24
        assert [row["name"] for row in back.process["snapshots"]] == [ODD]
        assert [b["op"] for b in back.blocks] == [b["op"] for b in run.blocks]
        assert sum('@=a,"b",c:漢字' in block["owner"] for block in back.blocks) == 24


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["dump", "snapshot", "profile", *REAL])
def test_an_imported_file(name, format, tmp_path):
    first = Recording(shared(name) if name in REAL else tmp_path / "input")
    if name == "dump":
        sample_dump().csv(first.path)
    elif name == "snapshot":
        first.path.write_bytes(pickle.dumps(sample_snapshot()))
    elif name == "profile":
        first.path.write_text(json.dumps(sample_profile()))
    back = again(first, format, tmp_path)
    assert totals(back, format) == totals(first, format)
    if (name, format) != ("dump", "snapshot"):  # that failure is the driver's
        assert len(back.json("oom")["failures"]) == len(first.json("oom")["failures"])
    if name == "dump":
        assert "npu:0" in [pool["device"] for pool in back.process["pools"]]
        assert format == "snapshot" or ODD in [e.name for e in api.open(back.path).events()]
    if name == "snapshot":
        reserved = [run.process["pools"][0]["peak_reserved_bytes"] for run in (first, back)]
        assert reserved[0] == reserved[1]


def test_the_beginning_and_end_of_cann_are_kept(tmp_path):
    dump = sample_dump()
    dump.system("ACL_INIT")
    dump.system("ACL_FINI")
    back = again(Recording(dump.csv(tmp_path / "input")), "csv", tmp_path)
    for path in back.path.rglob("memscope_dump_*"):
        assert re.findall(",SYSTEM,(ACL_.*?),", path.read_text()) == ["ACL_INIT", "ACL_FINI"]
    assert [event.name for event in api.open(back.path).events()].count("aclInit") == 1
