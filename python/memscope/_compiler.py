"""Staying out of torch.compile's way, without importing PyTorch.

TorchDynamo meets our code in two ways. It inlines it into a function that it is compiling; then
`is_tracing()` is true and we do nothing. Or the job's Python runs between graphs and Dynamo offers
to compile each new frame; `not_compiled` and `unseen` decline that offer.
"""

import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")

_FRAME_HOOK = "torch._C._dynamo.eval_frame"
_unannounced: set[CodeType] = set()  # waiting for PyTorch to be imported


def _announce() -> None:
    hook: Any = sys.modules.get(_FRAME_HOOK)
    for code in tuple(_unannounced) if hook is not None else ():
        _unannounced.discard(code)
        if hasattr(hook, "set_code_exec_strategy"):
            action = hook._FrameAction
            hook.set_code_exec_strategy(code, hook._FrameExecStrategy(action.SKIP, action.DEFAULT))
        elif hasattr(hook, "skip_code"):  # PyTorch 2.6
            hook.skip_code(code)


def not_compiled(function: _Function) -> _Function:
    """Its own frames run as plain Python. It can be inlined, and what it calls can be compiled."""
    _unannounced.add(function.__code__)
    _announce()
    return function


@not_compiled
def is_tracing() -> bool:
    ask = getattr(sys.modules.get("torch.compiler"), "is_dynamo_compiling", None)
    if ask is not None and ask():
        return True
    if _unannounced:
        _announce()
    return False


@not_compiled
def unseen(callback: Callable[..., _Result], *arguments: object) -> _Result:
    """Call back with Dynamo switched off."""
    hook = sys.modules.get(_FRAME_HOOK)
    if hook is None:
        return callback(*arguments)
    previous = hook.set_eval_frame(None)
    try:
        return callback(*arguments)
    finally:
        hook.set_eval_frame(previous)
