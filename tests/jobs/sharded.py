"""Small FSDP and DDP training runs that know nothing of memscope. Run by torchrun, on two ranks."""

import sys

import torch
from torch import distributed, nn
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.utils.checkpoint import checkpoint

from kit import bytes_behind, note

STEPS = 24
OWN_BYTES = 4444  # what Block.forward allocates itself
BETWEEN_BYTES = 5555  # allocated after backward, where no label may be left


class Block(nn.Module):
    """Odd sizes, so that shards need padding."""

    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(31, 65), nn.Linear(65, 31, bias=False)
        self.fails = False

    def forward(self, x):
        scratch = torch.zeros(OWN_BYTES, dtype=torch.uint8)
        if self.fails:
            raise ValueError("bad batch")
        return self.down(self.up(x).relu()) + scratch[0]


class Net(nn.Module):
    def __init__(self, recompute):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(3))
        self.recompute = recompute

    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.recompute else block(x)
        return x


def initialise(model):
    with torch.no_grad():
        for index, parameter in enumerate(model.parameters()):
            parameter.fill_(0.01 * (index + 1))


def build(name):
    kind, *options = name.split("-")
    torch.manual_seed(0)
    with torch.device("meta" if "meta" in options else "cpu"):
        model = Net("recompute" in options)
    if "frozen" in options:
        model.blocks[1].requires_grad_(False)
    if kind == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    if kind == "fsdp1":
        model = FullyShardedDataParallel(
            model,
            device_id=torch.device("cpu"),
            auto_wrap_policy=ModuleWrapPolicy({Block}),
            use_orig_params="orig" in options,
        )
    else:
        policy = MixedPrecisionPolicy(torch.bfloat16 if "mixed" in options else None)
        for unit in [list(model.blocks)] if "grouped" in options else model.blocks:
            fully_shard(unit, mp_policy=policy)
        fully_shard(model, mp_policy=policy)
    if "meta" in options:
        model.to_empty(device="cpu")
        initialise(model)
    return model


def shard_bytes(model):
    if isinstance(model, FullyShardedDataParallel):
        return bytes_behind(handle.flat_param for handle in model._all_handles)
    return bytes_behind(getattr(each, "_local_tensor", each) for each in model.parameters())


def losses(model):
    """One for each step, for as long as they are asked for."""
    optimizer = torch.optim.AdamW(model.parameters())
    batches = torch.Generator().manual_seed(distributed.get_rank())
    while True:
        loss = model(torch.randn(64, 31, generator=batches)).square().mean()
        loss.backward()
        torch.empty(BETWEEN_BYTES, dtype=torch.uint8)
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def take(steps, count):
    return [next(steps) for _ in range(count)]


def report(name, **facts):
    note(**{f"{name}/{distributed.get_rank()}": facts})


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    trained = build(sys.argv[1])
    report(sys.argv[1], losses=take(losses(trained), STEPS), shard_bytes=shard_bytes(trained))
    distributed.destroy_process_group()
