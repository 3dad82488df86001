"""Layers are unfrozen over the first nine steps, so Adam's state appears late, then is flat."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

layers = [nn.Linear(256, 256) for _ in range(5)]
model = nn.Sequential(*layers).requires_grad_(False)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

for step in range(30):
    if step % 2 == 0 and layers:
        layers.pop().requires_grad_(True)
    inputs = torch.randn(32, 256)
    loss = (model(inputs) - inputs).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
