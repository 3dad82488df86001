"""A layer thaws every sixth step to the end; only gradients and Adam's state grow, once each."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

frozen = [nn.Linear(128, 128) for _ in range(10)]
model = nn.Sequential(*frozen).requires_grad_(False)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

for step in range(60):
    if step % 6 == 0:
        frozen.pop().requires_grad_(True)
    inputs = torch.randn(32, 128)
    loss = (model(inputs) - inputs).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
