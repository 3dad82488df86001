"""How fast the commands read, against `summary` in the same run; and with many ranks.

Exits with 1 if a target is missed.
"""

import argparse
import os
import resource
import shutil
import sys
import tempfile
from pathlib import Path

import churn
from cost import Cost, Meter

SUMMARY = "summary RUN"
# The most CPU time that each may take, in summaries.
TARGETS = {
    "peak RUN": 1 / 0.7,
    "leaks RUN": 1 / 0.7,
    "check RUN --no-leaks --max-peak 1GiB": 2,
    "report RUN -o RUN.html": 3,
}
MAX_MEMORY_MB, MAX_MEMORY_GROWTH = 200, 1.25
LIVE, RANKS, ODD_RANK, OPEN_FILES, SCREEN_LINES = 100_000, 1024, 613, 256, 40


def read(meter: Meter, command: str, run: Path, cores: int = 1) -> Cost:
    def confine() -> None:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
        resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))

    return meter.measure(command, run, confine)


def show(command: str, text: str, met: bool) -> bool:
    print(f"  {command.split()[0]:8} {text}{'' if met else '  MISSES'}", flush=True)
    return met


def measure_events(meter: Meter, folder: Path, events: int, rounds: int) -> bool:
    print(f"{events:,} events, {LIVE:,} blocks changing at random, one core, best of {rounds}:")
    whole = ("--max-size", "100GiB")
    tenth = churn.record(folder / "tenth", events // 10, LIVE, LIVE, options=whole)
    full = churn.record(folder / "full", events, LIVE, LIVE, options=whole)
    # In turns, so that a slow spell of the machine falls on all alike.
    turns = [{each: read(meter, each, full) for each in (SUMMARY, *TARGETS)} for _ in range(rounds)]
    best = {command: min(turn[command] for turn in turns) for command in turns[0]}
    met = True
    for command, cost in best.items():
        times, most = cost.cpu_s / best[SUMMARY].cpu_s, TARGETS.get(command, 1)
        growth = cost.memory_mb / read(meter, command, tenth).memory_mb
        met &= show(
            command,
            f"{events / cost.cpu_s / 1e6:4.1f} M events a second, {times:.2f} summaries "
            f"({most:.2f}); {cost.memory_mb:.0f} MB ({MAX_MEMORY_MB}), {growth:.2f} times that "
            f"for a tenth of the events ({MAX_MEMORY_GROWTH})",
            times <= most and cost.memory_mb < MAX_MEMORY_MB and growth < MAX_MEMORY_GROWTH,
        )
    shutil.rmtree(tenth)
    shutil.rmtree(full)
    return met


def measure_ranks(meter: Meter, folder: Path, events: int) -> bool:
    cores = len(os.sched_getaffinity(0))
    print(f"{RANKS:,} ranks, {events:,} events in all, at most {OPEN_FILES} open files:")
    run = churn.record(folder / "ranks", events // RANKS, 100, 100, RANKS, ODD_RANK)
    met = True
    for command in (SUMMARY, "peak RUN", "leaks RUN"):
        cost = read(meter, command, run, cores)
        output = meter.output.read_text()
        lines = len(output.splitlines())
        met &= show(
            command,
            f"{cost.cpu_s:.1f} s of CPU in {cost.wall_s:.1f} s on {cores} core(s); "
            f"{cost.memory_mb:.0f} MB; {lines} lines ({SCREEN_LINES})",
            f"rank {ODD_RANK}" in output and lines <= SCREEN_LINES,
        )
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        meter = Meter(folder)
        met = measure_events(meter, folder, options.events, options.rounds)
        met &= measure_ranks(meter, folder, options.events // 2)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
