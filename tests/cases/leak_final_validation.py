"""Training is flat; the 45 validation calls after the last step each keep their graph."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(16, 512)
        self.down = nn.Linear(512, 1)

    def forward(self, inputs):
        hidden = torch.relu(self.up(inputs))  # allocates
        return self.down(hidden)


model = Regressor()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

for _ in range(20):
    loss = model(torch.randn(64, 16)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

model.eval()
val_losses = []
for _ in range(45):
    val_loss = model(torch.randn(64, 16)).square().mean()
    val_losses.append(val_loss)  # retains

print(f"validation loss {sum(item.item() for item in val_losses) / 45:.4f}")
