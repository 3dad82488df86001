"""Four micro-batches feed each update; their outputs pile up in a step and go at the next."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

MICRO_BATCHES = 4
model = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 256))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
loss_curve = []

for _ in range(30):
    optimizer.zero_grad()
    step_outputs = []
    for _ in range(MICRO_BATCHES):
        outputs = model(torch.randn(128, 64))
        (outputs.square().mean() / MICRO_BATCHES).backward()
        step_outputs.append(outputs.detach())
    loss_curve.append(torch.cat(step_outputs).square().mean().item())
    optimizer.step()

print(f"loss {loss_curve[-1]:.4f}")
