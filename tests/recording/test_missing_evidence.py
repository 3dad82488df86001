"""Where a part of a job is known to be missing, every answer says so, and no gate passes."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from support import Recording, call, memscope, record, sizes, write

# A healthy job, with children that each test starts in its own way.
PRELUDE = """
import os, resource, shutil, subprocess, sys
import kit, memscope

def train():
    for _ in range(30):
        kit.drop(kit.make(4096))
        memscope.step()

def in_child(*functions):
    if pid := os.fork():
        os.waitpid(pid, 0)
        kit.note(child=pid)
        return
    for function in functions:
        function()
    os._exit(0)

def start(code, **options):
    '''The child lives until the launcher has had time to look at it.'''
    with subprocess.Popen([sys.executable, "-c", code], **options) as child:
        kit.note(child=child.pid)

WAIT = '''
import glob, time
deadline = time.time() + 60
while time.time() < deadline and not any("unrec" in open(f).read() for f in glob.glob("run/.r*")):
    time.sleep(0.02)
'''
NEEDED = {name: os.environ[name] for name in ("STAND_IN_C10", "PYTHONPATH")}
"""


def assert_missing(run, words):
    for command in "summary", "peak", "leaks", "oom":
        assert any(words in warning for warning in run.json(command)["warnings"]), command
        assert words in run.text(command)
    assert words in run.text("top", "--once")
    leaks = run.json("leaks")
    assert leaks["verdict"] == "inconclusive" and words in leaks["missing"]
    check = memscope("check", run.path, "--max-peak", "1GiB", status=1).stdout
    assert words in check and "no allocation is missing" not in check
    memscope("check", run.path, "--no-leaks", "--allow-incomplete")


def assert_whole(run):
    assert run.json("leaks")["verdict"] == "none"
    assert "no allocation is missing" in run.text("check", "--no-leaks")


def test_a_trace_that_is_removed_afterwards_and_one_that_is_renamed(tmp_path):
    run = record(tmp_path, PRELUDE + "train(); in_child(train)")
    (trace,) = run.path.glob(f"*-{run.notes['child']}-0.mstrace")
    trace = trace.rename(run.path / "other-name.mstrace")
    assert_whole(run)
    trace.unlink()
    assert_missing(run, f"the trace of pid {run.notes['child']}")
    assert_whole(run.of(run.process["pid"]))


@pytest.mark.parametrize(
    ("removal", "words"),
    [
        ("shutil.rmtree('run')", "removed or emptied"),
        ("shutil.rmtree('run'); os.mkdir('run')", "removed or emptied"),
        ("os.system('rm run/*.mstrace')", "is missing from the run's folder"),
    ],
)
def test_a_job_that_removes_its_traces(tmp_path, removal, words):
    run = record(tmp_path, PRELUDE + f"train(); {removal}; in_child(train)")
    assert words in run.result.stderr and "no leak" not in run.result.stderr
    assert_missing(run, words)


@pytest.mark.parametrize(
    ("obstacle", "words"),
    [
        ("resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))", "Too many open files"),
        pytest.param(
            "os.setuid(65534)",
            "Permission denied",
            marks=pytest.mark.skipif(os.getuid() != 0, reason="needs root"),
        ),
    ],
)
def test_a_child_that_cannot_create_its_trace(tmp_path, obstacle, words):
    source = f"train(); in_child(lambda: {obstacle}, train); kit.note(**os.environ)"
    run = record(tmp_path, PRELUDE + source)
    assert_missing(run, f"could not create its trace: {words}")
    launch = run.notes["MEMSCOPE_LAUNCH"].partition("@")[0]
    assert not [name for name in os.listdir("/dev/shm") + os.listdir("/tmp") if launch in name]


@pytest.mark.parametrize(
    "environment",
    [
        "NEEDED",
        "os.environ | {'LD_PRELOAD': 'libm.so.6'}",
        "NEEDED | {'LD_PRELOAD': os.environ['LD_PRELOAD']}",
    ],
    ids=["cleared", "replaced", "only-preload"],
)
def test_a_child_that_loses_its_variables(tmp_path, environment):
    run = record(tmp_path, PRELUDE + f"train(); start('import kit' + WAIT, env={environment})")
    assert_missing(run, f"pid {run.notes['child']} (python")


def test_a_child_without_pytorch_may_have_any_environment(tmp_path):
    source = "train(); start('import time; time.sleep(0.5)', env={}); subprocess.run('env', env={})"
    run = record(tmp_path, PRELUDE + source)
    assert "MEMSCOPE" not in run.result.stdout
    assert_whole(run)


EXITING = """
import mmap, time
padding = [mmap.mmap(-1, 4096) for _ in range(5000)]  # so that the list of mappings is long
launcher = os.getppid()

def await_being_read():
    own, deadline = f"/proc/{os.getpid()}/maps", time.time() + 2
    while time.time() < deadline:
        for fd in os.listdir(f"/proc/{launcher}/fd"):
            try:
                if os.readlink(f"/proc/{launcher}/fd/{fd}") == own:
                    if int(open(f"/proc/{launcher}/fdinfo/{fd}").read().split()[1]) > 150_000:
                        return
            except (OSError, IndexError):
                pass

import kit, memscope
train()
in_child(train, await_being_read)
"""


def test_a_child_that_exits_while_the_launcher_looks_at_it(tmp_path):
    assert_whole(record(tmp_path, PRELUDE.replace("import kit, memscope\n", "") + EXITING))


def test_a_rank_whose_files_were_not_copied(tmp_path):
    ranks = [
        record(tmp_path / rank, PRELUDE + "train()", env={"RANK": rank, "WORLD_SIZE": "2"})
        for rank in "01"
    ]
    assert_missing(ranks[0], "rank 1 of 2 has no trace here")
    memscope("check", ranks[0].path, "--no-leaks", "--rank", "0")
    shutil.copytree(ranks[1].path, ranks[0].path, dirs_exist_ok=True)
    assert_whole(ranks[0])


def test_a_damaged_roster(tmp_path):
    run = record(tmp_path, PRELUDE + "train()")
    (roster,) = run.path.glob(".roster-*")
    roster.write_bytes(roster.read_bytes().replace(b"\n", b"\r\n"))
    assert_whole(run)
    roster.write_bytes(b"?" + roster.read_bytes())
    assert_missing(run, "list of processes")


def test_a_recording_that_stopped_is_no_proof_of_health(tmp_path):
    stop = "resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))"
    run = record(tmp_path, PRELUDE + f"train(); {stop}; [train() for _ in range(200)]")
    leaks = run.json("leaks")
    assert run.process["steps"] >= 30 and leaks["verdict"] == "inconclusive"
    assert "recording stopped" in leaks["missing"]


@pytest.mark.parametrize("command", ["check --no-leaks", "peak --json", "report", "top --once"])
def test_a_command_names_the_run_that_it_chose(tmp_path, command):
    record(tmp_path, PRELUDE + "train()").path.rename(tmp_path / "older")
    assert memscope(*command.split(), cwd=tmp_path).stderr.split("\n")[0].endswith(" older")
    assert "newest" not in memscope(*command.split(), "older", cwd=tmp_path).stderr


SPAWNING = """
import multiprocessing, os, subprocess, sys
import memscope, torch
from kit import note

# For all that its parent can tell, this has imported PyTorch.
BUSY = "import time\\nwhile time.process_time() < 0.3: pass"

def work(floats, until=None):
    torch.empty(floats)  # @work
    if until:
        until.send("allocated")
        until.recv()
        for _ in range(20000):
            torch.empty(5)

def start(method, *arguments):
    child = multiprocessing.get_context(method).Process(target=work, args=arguments)
    child.start()
    return child

if __name__ == "__main__":
    start("forkserver", 1).join()  # The server is older than any recording.
    variables = dict(os.environ)
    ours, theirs = multiprocessing.Pipe()
    with memscope.record("first") as run:
        lasting = start("spawn", 1001, theirs)
        subprocess.run([sys.executable, "-c", "import torch; torch.empty(1002)"], check=True)
        subprocess.run(["python", "-c", "print('no PyTorch')"], check=True)
        start("forkserver", 1003).join()
        ours.recv()
    note(passed=run.check(max_peak="1MiB").passed, same_variables=variables == dict(os.environ))
    ours.send("go on")
    lasting.join()
    start("forkserver", 2).join()
    with memscope.record("second"):
        start("forkserver", 2001).join()
    with memscope.record("cleared"):
        torch.empty(1)
        subprocess.run([sys.executable, "-c", BUSY], env={})
    with memscope.record("posix_spawn"):
        torch.empty(1)
        os.waitpid(os.posix_spawn(sys.executable, [sys.executable, "-c", BUSY], {}), 0)
    with memscope.record("helpers"):
        torch.empty(1)
        subprocess.run([sys.executable, "-S", "-c", ""], env={})
        helper = subprocess.Popen([sys.executable, "-c", "input()"], env={}, stdin=subprocess.PIPE)
    helper.communicate(b"done")
"""


@pytest.fixture(scope="module")
def spawning(folders):
    script = write(folders() / "job.py", SPAWNING)
    path = {"PATH": f"/nowhere:{Path(sys.executable).parent}/.:/usr/bin"}
    result = call([sys.executable, script], cwd=script.parent, env=path)
    return lambda name: Recording(script.parent / name, script, result)


@pytest.mark.slow
def test_record_follows_spawned_children_until_it_ends(spawning):
    run = spawning("first")
    assert run.notes == {"passed": True, "same_variables": True}
    assert {4004, 4008, 4012} <= set(sizes(run.blocks)) and 8 not in sizes(run.at("work"))
    assert sizes(run.blocks).count(20) < 20000
    assert all(process["complete"] for process in run.processes)
    assert sizes(spawning("second").at("work")) == [8004]


@pytest.mark.slow
def test_record_misses_no_python_that_cannot_have_imported_pytorch(spawning):
    assert "no allocation is missing" in spawning("helpers").text("check", "--max-peak=1GiB")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cleared", "posix_spawn"])
def test_record_names_a_python_that_it_could_not_follow(spawning, name):
    check = memscope("check", spawning(name).path, "--max-peak=1GiB", "--format=json", status=1)
    assert "could not follow it" in json.loads(check.stdout)["text"]
