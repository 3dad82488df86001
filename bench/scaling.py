"""Whether four times the lines, files, labels, processes or depth take about four times as long.

Exits with 1 if recording, or any command, takes over twice that.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import churn

FACTOR, MAX_RATIO, NOISE_S = 4, 8, 0.1
HEAD = "import os, sys, memscope, torch\nN, kept = int(sys.argv[1]), []\n"
LOOP = "for _ in range(24):\n    step()\n    memscope.step()\n"
KEEP = "kept.append(torch.empty(300))"


def lines(count: int) -> str:
    return "def step():\n" + "".join(f"    {KEEP}; {n}\n" for n in range(count)) + LOOP


def files(_: int) -> str:
    return (
        f"parts = [compile('{KEEP}', f'/layers/part{{n}}.py', 'exec') for n in range(N)]\n"
        "def step():\n    for part in parts:\n        exec(part)\n" + LOOP
    )


def labels(_: int) -> str:
    body = f"    for n in range(N):\n        with memscope.label(str(n)):\n            {KEEP}\n"
    return "def step():\n" + body + LOOP


def modules(_: int) -> str:
    return (
        f"class Layer(torch.nn.Module):\n    def forward(self, x):\n        {KEEP}\n"
        "model = torch.nn.Sequential(*(Layer() for _ in range(N)))\n"
        "def step():\n    model(None)\n" + LOOP
    )


def depth(_: int) -> str:
    body = f"    {KEEP}\n    if left:\n        step(left - 1)\n"
    return "def step(left=N):\n" + body + LOOP


def processes(_: int) -> str:
    return (
        f"def step():\n    {KEEP}\n"
        "for rank in range(N):\n    if not os.fork():\n        break\n    os.wait()\n"
        "else:\n    sys.exit()\n" + LOOP + "os._exit(0)\n"
    )


JOBS = [
    (lines, 3000),
    (files, 3000),
    (labels, 3000),
    (modules, 3000),
    (depth, 200),
    (processes, 60),
]
COMMANDS = [
    "summary RUN",
    "peak RUN --all",
    "leaks RUN",
    "leaks RUN --all",
    "leaks RUN --json",
    "oom RUN",
    "top RUN",
    "compare RUN RUN",
    "check RUN --no-leaks --baseline RUN",
    "report RUN -o RUN.html",
    *(f"export RUN --to {name} -o RUN.{name}" for name in ("csv", "perfetto", "snapshot", "pprof")),
]


def cpu_s(*arguments: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([churn.MEMSCOPE, *map(str, arguments)], stdout=subprocess.DEVNULL)
    if done.returncode > 1:
        sys.exit(f"`memscope {arguments[0]}` failed")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def measure(source: str, count: int, run: Path) -> dict[str, float]:
    script = run.with_suffix(".py")
    script.write_text(HEAD + source)
    costs = {"run": cpu_s("run", "-q", "-o", run, sys.executable, script, count)}
    for command in COMMANDS:
        costs[command] = cpu_s(*(word.replace("RUN", str(run)) for word in command.split()))
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[job.__name__ for job, _ in JOBS])
    wanted, met = parser.parse_args().jobs, True
    for job, count in JOBS:
        if job.__name__ not in wanted:
            continue
        with tempfile.TemporaryDirectory() as folder:
            small, large = (
                measure(job(n), n, Path(folder, str(n))) for n in (count, count * FACTOR)
            )
        print(f"{job.__name__}: CPU time for {count:,} and for {count * FACTOR:,}")
        for command, seconds in large.items():
            is_linear = seconds <= MAX_RATIO * small[command] + NOISE_S
            met &= is_linear
            figures = f"{small[command]:5.2f} s {seconds:5.2f} s"
            print(f"  {command:44}{figures}{'' if is_linear else '  MISSES'}", flush=True)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
