"""Outputs of 32 micro-batches pile up call by call inside each step; the next drops them."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

MICRO_BATCHES = 32
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 256))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for _ in range(20):
    optimizer.zero_grad()
    step_outputs = []
    for _ in range(MICRO_BATCHES):
        outputs = model(torch.randn(16, 16))
        (outputs.square().mean() / MICRO_BATCHES).backward()
        step_outputs.append(outputs.detach())
    optimizer.step()

print(f"spread {torch.cat(step_outputs).std().item():.4f}")
