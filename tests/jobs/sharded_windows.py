"""Many variants of sharded.py in one launch, each in a memscope.record() of its own."""

import gc
import sys
from contextlib import nullcontext, suppress

import torch
import torch._dynamo
from sharded import BETWEEN_BYTES, STEPS, build, losses, report, shard_bytes, take
from torch import distributed

import memscope


def recording(name):
    gc.collect()  # The initial scan would find the previous variant's model.
    return memscope.record(f"{name}/{distributed.get_rank()}")


def unrecorded(name):
    report(f"unrecorded:{name}", losses=take(losses(build(name)), STEPS))


def whole(name):
    with recording(f"whole:{name}"):
        model = build(name)
        report(f"whole:{name}", losses=take(losses(model), 3), shard_bytes=shard_bytes(model))


def late(name):
    """Wrapped, and run, before the recording; it goes on after the recording too."""
    model = build(name)
    steps = losses(model)
    before = take(steps, 1)
    with recording(f"late:{name}"):
        during = take(steps, 2)
    report(f"late:{name}", losses=before + during + take(steps, 2), shard_bytes=shard_bytes(model))


def halfway(name):
    with recording(f"first:{name}"):
        model = build(name)
        steps = losses(model)
        seen = take(steps, 2)
    seen += take(steps, 2)
    with recording(f"halfway:{name}"):
        seen += take(steps, 2)
    report(f"halfway:{name}", losses=seen, shard_bytes=shard_bytes(model))


def failing(name):
    def refuse(gradient):
        raise ValueError("bad gradient")

    with recording(f"failing:{name}"):
        model = build(name)
        model.blocks[1].fails = True
        with suppress(ValueError):
            model(torch.ones(2, 31))
        torch.empty(BETWEEN_BYTES, dtype=torch.uint8)
        batch = torch.ones(2, 31, requires_grad=True)
        batch.register_hook(refuse)
        with suppress(ValueError):
            build(name)(batch).sum().backward()
        torch.empty(BETWEEN_BYTES, dtype=torch.uint8)


def compiled(name):
    counters = torch._dynamo.utils.counters
    facts = {}
    for how in ("plain", "recorded"):
        torch._dynamo.reset()
        counters.clear()
        with recording(f"compiled:{name}") if how == "recorded" else nullcontext():
            seen = take(losses(torch.compile(build(name), backend="aot_eager")), 3)
        facts[how] = {
            "losses": seen,
            "graphs": counters["stats"]["unique_graphs"],
            "breaks": sum(counters["graph_break"].values()),
        }
    report(f"compiled:{name}", **facts)


distributed.init_process_group("gloo")
gc.freeze()  # or each variant's collection and initial scan would walk all of PyTorch's objects
for request in sys.argv[1:]:
    function, variant = request.split(":")
    globals()[function](variant)
distributed.destroy_process_group()
