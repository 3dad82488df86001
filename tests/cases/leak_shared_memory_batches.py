"""The main process keeps each batch's masks, which a DataLoader worker put in shared memory."""

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)
torch.manual_seed(0)


class Scans(Dataset):
    def __len__(self):
        return 240

    def __getitem__(self, index):
        return torch.randn(64), torch.rand(4096)


model = nn.Linear(64, 4096)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = DataLoader(Scans(), batch_size=8, num_workers=1, multiprocessing_context="fork")
seen_masks = []

for inputs, masks in loader:  # allocates
    seen_masks.append(masks)  # retains
    loss = nn.functional.binary_cross_entropy_with_logits(model(inputs), masks)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print("batches kept", len(seen_masks))
