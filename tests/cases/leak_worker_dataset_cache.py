"""The dataset caches every sample it decodes, so only the two DataLoader workers grow."""

import itertools

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)
torch.manual_seed(0)


class Clips(Dataset):
    def __init__(self):
        self.decoded = {}

    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        if index not in self.decoded:
            clip = torch.randn(64, 64)  # allocates
            self.decoded[index] = clip  # retains
        return self.decoded[index].mean(dim=0)


model = nn.Linear(64, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = DataLoader(Clips(), batch_size=8, num_workers=2, multiprocessing_context="fork")

for inputs in itertools.islice(loader, 60):
    loss = model(inputs).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}")
