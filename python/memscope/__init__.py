"""Record every tensor of a PyTorch job, and ask what filled the peak and what leaks.

PYTEST_DONT_REWRITE, or pytest warns when this is imported before it.
"""

import importlib
from types import ModuleType

try:
    from memscope._core import Error
except ModuleNotFoundError as missing:
    raise ImportError(
        "memscope was built without Python's headers, so only its command works; "
        "install python3-dev (or python3-devel), then install memscope again"
    ) from missing

from memscope._recording import get_include, record, step
from memscope._run import Run, open
from memscope.labels import label, snapshot
from memscope.watching import unwatch, watch

__all__ = [
    "Error",
    "Run",
    "get_include",
    "label",
    "open",
    "record",
    "snapshot",
    "step",
    "unwatch",
    "watch",
]


def __getattr__(name: str) -> ModuleType:
    """`memscope.ray` needs no import of its own, and costs other jobs nothing."""
    if name != "ray":
        raise AttributeError(f"module 'memscope' has no attribute {name!r}")
    return importlib.import_module("memscope.ray")
