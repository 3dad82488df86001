"""Whether any command's time or memory grows faster than its input.

It records growing.py at a usual size and at ten times that, in each dimension, and gives both runs
to every command. Exits with 1 if one of them grows too fast.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from churn import MEMSCOPE
from cost import Cost, Meter

FACTOR = 10
# Sorting and the CPU's caches cost a little more for each item. A square would give 100.
MAX_TIME_RATIO, MAX_MEMORY_RATIO, NOISE_S = 1.5 * FACTOR, FACTOR, 0.02
USUAL = {
    "steps": 300,
    "lines": 500,
    "modules": 200,
    "blocks": 10_000,
    "processes": 24,
    "depth": 100,
}
FORMATS = ("csv", "db", "perfetto", "snapshot", "pprof")
COMMANDS = [
    "summary RUN --all",
    "peak RUN --all",
    "leaks RUN --all",
    "leaks RUN --json",
    "holders RUN --all",
    "forecast RUN --all --limit 1TiB",
    "resident RUN --all",
    "oom RUN --all",
    "waste RUN --all",
    "watch RUN RUN",
    "ranks RUN",
    "compare RUN RUN",
    "fit RUN --budget 1GiB",
    "blocks RUN",
    "events RUN",
    "top RUN",
    "metrics RUN",
    "check RUN --no-leaks --max-peak 1KiB --survives 1000000 --baseline RUN",
    "report RUN -o RUN.out/page.html",
    *(f"export RUN --to {name} -o RUN.out/{name}" for name in FORMATS),
]


def commands_that_read() -> set[str]:
    usage = subprocess.check_output([MEMSCOPE, "--help"], text=True)
    return set(re.findall(r"^ +memscope (\w+) +(?:\[RUN|BASE)", usage, re.MULTILINE))


def record(meter: Meter, run: Path, dimension: str, size: int) -> Cost:
    script = Path(__file__).with_name("growing.py")
    # A search for holders takes some tenths of a second in each process.
    holders = "--no-holders" if dimension == "processes" else "--holders"
    job = f"{sys.executable} {script} {dimension} {size}"
    return meter.measure(f"run -o RUN --events launch,access {holders} {job}", run)


def read(meter: Meter, command: str, run: Path) -> Cost:
    outputs = run.with_suffix(".out")
    outputs.mkdir()
    cost = meter.measure(command, run)
    shutil.rmtree(outputs)
    return cost


def keeps_pace(small: Cost, large: Cost) -> bool:
    return (
        large.cpu_s <= MAX_TIME_RATIO * small.cpu_s + NOISE_S
        and large.memory_mb <= MAX_MEMORY_RATIO * small.memory_mb
    )


def show(command: str, small: Cost, large: Cost) -> bool:
    met = keeps_pace(small, large)
    print(
        f"  {command.replace(' RUN', '').split(' -o')[0][:32]:32}"
        f"{small.cpu_s:6.3f} s {large.cpu_s:6.3f} s {large.cpu_s / small.cpu_s:5.1f}x"
        f"{small.memory_mb:6.0f} MB {large.memory_mb:4.0f} MB "
        f"{large.memory_mb / small.memory_mb:4.1f}x{'' if met else '  MISSES'}",
        flush=True,
    )
    return met


def measure(folder: Path, dimension: str) -> bool:
    meter, size = Meter(folder), USUAL[dimension]
    small, large = folder / "usual", folder / "large"
    print(f"{dimension}: CPU time and memory for {size:,} and for {size * FACTOR:,}")
    costs = record(meter, small, dimension, size), record(meter, large, dimension, size * FACTOR)
    met = show("run", *costs)
    for command in COMMANDS:
        if dimension == "processes" and command.startswith("holders"):
            continue  # they were not searched
        costs = read(meter, command, small), read(meter, command, large)
        if not keeps_pace(*costs):  # the machine may have had a slow spell
            costs = costs[0], min(costs[1], read(meter, command, large))
        met &= show(command, *costs)
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dimensions", nargs="+", choices=USUAL, default=USUAL)
    dimensions, met = parser.parse_args().dimensions, True
    if left_out := commands_that_read() - {command.split()[0] for command in COMMANDS}:
        sys.exit(f"add these to COMMANDS: {', '.join(sorted(left_out))}")
    for dimension in dimensions:
        with tempfile.TemporaryDirectory() as folder:
            met &= measure(Path(folder), dimension)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
