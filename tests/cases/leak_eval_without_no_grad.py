"""Validation runs every fifth step with gradients on, and each score is kept with its graph."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(32, 1024)
        self.down = nn.Linear(1024, 1)

    def forward(self, inputs):
        hidden = torch.relu(self.up(inputs))  # allocates
        return self.down(hidden)


model = Regressor()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
val_inputs = torch.randn(256, 32)
val_scores = {}

for step in range(30):
    if step % 5 == 0:
        model.eval()
        score = model(val_inputs).mean()
        val_scores[step] = score  # retains
        model.train()
    loss = model(torch.randn(32, 32)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"last validation score {val_scores[25].item():.4f}")
