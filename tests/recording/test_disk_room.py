"""A run leaves the job its disk: it folds, and then stops, within an eighth of the free room."""

import shutil
import sys
from pathlib import Path

import pytest

import memscope
from support import MEMSCOPE, ROOT, Recording, call, write

MIB = 1 << 20
SHELL = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]  # a mount ends with the shell

JOB = """
import contextlib, ctypes, glob, os, time, memscope
from kit import drop, make, note

ctypes.CDLL(os.environ["STAND_IN_C10"], ctypes.RTLD_GLOBAL)
library = ctypes.CDLL("./burst.so")
most = 0

def used():
    total = 0
    for path in glob.glob("disk/run/**/*.*", recursive=True):
        with contextlib.suppress(FileNotFoundError):
            total += os.path.getsize(path)
    return total

def train(steps):
    global most
    for _ in range(steps):
        library.burst(3000, 64)
        memscope.step()
        most = max(most, used())

def save(name, mib):
    with open(f"disk/{name}", "wb") as file:
        file.write(bytes(int(mib * (1 << 20))))
"""


@pytest.fixture
def on_disk(tmp_path):
    (tmp_path / "disk").mkdir()
    call(["cc", "-shared", "-fPIC", "-o", tmp_path / "burst.so", ROOT / "tests/jobs/burst.c"])
    probe = [*SHELL, "mount -t tmpfs none disk"]
    if not shutil.which("unshare") or call(probe, cwd=tmp_path, status=None).returncode:
        pytest.skip("cannot mount a small tmpfs here")

    def run(mount, source, options="", first="", job=JOB, launch=True):
        script = write(tmp_path / "job.py", f"{job}{source}")
        if not launch:
            steps = f'mount -t tmpfs -o {mount} none disk; "$0" job.py 2>&1'
            return call([*SHELL, steps, sys.executable], cwd=tmp_path)
        steps = f"""mount -t tmpfs -o {mount} none disk; {first}
            "$0" run -o disk/run {options} "$1" job.py; cp -r disk/run run"""
        result = call([*SHELL, steps, MEMSCOPE, sys.executable], cwd=tmp_path)
        return Recording(tmp_path / "run", script, result)

    return run


def test_a_long_job_on_a_small_disk_is_folded_and_saves(on_disk):
    run = on_disk("size=8m", "for _ in range(3):\n train(40)\n save('model', 1)\nnote(most=most)")
    assert run.notes["most"] <= MIB
    assert run.process["complete"] and run.process["detail_from_step"]
    assert run.process["pools"][0]["allocs"] == 120 * 3000


def test_the_run_gives_room_back_as_the_job_fills_the_disk(on_disk):
    source = """
train(150)
before = used()
save("first", 96)
while used() > 4 << 20:  # the job allocates nothing meanwhile
    time.sleep(0.05)
most = 0
train(100)
note(before=before, most=most)
"""
    run = on_disk("size=128m", source)
    assert run.notes["before"] > 4 * MIB >= run.notes["most"]
    assert run.process["complete"]


def test_recording_stops_before_the_disk_is_full(on_disk):
    source = "train(1)\nsave('first', 7)\ntrain(100)\nsave('second', 0.8)"
    process = on_disk("size=8m", source).process
    assert "free space on its disk" in process["stopped"] and not process["damaged_bytes"]


def test_a_small_recording_fits_a_large_disk_that_is_nearly_full(on_disk):
    run = on_disk("size=256m", "train(2)", first="fallocate -l 254m disk/other")
    assert run.process["complete"] and not run.process["detail_from_step"]


def test_workers_that_come_and_go_share_one_allowance(on_disk):
    source = """
for epoch in range(8):
    train(5)
    for worker in range(2):
        if not os.fork():
            train(20)
            os._exit(0)
    os.wait(), os.wait()
note(used=used())
"""
    run = on_disk("size=64m", source)
    assert run.notes["used"] <= 8 * MIB
    assert len(run.processes) == 17 and run.processes[0]["complete"]


WORKERS = """
for epoch in range({count}):
    train(1)
    if not os.fork():
        library.burst({allocs}, 64)
        os._exit(0)
    os.wait()
train(60)
save("model", 3.5)
"""


def test_many_short_workers_are_all_recorded(on_disk):
    run = on_disk("size=8m", WORKERS.format(count=100, allocs=4))
    assert [process["stopped"] for process in run.processes if process["stopped"]] == []
    assert len(run.processes) == 101


def test_ended_workers_that_use_up_the_allowance_do_not_stop_their_parent(on_disk):
    run = on_disk("size=8m", WORKERS.format(count=40, allocs=20000))
    assert run.processes[-1]["stopped"] and run.processes[0]["complete"]


def test_the_job_keeps_half_of_the_inodes(on_disk):
    source = "train(100)\nfor n in range(10):\n save(n, 0)"
    assert on_disk("size=64m,nr_inodes=32", source).process["complete"]


@pytest.mark.slow
def test_searches_and_watched_contents_keep_to_the_allowance(on_disk):
    source = """
import torch
kept, weights = {}, torch.zeros(20000)
memscope.watch(weights, "weights", full_content=True)
for step in range(150):
    weights += 1
    kept.update({f"{step} {n:100}": torch.ones(1) for n in range(20)})
    memscope.step()
note(used=used())
save("model", 6.5)
"""
    job = JOB.replace("from kit import drop, make, note", "import torch\nfrom kit import note")
    run = on_disk("size=8m", source, "--holders", job=job.replace("ctypes.CDLL", "print"))
    assert run.notes["used"] <= MIB
    assert "to leave the job room" in run.text("summary")


def test_msmemscopes_dumps_leave_the_job_its_room(on_disk):
    source = """
import msmemscope
msmemscope.config(device="cpu", output_path="disk/dumps")
msmemscope.start()
for _ in range(20000):
    torch.empty(16)
msmemscope.stop()
with open("disk/model", "wb") as file:
    file.write(bytes(6 << 20))
"""
    result = on_disk("size=8m", source, job="import torch", launch=False)
    assert "too little room on its disk" in result.stdout


def test_a_job_that_is_process_1_does_not_adopt_the_folding_process(on_disk, tmp_path):
    source = """
assert os.getpid() == 1
train(400)
assert glob.glob("disk/run/*.checkpoint")
try:
    os.waitpid(-1, os.WNOHANG)
except ChildProcessError:
    print("no children")
"""
    recorder = Path(memscope.__file__).with_name("libmemscope_recorder.so")
    job = [f"LD_PRELOAD={recorder}", f"MEMSCOPE_RUN={tmp_path}/disk/run", sys.executable, "job.py"]
    write(tmp_path / "job.py", JOB + source)
    alone = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "env"]
    result = call([*alone, f"MEMSCOPE_MAX_SIZE={16 * MIB}", *job], cwd=tmp_path)
    assert result.stdout == "no children\n"
