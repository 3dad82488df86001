"""A small leak runs beneath another line's per-epoch list, which is far larger and is released."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

model = nn.Linear(16, 1024)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
class_means = []

for _ in range(9):
    epoch_outputs = []
    for _ in range(50):
        outputs = model(torch.randn(32, 16))
        epoch_outputs.append(outputs.detach())
        means = outputs.detach().view(2, 16, 1024).mean(dim=1)  # allocates
        class_means.append(means)  # retains
        optimizer.zero_grad()
        outputs.square().mean().backward()
        optimizer.step()

print("means kept", len(class_means))
