"""Frames are kept until the episode ends, at a random step: a sawtooth with uneven teeth."""

import random

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)

model = nn.Linear(256, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
frames, episode_lengths = [], []
horizon = random.randint(5, 45)

for _ in range(300):
    frames.append(torch.randn(32, 256))
    loss = model(frames[-1]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if len(frames) == horizon:
        episode_lengths.append(horizon)
        frames.clear()
        horizon = random.randint(5, 45)

print("episodes", len(episode_lengths))
