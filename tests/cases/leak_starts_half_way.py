"""Memory is flat until self-training starts about half way; then every pseudo-label is kept."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 200))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
pseudo_labels = {}

for step in range(60):
    inputs, targets = torch.randn(128, 32), torch.randint(200, (128,))
    if step >= 27:
        with torch.no_grad():
            targets = (2 * model(inputs)).softmax(dim=-1)  # allocates
        pseudo_labels[step] = targets  # retains
    loss = nn.functional.cross_entropy(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
