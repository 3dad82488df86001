"""The recorder's own memory over a long job with thread churn and generated code.

Each round compiles a function with a new name, which leaves a mark with a new text and then
allocates. Every tenth round runs on a new thread. Exits with 1 if the memory does not stay flat.
"""

import argparse
import ctypes
import json
import mmap
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import memscope
from churn import MEMSCOPE

SAMPLES = 10
FLAT_BYTES = 1 << 20
LIBRARY = """
#include <memscope.h>

void churn(const char *text, int blocks)
{
    static memscope_pool pool = MEMSCOPE_POOL("own", "cpu");
    if (!pool.functions)
        memscope_connect(&pool);
    memscope_mark(&pool, text);
    for (; blocks--; memscope_free(&pool, 64))
        memscope_alloc(&pool, 64, 1 + blocks);
}
"""


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def job(library: str, rounds: int, blocks: int, padding: int) -> None:
    churn, samples = ctypes.CDLL(library).churn, []
    for number in range(1, rounds + 1):
        name = f"generated_{number}{'_' * padding}"
        code = compile(f"churn(b'{name}', {blocks})", f"<{name}>", "exec")
        if number % 10:
            exec(code, {"churn": churn})
        else:
            thread = threading.Thread(target=exec, args=(code, {"churn": churn}))
            thread.start()
            thread.join()
        if number % (rounds // SAMPLES) == 0:
            samples.append(resident_bytes())
    print(json.dumps(samples))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000_000)
    parser.add_argument("--rounds", type=int, default=250_000)
    parser.add_argument("--padding", type=int, default=0, help="make each name this much longer")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options = parser.parse_args()
    blocks = options.events // options.rounds // 2
    if options.job:
        job(options.job, options.rounds, blocks, options.padding)
        return
    with tempfile.TemporaryDirectory() as folder:
        library, run = f"{folder}/churn.so", f"{folder}/run"
        build = ["cc", "-O2", "-shared", "-fPIC", f"-I{memscope.get_include()}", "-o", library]
        subprocess.run([*build, "-xc", "-", "-ldl"], input=LIBRARY, text=True, check=True)
        plain = [sys.executable, *sys.argv, "--job", library]
        recorded = [MEMSCOPE, "run", "-q", "-o", run, "--max-size", "256MiB", *plain]
        without, with_it = (json.loads(subprocess.check_output(c)) for c in (plain, recorded))
        (process,) = memscope.open(run).summary().processes
    if not process.complete or process.pools[0].allocs != options.rounds * blocks:
        sys.exit("the recording has gaps, so its cost would mean nothing")
    own = [b - a for a, b in zip(without, with_it, strict=True)]
    print(f"the recorder's MiB after each tenth of {options.events:,} events:")
    print("  ".join(f"{size / 2**20:.1f}" for size in own))
    sys.exit(0 if max(own[SAMPLES // 2 :]) - own[SAMPLES // 2 - 1] < FLAT_BYTES else 1)


if __name__ == "__main__":
    main()
