"""Twelve checkpointed blocks run again in backward: 24 module calls a step, and nothing is kept."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.set_num_threads(1)
torch.manual_seed(0)

blocks = nn.ModuleList(nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(12))
optimizer = torch.optim.SGD(blocks.parameters(), lr=0.01)

for _ in range(30):
    state = torch.randn(64, 64)
    for block in blocks:
        state = checkpoint(block, state, use_reentrant=False)
    loss = state.square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
