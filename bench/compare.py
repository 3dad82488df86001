"""`memscope compare` on a million real operators a side, from the command to its last byte.

Exits with 1 if a pair takes 10 seconds of CPU time.
"""

import argparse
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

import memscope
from churn import MEMSCOPE
from cost import Meter

TARGET_S, STEP_OPERATORS = 10, 500
NAMES = "abs neg exp sin cos tanh sigmoid relu floor ceil round sign sum mean clone square"

Call = tuple[Callable[[torch.Tensor], torch.Tensor], torch.Tensor]


def record(folder: Path, calls: list[Call]) -> Path:
    with memscope.record(folder, events=["launch"]):
        for start in range(0, len(calls), STEP_OPERATORS):
            for operator, tensor in calls[start : start + STEP_OPERATORS]:
                operator(tensor)
            memscope.step()
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operators", type=int, default=1_000_000)
    count: int = parser.parse_args().operators
    torch.set_num_threads(1)
    choose = random.Random(0)
    kinds = [
        (getattr(torch, name), torch.ones(size)) for name in NAMES.split() for size in (1, 2, 3)
    ]

    def in_every_step(step: list[Call]) -> list[Call]:
        return step * (count // STEP_OPERATORS)

    def edited(calls: list[Call], edits: int) -> list[Call]:
        calls = calls.copy()
        for at in choose.sample(range(len(calls)), edits):
            calls[at] = choose.choice(kinds)
        return calls

    step = choose.choices(kinds, k=STEP_OPERATORS)
    base = in_every_step(step)
    others = {
        "identical": base,
        "100 operators replaced": edited(base, 100),
        "one added to each step": in_every_step([*step[:250], kinds[0], *step[250:]]),
        "2% of each step replaced": in_every_step(edited(step, STEP_OPERATORS // 50)),
        "another model": in_every_step(choose.choices(kinds, k=STEP_OPERATORS)),
        "unrelated": choose.choices(kinds, k=count),
    }
    print(f"{count:,} operators a side, in CPU time ({TARGET_S} s):")
    slowest_s = 0.0
    with tempfile.TemporaryDirectory() as folder:
        meter, first = Meter(Path(folder)), record(Path(folder, "base"), base)
        for name, calls in others.items():
            second = record(Path(folder, name), calls)
            text_s = meter.run(MEMSCOPE, "compare", first, second).cpu_s
            as_json = meter.run(MEMSCOPE, "compare", first, second, "--json")
            json_s, memory_mb = as_json.cpu_s, as_json.memory_mb
            slowest_s = max(slowest_s, text_s, json_s)
            print(
                f"  {name:26} {text_s:4.1f} s, {json_s:4.1f} s with --json; {memory_mb:.0f} MB"
                f"{'  MISSES' if max(text_s, json_s) >= TARGET_S else ''}",
                flush=True,
            )
    sys.exit(slowest_s >= TARGET_S)


if __name__ == "__main__":
    main()
