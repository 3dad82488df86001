"""SNAPSHOT rows."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import memscope
from memscope import _core
from memscope._compiler import is_tracing, not_compiled, unseen
from msmemscope._session import mark, session, settings

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Mask = int | Sequence[int] | None


def _devices_in(mask: _Mask) -> list[int] | None:
    if mask is None:
        return None
    devices = list(mask) if isinstance(mask, list | tuple) else [mask]
    if not all(isinstance(device, int) for device in devices):
        raise TypeError(f"device_mask must be a number, a list of numbers or None, not {mask!r}")
    return devices  # type: ignore[return-value]


def _npu_of_thread() -> int | None:
    """The thread's NPU, from ACL. Asking torch_npu could create a context on the first device."""
    module = sys.modules.get("torch_npu.npu")
    if not module or not module.is_initialized():
        return None
    import ctypes

    device = ctypes.c_int32()
    failed = ctypes.CDLL("libascendcl.so").aclrtGetDevice(ctypes.byref(device))
    return None if failed else device.value


def _current_device() -> str:
    """Name the current device, without initialising any."""
    if (npu := _core.current_npu()) >= 0:
        return f"npu:{npu}"
    if (module := sys.modules.get("torch_npu.npu")) and module.is_initialized():
        return f"npu:{_npu_of_thread() or 0}"
    if (module := sys.modules.get("torch.cuda")) and module.is_initialized():
        return f"cuda:{module.current_device()}"
    return "cpu"


def _ask_npu_for_totals(_: object) -> None:
    """Query the NPU's free memory, so that the recorder's hook on that call records it."""
    if (device := _npu_of_thread()) is not None:
        sys.modules["torch_npu.npu"].mem_get_info(device)


def _take(devices: list[int] | None, name: str) -> None:
    device = "cpu" if settings().is_cpu_only else _current_device()
    if devices is None or int(device.partition(":")[2] or 0) in devices:
        session.open()
        _core.run_guarded(_ask_npu_for_totals, None)
        mark(f"device:{device}")
        memscope.snapshot(name)


@not_compiled
def take_snapshot(device_mask: _Mask = None, name: str = "Memory Snapshot") -> None:
    """Note the current device's totals, if the mask includes it. It needs no `start()`."""
    if not is_tracing():
        unseen(_take, _devices_in(device_mask), name)


class TakeSnapshot:
    """A context manager and a decorator: snapshots `<name> Start` and `<name> End`."""

    def __init__(self, device_mask: _Mask = None, name: str = "Memory Snapshot") -> None:
        self.device_mask, self.name = _devices_in(device_mask), name

    @not_compiled
    def __enter__(self) -> "TakeSnapshot":
        take_snapshot(self.device_mask, f"{self.name} Start")
        return self

    @not_compiled
    def __exit__(self, *_: object) -> None:
        take_snapshot(self.device_mask, f"{self.name} End")

    def __call__(self, function: _Function) -> _Function:
        from memscope._wrapping import wrap

        wrapper: _Function = unseen(wrap, function, lambda *_: self.__enter__().__exit__)
        return wrapper
