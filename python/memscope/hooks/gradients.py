"""Finding gradients without touching another thread's.

`p.grad = None` releases the GIL while the old gradient is half destroyed, and reading `p.grad` at
that moment crashes the process. So we ask only the leaves of the backward pass that this thread
has just run, and the parameters of the optimizer that it has just stepped.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any

import torch

from memscope import _core

_PYTHON_NODE: Any = torch._C._FunctionBase


def _native_nodes(roots: list[Any]) -> list[Any]:
    """The first nodes written in C++ on each path from `roots`. C walks on from there."""
    seen = {*roots, None}
    pending = [node for node in seen if node is not None]
    native = []
    for node in pending:
        if not isinstance(node, _PYTHON_NODE):
            native.append(node)
            continue
        for following, _ in node.next_functions:
            if following not in seen:
                seen.add(following)
                pending.append(following)
    return native


class Gradients:
    def __init__(self) -> None:
        self._trainers: set[int] = set()

    def backward_hook(self) -> Callable[[Any], None]:
        """The callback for the end of a backward pass: see src/python/job/gradients.c."""
        leaf: Any = torch._C._functions.AccumulateGrad  # type: ignore[attr-defined]
        _core.configure_gradients(leaf.variable, _PYTHON_NODE, _native_nodes, self._trainers)
        return _core.ran_backward

    def are_all_ours(self) -> bool:
        """True if `.grad` is safe to read: no other thread has trained, or is in PyTorch code."""
        frames: dict[int, Any] = sys._current_frames()
        del frames[threading.get_ident()]
        for thread, frame in frames.items():
            while frame is not None:
                if thread in self._trainers or frame.f_globals.keys() & {"torch", "nn"}:
                    return False
                frame = frame.f_back
        return True
