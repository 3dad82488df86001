"""Following a tensor's contents, to find the operator that changes it. PyTorch is not imported."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from memscope import _core, _faults
from memscope._compiler import is_tracing, not_compiled, unseen

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

UNLIMITED = (1 << 64) - 1
_PLAIN_NPU_FORMATS = -1, 0, 1, 2, 30  # aclFormat: undefined, NCHW, NHWC, ND and NCDHW


def _named_parts(target: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yield the names and tensors to watch. The tensor is None if no storage lies behind it."""
    import torch

    from memscope.hooks import tensors

    if isinstance(target, torch.nn.Module):
        for own_name, tensor in (*target.named_parameters(), *target.named_buffers()):
            yield from _named_parts(tensor, f"{name}.{own_name}" if name else own_name)
        return
    is_tensor = isinstance(target, torch.Tensor)
    parts = list(tensors.parts([target])) if is_tensor else []
    for index, part in enumerate(parts or [None]):
        plain = part is not None and not part.is_nested
        yield f"{name}[{index}]" if name and len(parts) > 1 else name, part if plain else None


def _start(name: str, tensor: int, address: int, size: int, full: bool, checks: int) -> None:
    text = name.replace("\0", "\\0").encode("utf-8", "backslashreplace")
    if refusal := _core.watch(tensor, address, size, text, full, checks):
        _refuse(name, refusal)


def _refuse(name: str, reason: str) -> None:
    message = f"{repr(name) if name else 'a tensor'} is not watched, because {reason}"
    _faults.warn(message)
    _core.notice(message)


def _has_private_format(tensor: Any) -> bool:
    """Ascend's tiled formats, such as FRACTAL_NZ, pad and reorder what the strides describe."""
    if tensor.device.type != "npu":
        return False
    return int(sys.modules["torch_npu"].get_npu_format(tensor)) not in _PLAIN_NPU_FORMATS


def _start_parts(target: Any, name: str, full: bool, checks: int, length: int | None) -> None:
    if "torch" not in sys.modules:
        _refuse(name, "PyTorch has not been imported")
        return
    from memscope import hooks
    from memscope.hooks import tensors

    hooks.install().extras.probe()
    if length is not None:
        _start(name, 0, target, length, full, checks)
        return
    with tensors.quietly():
        for part_name, part in _named_parts(target, name):
            if part is None:
                _refuse(part_name, "it is no tensor with plain memory of its own")
            elif _has_private_format(part):
                _refuse(part_name, "it is in one of Ascend's private formats; watch a plain copy")
            else:
                _start(part_name, part._cdata, 0, 0, full, checks)


def _stop_parts(target: Any) -> bool:
    if isinstance(target, int):
        return _core.unwatch(0, target)
    if "torch" not in sys.modules:
        return False
    from memscope.hooks import tensors

    with tensors.quietly():
        parts = [part for _, part in _named_parts(target, "") if part is not None]
        return sum(_core.unwatch(part._cdata, 0) for part in parts) > 0


def start(target: Any, name: str, full: bool, checks: int, length: int | None = None) -> None:
    """Start a watch, which ends after `checks` readings. With `length`, `target` is an address."""
    _faults.absorb("watching a tensor", _start_parts, target, name, full, checks, length)


def stop(target: Any) -> bool:
    """End a watch. Returns whether this tensor, module or address was watched."""
    return bool(_faults.absorb("ending a watch", _stop_parts, target))


@not_compiled
def watch(
    tensor: "Tensor | Module", name: str | None = None, *, full_content: bool = False
) -> None:
    """Read a tensor before and after each operator; `memscope watch` then lists what changed it.

    A module stands for its parameters and buffers. The watch follows the storage, keeps nothing
    alive, and ends at its free or at `unwatch`. `full_content` keeps the bytes of each version.

    Outside a recording, and in code that torch.compile turns into a graph, this does nothing.
    """
    if not is_tracing() and _core.is_recording():
        unseen(start, tensor, "" if name is None else str(name), full_content, UNLIMITED)


@not_compiled
def unwatch(tensor: "Tensor | Module") -> None:
    """Read the tensor one last time, and stop watching it. Does nothing if it is not watched."""
    if not is_tracing() and _core.is_recording():
        unseen(stop, tensor)
