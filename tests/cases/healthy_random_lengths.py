"""Each batch has a random length, so live memory jumps about from step to step with no trend."""

import random

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)

embed = nn.Embedding(200, 64)
head = nn.Linear(64, 200)
optimizer = torch.optim.Adam([*embed.parameters(), *head.parameters()], lr=1e-3)

for _ in range(20):
    tokens = torch.randint(200, (4, random.randint(8, 256)))
    states = embed(tokens)
    logits = head(states)
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
