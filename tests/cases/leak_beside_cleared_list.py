"""One line feeds two lists: the larger is cleared every five steps, the smaller never."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)


def to_host(tensor):
    return tensor.detach().clone()  # allocates


model = nn.Linear(32, 256)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
window, worst_cases = [], []

for step in range(60):
    outputs = model(torch.randn(128, 32))
    errors = outputs.square().mean(dim=1)
    window.append(to_host(outputs))
    worst_cases.append(to_host(outputs[errors.topk(32).indices]))  # retains
    if step % 5 == 4:
        spread = torch.cat(window).std().item()
        window.clear()
    optimizer.zero_grad()
    errors.mean().backward()
    optimizer.step()

print(f"spread {spread:.4f}")
