"""Only the first token's vector is kept, but it is a view of the whole sequence's storage."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

embed = nn.Embedding(500, 128)
head = nn.Linear(128, 2)
optimizer = torch.optim.SGD([*embed.parameters(), *head.parameters()], lr=0.05)
first_tokens = []

for _ in range(30):
    tokens = torch.randint(500, (4, 256))
    labels = torch.randint(2, (4,))
    states = embed(tokens)  # allocates
    first_tokens.append(states[:, 0].detach())  # retains
    loss = nn.functional.cross_entropy(head(states.mean(dim=1)), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print("values kept", sum(vector.numel() for vector in first_tokens))
