"""A staging buffer is replaced whenever a batch is the largest so far, which ends at 512 rows."""

import random

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)

model = nn.Linear(256, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
workspace = torch.empty(0, 256)

for step in range(60):
    rows = random.randint(16, min(64 + 32 * step, 512))
    if rows > len(workspace):
        workspace = torch.empty(rows, 256)
    loss = model(workspace[:rows].normal_()).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print("workspace rows", len(workspace))
