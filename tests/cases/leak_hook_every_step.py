"""A hook that adds noise is registered at every step and never removed; each keeps its noise."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)


def perturb(layer):
    noise = 0.01 * torch.randn(96, 256)  # allocates
    layer.register_forward_hook(lambda module, args, output: output + noise)  # retains


model = nn.Sequential(nn.Linear(32, 256), nn.ReLU(), nn.Linear(256, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for _ in range(30):
    perturb(model[0])
    loss = model(torch.randn(96, 32)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
