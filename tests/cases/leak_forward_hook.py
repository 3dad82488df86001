"""A forward hook added to inspect one layer stays on and stores that layer's output every step."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(64, 384)
        self.head = nn.Linear(384, 10)

    def forward(self, inputs):
        hidden = self.body(inputs)  # allocates
        return self.head(torch.tanh(hidden))


class Probe:
    def __init__(self):
        self.captured = []

    def __call__(self, module, args, output):
        self.captured.append(output.detach())  # retains


model = Classifier()
model.body.register_forward_hook(Probe())
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

for _ in range(30):
    inputs, labels = torch.randn(128, 64), torch.randint(10, (128,))
    loss = nn.functional.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
