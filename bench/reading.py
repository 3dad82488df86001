"""How reading scales: with events, with live blocks, with cores and with ranks.

Exits with 1 if a target is missed.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import churn

COMMANDS = ("summary", "peak", "leaks")
LIVE, RANKS, ODD_RANK, OPEN_FILES, SCREEN_LINES = 100_000, 1024, 613, 256, 40


@dataclass(frozen=True)
class Cost:
    cpu_s: float
    wall_s: float
    memory_mb: float
    output: str


def read(command: str, run: Path, cores: int) -> Cost:
    def confine() -> None:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
        resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))

    start = time.monotonic()
    arguments = [churn.MEMSCOPE, command, str(run)]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, text=True, preexec_fn=confine
    ) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, used = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"`memscope {command}` failed")
    wall_s = time.monotonic() - start
    return Cost(used.ru_utime + used.ru_stime, wall_s, used.ru_maxrss / 1000, output)


def show(text: str, met: bool) -> bool:
    print(f"  {text}{'' if met else '  MISSES'}", flush=True)
    return met


def measure_events(folder: Path, events: int, changing: int) -> bool:
    print(f"{events:,} events, {LIVE:,} blocks live, {changing:,} of them changing, one core:")
    whole = ("--max-size", "100GiB")
    tenth = churn.record(folder / "tenth", events // 10, LIVE, changing, options=whole)
    full = churn.record(folder / "full", events, LIVE, changing, options=whole)
    met = True
    for command in COMMANDS:
        small, large = read(command, tenth, 1), read(command, full, 1)
        rate, times = events / large.cpu_s / 1e6, large.cpu_s / small.cpu_s
        more = large.memory_mb / small.memory_mb
        met &= show(
            f"{command:8} {rate:5.1f} M events a second (10), {large.memory_mb:.0f} MB (200); "
            f"against a tenth of them, {times:.1f} times the time (11) and {more:.2f} the memory",
            rate >= 10 and large.memory_mb < 200 and times <= 11 and more < 1.1,
        )
    shutil.rmtree(tenth)
    shutil.rmtree(full)
    return met


def measure_ranks(folder: Path, events: int) -> bool:
    cores = len(os.sched_getaffinity(0))
    print(f"{RANKS:,} ranks, {events:,} events in all, at most {OPEN_FILES} open files:")
    run = churn.record(folder / "ranks", events // RANKS, 100, 100, RANKS, ODD_RANK)
    met = True
    for command in COMMANDS:
        alone, together = read(command, run, 1), read(command, run, cores)
        lines = len(together.output.splitlines())
        met &= show(
            f"{command:8} {together.wall_s:.1f} s on {cores} cores, {alone.wall_s:.1f} s on one; "
            f"{together.memory_mb:.0f} MB; {lines} lines",
            f"rank {ODD_RANK}" in together.output and lines <= SCREEN_LINES,
        )
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000_000)
    events = parser.parse_args().events
    with tempfile.TemporaryDirectory() as folder:
        met = [measure_events(Path(folder), events, changing) for changing in (1000, LIVE)]
        met.append(measure_ranks(Path(folder), events))
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
