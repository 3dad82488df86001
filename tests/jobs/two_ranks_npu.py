"""msMemScope's own two-rank test, over the stand-in NPU: `two_ranks_npu.py cli|api FORMAT`.

As in real jobs, rank 1 also has a driver block on card 0. It keeps a block in three of its steps.
"""

import gc
import os
import sys

import torch

import kit
import npu

MIB = 1 << 20
mode, form = sys.argv[1:]


def run(rank):
    if mode == "api":
        import msmemscope

        msmemscope.config(
            device="npu,cpu",
            level="0,1",
            events="alloc,free,launch",
            call_stack="c:5,python:5",
            data_format=form,
            output="out",
        )
    npu.start(0)
    if not rank:
        npu.alloc(12 * MIB)
    if mode == "api":
        msmemscope.start()
    npu.driver_alloc(MIB)
    npu.start(rank)
    npu.pinned_free(npu.pinned_alloc(5000))
    npu.mark("mstxMarkA: training starts")
    kept = []
    for step in range(1, 51):
        number = npu.range_start("step start")
        activation = npu.alloc((step % 4 + 1) * MIB)
        npu.use_workspace(MIB)
        npu.launch("MatMul")
        torch.ones(3).sum()
        if rank and step in (1, 10, 20):
            kept.append(npu.alloc(MIB // 2))
        npu.free(activation)
        if step < 50:
            npu.range_end(number)
    npu.mark("mstxMarkA: training ends")
    kit.note(**{f"rank{rank}": {"pid": os.getpid(), "kept": kept}})
    if mode == "api":
        msmemscope.stop()
    npu.finalize()


if __name__ == "__main__":
    gc.freeze()  # for a quick initial scan and exit
    children = []
    for rank in range(2):
        if not (pid := os.fork()):
            run(rank)
            sys.exit()
        children.append(pid)
    sys.exit(any(os.waitpid(pid, 0)[1] for pid in children))
