"""The initial scan: the tensors, modules and optimizers that exist when `record()` begins.

Device blocks come from `devices.adopt_existing_blocks`. That must run first, because a category
can only be given to a block that is already recorded.
"""

import ctypes
import mmap
from collections.abc import Iterator
from typing import Any

import torch

from memscope import _core
from memscope.hooks import tensors
from memscope.hooks.modules import members
from memscope.hooks.refresh import Refresher

_STORAGE_HEAD_WORDS = 6


def _is_from_allocator(storage: torch.UntypedStorage, address: int) -> bool:
    """True if c10's allocator owns the memory, and not, for example, NumPy.

    c10's allocator also passes the address to the deleter, so the storage holds it twice.
    """
    head = (ctypes.c_uint64 * _STORAGE_HEAD_WORDS).from_address(storage._cdata)
    return list(head).count(address) > 1


def _blocks(found: list[Any], is_weight: bool) -> Iterator[tuple[int, int, bool]]:
    for tensor in tensors.parts(found):
        if not tensor.is_cpu or not (address := tensors.address_of(tensor)):
            continue
        storage = tensor.untyped_storage()
        if storage.is_shared():
            header = address % mmap.PAGESIZE
            yield address - header, storage.nbytes() + header, True
        # Borrowed memory is skipped, because its free would never be recorded. Weights count all
        # the same, since those loaded from a mapped checkpoint are borrowed.
        elif is_weight or _is_from_allocator(storage, address):
            yield address, storage.nbytes(), False


def _adopt(found: list[Any], is_weight: bool) -> None:
    for block in _blocks(found, is_weight):
        _core.adopt(*block)


def all_tensors(refresher: Refresher) -> list[Any]:
    """Find all tensors, for `blocks_of`. Unlike `take`, it is fast enough for every test."""
    found = _core.instances_of(torch.Tensor)
    with tensors.quietly():
        return found + (_core.gradients_of(found) if refresher.gradients.are_all_ours() else [])


def blocks_of(found: list[Any]) -> set[tuple[int, int, bool]]:
    """The arguments for `_core.adopt`, for each CPU block. They are valid while `found` lives."""
    with tensors.quietly():
        return set(_blocks(found, is_weight=False))


def take(refresher: Refresher) -> None:
    found: list[Any] = []
    for item in _core.instances_of(torch.Tensor, torch.nn.Module, torch.optim.Optimizer):
        kind = type(item)  # isinstance() would ask proxies for their __class__
        if issubclass(kind, torch.Tensor):
            found.append(item)
        elif issubclass(kind, torch.nn.Module):
            refresher.modules.add(item)
        elif issubclass(kind, torch.optim.Optimizer) and hasattr(kind.step, "hooked"):
            refresher.optimizers.add(item)
    with tensors.quietly():
        gradients = _core.gradients_of(found) if refresher.gradients.are_all_ours() else []
        _adopt(found + gradients, is_weight=False)
        for module in refresher.modules:
            _adopt([*members(module, "_parameters"), *members(module, "_buffers")], is_weight=True)
    refresher.optimizers.restart()
    refresher.survey(None)
