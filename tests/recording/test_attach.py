"""`memscope attach`, on jobs that began without memscope. tests/attach/suite.py repeats it more."""

import ctypes
import json
import os
import shutil
import signal
import sys
import textwrap
import time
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
from support import (
    MEMSCOPE,
    Recording,
    call,
    line_of,
    memscope,
    started,
    torchrun,
    wait_until,
    write,
)

pytestmark = needs_tracing

LOOP = """
import select, sys

def steps(pause_s=0.004):
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], pause_s)[0]:
        yield
"""

TRAINING = """
import torch
model = torch.nn.Linear(512, 512, bias=False)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
history, ring = [], [(torch.ones(10_000), torch.ones(12_000)) for _ in range(1000)]
for _ in steps():
    output = model(torch.ones(8, 512))  # @leaks
    optimizer.zero_grad()
    output.sum().backward()
    optimizer.step()
    history.append(output.detach())
    state = ring[0][0] + 1
    ring.append((state, ring.pop(0)[1] + 1))
"""

IDLING = "for _ in steps(): pass"


def script_of(folder, source):
    return write(folder / "job.py", LOOP + textwrap.dedent(source))


def attach(pid, run, *options, **keywords):
    return memscope("attach", pid, "-o", run, *options, **keywords)


def steps_so_far(pid):
    answer = memscope("top", pid, "--json", status=None).stdout
    return [row["steps"] for row in json.loads(answer)["rows"]] if answer else []


def record_steps(pid, run, count, *options, processes=1):
    """Attach until the job has made that many steps, and end with Ctrl-C. Returns the verdict."""
    with started([MEMSCOPE, "attach", pid, "-o", run, *options]) as tool:
        wait_until(lambda: sum(made >= count for made in steps_so_far(run)) >= processes, 0.05)
        tool.send_signal(signal.SIGINT)
        verdict, messages = tool.communicate()
    assert tool.returncode == 0, messages
    return verdict


def test_a_training_job_gives_its_leak_and_its_earlier_tensors(tmp_path):
    script, run = script_of(tmp_path, TRAINING), Recording(tmp_path / "run")
    with running(sys.executable, script) as job:
        verdict = record_steps(job.pid, run.path, 60)
        assert not is_recorded(job.pid)
        with started([MEMSCOPE, "attach", job.pid, "-o", tmp_path / "again"]):
            wait_until(lambda: max(steps_so_far(job.pid), default=0) >= 30, 0.05)
            assert "__main__.ring" in memscope("holders", job.pid).stdout
            refusal = attach(job.pid, tmp_path / "third", status=2).stderr
            assert f"another `memscope attach` on it, which records into {tmp_path}" in refusal
            finish(job)  # while it is recorded
    # Where malloc puts the leaked blocks between the gradients, they also pin free space.
    (leak,) = [each for each in run.json("leaks")["leaks"] if each["memory"] != "fragmentation"]
    assert (leak["site"]["line"], leak["bytes_per_step"]) == (line_of(script, "leaks"), 8 * 512 * 4)
    assert "leak of" in verdict and "held by __main__.history" in verdict
    (peak,) = run.json("peak")["peaks"]
    assert peak["by_category"]["weight"] == 512 * 512 * 4
    assert peak["live_bytes"] > 1000 * 22_000 * 4
    assert Recording(tmp_path / "again").json("summary")["warnings"] == []
    assert not (tmp_path / "third").exists()


@pytest.mark.parametrize("leaks", [True, False])
def test_a_full_cache_that_replaces_its_entries_is_no_leak(tmp_path, leaks):
    source = f"""
        import numpy
        cache, kept = [numpy.ones(20_000) for _ in range(600)], []
        for step, _ in enumerate(steps()):
            cache[step % 600] = numpy.ones(20_000)
            kept.append({leaks} and numpy.ones(7_000))  # @leaks
        assert "torch" not in sys.modules
    """
    script = script_of(tmp_path, source)
    with running(sys.executable, script) as job:
        record_steps(job.pid, tmp_path / "run", 150)
        finish(job)
    found = Recording(tmp_path / "run").json("leaks")["leaks"]
    assert [leak["site"]["line"] for leak in found] == [line_of(script, "leaks")] * leaks


def test_a_busy_job_computes_the_same_however_attach_ends(tmp_path):
    command = busy_command(tmp_path)
    expected = digests_alone(command)
    with running(*command) as job:
        for turn in range(5):
            attach(job.pid, tmp_path / f"run-{turn}", "--seconds", "0.02")
        for turn, delay_s in enumerate([0.003, 0.006, 0.012, 0.05]):
            interrupt_attach(job.pid, tmp_path / f"cut-{turn}", signal.SIGINT, delay_s)
        assert json.loads(finish(job)) == expected


def test_the_recording_ends_by_itself_when_attach_is_killed(tmp_path):
    with running(sys.executable, script_of(tmp_path, IDLING)) as job:
        with started([MEMSCOPE, "attach", job.pid, "-o", tmp_path / "run"]) as tool:
            assert "recording process" in tool.stderr.readline()
        wait_until(lambda: not is_recorded(job.pid) and not has_agent(job.pid), 0.05)
        assert Recording(tmp_path / "run").json("summary")["warnings"] == []
        finish(job)


@pytest.mark.parametrize(
    "block",
    ["sys.stdin.readline()", "ctypes.CDLL(sys.argv[1]).wait_for_input()"],
    ids=["asleep", "in one long call"],
)
def test_nothing_runs_later_in_a_job_that_did_not_answer(tmp_path, block):
    waiting = """
        #include <poll.h>
        void wait_for_input(void) { while (!poll(&(struct pollfd){0, POLLIN}, 1, 2)); }
    """
    library = tmp_path / "waiting.so"
    call(["cc", "-shared", "-fPIC", "-o", library, write(tmp_path / "waiting.c", waiting)])
    source = f"""
        import ctypes, time
        sys.addaudithook(lambda event, _: event in ("compile", "import") and print(event))
        print("ready", flush=True)
        {block}
        for _ in range(20):
            time.sleep(0.005)
    """
    with running(sys.executable, script_of(tmp_path, source), library) as job:
        time.sleep(0.1)
        message = attach(job.pid, tmp_path / "run", "--timeout", "0.5", status=2).stderr
        assert "did not answer within 0.5 s" in message
        assert finish(job) == ""
    assert not (tmp_path / "run").exists()


def test_an_exception_of_the_jobs_handler_reaches_the_job(tmp_path):
    source = """
        import signal
        def handler(*_):
            raise TimeoutError
        signal.signal(signal.SIGUSR1, handler)
        unsent = [signal.SIGUSR1]
        def on_event(event, details):
            if event == "import" and details[0] == sys.argv[1] and unsent:
                signal.raise_signal(unsent.pop())
        sys.addaudithook(on_event)
        try:
            for _ in steps(): pass
        except TimeoutError:
            print("caught")
            sys.stdin.read()
    """
    with running(sys.executable, script_of(tmp_path, source), "memscope._recording") as job:
        assert "an exception of its own" in attach(job.pid, tmp_path / "run", status=2).stderr
        assert finish(job) == "caught\n"


def test_children_are_recorded_whenever_they_start_and_a_blocked_parent_is_left(tmp_path):
    child = script_of(tmp_path / "child", IDLING)
    source = f"""
        import subprocess
        first = subprocess.Popen([sys.executable, {str(child)!r}], stdin=subprocess.PIPE)
        sys.stdin.readline()
        subprocess.run([sys.executable, {str(child)!r}])
        first.communicate()
    """
    with running("sh", "-c", '"$0" "$1"; :', sys.executable, script_of(tmp_path, source)) as job:
        assert "is sh, not CPython" in attach(job.pid, tmp_path / "run", status=2).stderr
        with started([MEMSCOPE, "attach", job.pid, "-o", tmp_path / "run", "--children"]) as tool:
            assert "until Ctrl-C" in tool.stderr.readline()
            print(file=job.stdin, flush=True)
            wait_until(lambda: len(list(tmp_path.glob("run/*.mstrace"))) >= 2, 0.05)
            tool.send_signal(signal.SIGINT)
            assert tool.wait() == 0
        finish(job)
    assert Recording(tmp_path / "run").json("summary")["warnings"] == []


def test_refusals_say_why(tmp_path):
    def refusal(*words):
        return memscope("attach", *words, cwd=tmp_path, status=2).stderr

    assert "does not exist" in refusal(2**31 - 1)
    assert "needs one process id" in refusal("train.py")
    assert "--seconds takes" in refusal(2**31 - 1, "--seconds", "0")
    assert "no run has that name, and no process" in memscope("top", 2**31 - 1, status=2).stderr
    with running(sys.executable, script_of(tmp_path / "job", IDLING)) as job:
        assert "to record it: memscope attach" in memscope("holders", job.pid, status=2).stderr
        assert "not empty" in refusal(job.pid, "-o", "job")
        job.send_signal(signal.SIGSTOP)
        wait_until(lambda: "(stopped)" in Path(f"/proc/{job.pid}/status").read_text(), 0.05)
        assert f"kill -CONT {job.pid}" in refusal(job.pid)
        job.send_signal(signal.SIGCONT)
        assert ctypes.CDLL(None).ptrace(0x4206, job.pid, None, None) == 0  # PTRACE_SEIZE
        assert f"being traced by process {os.getpid()}" in refusal(job.pid)
    assert os.listdir(tmp_path) == ["job"]


@pytest.mark.skipif(os.geteuid() or not shutil.which("setpriv"), reason="needs root and setpriv")
def test_a_missing_right_is_named(tmp_path):
    plain = ["setpriv", "--bounding-set", "-sys_ptrace"]
    for change, reason in [
        ("", "has capabilities that you lack"),
        ("import os; os.setuid(65534)", "belongs to user 65534"),
    ]:
        with running(sys.executable, script_of(tmp_path, f"{change}\n{IDLING}")) as job:
            message = call([*plain, MEMSCOPE, "attach", job.pid], cwd=tmp_path, status=2).stderr
            assert reason in message and "CAP_SYS_PTRACE" in message
            finish(job)


def test_code_that_anyone_can_change_is_not_given_to_a_job(tmp_path):
    for folder in ("bin", "memscope"):
        (tmp_path / folder).mkdir()
    program = shutil.copy(MEMSCOPE, tmp_path / "bin")
    write(tmp_path / "memscope/libmemscope_agent.so", "")
    write(tmp_path / "memscope/_attachment.py", "").chmod(0o666)
    message = call([program, "attach", 2**31 - 1], status=2).stderr
    assert "_attachment.py: every user may write there" in message


def test_top_takes_the_pid_of_a_job_or_of_its_launcher(tmp_path):
    script = script_of(tmp_path, f"import os\nkept = bytearray(64 << 20)\n{IDLING}")
    with running(MEMSCOPE, "run", "-q", "-o", tmp_path / "run", sys.executable, script) as job:
        (row,) = json.loads(memscope("top", job.pid, "--json").stdout)["rows"]
        assert row["pid"] != job.pid
        assert str(tmp_path / "run") in memscope("top", row["pid"]).stdout
        finish(job)


@pytest.mark.slow
def test_pytorch_may_come_later_and_the_jobs_own_record_takes_over(tmp_path):
    source = f"""
        for _ in steps(): pass
        sys.stdin.readline()
        import memscope, torch
        kept = torch.ones(1 << 20)  # @kept
        with memscope.record({str(tmp_path / "own")!r}):
            own = torch.ones(1 << 18)  # @own
    """
    script = script_of(tmp_path, source)
    with (
        running(sys.executable, script) as job,
        started([MEMSCOPE, "attach", job.pid, "-o", tmp_path / "run"]) as tool,
    ):
        assert "recording process" in tool.stderr.readline()
        finish(job)
        assert tool.wait() == 0
    attached = Recording(tmp_path / "run", script)
    assert [(b["size"], b["layer"]) for b in attached.at("kept")][-1] == (4 << 20, "tensor")
    assert Recording(tmp_path / "own", script).at("own") and not attached.at("own")


@pytest.mark.slow
@pytest.mark.parametrize("whole", [True, False])
def test_a_compiled_function_is_not_compiled_again(tmp_path, whole):
    source = f"""
        import time, torch
        @torch.compile(backend="eager", fullgraph={whole})
        def function(x):
            for _ in range(20):
                x = x.sin()
            if not {whole}:
                torch._dynamo.graph_break()
                time.sleep(0.002)
            return x + 1
        x = torch.ones(100_000)
        expected, frames = function(x), torch._dynamo.utils.counters["frames"]
        before = dict(frames)
        for _ in steps(0):
            assert torch.equal(function(x), expected)
        assert dict(frames) == before
    """
    with running(
        sys.executable,
        script_of(tmp_path, source),
        env={"TORCH_LOGS": "-all", "PYTHONWARNINGS": "ignore"},
    ) as job:
        for turn in range(5):
            attach(job.pid, tmp_path / f"run-{turn}", "--seconds", "0.05")
        finish(job)


@pytest.mark.slow
def test_torchruns_ranks_and_their_workers(tmp_path):
    source = f"""
        import os, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
        optimizer, kept = torch.optim.SGD(model.parameters(), 0.01), []
        loader = torch.utils.data.DataLoader(torch.ones(1 << 14, 256), 16, num_workers=1)
        if dist.get_rank() == 0:
            print("ready", flush=True)
        done = torch.zeros(1)
        while not done:
            for batch in loader:
                output = model(batch)  # @leaks
                output.sum().backward()
                optimizer.step()
                if dist.get_rank() == 1:
                    kept.append(output.detach())
                dist.all_reduce(done.fill_(os.path.exists({str(tmp_path / "done")!r})))
                if done:
                    break
        dist.destroy_process_group()
    """
    script = script_of(tmp_path, source)
    with running(*torchrun(script)) as job:
        record_steps(job.pid, tmp_path / "run", 100, "--children", processes=2)
        (tmp_path / "done").touch()
        assert job.wait() == 0, job.stderr.read()
    run = Recording(tmp_path / "run")
    assert {(0, "main"), (1, "main")} <= {(p["rank"], p["role"]) for p in run.processes}
    assert sum(process["role"] != "main" for process in run.processes) >= 2
    found = {(leak["rank"], leak["site"]["line"]) for leak in run.json("leaks")["leaks"]}
    assert found == {(1, line_of(script, "leaks"))}
