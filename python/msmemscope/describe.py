"""Labels for the `owner` of `--analysis=decompose`, under msMemScope's names."""

import sys
from collections.abc import Iterable
from typing import Any, overload

from memscope import levels
from memscope._compiler import not_compiled
from memscope.labels import Label, label
from memscope.levels import (
    COMPONENT,
    DETAIL_1,
    DETAIL_2,
    FRAMEWORK,
    PROCESS,
    USER_DEFINED_1,
    USER_DEFINED_2,
    USER_DEFINED_3,
)
from msmemscope._checks import check_name

__all__ = [
    "COMPONENT",
    "DETAIL_1",
    "DETAIL_2",
    "FRAMEWORK",
    "PROCESS",
    "USER_DEFINED_1",
    "USER_DEFINED_2",
    "USER_DEFINED_3",
    "describe_addr",
    "describe_label",
    "describer",
    "undescribe_label",
]


@overload
def describer(*, owner: str = "") -> Label: ...
@overload
def describer(obj: Any, owner: str = "") -> None: ...
@not_compiled
def describer(obj: Any = None, owner: str = "") -> Any:
    """Label what this thread allocates (a context manager and a decorator), or one block.

    The block is the one behind a tensor, or the one that starts at an address.
    """
    check_name("owner", owner, levels.MAX_LENGTH)
    if obj is None:
        return label(owner)
    if isinstance(obj, int):
        describe_addr(obj, [(owner, USER_DEFINED_1)])
    elif "torch" in sys.modules and isinstance(obj, sys.modules["torch"].Tensor):
        label(obj, owner)
    elif hasattr(obj, "data_ptr"):
        describe_addr(obj.data_ptr(), [(owner, USER_DEFINED_1)])
    else:
        raise NotImplementedError(
            f"describer() cannot label an object of type {type(obj).__name__}, which has no "
            "data_ptr(); pass a tensor or an address"
        )
    return None


@not_compiled
def describe_label(label: str, level: int) -> None:
    """Label this thread's allocations at `level`, until `undescribe_label`."""
    levels.push(label, level)


@not_compiled
def undescribe_label(label: str, level: int) -> None:
    levels.pop(label, level)


@not_compiled
def describe_addr(addr: int, labels: Iterable[tuple[str, int]]) -> None:
    """Overwrite just the levels named, on the live block that starts at `addr`."""
    levels.label_address(addr, labels)
