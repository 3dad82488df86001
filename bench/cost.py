"""What one call of a program costs."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from churn import MEMSCOPE


@dataclass(frozen=True, order=True)
class Cost:
    cpu_s: float
    wall_s: float
    memory_mb: float


class Meter:
    def __init__(self, folder: Path) -> None:
        self.program, self.figures, self.output = (
            folder / name for name in ("cost", "used", "out")
        )
        subprocess.run(["cc", "-o", self.program, Path(__file__).with_suffix(".c")], check=True)

    def run(
        self,
        *command: str | Path,
        keep_output: bool = False,
        max_status: int = 0,
        confine: Callable[[], None] | None = None,
    ) -> Cost:
        """With `keep_output`, what the command prints is left in `self.output`."""
        start = time.monotonic()
        with open(self.output if keep_output else os.devnull, "wb") as output:
            done = subprocess.run(
                [self.program, self.figures, *command],
                stdout=output,
                stderr=subprocess.PIPE,
                text=True,
                preexec_fn=confine,
            )
        wall_s = time.monotonic() - start
        if done.returncode > max_status:
            sys.exit(f"`{' '.join(map(str, command))}` failed: {done.stderr}")
        cpu_s, memory_kib = map(float, self.figures.read_text().split())
        return Cost(cpu_s, wall_s, memory_kib * 1024 / 1e6)

    def measure(self, command: str, run: Path, confine: Callable[[], None] | None = None) -> Cost:
        """A command of `memscope`, in which RUN stands for `run`. Its output is kept."""
        words = [word.replace("RUN", str(run)) for word in command.split()]
        max_status = 1 if words[0] == "check" else 0
        return self.run(MEMSCOPE, *words, keep_output=True, max_status=max_status, confine=confine)
