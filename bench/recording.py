"""What recording adds to a job's start, and how its cost grows with threads.

Exits with 1 if a target is missed.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import churn

STARTS, THREADS, PAIRS, ROUNDS = 21, 8, 2_000_000, 3

# PyTorch's own import varies by more than we add, so the job times that and it is taken off.
START = """
import importlib.machinery, os, time
loader = importlib.machinery.SourceFileLoader
execute = loader.exec_module
def timed(self, module):
    start = time.perf_counter()
    execute(self, module)
    if module.__name__ == "torch":
        print(time.perf_counter() - start, flush=True)
loader.exec_module = timed
import torch
torch.ones(1)
os._exit(0)
"""

IN_THREADS = """
import ctypes, sys, threading, time
churn, threads, pairs = ctypes.CDLL(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
churn.churn_connect()
def work(number):
    churn.churn_alone(number, pairs)
crew = [threading.Thread(target=work, args=(number,)) for number in range(threads)]
start = time.process_time()
[thread.start() for thread in crew], [thread.join() for thread in crew]
print((time.process_time() - start) / (2 * pairs * threads))
"""


def recorded(folder: str) -> list[str]:
    return [churn.MEMSCOPE, "run", "-q", "-o", tempfile.mkdtemp(dir=folder)]


def start_s(prefix: list[str]) -> float:
    start = time.perf_counter()
    importing_s = float(subprocess.check_output([*prefix, sys.executable, "-c", START]))
    return time.perf_counter() - start - importing_s


def event_ns(folder: str, library: Path, threads: int) -> float:
    job = [sys.executable, "-c", IN_THREADS, str(library), str(threads), str(PAIRS)]
    runs = (subprocess.check_output([*recorded(folder), *job]) for _ in range(ROUNDS))
    return 1e9 * statistics.median(map(float, runs))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        pairs = (start_s(recorded(folder)) - start_s([]) for _ in range(STARTS))
        added_ms = 1000 * statistics.median(pairs)
        print(f"start-up: {added_ms:.0f} ms more (50)", flush=True)
        library = churn.build(Path(folder))
        alone, together = event_ns(folder, library, 1), event_ns(folder, library, THREADS)
    print(
        f"CPU time an event: {alone:.0f} ns on one thread, {together:.0f} ns on {THREADS}: "
        f"{together / alone:.2f} times (2)"
    )
    sys.exit(0 if added_ms < 50 and together <= 2 * alone else 1)


if __name__ == "__main__":
    main()
