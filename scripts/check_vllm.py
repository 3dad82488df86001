"""Serve a small model with a CPU build of vLLM under memscope, and check the labelled sizes.

Run it with the Python of an environment that has both: `python scripts/check_vllm.py [MODEL]`.
VLLM_USE_V2_MODEL_RUNNER=0 or 1 chooses the family of runners.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

import memscope

_KV_CACHE_BYTES = 64 << 20


def _bytes_behind(tensors: Iterable[Any]) -> int:
    storages = [tensor.untyped_storage() for tensor in tensors]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def _true_sizes(worker: Any) -> dict[str, int]:
    runner = worker.model_runner
    print("runner:", type(runner).__module__)
    return {
        "weights": _bytes_behind([*runner.model.parameters(), *runner.model.buffers()]),
        "kv_cache": _bytes_behind(runner.kv_caches),
    }


def _serve(model: str, answer: str) -> None:
    vllm = import_module("vllm")
    engine = vllm.LLM(
        model,
        dtype="float32",
        enforce_eager=True,
        max_model_len=128,
        max_num_batched_tokens=128,
        max_num_seqs=2,
        kv_cache_memory_bytes=_KV_CACHE_BYTES,
        gpu_memory_utilization=0.2,
    )
    (output,) = engine.generate("The capital of France is", vllm.SamplingParams(temperature=0))
    print("text:", output.outputs[0].text)
    Path(answer).write_text(json.dumps(engine.collective_rpc(_true_sizes)[0]))


def _check(model: str, folder: Path) -> bool:
    command = [Path(sys.executable).with_name("memscope"), "run", "-o", folder / "run"]
    command += [sys.executable, __file__, "--serve", model, folder / "sizes.json"]
    # The second lets the engine's process be sent _true_sizes.
    settings = {"MEMSCOPE_SNAPSHOT_HOOKS": "vllm", "VLLM_ALLOW_INSECURE_SERIALIZATION": "1"}
    subprocess.run(list(map(str, command)), env=os.environ | settings, check=True)

    run = memscope.open(folder / "run")
    print("snapshots:", sum(len(process.snapshots) for process in run.summary().processes))
    allocated: Counter[str] = Counter()
    for block in run.blocks():
        allocated[block.owner or ""] += block.size
    for owner, size in allocated.most_common():
        print(f"{size:>14,} bytes allocated by {owner or '(no owner)'}")
    agrees = True
    for kind, size in json.loads((folder / "sizes.json").read_text()).items():
        labelled = sum(n for owner, n in allocated.items() if owner.startswith(f"vllm@{kind}"))
        print(f"{kind}: {labelled:,} bytes labelled, {size:,} behind the runner's tensors")
        agrees &= labelled == size > 0
    return agrees


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        _serve(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            name = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M-Instruct"
            sys.exit(0 if _check(name, Path(scratch)) else 1)
