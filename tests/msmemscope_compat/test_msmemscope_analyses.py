"""msMemScope's rules for steps, leaks and gaps, on jobs whose answers are plain to see."""

import re
import sys

import pytest

from msmemscope_support import MSMEMSCOPE, Home, having, msmemscope, of_size, with_api_env
from support import call, notes_in, write

MIB = 1 << 20
POOL = "Pytorch Caching memory pool"

# Sizes are in MiB. The stand-in adds 32 bytes to a request, as torch_npu does.
STEPS = """
    import ctypes, kit, npu
    def alloc(size):
        return npu.alloc(int(size * 2**20) - 32)
    npu.start(0)
    alloc(0.5)
    with npu.step():                        # 1: never judged
        alloc(0.5)
    with npu.step():                        # 2: from 1 to 1.5
        npu.launch("a")
        npu.free(alloc(0.5))
    with npu.step():                        # 3: from 1.5 to 2; a nested range does not end it
        npu.range_end(npu.range_start("forward"))
        late = alloc(0.5)
        npu.free(alloc(0.5))
    between = alloc(0.5)                    # still of step 3
    with npu.step():                        # 4: no event
        npu.launch("b")
    with npu.step():                        # 5: shrinks, from 1.5 to 1
        npu.free(late)
        npu.free(between)
    npu.driver_free(npu.driver_alloc(4096))
    kit.note(late=late, between=between, driver=npu.driver_alloc(4096), pinned=npu.pinned_alloc(99))
"""


def run_steps(folder, cann, *options, env=None):
    job = write(folder / "job.py", STEPS)
    result = msmemscope(
        "-oo", *options, sys.executable, job, cwd=folder, env=cann.env | (env or {})
    )
    return result.stdout.splitlines()[1:], notes_in(result.stdout), Home(folder / "o")


def test_the_report_at_exit(tmp_path, cann):
    lines, notes, _ = run_steps(tmp_path, cann)
    assert lines == [
        "====== ERROR: Detected memory leaks on device 0 ======",
        f"Direct {POOL} leak of 0.500000 Mb(s) at {notes['late']:#x} in kernel_1 at step 3.",
        f"Direct {POOL} leak of 0.500000 Mb(s) at {notes['between']:#x} in kernel_1 at step 3.",
        "====== SUMMARY: 1.000000 Mb(s) leaked in 2 allocation(s) ======",
        f"======= {POOL} Gap Analysis of Device 0 =======",
        f"\t{'MinAlloc/MaxAlloc(%)':25}{'MinAllocMem(MB)':25}{'StepId':25}",
        f"MinGap\t{'66.6667':25}{'1.0000':25}{'2':25}",  # step 5 ties with it
        f"MaxGap\t{'75.0000':25}{'1.5000':25}{'3':25}",
    ]


def test_the_log(tmp_path, cann):
    _, notes, home = run_steps(tmp_path, cann, "--device=npu,cpu")
    growth = re.findall(rf"------(No leaks|leaks) \({POOL}\)------ step (\d)", home.log)
    assert growth == [("No leaks", "2"), ("leaks", "3"), ("No leaks", "4"), ("leaks", "5")]
    old = re.findall(rf"\[WARN\].* (0x\w+) .* (\d) steps. Please check .* in {POOL}\.", home.log)
    assert sorted(old) == sorted((hex(notes[name]), "1") for name in ("late", "between"))
    at_exit = re.findall(r"Leak memory in Malloc operator.* (0x\w+)", home.log)
    assert {hex(notes["driver"]), hex(notes["pinned"])} < set(at_exit)
    ends = having(home.dump(0), "FREE", "HAL")["attr"]  # the pool's segments are among them
    kept = {int(attr["addr"], 16) for attr in ends if "shadow" in attr} | {notes["pinned"]}
    assert sorted(at_exit) == sorted(map(hex, kept))


def test_the_log_level(tmp_path, cann):
    home = run_steps(tmp_path, cann, "--log-level=warning")[2]
    assert "[WARN]" in home.log and "[INFO]" not in home.log


@pytest.mark.parametrize(
    "option, is_judged",
    [
        ("--analysis=oom", True),
        ("--analysis=decompose", False),
        ("--analysis=none", False),
        ("--steps=3", False),
        ("--collect-mode=deferred", False),
        ("--device=npu:0", False),
        ("--device=npu:5", True),
    ],
)
def test_when_it_runs(tmp_path, cann, option, is_judged):
    lines, _, home = run_steps(tmp_path, cann, option, env={"ASCEND_RT_VISIBLE_DEVICES": "5"})
    assert lines[:1] == ["====== ERROR: Detected memory leaks on device 5 ======"] * is_judged
    assert ("Leak memory in Malloc operator" in home.log) == is_judged


@pytest.mark.parametrize("steps, kernels", [("2", ["a"]), ("1,4", ["b"]), ("4,2", ["a", "b"])])
def test_chosen_steps(tmp_path, cann, steps, kernels):
    rows = run_steps(tmp_path, cann, f"--steps={steps}", "--level=kernel")[2].dump(0)
    assert list(having(rows, "KERNEL_LAUNCH")["Name"]) == kernels


def test_no_step_gives_zeros(tmp_path, cann):
    job = write(tmp_path / "job.py", "import npu; npu.start(0); npu.alloc(1)")
    lines = msmemscope(sys.executable, job, cwd=tmp_path, env=cann.env).stdout.splitlines()
    assert [line.split() for line in lines[2:]] == [
        [name, "0.0000", "0.0000", "0"] for name in ("MinGap", "MaxGap")
    ]


def test_other_pools_have_their_names(tmp_path, cann):
    output = msmemscope(cann.job, cwd=tmp_path, env=cann.env).stdout
    titles = re.findall(r"======= (.*) Gap Analysis of Device (\d) =======", output)
    pools = [POOL, "ATB memory pool", "Mindspore memory pool"]
    assert sorted(titles) == sorted((pool, device) for pool in pools for device in "01")


CALLS = """
    import os, kit, msmemscope, npu
    npu.start(0)
    msmemscope.step()                       # not recording
    msmemscope.config(device="npu", output_path="o")
    npu.alloc(1000)
    msmemscope.start()
    msmemscope.step()
    kit.note(kept=npu.alloc(2**20 - 32), pid=os.getpid())
    with npu.step():
        msmemscope.step()
    msmemscope.stop()
    npu.alloc(2000)                         # no leak: its step is not known
    msmemscope.step()
    msmemscope.start()
    msmemscope.step()
    msmemscope.step()
    msmemscope.take_snapshot(1, "other card")
    msmemscope.take_snapshot((0, 1), "this card")
"""


@pytest.mark.parametrize("launcher", [with_api_env(), [MSMEMSCOPE, "-oo"]], ids=["api", "both"])
def test_steps_by_calls_without_pytorch(tmp_path, cann, launcher):
    job = write(tmp_path / "job.py", CALLS + '    assert "torch" not in os.sys.modules')
    result = call([*launcher, sys.executable, job], cwd=tmp_path, env=cann.env)
    notes = notes_in(result.stdout)
    home = Home(tmp_path / "o", notes["pid"])
    assert re.findall(r"leak of (\S+) Mb.s. at (\w+) .* step (\d)", result.stdout) == [
        ("1.000000", hex(notes["kept"]), "2")
    ]
    assert home.log.count("[ERROR]") == 1 and "Malloc operator" not in home.log
    rows = home.dump(0)
    assert list(having(rows, kind="STEP")["Name"]) == ["1", "2", "3", "4"]
    kinds = [kind for kind in having(rows, "SYSTEM")["Event Type"] if kind != "STEP"]
    assert kinds == ["ACL_INIT", "START_TRACE", "STOP_TRACE", "START_TRACE"]
    assert [a.get("shadow") for a in of_size(having(rows, "MALLOC"), 2048)["attr"]] == ["true"]
    (snapshot,) = having(rows, "SNAPSHOT").to_dict("records")
    assert snapshot["Name"] == "this card"
    assert int(snapshot["attr"]["allocated"]) == MIB + 1536 + 2048
    assert int(snapshot["attr"]["total"]) == 1024 * MIB


def test_a_failure_has_its_rows(tmp_path, cann):
    job = write(tmp_path / "job.py", "import npu; npu.start(0); npu.alloc(9); npu.alloc(2 << 30)")
    msmemscope("-oo", "--analysis=oom:1", sys.executable, job, cwd=tmp_path, env=cann.env)
    rows = Home(tmp_path / "o").dump(0)
    assert list(having(rows, "SNAPSHOT")["Name"]) == ["OOM_Snapshot"]
    kinds = ["OOM_TRIGGER", "OOM_RECENT_ALLOC", "OOM_TOP_ALLOC"]
    assert list(having(rows, "OOM_DETAIL")["Event Type"]) == kinds


def test_the_sanitizer_gets_its_marks_and_the_dump_does_not(tmp_path, cann):
    """Over a mock of the few names of torch_npu that are used."""
    source = """
        import sys, kit, msmemscope, npu
        from unittest import mock
        module = sys.modules["torch_npu.npu"] = mock.Mock()
        sanitizer = sys.modules["torch_npu.npu._sanitizer"] = module._sanitizer
        sanitizer.npu_sanitizer.mode = sanitizer.SanitizerMode.STREAM
        sanitizer.npu_sanitizer.enabled = False
        module.current_stream().npu_stream = 7
        handle = sanitizer.npu_sanitizer.event_handler._handle_kernel_launch
        handle.return_value = ["a race"]
        msmemscope.enable_npu_sanitizer()
        npu.start(0)
        npu.mark("sanitizer-op: name=fused;read=x:0x10:4,y:32:4;write=z:32:4")
        npu.mark("sanitizer-op: read=x")
        npu.mark("plain")
        sanitizer.enable_npu_sanitizer.assert_called_once()
        handle.assert_called_once_with(7, {16}, {32}, set(), "fused", {16: ["x"], 32: ["y", "z"]})
    """
    job = write(tmp_path / "job.py", source)
    result = msmemscope("-oo", sys.executable, job, cwd=tmp_path, env=cann.env)
    assert "a race" in result.stderr and "'sanitizer-op: read=x' is ignored" in result.stderr
    assert list(having(Home(tmp_path / "o").dump(0), "MSTX")["Name"]) == ["plain"]
