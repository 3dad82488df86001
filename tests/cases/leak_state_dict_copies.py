"""Every tenth step a copy of the weights is kept in memory, and none is ever dropped."""

import copy

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

model = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 128))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
checkpoints = []

for step in range(60):
    inputs = torch.randn(32, 128)
    loss = (model(inputs) - inputs).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 4:
        weights = copy.deepcopy(model.state_dict())  # allocates
        checkpoints.append(weights)  # retains

print("checkpoints", len(checkpoints))
