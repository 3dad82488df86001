"""Two DataLoader workers, new for each epoch, keep a few batches ahead in shared memory."""

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)
torch.manual_seed(0)


class Images(Dataset):
    def __len__(self):
        return 240

    def __getitem__(self, index):
        return torch.randn(4096), index % 10


model = nn.Linear(4096, 10)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = DataLoader(
    Images(), batch_size=8, num_workers=2, prefetch_factor=4, multiprocessing_context="fork"
)

for _ in range(2):
    for inputs, labels in loader:
        loss = nn.functional.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(f"loss {loss.item():.4f}")
