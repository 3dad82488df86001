"""`make test-attach`: many attachments to a busy job, on each CPython.

The job uses PyTorch on the tests' own interpreter. For the others, only the extension module is
compiled, and the job is given its package by `attach`.
"""

import itertools
import json
import os
import random
import shutil
import signal
import sys
from pathlib import Path

import pytest

from attaching import (
    busy_command,
    digests_alone,
    finish,
    has_agent,
    interrupt_attach,
    is_recorded,
    needs_tracing,
    running,
)
from support import MEMSCOPE, ROOT, call, wait_until

pytestmark = needs_tracing

ATTACHMENTS = int(os.environ.get("MEMSCOPE_ATTACHMENTS", "200"))
INTERRUPTIONS = ATTACHMENTS // 4


def install_for(python, folder):
    """The installed memscope, with an extension module for `python`. Returns its program."""
    import memscope

    package = Path(memscope.__file__).parent
    build = ROOT / "build/attach" / call([python, "-V"]).stdout.split()[1]
    options = ["-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release", f"-DPython_EXECUTABLE={python}"]
    call(["cmake", "-S", ROOT, "-B", build, *options])
    call(["cmake", "--build", build, "--target", "_core"])
    shutil.copytree(package, folder / "memscope")
    shutil.copy(package.with_name("_memscope_boot.py"), folder)
    shutil.copy(next(build.glob("_core.*")), folder / "memscope")
    (folder / "bin").mkdir()
    return shutil.copy(MEMSCOPE, folder / "bin")


def attach_many_times(command, program, folder):
    expected, dice = digests_alone(command), random.Random(1)
    with running(*command) as job:
        for turn in range(ATTACHMENTS):
            run = folder / f"run-{turn}"
            call([program, "attach", job.pid, "-o", run, "--seconds", "0.02"])
            summary = json.loads(call([program, "summary", run, "--json"]).stdout)
            assert [process["pid"] for process in summary["processes"]] == [job.pid]
            shutil.rmtree(run)
        for turn in range(INTERRUPTIONS):
            # Most fall into the first milliseconds, when the job's thread is being traced.
            number = signal.SIGKILL if turn % 2 else signal.SIGINT
            delay_s = 0.002 * 50 ** dice.random()
            interrupt_attach(job.pid, folder / f"cut-{turn}", number, delay_s, program)
            wait_until(lambda: not has_agent(job.pid) and not is_recorded(job.pid), 0.05)
            assert job.poll() is None, job.stderr.read()
        assert json.loads(finish(job)) == expected
    print(f"\n{command[0]}: {ATTACHMENTS} attachments, and {INTERRUPTIONS} that were interrupted")


def test_a_job_that_trains(tmp_path):
    attach_many_times(busy_command(tmp_path, sys.executable, "torch"), MEMSCOPE, tmp_path)


def test_each_build_of_a_release(pythons, tmp_path):
    ask = "import os, sys; print(os.path.realpath(sys.executable))"  # pyenv's shims are scripts
    builds = {call([python, "-c", ask]).stdout.strip() for python in pythons}
    others = sorted(builds - {os.path.realpath(sys.executable)})
    if not others:
        pytest.skip("the job that trains has covered it")
    for number, python in enumerate(others):
        (folder := tmp_path / str(number)).mkdir()
        version = call([python, "-V"]).stdout.split()[1]
        is_ours = version.startswith("{}.{}.".format(*sys.version_info))
        program = MEMSCOPE if is_ours else install_for(python, folder)
        attach_many_times(busy_command(folder, python), program, folder)


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize("system_call", ["ptrace", "waitid", "pwrite64"])
def test_the_tracer_may_die_before_any_of_its_system_calls(tmp_path, system_call):
    """The job only computes, since a wait may fail with EINTR once its tracer has been killed."""
    library = busy_command(tmp_path)[2]
    source = f"""if True:
        import ctypes, select, sys
        native = ctypes.CDLL({str(library)!r})
        print("ready", flush=True)
        while not select.select([sys.stdin], [], [], 0)[0]:
            assert native.spin(ctypes.c_long(3_000_000)) == 0
    """
    for count in itertools.count(1):
        kill = f"inject={system_call}:signal=KILL:when={count}"
        log, run = tmp_path / "log", tmp_path / f"run-{count}"
        with running(sys.executable, "-c", source) as job:
            attach = [MEMSCOPE, "attach", job.pid, "-o", run, "--seconds", "0.01"]
            call(["strace", "-f", "-o", log, "-e", kill, *attach], status=None)
            finish(job)
        if "killed by SIGKILL" not in log.read_text():
            break
    assert count > 2
    print(f"\nkilled before each of {count - 1} calls of {system_call}")
