"""Importing a large msMemScope CSV, beside `pandas.read_csv` of the same file: `make bench`.

It compares CPU time and peak resident memory, and exits with 1 if a target is missed.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from churn import MEMSCOPE
from cost import Meter

MIN_SPEED_UP, MAX_MEMORY_SHARE = 2.0, 0.25
HEADER = (
    "ID,Event,Event Type,Name,Timestamp(ns),Process Id,Thread Id,Device Id,Ptr,Attr,"
    "Call Stack(Python),Call Stack(C)\n"
)
OPERATORS = 400  # in a step. Each reads its input and makes an output that lasts for the step


def stack_cell(operator: int) -> str:
    inner = "/opt/env/lib/python3.11/site-packages/torch/nn/modules/module.py"
    callers = f"{inner}(1750): _call_impl\n{inner}(1739): _wrapped_call_impl\n"
    forward = f"/home/job/model.py({operator + 10}): forward\n"
    return f'"{(forward + callers) * 2}/home/job/train.py(42): <module>\n"'


def step_rows(step: int, stacks: list[str]) -> Iterator[str]:
    """In msMemScope's order: a block's rows come together, when it is freed."""
    first = step * (OPERATORS * 6 + 1)

    def row(number: int, kind: str, name: str, rest: str) -> str:
        time_ns = 1_764_753_365_000_000_000 + (first + number) * 1370
        return f"{first + number},{kind},{name},{time_ns},3290097,3290097,0,{rest},\n"

    def name(operator: int) -> str:
        return f"torch._ops.aten.operator{operator % 40}.default"

    for i in range(OPERATORS):
        yield row(i * 5, "OP_LAUNCH,ATEN_START", name(i), f"N/A,,{stacks[i]}")
        yield row(i * 5 + 4, "OP_LAUNCH,ATEN_END", name(i), "N/A,,")
    for i in reversed(range(OPERATORS)):
        ptr, size = f"0x{0x12C041400000 + (i << 20):016x}", 512 * (i + 1)
        block = f'{ptr},"{{allocation_id:{step * OPERATORS + i + 1},addr:{ptr},size:{size}'
        view = f'{block},type:PTA,dtype:torch.float32,shape:torch.Size([{i + 1}, 128])}}",'
        usage = f'{block},used:{256 * (i + 1) * (i + 2)},total:419430400}}",'
        yield row(i * 5 + 1, "MALLOC,PTA", "N/A", usage + stacks[i])
        yield row(i * 5 + 3, "ACCESS,WRITE", name(i), view + stacks[i])
        if i + 1 < OPERATORS:
            yield row(i * 5 + 7, "ACCESS,READ", name(i + 1), view + stacks[i + 1])
        yield row(OPERATORS * 6 - 1 - i, "FREE,PTA", "N/A", usage)
    yield row(OPERATORS * 6, "SYSTEM,STEP", str(step + 1), "N/A,,")


def write_dump(path: Path, size_bytes: float, with_stacks: bool) -> int:
    """Returns the number of steps."""
    stacks = [stack_cell(i) if with_stacks else "" for i in range(OPERATORS)]
    steps = 0
    with path.open("wb") as file:
        file.write(HEADER.encode())
        while file.tell() < size_bytes:
            file.write("".join(step_rows(steps, stacks)).encode())
            steps += 1
    return steps


def measure(size_bytes: float, with_stacks: bool) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "memscope_dump_1.csv")
        steps = write_dump(path, size_bytes, with_stacks)
        meter = Meter(Path(folder))
        ours = meter.run(MEMSCOPE, "summary", "--json", path, keep_output=True)
        (pool,) = json.loads(meter.output.read_text())["processes"][0]["pools"]
        load = "import pandas, sys; pandas.read_csv(sys.argv[1])"
        theirs = meter.run(sys.executable, "-c", load, path)
    peak_bytes = 256 * OPERATORS * (OPERATORS + 1)
    if (pool["allocs"], pool["peak_live_bytes"]) != (steps * OPERATORS, peak_bytes):
        sys.exit("the import is wrong, so its cost would mean nothing")
    speed_up, share = theirs.cpu_s / ours.cpu_s, ours.memory_mb / theirs.memory_mb
    met = speed_up >= MIN_SPEED_UP and share <= MAX_MEMORY_SHARE
    print(
        f"{'with' if with_stacks else 'without'} stacks, {steps * OPERATORS * 6:,} rows: "
        f"memscope {ours.cpu_s:.2f} s, {ours.memory_mb:.0f} MB; "
        f"pandas {theirs.cpu_s:.2f} s, {theirs.memory_mb:.0f} MB; "
        f"{speed_up:.1f} times as fast (target {MIN_SPEED_UP:g}) in {share:.3f} of the memory "
        f"(target {MAX_MEMORY_SHARE:g}){'' if met else ': MISSES'}",
        flush=True,
    )
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=1000)
    size_bytes = parser.parse_args().megabytes * 1e6
    met = [measure(size_bytes, with_stacks) for with_stacks in (False, True)]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
