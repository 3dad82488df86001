"""Input gradients are taken with create_graph=True only for the log, and kept with their graphs."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

first, second = nn.Linear(8, 384), nn.Linear(384, 1)
optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], lr=0.01)
slopes = []


def mean_slope(points):
    hidden = torch.tanh(first(points))  # allocates
    energy = second(hidden).sum()
    (slope,) = torch.autograd.grad(energy, points, create_graph=True)  # allocates
    return slope.abs().mean()


for _ in range(30):
    inputs = torch.randn(64, 8)
    loss = second(torch.tanh(first(inputs))).square().mean()
    optimizer.zero_grad()
    loss.backward()
    slopes.append(mean_slope(inputs.requires_grad_()))  # retains
    optimizer.step()

print(f"last slope {slopes[-1].item():.4f}")
