"""Running one command to its end or its time limit, and leaving none of its processes behind."""

import ctypes
import os
import select
import signal
import subprocess
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_HEAD_BYTES, _TAIL_BYTES, _LINE_BYTES = 64 << 10, 1 << 20, 4096
_POLL_S = 0.05
_GRACE_S = 3  # for helpers that clean up after their parent, such as torch_shm_manager
_KILL_S = 30  # a process that is stuck in a driver cannot be killed
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


@dataclass
class Ending:
    status: int | None  # None if it timed out; 128 + N after signal N
    seconds: float
    output: str
    survivors: list[int]


class _Output:
    """The start and the end of a pipe's bytes, however many they are."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._kept = bytearray()
        self._left_out = 0
        self._poll = select.poll()
        self._poll.register(fd, select.POLLIN)
        self.is_open = True

    def read(self, wait_s: float) -> bool:
        """Returns whether there was more."""
        if not self._poll.poll(wait_s * 1000):
            return False
        data = os.read(self._fd, _TAIL_BYTES)
        if not data:
            self._poll.unregister(self._fd)
            self.is_open = False
        self._kept += data
        self._trim(slack_bytes=_TAIL_BYTES)
        return bool(data)

    def _trim(self, slack_bytes: int) -> None:
        excess = len(self._kept) - _HEAD_BYTES - _TAIL_BYTES
        if excess > slack_bytes:
            del self._kept[_HEAD_BYTES : _HEAD_BYTES + excess]
            self._left_out += excess

    def text(self) -> str:
        self._trim(slack_bytes=0)
        data = self._kept
        if self._left_out:
            # Drop the lines that were cut, because half a secret would not be masked.
            end = data.rfind(b"\n", _HEAD_BYTES - _LINE_BYTES, _HEAD_BYTES)
            start = data.find(b"\n", _HEAD_BYTES, _HEAD_BYTES + _LINE_BYTES) + 1
            end, start = end if end >= 0 else _HEAD_BYTES, start or _HEAD_BYTES
            gap = b"\n[... %d bytes left out ...]\n" % (self._left_out + start - end)
            data = data[:end] + gap + data[start:]
        return data.decode("utf-8", "surrogateescape").replace("\r\n", "\n").replace("\r", "\n")


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _descendants(apart_from: frozenset[int] = frozenset()) -> list[int]:
    """This process's descendants, parents first."""
    children = defaultdict(list)
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            fields = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()
            children[int(fields[1])].append(int(name))
    found = [os.getpid()]
    for pid in found:
        found += (child for child in children.pop(pid, ()) if child not in apart_from)
    return found[1:]


def _left_over(process: subprocess.Popen[bytes], strangers: frozenset[int]) -> list[int]:
    """Reap the descendants that have exited, and return the rest."""
    process.poll()
    alive = []
    for pid in _descendants(strangers):
        with suppress(ChildProcessError):
            if pid != process.pid and os.waitpid(pid, os.WNOHANG)[0]:
                continue
        alive.append(pid)
    return alive


def _kill_all(process: subprocess.Popen[bytes], strangers: frozenset[int]) -> list[int]:
    """Kill all descendants. Stop them first, so that none frees its tensors when another dies."""
    deadline = time.monotonic() + _KILL_S
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        while (pids := _left_over(process, strangers)) and time.monotonic() < deadline:
            for number in signal.SIGSTOP, signal.SIGKILL:
                for pid in pids:
                    with suppress(ProcessLookupError, PermissionError):
                        os.kill(pid, number)
            time.sleep(_POLL_S / 5)
        return pids
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def run(command: list[str], cwd: Path, timeout_s: float) -> Ending:
    # An orphan becomes our child rather than init's, so no daemon leaves the tree.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, every status reads as 0
    strangers = frozenset(_descendants())
    started = time.monotonic()
    process = subprocess.Popen(
        command,
        cwd=cwd,
        env=os.environ | {"PYTHONUNBUFFERED": "1"},  # a kill would lose the buffer
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )
    assert process.stdout
    with process.stdout as pipe:
        output = _Output(pipe.fileno())
        try:
            while (status := process.poll()) is None and time.monotonic() < started + timeout_s:
                output.read(_POLL_S if output.is_open else _POLL_S / 5)
            ended = time.monotonic()
            while status is not None and time.monotonic() < ended + _GRACE_S:
                if not output.read(0):
                    if not _left_over(process, strangers):
                        break
                    output.read(_POLL_S)
        finally:
            survivors = _kill_all(process, strangers)
        deadline = time.monotonic() + _GRACE_S  # a survivor may write for ever
        while output.read(0) and time.monotonic() < deadline:
            pass
    if status is not None and status < 0:
        status = 128 - status
    return Ending(status, ended - started, output.text(), survivors)
