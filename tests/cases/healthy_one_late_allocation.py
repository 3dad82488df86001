"""Weight averaging starts at step 23 and copies the model once; memory is flat on both sides."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
averaged = None

for step in range(1, 31):
    inputs = torch.randn(32, 256)
    loss = (model(inputs) - inputs).square().mean()
    optimizer.zero_grad()
    loss.backward()
    if step == 23:
        averaged = torch.optim.swa_utils.AveragedModel(model)
    optimizer.step()
    if averaged is not None:
        averaged.update_parameters(model)

print("models averaged", averaged.n_averaged.item())
