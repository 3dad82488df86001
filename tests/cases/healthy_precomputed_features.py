"""Set-up calls a frozen backbone forty times and keeps the features; training on them is flat."""

import random

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)

backbone = nn.Sequential(nn.Linear(32, 256), nn.ReLU()).eval()
with torch.no_grad():
    features = [backbone(torch.randn(64, 32)) for _ in range(40)]

probe = nn.Linear(256, 10)
optimizer = torch.optim.Adam(probe.parameters(), lr=1e-3)

for _ in range(30):
    logits = probe(random.choice(features))
    loss = nn.functional.cross_entropy(logits, torch.randint(10, (64,)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
