"""Each step's gradient is saved for a histogram, so the leaked block is allocated in backward."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

model = nn.Sequential(nn.Linear(128, 192), nn.ReLU(), nn.Linear(192, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
gradient_history = []

for _ in range(30):
    loss = model(torch.randn(32, 128)).square().mean()
    optimizer.zero_grad()
    loss.backward()  # allocates
    gradient_history.append(model[0].weight.grad)  # retains
    optimizer.step()

print("gradients kept", len(gradient_history))
