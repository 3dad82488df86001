"""A small training job with a common leak: `memscope run python examples/leaky_training.py`."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 1024))
optimizer = torch.optim.Adam(model.parameters())
total_error = torch.zeros(())

for _ in range(40):
    inputs, targets = torch.randn(256, 256), torch.randn(256, 1024)
    outputs = model(inputs)
    loss = nn.functional.mse_loss(outputs, targets)
    total_error += (outputs - targets).abs().mean()  # for the log, but it keeps each step's graph
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"mean error {total_error.item() / 40:.4f}")
