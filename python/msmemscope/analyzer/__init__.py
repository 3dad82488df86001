"""The offline checks of a dump, as functions and as classes."""

import dataclasses
import os
from typing import Any

from msmemscope.analyzer.inefficient import InefficientAnalyzer, InefficientConfig
from msmemscope.analyzer.leaks import LeaksAnalyzer, LeaksConfig

__all__ = [
    "InefficientAnalyzer",
    "InefficientConfig",
    "LeaksAnalyzer",
    "LeaksConfig",
    "analyze",
    "check_inefficient",
    "check_leaks",
    "get_analyzer_config",
    "list_analyzers",
]

_ANALYZERS: dict[str, tuple[Any, Any]] = {
    "leaks": (LeaksAnalyzer, LeaksConfig),
    "inefficient": (InefficientAnalyzer, InefficientConfig),
}


def _find(analyzer_type: str) -> tuple[Any, Any]:
    if not isinstance(analyzer_type, str) or analyzer_type not in _ANALYZERS:
        raise ValueError(f"{analyzer_type!r} is no analyzer; choose from {', '.join(_ANALYZERS)}")
    return _ANALYZERS[analyzer_type]


def list_analyzers() -> list[str]:
    return list(_ANALYZERS)


def get_analyzer_config(analyzer_type: str) -> dict[str, Any]:
    """The name of an analyzer's configuration class, and that class's parameters in order."""
    config = _find(analyzer_type)[1]
    names = [field.name for field in dataclasses.fields(config)]
    return {"config_class": config.__name__, "parameters": names}


def analyze(analyzer_type: str, **arguments: Any) -> None:
    """Run `check_leaks` or `check_inefficient` by name."""
    analyzer, config = _find(analyzer_type)
    analyzer().analyze(config(**arguments))


def check_leaks(input_path: str | os.PathLike[str], mstx_info: str, start_index: int) -> None:
    """Print the blocks that were allocated between two marks and outlive a third.

    The marks are those whose text is `mstx_info`, counted from 0, from `start_index` on.
    """
    LeaksAnalyzer().analyze(LeaksConfig(input_path, mstx_info, start_index))


def check_inefficient(
    input_path: str | os.PathLike[str],
    mem_size: int = 0,
    inefficient_type: str | list[str] | None = None,
    idle_threshold: int = 3000,
) -> None:
    """Set `inefficient_type` on the MALLOC rows of a dump, which is replaced atomically."""
    config = InefficientConfig(input_path, mem_size, inefficient_type, idle_threshold)
    InefficientAnalyzer().analyze(config)
