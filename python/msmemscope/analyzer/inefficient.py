"""The offline check for memory that is held too early, too late or idly."""

import os
from dataclasses import dataclass

from memscope import _core
from msmemscope._checks import check_count, check_input

_KINDS = (
    "early_allocation",
    "late_deallocation",
    "temporary_idleness",
)  # as in src/msmemscope/write/dump.h


def _mask_of(names: object) -> int:
    names = _KINDS if names is None else [names] if isinstance(names, str) else names
    if not isinstance(names, list | tuple) or not names or any(n not in _KINDS for n in names):
        raise ValueError(f"inefficient_type must be one of {', '.join(_KINDS)}, or a list of them")
    return sum(1 << _KINDS.index(name) for name in set(names))


@dataclass
class InefficientConfig:
    input_path: str | os.PathLike[str]
    mem_size: int = 0
    inefficient_type: str | list[str] | None = None
    idle_threshold: int = 3000

    def __post_init__(self) -> None:
        check_input(self.input_path, (".csv", ".db"), os.R_OK | os.W_OK)
        check_count("mem_size", self.mem_size, 0)
        _mask_of(self.inefficient_type)
        check_count("idle_threshold", self.idle_threshold, 1)


class InefficientAnalyzer:
    def analyze(self, config: InefficientConfig) -> None:
        *counts, skipped = _core.compat_check_inefficient(
            config.input_path,
            _mask_of(config.inefficient_type),
            config.mem_size,
            config.idle_threshold,
        )
        if skipped:
            print(f"Warning: {skipped} row(s) are skipped: their ID is no integer.")
        found = ", ".join(f"{count} {kind}" for count, kind in zip(counts, _KINDS, strict=True))
        print(f"[msmemscope] Info: marked in {os.fspath(config.input_path)}: {found}.")
