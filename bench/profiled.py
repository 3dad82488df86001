"""Stands in for `python` under torch.profiler: `profiled.py OUTPUT workloads.py NAME paced`.

Each step is profiled with memory and stacks and then exported, all within its measured time.
OUTPUT ends up holding the last step.
"""

import sys

import torch

import workloads


def main() -> None:
    output, _, name, _ = sys.argv[1:]
    step = workloads.prepare(name)

    def profiled_step() -> float:
        with torch.profiler.profile(profile_memory=True, with_stack=True) as profile:
            checksum = step()
        profile.export_chrome_trace(output)
        return checksum

    for _ in sys.stdin:
        workloads.measure(profiled_step, 1)


if __name__ == "__main__":
    main()
