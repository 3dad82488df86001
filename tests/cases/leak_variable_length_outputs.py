"""Logits of every batch are kept, and their size varies thirty-fold with the sequence length."""

import random

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)

embed = nn.Embedding(100, 32)
head = nn.Linear(32, 100)
optimizer = torch.optim.Adam([*embed.parameters(), *head.parameters()], lr=1e-3)
all_logits = []

for _ in range(60):
    tokens = torch.randint(100, (4, random.randint(4, 120)))
    states = embed(tokens)
    logits = head(states)  # allocates
    all_logits.append(logits.detach())  # retains
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
