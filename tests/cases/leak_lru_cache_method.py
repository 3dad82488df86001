"""A cached method of a per-step object keeps every such object and every result."""

import functools

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)


class PointCloud:
    def __init__(self, size):
        self.points = torch.randn(size, 64)  # allocates

    @functools.lru_cache(maxsize=None)  # retains  # noqa: B019, UP033
    def affinity(self):
        scores = self.points @ self.points.T
        return scores.softmax(dim=-1)  # allocates


model = nn.Linear(64, 64)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for _ in range(30):
    cloud = PointCloud(192)
    mixed = cloud.affinity() @ model(cloud.points)
    loss = (cloud.affinity() @ mixed - cloud.points).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
