"""Entries in `watch_dump` for a tensor or a range of memory, before and after each operator."""

import sys
from typing import Any

from memscope import watching
from memscope._compiler import is_tracing, not_compiled, unseen
from msmemscope._checks import check_count, check_name
from msmemscope._session import session, settings, warn

__all__ = ["remove", "watch"]

_MAX_NAME_BYTES = 64


def _is_integer(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def _check_target(call: str, target: object, length: object) -> None:
    if _is_integer(target):
        if not _is_integer(length):
            raise TypeError(f"{call}() needs length=, a number of bytes, with an address")
        check_count("length", length, 1)
        check_count("the address", target, 0)
    elif "torch" not in sys.modules or not isinstance(target, sys.modules["torch"].Tensor):
        raise TypeError(f"{call}() takes a tensor or an address, not {type(target).__name__}")
    elif length is not None:
        raise TypeError(f"{call}() takes length= only with an address")


def _watch(target: Any, name: str, length: int | None, dump_nums: int) -> None:
    session.open()
    checks = dump_nums if 0 <= dump_nums < watching.UNLIMITED else watching.UNLIMITED
    watching.start(target, name, settings().watch.endswith(",full-content"), checks, length)


@not_compiled
def watch(
    target: Any, /, *, name: str | None = None, length: int | None = None, dump_nums: int = -1
) -> None:
    """Watch a tensor, or `length` bytes at an address, for `dump_nums` entries; negative is all."""
    _check_target("watch", target, length)
    if name is None or name == "":
        raise ValueError('watch() needs a name, as in watch(tensor, name="weight")')
    check_name("name", name, _MAX_NAME_BYTES)
    if not _is_integer(dump_nums):
        raise TypeError(f"dump_nums must be a whole number, not {type(dump_nums).__name__}")
    if not is_tracing():
        unseen(_watch, target, name, length, dump_nums)


@not_compiled
def remove(target: Any, /, *, length: int | None = None) -> None:
    """Stop watching. One that is not watched only gives a warning."""
    _check_target("remove", target, length)
    if not is_tracing() and not unseen(watching.stop, target):
        warn("watcher.remove(): that memory is not being watched")
