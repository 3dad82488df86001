import json
import os
import signal
import subprocess
import sys
import time

import pytest

from support import MEMSCOPE, call, memscope


def checks(*options, **more):
    answer = json.loads(memscope("doctor", "--json", *options, **more).stdout)
    return {check["name"]: check for check in answer["checks"]}


def test_everything_on_the_cpu_works_here_and_nothing_is_left_behind(tmp_path):
    found = checks(cwd=tmp_path, env={"TMPDIR": str(tmp_path)})
    for name in ("python", "pytorch", "cpu", "stacks", "steps", "operators"):
        assert found[name]["status"] == "ok", found[name]
    assert not list(tmp_path.glob("memscope*"))


def test_a_python_without_pytorch_gets_the_next_step(tmp_path):
    call([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"])
    found = checks("--python", tmp_path / "bare/bin/python")
    assert (found["pytorch"]["status"], "cpu" in found) == ("broken", False)
    assert "No module named 'torch'" in found["pytorch"]["detail"]
    assert "install PyTorch" in memscope("doctor", "--python", tmp_path / "bare/bin/python").stdout


def test_a_program_that_is_no_python_is_named():
    assert checks("--python", "true")["python"]["status"] == "broken"
    assert "nowhere was not found" in checks("--python", "nowhere")["python"]["detail"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_fatal_signal_ends_the_probe_and_leaves_nothing_behind(tmp_path, number):
    python, started = tmp_path / "python", tmp_path / "started"
    python.write_text(f"#!/bin/sh\necho $$ > {started}.new\nmv {started}.new {started}\nsleep 60\n")
    python.chmod(0o700)
    command = [MEMSCOPE, "doctor", "--python", python]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(tmp_path)}) as doctor:
        while not started.exists():
            assert doctor.poll() is None
            time.sleep(0.01)
        assert list(tmp_path.glob("memscope-doctor-*"))
        doctor.send_signal(number)
    assert doctor.returncode == -number
    assert not list(tmp_path.glob("memscope*"))
    assert not os.path.exists(f"/proc/{int(started.read_text())}")
