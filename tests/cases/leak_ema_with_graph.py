"""A moving average of the feature variance is updated without detach, so it chains every graph."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)


class VarianceTracker(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("running_variance", torch.ones(width))

    def forward(self, features):
        centred = features - features.mean(dim=0)  # allocates
        variance = centred.square().mean(dim=0)
        self.running_variance = 0.9 * self.running_variance + 0.1 * variance  # retains
        return features / self.running_variance.detach().sqrt()


model = nn.Sequential(nn.Linear(32, 192), VarianceTracker(192), nn.Linear(192, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for _ in range(30):
    loss = model(torch.randn(128, 32)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
