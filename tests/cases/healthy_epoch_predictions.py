"""Predictions pile up for sixteen steps and are cleared; the run stops inside a fourth tooth."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

EPOCH_STEPS = 16
model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 200))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
predictions = []

for step in range(1, 61):
    logits = model(torch.randn(96, 32))
    predictions.append(logits.detach().softmax(dim=-1))
    loss = nn.functional.cross_entropy(logits, torch.randint(200, (96,)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % EPOCH_STEPS == 0:
        confidence = torch.cat(predictions).amax(dim=-1).mean().item()
        predictions.clear()

print(f"confidence {confidence:.4f}")
