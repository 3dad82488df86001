"""A job of any size without PyTorch: churn.py LIBRARY EVENTS LIVE CHANGING [RANKS ODD_RANK].

It has 100 steps and 50 lines. Of the LIVE blocks, CHANGING are replaced in random order.
With RANKS, each rank is a process of its own, and the odd one leaks.
"""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

MEMSCOPE = str(Path(sys.executable).with_name("memscope"))
STEPS, LINES = 100, 50


def build(folder: Path, source: str = "churn.c") -> Path:
    """Compile one of the C files in bench/ into a library in `folder`."""
    here, library = Path(__file__).parent, (folder / source).with_suffix(".so")
    compiler = ["cc", "-O2", "-shared", "-fPIC", "-I", str(here.parent / "include")]
    subprocess.run([*compiler, "-o", str(library), str(here / source), "-ldl"], check=True)
    return library


def record(run: Path, *arguments: int, options: tuple[str, ...] = ()) -> Path:
    """Record this job into the folder `run`."""
    job = [sys.executable, "-S", __file__, str(build(run.parent)), *map(str, arguments)]
    subprocess.run([MEMSCOPE, "run", "-q", "-o", str(run), *options, *job], check=True)
    return run


def work(library: str, events: int, live: int, changing: int, leaks: bool) -> None:
    churn = ctypes.CDLL(library)
    if not churn.churn_connect():
        sys.exit("run this under `memscope run`")
    churn.churn_keep(live)
    pairs = max((events - live) // (2 * STEPS * LINES), 1)
    step = compile(f"churn.churn_replace({pairs}, {changing})\n" * LINES, "/model.py", "exec")
    for _ in range(STEPS):
        exec(step, {"churn": churn})
        if leaks:
            churn.churn_leak()
        churn.churn_step()


def main() -> None:
    library, (events, live, changing, *crowd) = sys.argv[1], map(int, sys.argv[2:])
    if not crowd:
        return work(library, events, live, changing, leaks=False)
    for rank in range(crowd[0]):
        os.environ["RANK"] = str(rank)
        if not os.fork():
            return work(library, events, live, changing, leaks=rank == crowd[1])
        os.wait()


if __name__ == "__main__":
    main()
