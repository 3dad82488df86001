"""A GAN keeps a grid of samples per iteration; its two optimizers must not count as two steps."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

generator = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 256))
critic = nn.Sequential(nn.Linear(256, 32), nn.ReLU(), nn.Linear(32, 1))
critic_optimizer = torch.optim.Adam(critic.parameters(), lr=2e-4)
generator_optimizer = torch.optim.Adam(generator.parameters(), lr=2e-4)
softplus = nn.functional.softplus
fixed_noise = torch.randn(96, 16)
gallery = []

for _ in range(30):
    real, fake = torch.randn(32, 256), generator(torch.randn(32, 16))
    critic_loss = (softplus(-critic(real)) + softplus(critic(fake.detach()))).mean()
    critic_optimizer.zero_grad()
    critic_loss.backward()
    critic_optimizer.step()
    generator_optimizer.zero_grad()
    softplus(-critic(fake)).mean().backward()
    generator_optimizer.step()
    with torch.no_grad():
        samples = generator(fixed_noise)  # allocates
    gallery.append(samples)  # retains

print("grids kept", len(gallery))
