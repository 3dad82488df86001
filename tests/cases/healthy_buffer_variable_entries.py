"""A buffer keeps the last eight episodes; their lengths are random, so its size wanders."""

import collections
import random

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)

model = nn.Linear(128, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
episodes = collections.deque(maxlen=8)

for _ in range(60):
    episodes.append(torch.randn(random.randint(16, 256), 128))
    loss = model(random.choice(episodes)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
