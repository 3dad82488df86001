"""The reference workloads for overhead figures: `python workloads.py NAME [STEPS | paced]`.

Prints one JSON line: the loop's wall and CPU seconds (imports and set-up left out, every thread of
the process counted) and a checksum that must be the same with and without a recorder. With `paced`
it runs one step, and prints one such line, for each line on standard input.
"""

import json
import os
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

VOCABULARY, WIDTH, HEADS, LAYERS = 2048, 128, 4, 4


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.project = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor, cache: list[torch.Tensor] | None = None) -> torch.Tensor:
        batch, length, _ = x.shape
        qkv = self.qkv(self.attention_norm(x)).view(batch, length, 3, HEADS, -1)
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        if cache is not None:
            if cache:
                k, v = torch.cat([cache[0], k], 2), torch.cat([cache[1], v], 2)
            cache[:] = [k, v]
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=length > 1)
        x = x + self.project(mixed.transpose(1, 2).reshape(batch, length, WIDTH))
        output: torch.Tensor = x + self.mlp(x)
        return output


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(
        self, tokens: torch.Tensor, caches: list[list[torch.Tensor]] | None = None
    ) -> torch.Tensor:
        x = self.embed(tokens)
        for index, block in enumerate(self.blocks):
            x = block(x, caches[index] if caches else None)
        logits: torch.Tensor = self.head(x)
        return logits


def train(device: str = "cpu") -> Callable[[], float]:
    """A small transformer's training step: compute-heavy, like most real jobs."""
    model = Transformer().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    def step() -> float:
        tokens = torch.randint(VOCABULARY, (4, 65), device=device)
        logits = model(tokens[:, :-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def train_cuda() -> Callable[[], float]:
    """The same on a GPU, where so small a model is bound by the host, as a recorder is."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)  # for the checksum
    return train("cuda")


def decode() -> Callable[[], float]:
    """Token-by-token generation with a KV cache: many small operators under deep stacks."""
    model = Transformer().eval()

    @torch.inference_mode()
    def step() -> float:
        caches: list[list[torch.Tensor]] = [[] for _ in range(LAYERS)]
        token = torch.randint(VOCABULARY, (1, 1))
        for _ in range(32):
            token = model(token, caches).argmax(-1)
        return float(token)

    return step


def storm() -> Callable[[], float]:
    """Nothing but tiny operators, 20 frames deep: the worst case for any recorder."""

    def descend(depth: int) -> float:
        if depth:
            return descend(depth - 1)
        x, y = torch.ones(8), torch.full((8,), 0.5)
        for _ in range(5000):
            x = x * y
            x = x + y
        return float(x.sum())

    return lambda: descend(20)


def tiny() -> Callable[[], float]:
    """500 optimizer steps of one small layer: the worst case for what is done once a step."""
    model = nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    inputs, targets = torch.randn(16, 8), torch.randn(16, 1)

    def step() -> float:
        for _ in range(500):
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(inputs), targets)
            loss.backward()
            optimizer.step()
        return loss.item()

    return step


def python_loop() -> Callable[[], float]:
    """Nothing but small Python objects: the worst case for the wrappers around their allocator."""

    def step() -> float:
        rows = [{"index": index, "half": index / 2, "name": str(index)} for index in range(20_000)]
        return float(len(rows))

    return step


def numpy_loop() -> Callable[[], float]:
    """Nothing but arrays of 32 KiB, which are quick to fill: the most samples for the time."""
    ones = np.ones(4096)

    def step() -> float:
        x = ones
        for _ in range(4000):
            x = x + ones
        return float(x[0])

    return step


WORKLOADS = {
    "train": train,
    "decode": decode,
    "storm": storm,
    "tiny": tiny,
    "python": python_loop,
    "numpy": numpy_loop,
    "train_cuda": train_cuda,
}


def prepare(name: str) -> Callable[[], float]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.ones(1)  # so that a workload without tensors has a trace under --no-heap too
    step = WORKLOADS[name]()
    step()
    return step


def measure(step: Callable[[], float], count: int) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    checksum = sum(step() for _ in range(count))
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(json.dumps({"wall": wall, "cpu": cpu, "checksum": round(checksum, 4)}), flush=True)


def main() -> None:
    step = prepare(sys.argv[1])
    steps = sys.argv[2] if len(sys.argv) > 2 else "60"
    if steps == "paced":
        for _ in sys.stdin:
            measure(step, 1)
    else:
        measure(step, int(steps))


if __name__ == "__main__":
    main()
