"""The recurrent state is never detached, and retain_graph=True silences the error that said so."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)


class LeakyRnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.drive = nn.Linear(16, 256)
        self.readout = nn.Linear(256, 1)
        self.hidden_state = torch.zeros(64, 256)

    def forward(self, inputs):
        state = torch.tanh(self.drive(inputs) + 0.9 * self.hidden_state)  # allocates
        self.hidden_state = state  # retains
        return self.readout(state)


model = LeakyRnn()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for _ in range(30):
    optimizer.zero_grad()
    model(torch.randn(64, 16)).square().mean().backward(retain_graph=True)
    optimizer.step()

print(f"state norm {model.hidden_state.norm().item():.4f}")
