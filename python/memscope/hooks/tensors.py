"""Telling the recorder which storages are weights, gradients and optimizer state.

Nothing here may show to the job. `data_ptr()` would copy a copy-on-write tensor,
`untyped_storage()` adds an owner, a weak reference breaks `swap_tensors`, and `shape` is traced by
`torch.jit.trace`. Callers turn `__torch_function__` off, with `quietly`.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from memscope import _core

quietly = torch._C.DisableTorchFunction

_PLAIN = frozenset(map(id, (torch.Tensor, torch.nn.Parameter)))  # a metaclass may have a __hash__
_STRIDED = torch.strided
_SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: ("crow_indices", "col_indices", "values"),
    torch.sparse_bsr: ("crow_indices", "col_indices", "values"),
    torch.sparse_csc: ("ccol_indices", "row_indices", "values"),
    torch.sparse_bsc: ("ccol_indices", "row_indices", "values"),
}
_MAX_NESTING = 4
_address: Any = torch._C._data_address  # type: ignore[attr-defined]
_storage_address: Any = torch._C._storage_address  # type: ignore[attr-defined]
_has_storage = torch._C._has_storage


def _operators_would_show() -> bool:
    return bool(torch._C._len_torch_dispatch_stack() or torch._C._autograd._profiler_enabled())


def parts(values: Iterable[object], depth: int = 0) -> Iterator[torch.Tensor]:
    """The tensors with a storage of their own that lie behind `values`."""
    for value in values:
        kind = type(value)
        inner: Iterable[object] = ()
        if value is None:
            continue
        if issubclass(kind, torch.Tensor):
            tensor: Any = value
            if id(kind) not in _PLAIN and hasattr(
                kind, "__tensor_flatten__"
            ):  # DTensor and the like
                inner = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
            elif _has_storage(tensor):
                yield tensor
            elif not _operators_would_show():
                inner = [getattr(tensor, name)() for name in _SPARSE_PARTS.get(tensor.layout, ())]
        elif issubclass(kind, dict):
            inner = tuple(dict.values(value))  # type: ignore[arg-type]
        elif kind is list or kind is tuple:
            inner = tuple(value)  # type: ignore[arg-type]
        if inner and depth < _MAX_NESTING:
            yield from parts(inner, depth + 1)


def address_of(tensor: torch.Tensor) -> int:
    """Where its storage starts; 0 if it has no memory."""
    return _core.attempt(None, _address, tensor) or 0  # It fails for torch.func's stand-ins.


def hand_mapped_bytes(tensor: torch.Tensor) -> int:
    """The size of its storage if that lies in a range that a library maps by hand, else 0.

    The library owns such memory, so one more owner of the storage does not show.
    """
    return tensor.untyped_storage().nbytes() if _core.is_mapped_by_hand(address_of(tensor)) else 0


class _Addresses:
    """Finds the storages that C cannot read by itself, and shows it an ordinary tensor's layout."""

    def __init__(self) -> None:
        self._has_shown = False

    def __call__(self, values: list[Any]) -> list[int]:
        found = []
        for part in parts(values):
            found.append(address := address_of(part))
            if address and not self._has_shown and id(type(part)) in _PLAIN:
                self._has_shown = True
                _core.check_tensor_layout(part, part._cdata, _storage_address(part), address)
        return found


_core.configure_tensors(
    torch.Tensor,
    torch.nn.Parameter,
    quietly,
    torch._C._is_torch_function_mode_enabled,
    _Addresses(),
)


def tag_weights(values: Iterable[object]) -> None:
    """Tag weights with their offset and size, since they may cover only part of a mapped file."""
    for tensor in parts(values):
        if not (address := address_of(tensor)) or tensor.layout is not _STRIDED:
            continue
        if tensor.is_nested:  # It has no single extent.
            _core.tag_weight(address, 0, 0)
        else:
            offset = int(tensor.storage_offset()) * tensor.element_size()
            _core.tag_weight(address, offset, tensor.nbytes)
