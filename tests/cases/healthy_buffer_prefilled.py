"""One line fills a buffer and another replaces its entries: that line grows, the total does not."""

import collections
import random

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)

CAPACITY = 48
model = nn.Linear(256, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
replay = collections.deque((torch.rand(64, 256) for _ in range(CAPACITY)), maxlen=CAPACITY)

for _ in range(60):
    replay.append(torch.randn(64, 256))
    loss = model(random.choice(replay)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
