"""About one batch in eight, chosen at random, is kept for inspection; the other steps are quiet."""

import random

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)

model = nn.Linear(256, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
sampled_batches = []

for _ in range(300):
    inputs = torch.randn(64, 256)  # allocates
    if random.random() < 0.125:
        sampled_batches.append(inputs)  # retains
    loss = model(inputs).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print("batches kept", len(sampled_batches))
