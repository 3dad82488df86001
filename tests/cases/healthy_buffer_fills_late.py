"""A queue of negatives grows for twenty of the thirty steps, then holds steady."""

import collections

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

model = nn.Linear(32, 128)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
negatives = collections.deque(maxlen=20)

for _ in range(30):
    keys = nn.functional.normalize(model(torch.randn(64, 32)), dim=-1)
    negatives.append(keys.detach())
    loss = (keys @ negatives[0].T).logsumexp(dim=-1).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
