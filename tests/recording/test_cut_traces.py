"""Shortening a live trace stops only the recording, and the job's own SIGBUS is still the job's."""

import os
import signal
import sys

import pytest

from support import ROOT, Recording, call, memscope, notes_in, record, write

JOB = """
import ctypes, faulthandler, glob, mmap, os, resource, signal, subprocess, threading
from kit import drop, make, note, scene
import memscope

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
handlers = ctypes.CDLL(os.environ["HANDLERS"])

def allocate(count=1000):
    for size in range(1, count + 1):
        drop(make(size))

def cut(size=0, suffix=".mstrace"):
    for path in glob.glob(f"run/*-{os.getpid()}-0{suffix}"):
        os.truncate(path, size)

def survive_a_cut():
    allocate()
    cut()
    allocate()
    memscope.step()
    os.write(1, b"survived\\n")

def fault():
    with open(f"own{os.getpid()}", "w+b") as file:
        file.truncate(4096)
        pages = mmap.mmap(file.fileno(), 4096)
        file.truncate(0)
        pages[0] = 1
"""

TENSORS = "make, drop = torch.empty, id\n"

ACTIONS = {
    "default": "pass",
    "ignored": "signal.signal(signal.SIGBUS, signal.SIG_IGN)",
    "faulthandler": "faulthandler.enable()",
    "faulthandler_gone": "faulthandler.enable(); faulthandler.disable()",
    "sigaction": "handlers.with_sigaction()",
    "signal": "handlers.with_signal()",
    "one_shot": "handlers.once()",
    "chained": "handlers.with_signal(); handlers.chained()",
    "after_vfork": "handlers.with_sigaction(); subprocess.run(['true'])",
    "blocked": "handlers.with_signal(); signal.pthread_sigmask(0, signal.valid_signals())",
}


@pytest.fixture(scope="module", autouse=True)
def handlers(tmp_path_factory):
    library = tmp_path_factory.mktemp("handlers") / "handlers.so"
    call(["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/jobs/bus_handlers.c"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HANDLERS", str(library))
        yield


def behaviour(result):
    statuses = {name: scene["status"] for name, scene in notes_in(result.stdout).items()}
    lines = [line for line in result.stdout.splitlines() if not line.startswith("note ")]
    return statuses, lines, result.stderr.count("Fatal Python error: Bus error")


@pytest.mark.parametrize("late", [False, True], ids=["run", "record"])
def test_the_jobs_own_bus_errors_go_as_without_memscope(tmp_path, late):
    scenes = "".join(
        f"@scene\ndef {name}_{when}_{how}():\n    {first}; {action}\n    survive_a_cut()\n"
        f"    handlers.describe()\n    {end}\n"
        for name, action in ACTIONS.items()
        for when, first in [("before", "pass"), ("after", "allocate(1)")]
        for how, end in [("fault", "fault()"), ("sent", "os.kill(os.getpid(), signal.SIGBUS)")]
    )
    plain = write(tmp_path / "plain.py", f"{JOB}allocate()\n{scenes}")
    expected = behaviour(call([sys.executable, plain], cwd=tmp_path))
    assert expected[1].count("survived") == 4 * len(ACTIONS) and expected[2] == 4
    assert set(expected[0].values()) == {0, signal.SIGBUS, 41 << 8, 42 << 8}
    if late:
        window = "window = memscope.record('run')\nwindow.__enter__()\n"
        script = write(tmp_path / "job.py", f"import torch{JOB}{window}{TENSORS}{scenes}")
        result = call([sys.executable, script], cwd=tmp_path)
    else:
        result = memscope("run", "-q", "-o", "run", sys.executable, plain, cwd=tmp_path)
    assert behaviour(result) == expected
    traces = list((tmp_path / "run").glob("*.mstrace"))
    assert sum(not trace.stat().st_size for trace in traces) == 4 * len(ACTIONS)


def test_a_thread_that_is_born_with_all_signals_blocked(tmp_path):
    source = f"""{JOB}
def work():
    survive_a_cut()
    note(blocked=signal.SIGBUS in signal.pthread_sigmask(signal.SIG_BLOCK, []))

signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
threading.Thread(target=work).start()
"""
    assert record(tmp_path, source).notes["blocked"]


@pytest.mark.parametrize(
    ("size", "suffix", "count"),
    [
        *((size, ".mstrace", 20000) for size in (0, 100, 4096, 30000)),
        (0, ".mstrace", 500000),
        (0, ".mstrace.*", 200000),
        (8192, ".mstrace.*", 200000),
    ],
)
def test_a_shortened_trace_is_incomplete_and_does_not_grow_again(tmp_path, size, suffix, count):
    source = f"""{JOB}
allocate({count})
cut({size}, "{suffix}")
note(cut=glob.glob("run/*{suffix}"))
allocate(100000)
"""
    run = record(tmp_path, source, ("--max-size", "16MiB", sys.executable))
    assert {os.path.getsize(tmp_path / path) for path in run.notes["cut"]} == {size}
    assert not Recording(run.path).process["complete"]
    assert memscope("check", run.path, "--max-peak", "1GiB", status=None).returncode
