"""--max-size: the disk stays under the cap, and the answers stay the same."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

import pytest

from busy import assert_adds_up
from support import (
    MEMSCOPE,
    ROOT,
    TIMEOUT_S,
    Recording,
    call,
    memscope,
    record,
    started,
    wait_until,
    write,
)

CAP = 16 << 20
CAPPED = ("--max-size", "16MiB")

BURST = """
import ctypes, os, memscope
from kit import drop, make, note

ctypes.CDLL(os.environ["STAND_IN_C10"], ctypes.RTLD_GLOBAL)
library = ctypes.CDLL(os.environ["BURST"])
"""

TRAIN = f"""{BURST}
leaked, teeth = [], []
weights = make(1 << 20)
for step in range(1, 601):
    with memscope.label("forward"):
        library.burst(3000, 64)
    leaked.append(make(4096))  # @leak
    teeth.append(make(50000))
    if step % 37 == 0:
        while teeth:
            drop(teeth.pop())
    if step == 20:
        drop(make(1 << 26))  # @peak
        memscope.snapshot("after the peak")
    memscope.step()
"""


@pytest.fixture(scope="module", autouse=True)
def burst(tmp_path_factory):
    library = tmp_path_factory.mktemp("burst") / "burst.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/jobs/burst.c"], check=True
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BURST", str(library))
        yield


def disk_of(folder):
    """From one listing, so a file that goes meanwhile is left out, and none is counted twice."""
    sizes = {}
    with suppress(FileNotFoundError):
        for entry in list(os.scandir(folder)):
            with suppress(FileNotFoundError):
                sizes[entry.stat().st_ino] = entry.stat().st_size
    return sum(sizes.values())


@contextmanager
def staying_under_the_cap(folder):
    seen, done = [], Event()

    def look():
        while not done.wait(0.005):
            seen.append(disk_of(folder))

    watcher = Thread(target=look)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    assert CAP / 4 < max(*seen, disk_of(folder)) <= CAP


def steady(answer):
    """Without what differs between any two runs of a job."""
    if isinstance(answer, list):
        return list(map(steady, answer))
    if not isinstance(answer, dict):
        return answer
    varies = "pid", "tid", "addr", "_ns", "resident", "trace", "warnings", "detail_", "outside"
    varies += ("heap", "per_second")
    return {k: steady(v) for k, v in answer.items() if not any(part in k for part in varies)}


def live_blocks(run):
    lines = run.text("blocks", "--live", "--stacks", "--json").splitlines()
    return sorted(map(json.loads, lines), key=lambda block: block["id"])


def test_a_capped_run_gives_the_answers_of_a_whole_one(tmp_path):
    whole = record(tmp_path, TRAIN)
    whole = Recording(whole.path.rename(tmp_path / "whole"), whole.script)
    with staying_under_the_cap(tmp_path / "run"):
        capped = record(tmp_path, TRAIN, (*CAPPED, sys.executable))
    assert disk_of(whole.path) > CAP and whole.process["detail_from_step"] is None
    for command in "summary", "peak", "leaks", "oom":
        assert steady(capped.json(command)) == steady(whole.json(command))
    assert steady(live_blocks(capped)) == steady(live_blocks(whole))
    assert capped.process["complete"] and capped.process["pools"][0]["allocs"] == 600 * 3002 + 2
    assert capped.json("peak")["peaks"][0]["step"] == 20
    (leak,) = capped.json("leaks")["leaks"]
    assert leak["bytes_per_step"] == 4096

    first = capped.process["detail_from_step"]
    assert 20 < first < 600
    assert f"full detail starts in step {first}," in capped.text("blocks", "--min-size", "1MiB")
    memscope("check", capped.path, "--max-peak", "1GiB")
    assert {file.stat().st_mode & 0o777 for file in capped.path.glob("*.mstrace*")} == {0o600}


def test_record_caps_a_window_and_the_children_that_it_forks(tmp_path):
    source = """
import ctypes, os, memscope, pytest, torch

with pytest.raises(memscope.Error, match="16MiB or more"):
    memscope.record("small", max_size=1000).__enter__()
with memscope.record("run", max_size="16 MiB"):
    kept = torch.ones(1000)
    child = os.fork()
    ctypes.CDLL("./pool.so").churn(2000000)
    if not child:
        os._exit(0)
    os.waitpid(child, 0)
"""
    pool = """
        #include <memscope.h>
        void churn(int count) {
            static memscope_pool pool = MEMSCOPE_POOL("own", "cpu");
            for (memscope_connect(&pool); count--; memscope_free(&pool, 64))
                memscope_alloc(&pool, 64, 1 + count % 1000);
        }
    """
    flags = ["-shared", "-fPIC", f"-I{ROOT / 'include'}", "-o", tmp_path / "pool.so"]
    call(["cc", *flags, write(tmp_path / "pool.c", pool)])
    call([sys.executable, write(tmp_path / "job.py", source)], cwd=tmp_path)
    parent, child = Recording(tmp_path / "run").processes
    for process in parent, child:
        assert process["complete"] and process["detail_from_step"]
        assert process["pools"][-1]["allocs"] == 2000000
        files = (tmp_path / "run").glob(Path(process["trace"]).name + "*")
        assert sum(file.stat().st_size for file in files) <= CAP
    assert parent["pools"][0]["live_bytes_at_end"] == 4000


@pytest.mark.slow
def test_recording_stops_when_the_live_blocks_outgrow_the_cap(tmp_path):
    source = f"{BURST}library.hoard(4000000)\nnote(finished=True)"
    with staying_under_the_cap(tmp_path / "run"):
        run = record(tmp_path, source, (*CAPPED, sys.executable))
    process = run.process
    assert run.notes["finished"] and not process["complete"] and not process["damaged_bytes"]
    assert process["pools"][0]["allocs"] + process["lost_events"] == 4000000
    assert "no longer fit in the trace's size limit; raise --max-size" in run.text("summary")


@pytest.mark.parametrize("size", ["15MiB", "0", "lots"])
def test_a_wrong_cap_is_refused(tmp_path, size):
    assert size in memscope("run", "--max-size", size, "true", cwd=tmp_path, status=2).stderr
    assert not os.listdir(tmp_path)


def helpers_of(folder):
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            words = (entry / "cmdline").read_bytes().split(b"\0")
            if words[0] == b"memscope-fold" and words[1].startswith(bytes(folder) + b"/"):
                yield int(entry.name)


def test_readers_and_kills_in_the_middle_of_folds(tmp_path, busy):
    folder, dice, counts, kills = tmp_path / "run", random.Random(1), [0], 0
    command = [MEMSCOPE, "run", "-q", "-o", folder, *CAPPED, busy, 4, 1500000]
    with staying_under_the_cap(folder), started(command) as job:
        wait_until(lambda: list(helpers_of(folder)))
        while counts[-1] < 6000001:
            process = Recording(folder).process
            assert_adds_up(process)
            counts.append(sum(pool["allocs"] for pool in process["pools"]))
            for pid in helpers_of(folder) if kills < 8 and dice.random() < 0.5 else ():
                os.kill(pid, signal.SIGKILL)
                kills += 1
        assert job.stdout.readline() == "ready\n"
        # The thread that sleeps has let go of the part that it wrote to.
        assert "(deleted)" not in "".join(
            line for line in Path(f"/proc/{process['pid']}/maps").open() if str(folder) in line
        )
        assert job.communicate("", TIMEOUT_S)[1] == "" and job.returncode == 0
    assert kills and counts == sorted(counts)
    process = Recording(folder).process
    assert process["complete"] and process["steps"] == 300
    assert [pool["unmatched_frees"] for pool in process["pools"]] == [0] * 5
    assert sum(pool["live_blocks_at_end"] for pool in process["pools"]) == 61
    wait_until(lambda: not list(helpers_of(folder)))


def assert_stopped_unfolded(folder, events):
    process = Recording(folder).process
    assert "could not shrink it" in process["stopped"] and not process["damaged_bytes"]
    recorded = sum(pool["allocs"] + pool["frees"] for pool in process["pools"])
    assert recorded + process["lost_events"] == events


@pytest.mark.slow
def test_the_job_goes_on_though_folding_hangs(tmp_path, busy):
    folder = tmp_path / "run"
    with started([MEMSCOPE, "run", "-q", "-o", folder, *CAPPED, busy, 2, 4000000]) as job:
        (helper,) = wait_until(lambda: list(helpers_of(folder)))
        os.kill(helper, signal.SIGSTOP)
        assert job.communicate("", TIMEOUT_S) == ("ready\n", "") and job.returncode == 0
    assert disk_of(folder) <= CAP
    assert_stopped_unfolded(folder, 2 * 8000001 - 61)


def test_the_job_goes_on_without_the_folding_program(tmp_path, busy):
    import memscope as package

    recorder = shutil.copy(Path(package.__file__).with_name("libmemscope_recorder.so"), tmp_path)
    (tmp_path / "run").mkdir()
    env = {"LD_PRELOAD": recorder, "MEMSCOPE_RUN": str(tmp_path / "run")}
    with staying_under_the_cap(tmp_path / "run"):
        call([busy, 2, 1000000], env=env | {"MEMSCOPE_MAX_SIZE": str(CAP)})
    assert_stopped_unfolded(tmp_path / "run", 2 * 2000001 - 61)


@pytest.mark.slow
def test_the_recorders_memory_stays_flat():
    sizes = "--events", 200000, "--rounds", 10000, "--padding", 1000  # 20 MB of names
    call([sys.executable, ROOT / "bench/footprint.py", *sizes])


def test_lines_keep_their_names_after_the_recorder_has_forgotten_some(tmp_path):
    source = """
        from kit import make
        from memscope import _core

        def generate(number):
            exec(compile(f"make({number})", f"<{number:3000}>", "exec"))

        for number in range(1, 2001):
            generate(number)
            if number >= 1999:
                make(5000)  # @late
            if number == 1999:
                _core.open_window("window", False, None, None, False)
        _core.close_window()
    """
    run = record(tmp_path, source)
    window = Recording(tmp_path / "window", run.script)
    for trace, first, late in (run, 1, 2), (window, 2000, 1):
        files = [block["origin"]["file"] for block in trace.blocks if block["size"] < 5000]
        assert files == [f"<{number:3000}>" for number in range(first, 2001)]
        assert len(trace.at("late")) == late and trace.process["complete"]
