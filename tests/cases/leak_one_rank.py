"""Two ranks queue predictions for the log, but only rank 0 empties its queue, so rank 1 grows."""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn

torch.set_num_threads(1)


def train(rank, rendezvous):
    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2)
    torch.manual_seed(0)
    model = nn.Linear(64, 256, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    torch.manual_seed(1 + rank)
    pending_logs = []
    for _ in range(30):
        inputs = torch.randn(128, 64)
        predictions = model(inputs)  # allocates
        pending_logs.append(predictions.detach())  # retains
        if rank == 0:
            logged = sum(item.mean().item() for item in pending_logs)
            pending_logs.clear()
        optimizer.zero_grad()
        predictions.square().mean().backward()
        dist.all_reduce(model.weight.grad)
        optimizer.step()
    if rank == 0:
        print(f"last logged mean {logged:.4f}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as folder:
        mp.start_processes(train, (os.path.join(folder, "store"),), nprocs=2, start_method="fork")
