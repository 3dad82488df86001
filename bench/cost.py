"""What one call of `memscope` costs."""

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

    def measure(self, command: str, run: Path, confine: Callable[[], None] | None = None) -> Cost:
        """RUN in `command` stands for `run`. What it prints is left in `self.output`."""
        words = [word.replace("RUN", str(run)) for word in command.split()]
        start = time.monotonic()
        with self.output.open("wb") as output:
            done = subprocess.run(
                [self.program, self.figures, MEMSCOPE, *words],
                stdout=output,
                stderr=subprocess.PIPE,
                text=True,
                preexec_fn=confine,
            )
        wall_s = time.monotonic() - start
        if done.returncode > (words[0] == "check"):
            sys.exit(f"`memscope {command}` failed: {done.stderr}")
        cpu_s, memory_kib = map(float, self.figures.read_text().split())
        return Cost(cpu_s, wall_s, memory_kib * 1024 / 1e6)
