"""A list meant to be new at each call is a default argument; twenty steps are enough to tell."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)


def run_layers(layers, state, taps=[]):  # noqa: B006
    for layer in layers:
        state = torch.tanh(layer(state))  # allocates
        taps.append(state.detach())  # retains
    return state, taps[-len(layers) :]


model = nn.ModuleList(nn.Linear(128, 128) for _ in range(3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for _ in range(20):
    outputs, features = run_layers(model, torch.randn(48, 128))
    optimizer.zero_grad()
    outputs.square().mean().backward()
    optimizer.step()

print(f"first layer's spread {features[0].std().item():.4f}")
