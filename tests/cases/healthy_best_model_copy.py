"""After a warm-up, the best weights so far are copied, and each copy replaces the one before."""

import copy

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

model = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 128))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
best_loss, best_weights = float("inf"), None

for step in range(60):
    inputs = torch.randn(32, 128)
    loss = (model(inputs) - inputs).square().mean()
    if step >= 25 and loss.item() < best_loss:
        best_loss, best_weights = loss.item(), copy.deepcopy(model.state_dict())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"best loss {best_loss:.4f} with {len(best_weights)} tensors")
