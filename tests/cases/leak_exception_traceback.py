"""Exceptions from skipped shards are saved; their tracebacks keep the frames' tensors."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

model = nn.Linear(256, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
failures = []


def shard_loss(shard):
    rows = torch.randn(160, 256)  # allocates
    if shard % 3 == 1:
        rows[0, 0] = float("nan")
    if rows.isnan().any():
        raise ValueError(f"shard {shard} has missing values")
    return model(rows).square().mean()


for step in range(30):
    optimizer.zero_grad()
    for shard in range(3 * step, 3 * step + 3):
        try:
            shard_loss(shard).backward()
        except ValueError as error:
            failures.append(error)  # retains
    optimizer.step()

print("skipped shards", len(failures))
