"""A second loss, computed only for the log, is summed over steps with its graph attached."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 256))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
running_l1 = 0.0

for _ in range(30):
    inputs = torch.randn(128, 64)
    targets = torch.randn(128, 256)
    outputs = model(inputs)
    loss = nn.functional.mse_loss(outputs, targets)
    residual = outputs - targets  # allocates
    running_l1 += residual.abs().mean()  # retains
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"mean L1 {running_l1 / 30:.4f}")
