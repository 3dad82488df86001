"""A trace outlives whatever befalls the job, and the job whatever befalls the trace."""

import os
import random
import shutil
import signal
import struct
import sys
import time

import pytest

from busy import assert_adds_up
from support import MEMSCOPE, Recording, call, notes_in, record, sizes, started, wait_until, write

ALLOCATE = """
import ctypes, os, resource, signal, sys
from kit import drop, make, note

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

def allocate(count=20000):
    for size in range(1, count + 1):
        drop(make(size))
"""
EVERY_SIZE = list(range(1, 20001))


@pytest.mark.parametrize(
    ("ending", "status", "ended"),
    [
        ("os.killpg(0, signal.SIGKILL)", -signal.SIGKILL, "killed"),
        ("os.kill(os.getpid(), signal.SIGKILL)", 128 + signal.SIGKILL, "killed"),
        ("ctypes.string_at(0)", 128 + signal.SIGSEGV, "killed"),
        ("os.abort()", 128 + signal.SIGABRT, "killed"),
        ("os._exit(3)", 3, "exit"),
        ("raise KeyError", 1, "exit"),
    ],
)
def test_every_event_up_to_the_last_is_readable(tmp_path, ending, status, ended):
    run = record(tmp_path, f"{ALLOCATE}allocate()\n{ending}", status=status)
    assert sizes(run.blocks) == EVERY_SIZE
    assert run.blocks[-1]["free_ns"] and run.blocks[-1]["site"]["function"] == "allocate"
    process = run.process
    assert (process["ended"], process["complete"]) == (ended, ended == "exit")
    assert (process["lost_events"], process["damaged_bytes"]) == (0, 0)


KILLS = int(os.environ.get("MEMSCOPE_TEST_KILLS", 200))


@pytest.mark.parametrize("folding", [False, True])
def test_a_busy_job_killed_at_any_moment_has_all_that_it_completed(tmp_path, busy, folding):
    dice, progress, folder = random.Random(1), tmp_path / "progress", tmp_path / "run"
    command = [MEMSCOPE, "run", "-q", "-o", folder, "--max-size", "16MiB", busy, 4, 10**9, progress]
    for _ in range(KILLS // 40 if folding else KILLS):
        progress.write_bytes(bytes(4096))
        with started(command) as job:
            wait_until(
                lambda: any(folder.glob("*.checkpoint") if folding else progress.read_bytes())
            )
            time.sleep(dice.uniform(0, 0.3 if folding else 0.01))
            os.killpg(job.pid, signal.SIGKILL)
            job.communicate()  # its pipes close when the last thread has gone
        process = Recording(folder).process
        assert_adds_up(process)
        recorded = {pool["layer"]: pool["allocs"] for pool in process["pools"]}
        for thread in range(4):
            (completed,) = struct.unpack_from("Q", progress.read_bytes(), 64 * thread)
            assert recorded.get(f"busy-{thread}", 0) - completed in (0, 1)
        assert not any(pool["unmatched_frees"] for pool in process["pools"])
        assert {file.stat().st_mode & 0o777 for file in folder.glob("*.mstrace*")} == {0o600}
        shutil.rmtree(folder)


def assert_stopped(run, advice):
    """For a run without the heap, whose samples would count among the lost events."""
    process = run.process
    (pool,) = process["pools"]
    assert run.notes["finished"]
    assert (process["ended"], process["complete"]) == ("exit", False)
    assert 0 < pool["allocs"] < 100000
    assert pool["allocs"] + pool["frees"] + process["lost_events"] == 200000
    assert advice in run.text("summary") and advice in run.result.stderr


def test_a_file_size_limit_stops_only_the_recording(tmp_path):
    source = f"""{ALLOCATE}
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (100000, 100000))
allocate(100000)
note(finished=True)
"""
    assert_stopped(record(tmp_path, source), "ulimit -f")


def test_a_file_size_limit_of_nothing(tmp_path):
    source = f"{ALLOCATE}resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\nallocate()"
    run = record(tmp_path, source)
    assert not run.process["complete"]
    assert "file-size limit" in run.result.stderr


def test_a_full_disk_stops_only_the_recording(tmp_path):
    (tmp_path / "disk").mkdir()
    mount = "mount -t tmpfs -o size=128k none disk"
    shell = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]  # the mount ends with the shell
    if not shutil.which("unshare") or call([*shell, mount], cwd=tmp_path, status=None).returncode:
        pytest.skip("cannot mount a small tmpfs here")
    script = write(tmp_path / "job.py", f"{ALLOCATE}allocate(100000)\nnote(finished=True)")
    steps = f'{mount}; "$0" run -o disk/run "$1" job.py; cp -r disk/run run'
    result = call([*shell, steps, MEMSCOPE, sys.executable], cwd=tmp_path)
    assert_stopped(Recording(tmp_path / "run", script, result), "free space on its disk")


def test_closerange_and_chdir_harm_nothing(tmp_path):
    source = f"""{ALLOCATE}
make(1)
os.closerange(3, 1024)
own = [open(f"own{{i}}", "w") for i in range(8)]
os.mkdir("elsewhere")
os.chdir("elsewhere")
allocate()
"""
    run = record(tmp_path, source)
    assert sizes(run.blocks) == [1, *EVERY_SIZE] and run.process["complete"]
    assert [file.stat().st_size for file in tmp_path.glob("own*")] == [0] * 8
    assert not os.listdir(tmp_path / "elsewhere")


def test_the_job_outlives_the_removal_of_its_run(tmp_path):
    source = f"{ALLOCATE}make(1)\nos.system('rm -r run')\nallocate()\nnote(finished=True)"
    assert record(tmp_path, source).notes["finished"]


def test_a_running_job_can_be_read(tmp_path):
    script = write(tmp_path / "job.py", f"{ALLOCATE}allocate()\nnote(pid=os.getpid())\ninput()")
    with started([MEMSCOPE, "run", "-o", tmp_path / "run", sys.executable, script]) as job:
        pid = notes_in(job.stdout.readline())["pid"]
        run = Recording(tmp_path / "run")
        assert (run.process["pid"], run.process["ended"]) == (pid, "running")
        assert sizes(run.blocks) == EVERY_SIZE
        job.communicate("\n")
    assert Recording(tmp_path / "run").process["complete"]


@pytest.mark.parametrize("harm", ["cut short", "damaged"])
def test_a_harmed_trace_gives_what_is_intact_and_says_what_is_missing(tmp_path, harm):
    (trace,) = record(tmp_path, f"{ALLOCATE}allocate()").path.glob("*.mstrace")
    data = trace.read_bytes()
    middle = len(data) // 2
    trace.write_bytes(data[:middle] + (b"\xa5" * 64 + data[middle + 64 :]) * (harm == "damaged"))
    run = Recording(trace)
    assert run.process["damaged_bytes"] and not run.process["complete"]
    assert harm in run.text("summary")
    assert sizes(run.blocks)[:5000] == EVERY_SIZE[:5000]
    assert set(sizes(run.blocks)) < set(EVERY_SIZE)
    assert (20000 in sizes(run.blocks)) == (harm == "damaged")


def test_daemon_threads_in_module_calls_at_exit(tmp_path):
    source = """
        import threading, torch

        def serve():
            while True:
                model(torch.ones(4))
                served.set()

        model, served = torch.nn.Identity(), threading.Event()
        threading.Thread(target=serve, daemon=True).start()
        served.wait()
    """
    # PyTorch itself may abort when the interpreter ends a thread that is inside an operator.
    run = record(tmp_path, source, status=None)
    assert run.result.returncode in (0, 128 + signal.SIGABRT)
    assert run.process["steps"] and not run.process["damaged_bytes"]
