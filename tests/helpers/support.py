"""Running a job's source text under `memscope run`, and reading the answers.

Jobs import tests/kit/kit.py. They mark a line with a comment, `# @name`, for the test to find.
"""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MEMSCOPE = Path(sys.executable).with_name("memscope")
TIMEOUT_S = 600  # only so that a hang ends


def torchrun(*options):
    local = ["--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    return [sys.executable, "-m", "torch.distributed.run", *local, *options]


@contextmanager
def started(command, env=None, **options):
    """A process with pipes, in a group of its own that does not outlive the block."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        list(map(str, command)),
        env=os.environ | (env or {}),
        encoding="utf-8",
        errors="surrogateescape",
        start_new_session=True,
        **pipes | options,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def call(command, input="", status=0, **options):
    with started(command, **options) as process:
        stdout, stderr = process.communicate(input, TIMEOUT_S)
    assert status is None or process.returncode == status, stderr
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def memscope(*arguments, **options):
    return call([MEMSCOPE, *arguments], **options)


def wait_until(condition, pause_s=0.001):
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(pause_s)
    return value


def write(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source), encoding="utf-8")
    return path


def notes_in(output):
    lines = [line[5:] for line in output.splitlines() if line.startswith("note ")]
    return {name: value for line in lines for name, value in json.loads(line).items()}


def line_of(script, marker):
    lines = script.read_text(encoding="utf-8").splitlines()
    (number,) = [i for i, line in enumerate(lines, 1) if line.endswith(f"# @{marker}")]
    return number


def sizes(blocks):
    return [block["size"] for block in blocks]


def summary(run):
    """Its text, on one line."""
    return " ".join(run.text("summary").split())


class Recording:
    """A run's folder, or one process in it, with the job's script and what the job printed."""

    def __init__(self, path, script=None, result=None, narrow=()):
        self.path, self.script, self.result, self._narrow = path, script, result, narrow
        self.notes = notes_in(result.stdout) if result else {}

    def text(self, command, *options):
        return memscope(command, self.path, *self._narrow, *options).stdout

    def json(self, command, *options):
        return json.loads(self.text(command, "--json", *options))

    def of(self, pid):
        return Recording(self.path, self.script, self.result, ("--pid", pid))

    def scene(self, name):
        assert self.notes[name]["status"] == 0, self.result.stderr
        return self.of(self.notes[name]["pid"])

    @cached_property
    def processes(self):
        return self.json("summary")["processes"]

    @property
    def process(self):
        (only,) = self.processes
        return only

    @cached_property
    def blocks(self):
        rows = map(json.loads, self.text("blocks", "--json").splitlines())
        return sorted(rows, key=lambda block: (block["pid"], block["id"]))

    def at(self, marker):
        """The blocks whose site is the marked line."""
        place = str(self.script), line_of(self.script, marker)
        return [
            b for b in self.blocks if b["site"] and (b["site"]["file"], b["site"]["line"]) == place
        ]


def record(folder, source, command=(sys.executable,), **options):
    script = write(folder / "job.py", source)
    result = memscope("run", "-o", "run", *command, script, cwd=folder, **options)
    assert "a hook into PyTorch failed" not in result.stderr, result.stderr
    return Recording(folder / "run", script, result)
