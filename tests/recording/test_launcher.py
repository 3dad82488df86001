"""`memscope run` is transparent to its job, and refuses clearly before the job starts."""

import os
import re
import signal
import struct
import sys

import pytest

from support import MEMSCOPE, Recording, memscope, record, sizes, started, write

ONE_BLOCK = "import kit; kit.make(1)"


def assert_one_line(result, words):
    assert result.stdout == ""
    assert re.fullmatch(r"memscope: .*\n", result.stderr) and words in result.stderr


@pytest.mark.parametrize(("code", "status"), [("exit 0", 0), ("exit 42", 42), ("kill $$", 143)])
def test_the_exit_status_is_the_jobs(tmp_path, code, status):
    assert memscope("run", "sh", "-c", code, cwd=tmp_path, status=None).returncode == status


def test_input_output_and_arguments_are_the_jobs(tmp_path):
    command = ["sh", "-c", 'cat; echo "$@" >&2', "sh", "-o", "--help", "a  b"]
    result = memscope("run", "-q", "--", *command, input="text\n", cwd=tmp_path)
    assert (result.stdout, result.stderr) == ("text\n", "-o --help a  b\n")


@pytest.mark.parametrize("program", [["job.py"], ["-m", "job"]], ids=["script", "module"])
def test_a_script_or_module_runs_in_the_first_python_on_path(tmp_path, program):
    write(tmp_path / "job.py", f"{ONE_BLOCK}; import sys; print(sys.prefix, *sys.argv[1:])")
    result = memscope("run", *program, "-q", cwd=tmp_path, env={"PATH": str(MEMSCOPE.parent)})
    assert result.stdout == f"{sys.prefix} -q\n"
    (folder,) = tmp_path.glob("memscope-*")
    assert re.fullmatch(r"memscope-\d{8}-\d{6}", folder.name)
    assert folder.name in memscope("summary", cwd=tmp_path).stdout


def test_the_jobs_own_preload_stays(tmp_path):
    result = memscope(
        "run", "printenv", "LD_PRELOAD", cwd=tmp_path, env={"LD_PRELOAD": "libm.so.6"}
    )
    assert result.stdout.endswith(":libm.so.6\n")
    assert "nothing was recorded" in result.stderr


# A real-time signal is queued, so that a second delivery could not merge with the first.
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGRTMIN + 1])
@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["launcher", "group"])
def test_a_signal_arrives_exactly_once(tmp_path, number, send):
    last = signal.SIGRTMIN + 2  # the launcher passes signals on in rising order
    source = f"""
        import signal
        wanted = {{{int(number)}, {last}}}
        signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        print("ready", flush=True)
        while (number := signal.sigwait(wanted)) != {last}:
            print(int(number), flush=True)
    """
    script = write(tmp_path / "job.py", source)
    with started([MEMSCOPE, "run", "-q", sys.executable, script], cwd=tmp_path) as launcher:
        assert launcher.stdout.readline() == "ready\n"
        send(launcher.pid, number)
        assert launcher.stdout.readline() == f"{int(number)}\n"
        launcher.send_signal(last)
        assert launcher.stdout.read() == ""
        assert launcher.wait() == 0


def test_the_job_dies_with_a_killed_launcher(tmp_path):
    with started([MEMSCOPE, "run", "sh", "-c", "echo; exec sleep 60"], cwd=tmp_path) as launcher:
        launcher.stdout.readline()
        launcher.kill()
        assert launcher.communicate(timeout=50) == ("", "")  # the job held the pipes open


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("no-such-program", 127, "not found"),
        ("missing.py", 127, "not found"),
        ("./plain", 126, "make it executable"),
        ("./full", 126, "cannot run"),
        ("-q ./orphan", 126, "interpreter is missing"),
        ("", 2, "needs a program"),
        ("--bogus true", 2, "--bogus"),
        ("-o", 2, "needs a value"),
        ("--append true", 2, "-o"),
        ("-o full true", 2, "not empty"),
        ("-o full --append true", 2, "not empty"),
        ("-o plain/run true", 2, "cannot write"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_nothing(tmp_path, arguments, status, words):
    write(tmp_path / "plain", "")
    write(tmp_path / "full/file", "")
    write(tmp_path / "orphan", "#!/no/such/interpreter\n").chmod(0o755)
    before = set(tmp_path.rglob("*"))
    assert_one_line(memscope("run", *arguments.split(), cwd=tmp_path, status=status), words)
    assert set(tmp_path.rglob("*")) == before


def test_a_run_is_never_overwritten_but_can_be_added_to(tmp_path):
    run = record(tmp_path, ONE_BLOCK)
    before = {path: path.read_bytes() for path in run.path.iterdir()}
    again = [sys.executable, "-c", "import kit; kit.make(2)"]
    assert_one_line(memscope("run", "-o", run.path, *again, status=2), "--append")
    memscope("run", "--append", "-o", run.path, *again)
    assert sorted(sizes(Recording(run.path).blocks)) == [1, 2]
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("command", ["summary", "peak", "leaks", "blocks"])
def test_unreadable_input_is_one_line(tmp_path, command):
    run = record(tmp_path, ONE_BLOCK)
    assert_one_line(memscope(command, run.script, status=2), "job.py")
    assert_one_line(memscope(command, tmp_path / "absent", status=2), "absent")
    assert_one_line(memscope(command, run.path, "--rank", "9", status=2), "rank 9")
    assert_one_line(memscope(command, run.path, "--pid", "x", status=2), "whole number")
    (trace,) = run.path.glob("*.mstrace")
    with trace.open("r+b") as file:
        file.seek(len("MEMSCOPE"))
        file.write(struct.pack("<I", 99))
    assert_one_line(memscope(command, trace, status=2), "newer")
