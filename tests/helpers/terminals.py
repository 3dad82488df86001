"""Real terminals for tests: a bare pseudo-terminal, and tmux for a screen that can be read."""

import fcntl
import os
import pty
import shlex
import struct
import subprocess
import termios
import time
from contextlib import contextmanager, suppress

from support import MEMSCOPE, TIMEOUT_S, call, started

ENVIRONMENT = {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8", "NO_COLOR": "", "COLUMNS": "80"}


@contextmanager
def on_terminal(*arguments, columns=80, env=None, **options):
    """Yields the process, and the descriptor from which its output can be read."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    ends = dict.fromkeys(["stdin", "stdout", "stderr"], theirs) | options
    with started([MEMSCOPE, *arguments], ENVIRONMENT | (env or {}), **ends) as process:
        os.close(theirs)
        try:
            yield process, ours
        finally:
            os.close(ours)


def read_all(descriptor):
    output = b""
    with suppress(OSError):
        while chunk := os.read(descriptor, 65536):
            output += chunk
    return output.decode().replace("\r\n", "\n")


def shown(*arguments, **options):
    """What the command writes to a terminal, without any progress bar."""
    with on_terminal(*arguments, **options) as (_, ours):
        return read_all(ours).rpartition("\r\x1b[K")[2]


class Screen:
    def __init__(self, socket):
        self._tmux = ["tmux", "-u", "-f", os.devnull, "-S", socket]

    def tmux(self, *arguments, status=0):
        return call([*self._tmux, *arguments], env=ENVIRONMENT, status=status).stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def resize(self, columns, rows):
        self.tmux("resize-window", "-x", columns, "-y", rows)

    def until(self, holds):
        """The screen's text, once it satisfies a function or contains a string."""
        deadline = time.monotonic() + TIMEOUT_S / 10
        while True:
            text = self.tmux("capture-pane", "-p")
            if holds(text) if callable(holds) else holds in text:
                return text
            assert time.monotonic() < deadline, text
            time.sleep(0.1)


@contextmanager
def screen_of(folder, *arguments, columns=120, rows=30):
    screen = Screen(folder / "tmux")
    command = shlex.join(map(str, [MEMSCOPE, *arguments])) + "; echo status $?; cat"
    subprocess.run(
        list(map(str, [*screen._tmux, "new", "-d", "-x", columns, "-y", rows, command])),
        env=os.environ | ENVIRONMENT | {"SHELL": "/bin/sh"},
        check=True,
    )
    try:
        yield screen
    finally:
        screen.tmux("kill-server", status=None)
