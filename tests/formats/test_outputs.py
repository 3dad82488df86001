"""No output destroys anything unasked, and an interrupted command leaves nothing behind."""

import os
import resource
import shutil
import signal
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

import memscope as api
from support import MEMSCOPE, ROOT, call, memscope, record, started, write

CHECK = ["check", "run", "--max-peak", "1GiB", "--allow-incomplete"]
WRITERS = {
    "page": ["report", "run", "-o"],
    "perfetto": ["export", "run", "--to", "perfetto", "-o"],
    "snapshot": ["export", "run", "--to", "snapshot", "-o"],
    "pprof": ["export", "run", "--to", "pprof", "-o"],
    "markdown": [*CHECK, "--markdown"],
    "junit": [*CHECK, "--junit"],
    "baseline": [*CHECK, "--save-baseline"],
}
each_writer = pytest.mark.parametrize("command", WRITERS.values(), ids=WRITERS)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/fixtures/v2", tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@each_writer
def test_other_files_are_refused(command, here):
    (trace,) = here.glob("run/*.mstrace")
    write(here / "train.py", "print(1)\n")
    write(here / "data.json", '{"peaks": []}')
    (here / "__init__.py").touch()
    (here / "soft").symlink_to(trace)
    os.link(trace, "hard")
    before = contents(here)
    of_the_run = [trace, "soft", "hard", "run/memscope.run", f"{trace}.holders"]
    for path in ["train.py", "data.json", "__init__.py", *of_the_run]:
        assert "choose another path" in memscope(*command, path, status=2).stderr
    assert contents(here) == before


def test_only_the_same_kind_is_replaced(here):
    for name, command in WRITERS.items():
        memscope(*command, name)
    before = contents(here)
    for name, command in WRITERS.items():
        for path in WRITERS:
            memscope(*command, path, status=0 if path == name else 2)
    assert contents(here) == before


@each_writer
def test_mode_owner_and_link_stay(command, here):
    Path("link").symlink_to("private")
    memscope(*command, "link")
    os.chmod("private", 0o640)
    owner = (12, 34) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown("private", *owner)
    memscope(*command, "link")
    file = os.stat("private")
    assert (stat.S_IMODE(file.st_mode), file.st_uid, file.st_gid) == (0o640, *owner)
    assert Path("link").is_symlink()


@pytest.mark.parametrize("redirect", [">", ">>"])
@pytest.mark.parametrize("path", ["/dev/stdout", "/dev/stderr", "/dev/fd/3", "link", "log"])
def test_a_log_is_added_to(path, redirect):
    Path("link").symlink_to("/proc/self/fd/1")
    script = f'{{ echo before; "$@"; echo after; }} {redirect} log 2>&1 3>&1'
    call(["sh", "-c", script, "-", MEMSCOPE, *CHECK, "--markdown", path])
    lines = Path("log").read_text().splitlines()
    assert (lines[0], lines[-1]) == ("before", "after")
    assert "| Check | Result | |" in lines


@pytest.mark.parametrize(("name", "earlier"), [("step_1", ""), ("notes.md", "# Lint passed")])
def test_a_job_summary_is_added_to(name, earlier):
    Path(name).write_text(earlier)
    for _ in range(2):
        memscope(*CHECK, "--markdown", name, env={"GITHUB_STEP_SUMMARY": "step_1"})
    text = Path(name).read_text()
    assert text.startswith(earlier)
    assert text.count("\n### Memory check") == 2


def test_two_outputs_at_one_path(here):
    Path("link").symlink_to("out")
    for second in ["--junit", "--save-baseline"]:
        result = memscope(*CHECK, "--markdown", "out", second, "link", status=2)
        assert "two outputs" in result.stderr
    assert not Path("out").exists()


def test_a_baseline_is_replaced_only_by_a_baseline():
    memscope(*CHECK, "--save-baseline", "base.md")
    before = Path("base.md").read_text()
    memscope(*CHECK, "--baseline", "base.md", "--markdown", "base.md", status=2)
    memscope(*CHECK, "--baseline", "base.md", "--save-baseline", "base.md")
    assert Path("base.md").read_text() == before


def test_an_export_spares_a_recording_by_msmemscope(here):
    for _ in range(2):
        memscope("export", "run", "--to", "csv", "-o", "out")
    (config,) = here.glob("out/*/config.json")
    config.write_text(config.read_text().replace("1000", "50"))
    before = contents("out")
    memscope("export", "run", "--to", "csv", "-o", "out", status=2)
    assert contents("out") == before


def test_the_api_refuses_too(here):
    script = write(here / "train.py", "print(1)\n")
    run = api.open("run")
    for attempt in [
        lambda: run.report(script),
        lambda: run.export("pprof", script),
        lambda: run.check(save_baseline=script),
    ]:
        with pytest.raises(api.Error, match="would be lost"):
            attempt()
    assert script.read_text() == "print(1)\n"


@pytest.mark.parametrize("form", ["csv", "db", "snapshot"])
def test_a_write_that_fails_leaves_nothing(form, here):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    before = contents(here)
    memscope("export", "run", "--to", form, "-o", "out", preexec_fn=limit, status=2)
    assert contents(here) == before


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    job = "import kit\nfor _ in range(200_000): kit.drop(kit.make(64))"
    return record(tmp_path_factory.mktemp("long"), job).path


def interrupt(command, folder, number):
    """Send a signal while the command has a file open in `folder`. Returns its exit status."""
    with started(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as job:
        while job.poll() is None:
            with suppress(OSError):
                files = [os.readlink(fd) for fd in Path(f"/proc/{job.pid}/fd").iterdir()]
                if any(file.startswith(f"{folder}/") for file in files):
                    if number == signal.SIGKILL and "db" in command:
                        time.sleep(0.05)  # SQLite can only open a file that has a name.
                    job.send_signal(number)
                    break
            time.sleep(0.001)
        return job.wait()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
@pytest.mark.parametrize("form", ["csv", "db", "snapshot"])
def test_an_interrupted_export_leaves_nothing(form, number, long_run, here):
    (out := here / "out").mkdir()
    if number == signal.SIGKILL:
        try:
            os.close(os.open(out, os.O_TMPFILE | os.O_RDWR))
        except OSError:
            pytest.skip("this file system has no files without names")
    command = [MEMSCOPE, "export", long_run, "--to", form, "-o", out / "a"]
    assert interrupt(command, out, number) == -number
    assert not contents(out)


def test_keyboard_interrupt_leaves_nothing(long_run, here):
    (out := here / "out").mkdir()
    code = f"import memscope; memscope.open({str(long_run)!r}).export('csv', 'out/a')"
    assert interrupt([sys.executable, "-c", code], out, signal.SIGINT) == -signal.SIGINT
    assert not contents(out)


def test_the_test_runner_spares_other_files(here):
    write(here / "pyproject.toml", "[tool.memscope.test]\n")
    write(here / "test/test_a.py", "import kit\nkit.make(64)\n")
    write(here / "train.py", "print(1)\n")
    write(here / "data.json", '{"lr": 0.1}')
    runner = [MEMSCOPE.with_name("memscope-test"), "--all", "-o", "out"]
    before = contents(here)
    for options in [
        ["--junit", "train.py"],
        ["--save-durations", "data.json"],
        ["--junit", "both", "--save-durations", "both"],
    ]:
        call([*runner, *options], status=2)
    assert contents(here) == before
    call([*runner, "--junit", "junit.xml"])
    (folder,) = here.glob("out/runs/**/*.run/")
    earlier, notes = set(folder.glob("*.mstrace")), write(folder / "notes.txt", "mine")
    call([*runner, "--junit", "junit.xml"])
    assert notes.read_text() == "mine"
    assert earlier
    assert not any(path.exists() for path in earlier)
