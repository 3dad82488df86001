"""Automatic garbage collection is off for speed, and each step's state object refers to itself."""

import gc

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)


class Rollout:
    def __init__(self):
        self.observations = torch.randn(192, 256)  # allocates
        self.scorer = self.squared_error  # retains

    def squared_error(self, critic):
        return (critic(self.observations) - 1).square().mean()


model = nn.Linear(256, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
gc.disable()

for _ in range(30):
    rollout = Rollout()
    loss = rollout.scorer(model)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
