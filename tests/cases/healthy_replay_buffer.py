"""A bounded replay buffer fills in the first ten steps; then each entry evicts the oldest."""

import collections
import random

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)

model = nn.Sequential(nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 1))
optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-3)
replay = collections.deque(maxlen=10)

for _ in range(30):
    replay.append((torch.randn(256, 256), torch.randn(256, 1)))
    states, rewards = (part.clone() for part in random.choice(replay))
    loss = (model(states) - rewards).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
