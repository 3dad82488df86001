"""A custom autograd Function stores its own outputs on ctx instead of using save_for_backward."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)


class SinCos(torch.autograd.Function):
    @staticmethod
    def forward(ctx, angles):
        sine, cosine = angles.sin(), angles.cos()  # allocates
        ctx.waves = (sine, cosine)  # retains
        return sine, cosine

    @staticmethod
    def backward(ctx, sine_grad, cosine_grad):
        sine, cosine = ctx.waves
        return sine_grad * cosine - cosine_grad * sine


model = nn.Linear(64, 160)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for _ in range(30):
    angles = model(torch.randn(128, 64))
    sine, cosine = SinCos.apply(angles)
    loss = (sine + cosine).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
