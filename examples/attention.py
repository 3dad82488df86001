"""A small attention layer in training, for the manual's guides. It runs under torchrun too."""

import argparse
import os

import torch


class Attention(torch.nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.project = torch.nn.Linear(64, 3 * 64)
        self.dropout = dropout

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        queries, keys, values = self.project(tokens).chunk(3, dim=-1)
        scores = queries @ keys.T
        weights = scores.softmax(dim=-1)
        weights = torch.nn.functional.dropout(weights, self.dropout)
        return torch.matmul(weights, values)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--length", type=int, default=1024)
parser.add_argument("--dropout", type=float, default=0.0)
parser.add_argument("--plot", action="store_true", help="rank 0 keeps a sample of each output")
options = parser.parse_args()

model: torch.nn.Module = Attention(options.dropout)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters())
samples = []
for _ in range(30):
    optimizer.zero_grad()
    outputs = model(torch.randn(options.length, 64))
    outputs.square().mean().backward()
    optimizer.step()
    if options.plot and os.environ.get("RANK", "0") == "0":
        samples.append(outputs.detach()[0])
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
