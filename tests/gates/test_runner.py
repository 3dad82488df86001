"""`memscope-test` running files. They are plain scripts over the stand-in allocator."""

import json
import os
import signal
import time

import pytest
from junitparser import JUnitXml

from support import MEMSCOPE, TIMEOUT_S, call, line_of, started, write

RUNNER = MEMSCOPE.with_name("memscope-test")
SCRIPTS = "[tool.memscope.test]\ncommand = '{python} {path}'"
# It leaves a daemon that has no parent, session, environment or pipe of ours.
DAEMON = """
    import os, sys, time
    from kit import make
    kept = make(5 << 20)  # @kept
    ready, done = os.pipe()
    if not os.fork():
        os.setsid()
        if not os.fork():
            with open("daemon.tmp", "w") as file:
                file.write(str(os.getpid()))
            os.rename("daemon.tmp", "daemon")
            os.closerange(0, 99)
            os.execve("/bin/sleep", ["sleep", "900"], {})
        os._exit(0)
    os.close(done)
    os.read(ready, 1)
    print("last words", end="")
    time.sleep(900)
"""


def project(root, table=SCRIPTS, **sources):
    if table:
        write(root / "pyproject.toml", table)
    return {name: write(root / f"tests/{name}.py", source) for name, source in sources.items()}


def run(root, *options, status):
    return call([RUNNER, *options], cwd=root, status=status).stdout


def is_gone(root):
    return not os.path.exists(f"/proc/{(root / 'daemon').read_text()}")


def test_a_hung_file_is_killed_with_its_daemon_and_the_next_runs(tmp_path):
    scripts = project(tmp_path, test_hangs=DAEMON, test_next="")
    for timeout in 2, 20, 200:  # a loaded machine may need longer to get as far as the hang
        output = run(tmp_path, "--timeout", timeout, status=1)
        if "last words" in output and "test_next success" in output:
            break
    assert is_gone(tmp_path)
    assert "last words\nTimeout: Command '" in output
    assert f" tests/test_hangs.py' timed out after {timeout} seconds\n" in output
    summary, peaks = output.split("***** Total result:\n")[1].split("\n\n")
    assert summary == "exec ut test_hangs failed.\nexec ut test_next success."
    assert "Live at the end" in peaks
    assert f"5.00 MiB  tests/test_hangs.py:{line_of(scripts['test_hangs'], 'kept')}" in peaks


def test_the_timeout_can_come_from_torch_npus_variable(tmp_path):
    project(tmp_path, f"{SCRIPTS}\ntimeout = 0.01", test_hangs="import time; time.sleep(900)")

    def output(value, *options):
        env = {"PTA_UT_EXEC_TIMEOUT": value}
        return call([RUNNER, *options], cwd=tmp_path, env=env, status=1).stdout

    assert "timed out after 1 seconds" in output("1")
    assert "timed out after 0.02 seconds" in output("1", "--timeout", "0.02")
    said = output("soon")
    assert "PTA_UT_EXEC_TIMEOUT=soon is ignored" in said and "after 0.01 seconds" in said


def test_a_broken_operator_fails_the_run(tmp_path):
    table = f"{SCRIPTS}\ncore = 'test_core'\n[tool.memscope.test.operators]\nsources = '*.cpp'\n"
    table += "suffixes = 'KernelNpu'\ncommand = '{python} {path} -k _{op}'"
    project(tmp_path, table, test_core="", test_ops="", test_soft_shrink="raise SystemExit(1)")
    write(tmp_path / "modify_files.txt", "csrc/SoftShrinkKernelNpu.cpp")
    assert run(tmp_path, status=1).split("Total result:\n")[1].splitlines()[:3] == [
        "exec ut test_core success.",
        "exec ut test_soft_shrink failed.",
        "exec ut test_ops _soft_shrink success.",
    ]


def test_stopping_the_runner_stops_the_test(tmp_path):
    project(tmp_path, test_hangs=DAEMON)
    with started([RUNNER], cwd=tmp_path) as runner:
        deadline = time.monotonic() + TIMEOUT_S
        while not (tmp_path / "daemon").exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        runner.terminate()
        assert runner.wait(TIMEOUT_S) == 128 + signal.SIGTERM
    assert is_gone(tmp_path)


def test_only_failures_show_their_output_and_its_end_is_whole(tmp_path):
    loud = r"""
        import os, sys
        print("first line")
        for _ in range(64):
            sys.stdout.buffer.write(b"\xff\xfe\x00 noise" * 2**17)
        print("\ncaf\xe9 <b>]]> \x1b[2J")
        sys.stderr.buffer.write(b"the \xff very last")
        os._exit(3)
    """
    killed = "import os, kit\nkit.make(3 << 20)\nos.kill(os.getpid(), 9)"
    project(tmp_path, test_loud=loud, test_killed=killed, **{"<a&b>/test_ok": "print('unseen')"})
    output = run(tmp_path, "--junit", "out/junit.xml", status=1)
    end = "café <b>]]> \\x1b[2J\nthe \\xff very last"
    assert "first line" in output and "bytes left out" in output and end in output
    assert "unseen" not in output and len(output) < 4 << 20
    assert "on cpu: 3.00 MiB" in output
    (suite,) = JUnitXml.fromfile(str(tmp_path / "out/junit.xml"))
    results = {case.name: case.result for case in suite}
    assert (suite.tests, suite.failures, results["<a&b>/test_ok"]) == (3, 2, [])
    assert results["test_loud"][0].text.endswith(end)
    assert "status 137" in results["test_killed"][0].message


def test_shards_run_in_turn_do_not_change_each_others_split(tmp_path):
    names = [f"test_{letter}" for letter in "abc"]
    project(tmp_path, **dict.fromkeys(names, "open('ran', 'a').write(__file__[-9:-3] + ' ')"))
    run(tmp_path, status=0)
    recorded = (tmp_path / ".memscope-test/durations.json").read_text()
    assert list(json.loads(recorded)) == [f"tests/{name}.py" for name in names]
    (tmp_path / "ran").unlink()
    for rank in 1, 2:
        assert "durations.json" in run(tmp_path, "--rank", rank, "--world_size", 2, status=0)
    assert sorted((tmp_path / "ran").read_text().split()) == names
    assert (tmp_path / ".memscope-test/durations.json").read_text() == recorded


def test_a_file_that_outgrows_its_baseline_fails_with_its_line(tmp_path):
    source = "from kit import make\nmake(8_000_000)\nmake({})  # @grows"
    project(tmp_path, test_a=source.format(2_000_000), test_none="")
    run(tmp_path, "--save-baseline", "memory", status=0)
    run(tmp_path, "--baseline", "memory", "--max-growth", "0%", status=0)
    scripts = project(tmp_path, test_a="\n" + source.format(3_000_000), test_new="")
    output = run(tmp_path, "--baseline", "memory", status=1)
    assert f"+0.954 MiB  tests/test_a.py:{line_of(scripts['test_a'], 'grows')}" in output
    assert "exec ut test_a failed.\nexec ut test_new success.\nexec ut test_none success." in output
    assert output.count("no baseline yet") == 1
    project(tmp_path, test_a="")
    assert "this run recorded nothing" in run(tmp_path, "--baseline", "memory", status=1)


def test_a_gap_that_may_hide_tensors_does_not_pass_the_gate(tmp_path):
    full = "import kit, resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\nkit.make(9000)"
    project(tmp_path, test_full=full, test_none="")
    output = run(tmp_path, "--max-peak", "1000", status=1)
    assert "exec ut test_full failed.\nexec ut test_none success." in output


def test_a_file_that_only_starts_pytest_is_no_script(tmp_path):
    source = "from cases import *\nif __name__ == '__main__':\n    pytest.main([__file__])"
    project(tmp_path, None, test_a=source)
    assert "-m pytest -s -v tests/test_a.py" in run(tmp_path, "--list", status=0)


@pytest.mark.slow
def test_a_plain_project_needs_no_settings_and_keeps_its_markers(tmp_path):
    marked = """
        import pytest, torch
        weights = torch.ones(1 << 20)

        @pytest.mark.max_peak("1MiB")
        def test_it():
            torch.ones(1 << 19)
    """
    script = "if __name__ == '__main__':\n    exit(5)"
    skipped = "import pytest\npytest.importorskip('absent')"
    project(tmp_path, None, test_marked=marked, test_script=script, test_skipped=skipped)
    output = run(tmp_path / "tests", status=1)
    assert "the peak of 2.00 MiB is 1.00 MiB over the budget" in output
    assert (
        "exec ut test_marked failed.\nexec ut test_script failed.\nexec ut test_skipped success."
        in output
    )
    assert "6.00 MiB  cpu  test_marked" in output


@pytest.mark.parametrize("command", ["no-such-program {path}", "./pyproject.toml {path}"])
def test_a_command_that_cannot_start_fails(tmp_path, command):
    project(tmp_path, f"[tool.memscope.test]\ncommand = '{command}'", test_a="")
    output = run(tmp_path, status=1)
    assert "memscope: " in output and "exec ut test_a failed." in output
