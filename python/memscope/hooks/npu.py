"""torch_npu's out-of-memory errors, which it reports to no tool.

The driver's refusals are not enough. A limit is met without asking it, and an expandable segment
asks for one piece at a time.
"""

import functools
import sys
from typing import Any

from memscope import _core
from memscope.frameworks.imports import ImportWatch

_MODULE = "torch_npu.npu"


def _observe(_: object) -> None:
    extension = sys.modules["torch_npu._C"]
    if attach := getattr(extension, "_npu_attach_out_of_memory_observer", None):
        attach(_core.npu_refused)  # a built-in, so the stack is still that of the request


def _await_start(_: object) -> None:
    """Attaching would start the NPU, so it waits until the job does."""
    module: Any = sys.modules[_MODULE]
    module._lazy_call(functools.partial(_core.run_guarded, _observe, None))


def hook(_: object) -> None:
    if _MODULE in sys.modules:
        _await_start(None)
    else:  # `import torch_npu` imports PyTorch first
        ImportWatch(lambda: _core.run_guarded(_await_start, None)).await_only([_MODULE])
