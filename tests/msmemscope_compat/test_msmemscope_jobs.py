"""Two-rank jobs under `msmemscope`, by the command and by the API, read with pandas and sqlite3."""

import re
import stat
import sys
from types import SimpleNamespace

import pandas
import pytest

from msmemscope_support import (
    MSMEMSCOPE,
    Home,
    check_invariants,
    having,
    of_size,
    read_dump,
    with_api_env,
)
from support import ROOT, call, line_of, notes_in, torchrun

JOBS = ROOT / "tests/jobs"
MIB = 1 << 20


def run(folder, mode, form, command, **options):
    result = call(command, cwd=folder, **options)
    notes, output = notes_in(result.stdout), folder / "out"
    paths = [p for p in output.rglob("*") if re.match(r"memscope_dump_\d{1,20}\.", p.name)]
    assert {path.suffix for path in paths} == {f".{form}"}
    return SimpleNamespace(
        mode=mode,
        result=result,
        output=output,
        dumps={path: read_dump(path) for path in paths},
        homes=[Home(output, notes[f"rank{rank}"]["pid"]) for rank in range(2)],
        kept=notes["rank1"]["kept"],
    )


@pytest.fixture(
    scope="module",
    params=[
        "cli-csv",
        pytest.param("cli-db", marks=pytest.mark.slow),
        pytest.param("api-csv", marks=pytest.mark.slow),
        "api-db",
    ],
)
def npu(request, cann, folders):
    mode, form = request.param.split("-")
    job = [sys.executable, JOBS / "two_ranks_npu.py", mode, form]
    options = ["--device=npu,cpu", "--level=0,1", "--call-stack=c:5,python:5", "--output=out"]
    command = [MSMEMSCOPE, *job, *options, f"--data-format={form}"]
    return run(
        folders(), mode, form, command if mode == "cli" else with_api_env(*job), env=cann.env
    )


def test_the_tree(npu):
    devices = sorted(path.parts[-3] for path in npu.dumps)
    assert devices == ["device_0", "device_0", "device_1", "device_cpu", "device_cpu"]
    for path in npu.dumps:
        assert path.parent.name == "dump" and path.parents[2] in [h.path for h in npu.homes]
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert {stat.S_IMODE(folder.stat().st_mode) for folder in path.parents[:4]} == {0o750}
    assert not list(npu.output.rglob(".*"))
    assert [home.config["collectMode"] for home in npu.homes] == [npu.mode == "api"] * 2


def test_the_counts_of_its_own_test(npu):
    rows = pandas.concat(npu.dumps.values())
    system = {"cli": ["ACL_INIT", "ACL_FINI"], "api": ["ACL_INIT", "START_TRACE", "STOP_TRACE"]}
    for dump in npu.dumps.values():
        assert list(having(dump, "SYSTEM")["Event Type"]) == system[npu.mode]
    marks = having(rows, "MSTX")["Event Type"].value_counts().to_dict()
    assert marks == {"Range_start": 100, "Range_end": 98, "Mark": 4}
    assert list(having(rows, "KERNEL_LAUNCH")["Name"]) == ["MatMul"] * 100
    assert sum(having(rows, kind="ATEN_END")["Name"] == "torch._ops.aten.sum.default") == 100
    assert len(having(rows, kind="HOST_PINNED")) == 4
    assert len(of_size(having(rows, "MALLOC", "HAL"), MIB)) >= 2
    assert len(of_size(having(rows, "MALLOC", "HOST"), 12)) == 100


def test_its_invariants(npu):
    assert sum(check_invariants(dump) for dump in npu.dumps.values()) > 200
    weights = of_size(having(npu.homes[0].dump(0), "MALLOC", "PTA"), 12 * MIB + 512)
    assert [attr.get("shadow") for attr in weights["attr"]] == [{"api": "true"}.get(npu.mode)]


def test_stacks_have_the_depth_asked_for(npu):
    row = of_size(having(npu.homes[1].dump(1), "MALLOC", "PTA"), MIB // 2 + 512).iloc[0]
    assert re.match(r'"?.*two_ranks_npu.py\(\d+\): run\n', row["Call Stack(Python)"])
    assert 0 < row["Call Stack(C)"].count("\n") <= 5 and "libtorch_npu" in row["Call Stack(C)"]


def test_the_leak_lines(npu):
    lines = [line for line in npu.result.stdout.splitlines() if re.search("Mb.s.|ERROR", line)]
    assert lines == [
        "====== ERROR: Detected memory leaks on device 1 ======",
        *(
            f"Direct Pytorch Caching memory pool leak of 0.500488 Mb(s) at {address:#x} "
            f"in kernel_{step} at step {step}."
            for address, step in zip(npu.kept[1:], (10, 20), strict=True)
        ),
        "====== SUMMARY: 1.000977 Mb(s) leaked in 2 allocation(s) ======",
    ]


def test_the_logs(npu):
    healthy, leaking = (home.log for home in npu.homes)
    advice = "Please check if there is leaks in Pytorch Caching memory pool."
    assert (healthy.count(advice), leaking.count(advice)) == (0, (49 - 10) + (49 - 20))
    assert (healthy.count("------leaks"), leaking.count("------leaks")) == (0, 2)
    assert (leaking.count("mstxMarkA"), leaking.count("step start")) == (2, 50)
    assert ("Leak memory in Malloc operator" in healthy) == (npu.mode == "cli")
    for line in leaking.splitlines():
        assert re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d \[[A-Z]+\] \[\w+\.c:\d+\] ", line)


@pytest.fixture(scope="module", params=["cli-csv", "api-db"])
def cpu(request, folders):
    mode, form = request.param.split("-")
    options = [
        "--device=cpu",
        "--events=alloc,free,launch,access",
        "--analysis=leaks,decompose,inefficient",
        "--call-stack=python",
        "-oout",
    ]
    job = JOBS / "two_ranks_cpu.py", mode, form
    command = [MSMEMSCOPE, *options, *torchrun(*job)] if mode == "cli" else [sys.executable, *job]
    return run(folders(), mode, form, command, env={"GLOO_SOCKET_IFNAME": "lo"})


@pytest.mark.slow
def test_each_cpu_rank_has_one_dump(cpu):
    assert sorted(path.parents[2] for path in cpu.dumps) == sorted(h.path for h in cpu.homes)
    window = {"cli": ([], []), "api": (["START_TRACE"], ["STOP_TRACE"])}[cpu.mode]
    for dump in cpu.dumps.values():
        assert check_invariants(dump, ["HOST"], "total") > 50
        assert list(having(dump, "SYSTEM")["Event Type"]) == [*window[0], *["STEP"] * 6, *window[1]]
        assert set(dump["Event"]) == {"MALLOC", "FREE", "ACCESS", "OP_LAUNCH", "SYSTEM"}


@pytest.mark.slow
def test_cpu_tensors_leak(cpu):
    found = re.findall(
        r"leak of 1.000000 Mb\(s\) at (\w+) in kernel_0 at step (\d)", cpu.result.stdout
    )
    assert found == [(hex(cpu.kept[step - 1]), str(step)) for step in (2, 3, 4, 5)]
    # DDP makes its bucket anew in step 2, and by this rule that is a leak on both ranks.
    assert re.findall(r"leaked in (\d+) allocation", cpu.result.stdout).count("1") == 1
    assert cpu.result.stdout.count(f"leak of {38 * 41 * 4 / MIB:f} Mb(s)") == 2
    assert cpu.result.stdout.count("Gap Analysis of Device cpu") == 2
    job = JOBS / "two_ranks_cpu.py"
    stacks = of_size(having(cpu.homes[1].dump("cpu"), "MALLOC"), MIB)["Call Stack(Python)"]
    assert [s.strip('"') for s in stacks] == [f"{job}({line_of(job, 'kept')}): <module>\n"] * 6


@pytest.mark.slow
def test_cpu_tensors_are_decomposed_and_judged(cpu):
    blocks = having(cpu.homes[0].dump("cpu"), "MALLOC")
    owners = {attr["owner"] for attr in of_size(blocks, 37 * 41 * 4)["attr"]}
    for role in ("weight", "gradient", "optimizer_state"):
        assert any(role in owner.split("@") for owner in owners), owners
    assert any("inefficient_type" in attr for attr in blocks["attr"])
