"""A job for scaling.py that is large in one way: growing.py DIMENSION SIZE.

Every command has something to find in it: each line leaks, a tensor is watched, and an
allocation fails at the end.
"""

import contextlib
import os
import random
import sys
from collections.abc import Callable

import torch

import memscope

STEPS = 24
LEAK = "kept.append(torch.empty(300))"
kept: list[torch.Tensor] = []


def compiled(source: str, file: str = "/model.py") -> Callable[[], None]:
    code = compile(source, file, "exec")
    return lambda: exec(code)


def leak_on_lines(count: int) -> Callable[[], None]:
    # Lines of equal text would be harder to match between two runs than real ones are.
    return compiled("".join(f"{LEAK}; {line}\n" for line in range(count)))


def leak_in_files(count: int) -> Callable[[], None]:
    """Half of the lines are in one function, and the others each in a file of its own."""
    parts = [compiled(LEAK, f"/layers/part{number}.py") for number in range(count // 2)]
    parts.append(leak_on_lines(count // 2))

    def step() -> None:
        for part in parts:
            part()

    return step


def leak_in_modules(count: int) -> Callable[[], None]:
    class Layer(torch.nn.Module):
        def forward(self, number: int) -> int:
            with memscope.label(str(number)):
                kept.append(torch.empty(300))
            return number + 1

    model = torch.nn.Sequential(*(Layer() for _ in range(count)))
    return lambda: model(0)


def replace_blocks(count: int) -> Callable[[], None]:
    live = [torch.empty(64) for _ in range(count)]

    def step() -> None:
        for index in random.sample(range(count), count // STEPS):
            live[index] = torch.empty(64)
        kept.append(torch.empty(3000))

    return step


def leak_at_depth(depth: int) -> Callable[[], None]:
    bottom = leak_on_lines(200)

    def descend(left: int) -> None:
        return descend(left - 1) if left else bottom()

    sys.setrecursionlimit(depth + 1000)
    return lambda: descend(depth)


def train(step: Callable[[], None], steps: int = STEPS) -> None:
    weight = torch.zeros(4)
    memscope.watch(weight, "weight")
    for _ in range(steps):
        step()
        weight.add_(torch.ones(4))
        memscope.step()
    with contextlib.suppress(RuntimeError):
        torch.empty(1 << 50)


def train_ranks(count: int) -> None:
    step = leak_on_lines(20)
    for rank in range(count):
        os.environ["RANK"] = str(rank)
        if not os.fork():
            train(step)
            os._exit(0)
        os.wait()


JOBS: dict[str, Callable[[int], None]] = {
    "steps": lambda size: train(leak_on_lines(20), size),
    "lines": lambda size: train(leak_in_files(size)),
    "modules": lambda size: train(leak_in_modules(size)),
    "blocks": lambda size: train(replace_blocks(size)),
    "processes": train_ranks,
    "depth": lambda size: train(leak_at_depth(size)),
}

if __name__ == "__main__":
    random.seed(0)
    torch.set_num_threads(1)
    JOBS[sys.argv[1]](int(sys.argv[2]))
