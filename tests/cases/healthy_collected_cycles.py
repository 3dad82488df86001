"""Each step's state refers to itself, but the collector is on and frees them in bunches."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)


class Rollout:
    def __init__(self):
        self.observations = torch.randn(32, 256)
        self.scorer = self.squared_errors

    def squared_errors(self, critic):
        return (critic(self.observations) - 1).square().flatten()


model = nn.Linear(256, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
sample_log = []

for step in range(300):
    errors = Rollout().scorer(model)
    optimizer.zero_grad()
    errors.mean().backward()
    optimizer.step()
    sample_log.extend([step, [row, error]] for row, error in enumerate(errors.tolist()))

print("samples logged", len(sample_log))
