"""L-BFGS adds two pairs of vectors to its history each step, until that holds thirty."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

model = nn.Sequential(nn.Linear(64, 96), nn.Tanh(), nn.Linear(96, 32))
optimizer = torch.optim.LBFGS(model.parameters(), lr=0.5, max_iter=2, max_eval=3, history_size=30)
inputs, targets = torch.randn(256, 64), torch.randn(256, 32)


def closure():
    optimizer.zero_grad()
    error = (model(inputs) - targets).square().mean()
    error.backward()
    return error


for _ in range(30):
    loss = optimizer.step(closure)

print(f"loss {loss.item():.4f}")
