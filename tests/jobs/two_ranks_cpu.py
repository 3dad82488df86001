"""DDP over gloo: `two_ranks_cpu.py cli|api FORMAT`. Rank 1 keeps a tensor a step.

Without torchrun it forks its own ranks, which saves importing PyTorch three times.
"""

import gc
import importlib
import os
import sys

import torch
import torch.distributed as dist

import kit
import msmemscope

mode, form = sys.argv[1:]
child = 0
if "RANK" in os.environ:
    dist.init_process_group("gloo")
else:
    importlib.import_module("torch._dynamo")
    gc.freeze()
    child = os.fork()
    dist.init_process_group(
        "gloo", f"file://{os.getcwd()}/store", rank=int(not child), world_size=2
    )
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(37, 41))
if mode == "api":
    msmemscope.config(
        device="cpu",
        events="alloc,free,launch,access",
        analysis="leaks,decompose,inefficient",
        call_stack="python",
        format=form,
        output_path="out",
    )
    msmemscope.start()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
kept = []
for _ in range(6):
    optimizer.zero_grad()
    model(torch.randn(8, 37)).sum().backward()
    optimizer.step()
    if dist.get_rank():
        kept.append(torch.zeros(1 << 18))  # @kept
    msmemscope.step()
if mode == "api":
    msmemscope.stop()
addresses = [tensor.data_ptr() for tensor in kept]
kit.note(**{f"rank{dist.get_rank()}": {"pid": os.getpid(), "kept": addresses}})
dist.destroy_process_group()
assert not child or os.waitpid(child, 0)[1] == 0
