"""Rows of the Python trace: every call, or the ranges that the job names."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from memscope import _core
from memscope._compiler import is_tracing, not_compiled, unseen
from msmemscope._checks import check_name
from msmemscope._session import session, warn

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MAX_NAME_BYTES = 128


class Tracer:
    """While it is on and the process records, each Python call is a row."""

    def start(self) -> None:
        if session.is_tracer_on:
            warn("the tracer is started already")
        else:
            session.set_tracer(True)

    def stop(self) -> None:
        if session.is_tracer_on:
            session.set_tracer(False)
        else:
            warn("the tracer is not started")


tracer = Tracer()


class RecordFunction:
    """A context manager and a decorator: one row with this name. It needs no tracer."""

    def __init__(self, name: str) -> None:
        check_name("name", name, _MAX_NAME_BYTES)
        self.name = name
        self._open: dict[int, list[int]] = {}  # by thread, since one may be shared and nested

    def _begin(self) -> int:
        text = f"{_core.DUMP_MARK}function:{self.name}"
        return _core.begin_range(text) if session.is_recording else 0

    @not_compiled
    def __enter__(self) -> "RecordFunction":
        if not is_tracing():
            self._open.setdefault(threading.get_ident(), []).append(unseen(self._begin))
        return self

    @not_compiled
    def __exit__(self, *_: object) -> None:
        if not is_tracing() and (ranges := self._open.get(threading.get_ident())):
            _core.end_range(ranges.pop())

    def __call__(self, function: _Function) -> _Function:
        from memscope._wrapping import wrap

        wrapper: _Function = unseen(wrap, function, self._enter_call)
        return wrapper

    def _enter_call(self, *_: object) -> Callable[..., None]:
        number = self._begin()
        return lambda *_: _core.end_range(number)
