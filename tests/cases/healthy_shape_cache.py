"""Masks are cached by length; new lengths turn up ever more rarely until all sixteen are known."""

import functools
import random

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)


@functools.cache
def causal_average(length):
    mask = torch.ones(length, length).tril()
    return mask / mask.sum(dim=-1, keepdim=True)


model = nn.Linear(16, 16)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for _ in range(200):
    length = 16 * random.randint(1, 16)
    loss = (causal_average(length) @ model(torch.randn(length, 16))).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print("masks cached", causal_average.cache_info().currsize)
