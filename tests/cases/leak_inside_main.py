"""NumPy views of the predictions pile up in a local of main(), so all is freed before the exit."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)


def main():
    model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 200))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    records = []
    for _ in range(30):
        logits = model(torch.randn(96, 32))
        loss = nn.functional.cross_entropy(logits, torch.randint(200, (96,)))
        probabilities = logits.detach().softmax(dim=-1)  # allocates
        records.append(probabilities.numpy())  # retains
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print("records", len(records))


if __name__ == "__main__":
    main()
