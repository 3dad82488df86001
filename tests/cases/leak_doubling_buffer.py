"""An embedding log doubles its one buffer whenever it is full, so it grows in ever rarer jumps."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)


class EmbeddingLog:
    def __init__(self, width):
        self.rows = torch.zeros(16, width)
        self.used = 0

    def add(self, batch):
        if self.used + len(batch) > len(self.rows):
            larger = torch.zeros(2 * len(self.rows), self.rows.shape[1])  # allocates
            larger[: self.used] = self.rows[: self.used]
            self.rows = larger  # retains
        self.rows[self.used : self.used + len(batch)] = batch
        self.used += len(batch)


model = nn.Linear(32, 128)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
log = EmbeddingLog(128)

for _ in range(300):
    embeddings = model(torch.randn(16, 32))
    log.add(embeddings.detach())
    optimizer.zero_grad()
    embeddings.square().mean().backward()
    optimizer.step()

print("rows logged", log.used)
