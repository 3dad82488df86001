"""A recorded job ends, and starts its children, as it does alone."""

import os
import signal
import subprocess
import sys

import pytest

from support import MEMSCOPE, call, memscope, started, write

SLEEPER = """
import sys, time
try:
    print("started", flush=True)
    time.sleep(60)
except KeyboardInterrupt:
    if "catch" in sys.argv:
        sys.exit(130)
    raise
"""


def with_default_interrupt():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize("catches", [False, True], ids=["dies", "catches"])
@pytest.mark.parametrize("launcher", ["", f"{MEMSCOPE} run", MEMSCOPE.with_name("msmemscope")])
def test_ctrl_c_ends_a_shell_script_unless_the_job_catches_it(tmp_path, launcher, catches):
    write(tmp_path / "job.py", SLEEPER)
    script = f"{launcher} {sys.executable} job.py {'catch' * catches}; echo went on after $?"
    with started(["bash", "-c", script], cwd=tmp_path, preexec_fn=with_default_interrupt) as shell:
        assert shell.stdout.readline() == "started\n"
        os.killpg(shell.pid, signal.SIGINT)
        assert shell.communicate()[0] == ("went on after 130\n" if catches else "")
        assert shell.returncode == (0 if catches else -signal.SIGINT)


def test_ctrl_c_ends_a_shell_script_around_the_test_runner(tmp_path):
    job = "import time\nif __name__ == '__main__': open('ready', 'w').close(); time.sleep(60)"
    write(tmp_path / "tests/test_slow.py", job)
    os.mkfifo(tmp_path / "ready")
    script = f"{MEMSCOPE.with_name('memscope-test')} --all; echo went on"
    with started(["bash", "-c", script], cwd=tmp_path, preexec_fn=with_default_interrupt) as shell:
        (tmp_path / "ready").read_text()
        os.killpg(shell.pid, signal.SIGINT)
        assert "went on" not in shell.communicate()[0]


SANITIZED = """
#include <stdlib.h>
#ifdef OWN_DEFAULTS
const char *__asan_default_options(void) { return "exitcode=42"; }
#endif
int main(int count, char **words) { char *block = malloc(1); block[count - 1] = 0; free(block); }
"""


@pytest.mark.parametrize(
    ("define", "variables"),
    [("-DOWN_DEFAULTS", []), ("-DPLAIN", ["ASAN_OPTIONS=exitcode=42"])],
    ids=["its-own-defaults", "its-own-variable"],
)
def test_a_child_built_with_address_sanitizer_runs_and_finds_its_bugs(tmp_path, define, variables):
    source = write(tmp_path / "tool.c", SANITIZED)
    subprocess.run(
        ["cc", "-fsanitize=address", define, source, "-o", tmp_path / "tool"], check=True
    )
    command = ["env", *variables, tmp_path / "tool"]
    call(command)
    assert memscope("run", "-q", *command, cwd=tmp_path).stderr == ""
    overflow = memscope("run", "-q", *command, "past the end", cwd=tmp_path, status=42)
    assert "heap-buffer-overflow" in overflow.stderr
