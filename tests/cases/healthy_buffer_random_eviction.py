"""A full pool evicts an entry at random, so some old blocks outlive many newer ones."""

import random

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)

CAPACITY = 24
model = nn.Linear(256, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
pool = []

for _ in range(60):
    if len(pool) == CAPACITY:
        pool.pop(random.randrange(CAPACITY))
    pool.append(torch.randn(64, 256))
    loss = model(random.choice(pool)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
