"""What the jobs share: reporting, and PyTorch's own figures."""

import json
import os
from typing import Any, NoReturn

import torch


def report(**facts: object) -> None:
    os.write(1, f"report {json.dumps(facts)}\n".encode())  # in one piece, since ranks share a pipe


def counters(device: int | None = None) -> dict[str, int]:
    """PyTorch's figures, under the names that a pool has in `summary --json`."""
    stats = torch.cuda.memory_stats(device)
    return {
        "allocs": stats["allocation.all.allocated"],
        "frees": stats["allocation.all.freed"],
        "allocated_bytes": stats["allocated_bytes.all.allocated"],
        "peak_live_bytes": stats["allocated_bytes.all.peak"],
        "live_bytes_at_end": stats["allocated_bytes.all.current"],
        "reserved_bytes_at_end": stats["reserved_bytes.all.current"],
        "peak_reserved_bytes": stats["reserved_bytes.all.peak"],
    }


def finish(**facts: object) -> NoReturn:
    """Exit at once, so that the recording ends with what PyTorch has just counted."""
    report(pid=os.getpid(), counters=counters(), **facts)
    os._exit(0)


def empty(size_bytes: int) -> torch.Tensor:
    return torch.empty(size_bytes, dtype=torch.uint8, device="cuda")


def segments() -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = torch.cuda.memory_snapshot()
    return found


def private_bytes() -> int:
    return sum(segment["total_size"] for segment in segments() if any(segment["segment_pool_id"]))


def runs_kernels() -> bool:
    return bool(torch.cuda.get_device_name() != "stand-in")
