"""Jobs that start without memscope, for `memscope attach`."""

import json
import platform
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import MEMSCOPE, ROOT, TIMEOUT_S, call, started


def can_trace():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    level = int(scope.read_text()) if scope.exists() else 0
    capabilities = Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0]
    return level == 0 or (level < 3 and int(capabilities, 16) >> 19 & 1)


needs_tracing = pytest.mark.skipif(
    platform.machine() != "x86_64" or not can_trace(), reason="needs x86-64 and the right to trace"
)


@contextmanager
def running(*command, **options):
    """A job, once it has printed "ready"."""
    with started(command, **options) as job:
        assert job.stdout.readline() == "ready\n", job.stderr.read()
        yield job


def finish(job):
    """Close the job's input, and return the rest of its output. It must end well and silently."""
    stdout, stderr = job.communicate("", TIMEOUT_S)
    assert (job.returncode, stderr) == (0, "")
    return stdout


def has_agent(pid):
    names = call(["sh", "-c", f"cat /proc/{pid}/task/*/comm"], status=None).stdout
    return "memscope" in names.split()


def is_recorded(pid):
    """Whether a trace's header is mapped. The last chunk of an idle thread outlasts a recording."""
    return bool(re.search(r" 00000000 .*\.mstrace", Path(f"/proc/{pid}/maps").read_text()))


def busy_command(folder, python=sys.executable, *words):
    library = folder / "guarded_state.so"
    source = ROOT / "tests/jobs/guarded_state.c"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
    return [python, ROOT / "tests/jobs/busy_threads.py", library, *words]


def digests_alone(command):
    with running(*command) as job:
        digests = json.loads(finish(job))
    assert len(digests) == 32 and all(len(found) == 1 for found in digests.values())
    return digests


def interrupt_attach(pid, folder, number, delay_s, program=MEMSCOPE):
    with started([program, "attach", pid, "-o", folder]) as attach:
        time.sleep(delay_s)
        attach.send_signal(number)
        attach.communicate(None, TIMEOUT_S)
    return attach.returncode
