"""How `memscope fit` scales: steps of a million blocks, in a short run and in a long one.

Exits with 1 if a target is missed.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from churn import MEMSCOPE
from cost import Meter

LAYERS, SEQUENCES, SHORT_STEPS, LONG_STEPS = 8, 4, 2, 6
BLOCKS_PER_POSITION = 19  # as counted in a recording

# A recurrent job: its blocks are tiny, and there are some for each layer and position.
JOB = f"""
import sys, torch
batch, length, steps = map(int, sys.argv[1:])
torch.set_num_threads(1)
model = torch.nn.Sequential(*(torch.nn.GRU(4, 4) for _ in range({LAYERS})))
optimizer = torch.optim.Adam(model.parameters(), foreach=True)
for _ in range(steps):
    loss = 0
    for _ in range({SEQUENCES}):
        x = torch.ones(length, batch, 4)
        for layer in model:
            x, _ = layer(x)
        loss = loss + x.sum()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def record(folder: Path, batch: int, length: int, steps: int) -> str:
    path = str(folder / f"{batch}-{length}-{steps}")
    job = [sys.executable, "-c", JOB, str(batch), str(length), str(steps)]
    subprocess.run([MEMSCOPE, "run", "-q", "--no-heap", "-o", path, *job], check=True)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=1_000_000, help="in a step")
    length = parser.parse_args().blocks // LAYERS // SEQUENCES // BLOCKS_PER_POSITION // 2 * 2
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        short, long = (record(folder, 4, length, steps) for steps in (SHORT_STEPS, LONG_STEPS))
        fewer, shorter = (
            record(folder, 2, length, SHORT_STEPS),
            record(folder, 4, length // 2, SHORT_STEPS),
        )
        questions = {
            "the largest batch": [fewer, "--vary", "batch=4,2", "--budget", "1GiB"],
            "the largest length": [
                shorter,
                "--vary",
                f"length={length},{length // 2}",
                "--budget",
                "1GiB",
            ],
            "a plan": ["--budget", "10MiB"],
        }
        meter = Meter(folder)
        peak_s = meter.run(MEMSCOPE, "peak", short).cpu_s
        met = True
        for title, words in questions.items():
            cost, of_long = (meter.run(MEMSCOPE, "fit", run, *words) for run in (short, long))
            times, more = cost.cpu_s / peak_s, of_long.memory_mb / cost.memory_mb
            is_met = times <= 20 and more < 1.1
            print(
                f"{title:20} {cost.cpu_s:.1f} s, which is {times:.1f} times `peak` (20); "
                f"{cost.memory_mb:.0f} MB, and {more:.2f} times that for {LONG_STEPS} steps (1.1)"
                f"{'' if is_met else '  MISSES'}"
            )
            met &= is_met
    sys.exit(not met)


if __name__ == "__main__":
    main()
