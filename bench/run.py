"""What recording costs, beside memray, Scalene and torch.profiler: `make bench`, when idle.

Slowdown is overhead.py's median ratio of wall time; `total` includes rare pauses. The row
`heap` sets memscope against `--no-heap`, and the others against plain Python. Exits with 1 if a
target is missed.
"""

import argparse
import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import overhead
from churn import MEMSCOPE

WORKLOADS = ("train", "decode", "storm", "tiny", "python", "numpy")
OUTPUT, BASELINE_OUTPUT = "{output}", "{baseline}"


@dataclass(frozen=True)
class Tool:
    command: list[str]  # stands in for `python`
    baseline: list[str] = field(default_factory=lambda: overhead.BASELINE)
    rounds: int = overhead.ROUNDS
    warm_up: int = overhead.WARM_UP
    pairs: int = overhead.PAIRS
    max_slowdown: dict[str, float] = field(default_factory=dict)
    max_event_bytes: float | None = None
    keeps_one_step: bool = False


def memscope(*options: str, output: str = OUTPUT) -> list[str]:
    return [MEMSCOPE, "run", "-q", "--append", "-o", output, *options, "--", sys.executable]


TOOLS = {
    "memscope": Tool(
        memscope(), max_slowdown={"train": 1.02, "decode": 1.05, "storm": 1.12, "tiny": 1.10}
    ),
    "no-heap": Tool(
        memscope("--no-heap"),
        max_slowdown={"train": 1.01, "decode": 1.03, "storm": 1.08},
        max_event_bytes=10,
    ),
    "heap": Tool(
        memscope(),
        baseline=memscope("--no-heap", output=BASELINE_OUTPUT),
        max_slowdown={"train": 1.015, "decode": 1.03, "storm": 1.03, "python": 1.04, "numpy": 1.07},
    ),
    "launch,access": Tool(
        memscope("--events", "launch,access"),
        max_slowdown={"train": 1.10, "decode": 1.30, "storm": 1.40},
    ),
    "memray": Tool([sys.executable, "-m", "memray", "run", "-q", "-o", OUTPUT], rounds=1),
    "scalene": Tool(
        [sys.executable, "-m", "scalene", "run", "--memory", "--outfile", OUTPUT], rounds=1
    ),
    "torch.profiler": Tool(
        [sys.executable, str(Path(__file__).with_name("profiled.py")), OUTPUT],
        rounds=1,
        warm_up=2,
        pairs=15,
        keeps_one_step=True,
    ),
}


def time_steps(workload: str, tool: Tool, output: Path) -> dict[str, float]:
    command = [str(output) if word == OUTPUT else word for word in tool.command]
    with (
        tempfile.TemporaryDirectory() as unmeasured,
        mock.patch.multiple(
            overhead,
            BASELINE=[unmeasured if word == BASELINE_OUTPUT else word for word in tool.baseline],
            ROUNDS=tool.rounds,
            WARM_UP=tool.warm_up,
            PAIRS=tool.pairs,
        ),
        mock.patch.object(sys, "argv", ["overhead.py", workload, *command]),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        overhead.main()
    ratios: dict[str, float] = json.loads(printed.getvalue())
    return ratios


def count_events(run: Path) -> int:
    """Allocations and frees of tensors. Other records, such as samples, count only as bytes."""
    processes = json.loads(subprocess.check_output([MEMSCOPE, "summary", "--json", run]))[
        "processes"
    ]
    if not processes or not all(process["complete"] for process in processes):
        sys.exit("the recording has gaps, so its cost would mean nothing")
    return sum(pool["allocs"] + pool["frees"] for process in processes for pool in process["pools"])


def judge(value: float, target: float | None) -> tuple[str, bool]:
    if target is None:
        return f"{value:.3f}", True
    return f"{value:.3f} {'<=' if value <= target else 'MISSES'} {target:g}", value <= target


def print_row(*cells: str) -> None:
    widths = 8, max(map(len, TOOLS)), 17, 6, 6, 9, 0
    print("  ".join(map(str.ljust, cells, widths)).rstrip(), flush=True)


def is_wanted(workload: str, tool: Tool) -> bool:
    """Other tools are measured on everything, and memscope's options where they have a target."""
    return tool is TOOLS["memscope"] or not tool.max_slowdown or workload in tool.max_slowdown


def measure(workload: str, name: str, tool: Tool) -> bool:
    """Print one row, and say whether it meets its targets."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output")
        ratios = time_steps(workload, tool, output)
        size_bytes = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
        events = count_events(output) if tool.command[0] == MEMSCOPE else 0
    if workload in ("python", "numpy"):
        events = 0  # They have no tensors to divide the bytes by.
    # Each round also runs one step as it sets up.
    steps = 1 if tool.keeps_one_step else tool.rounds * (1 + tool.warm_up + tool.pairs)
    slowdown, fast = judge(ratios["wall"], tool.max_slowdown.get(workload))
    per_event, small = judge(size_bytes / events, tool.max_event_bytes) if events else ("-", True)
    others = f"{ratios['cpu']:.3f}", f"{ratios['total']:.3f}", f"{size_bytes / steps / 1000:.1f}"
    print_row(workload, name, slowdown, *others, per_event)
    return fast and small


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    options = parser.parse_args()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs every start and stop
    print_row("workload", "tool", "slowdown", "cpu", "total", "kB a step", "bytes an event")
    met = [
        measure(load, name, TOOLS[name])
        for load in options.workloads
        for name in options.tools
        if is_wanted(load, TOOLS[name])
    ]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
