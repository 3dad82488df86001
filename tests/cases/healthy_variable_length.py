"""Batches are sorted by length, so live memory climbs through each of three epochs and drops."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

LENGTHS = [16, 40, 56, 88, 104, 136, 168, 184, 224, 256]
embed = nn.Embedding(200, 64)
head = nn.Linear(64, 200)
optimizer = torch.optim.Adam([*embed.parameters(), *head.parameters()], lr=1e-3)

for _ in range(3):
    for length in LENGTHS:
        tokens = torch.randint(200, (8, length))
        states = embed(tokens)
        logits = head(states)
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(f"loss {loss.item():.4f}")
