"""Running something before and after a function of any kind, async or generator too.

The wrappers are plain functions of the same kind as the original, and not proxies: Dynamo can
inline them, and Ray can pickle them.
"""

import functools
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from memscope._compiler import is_tracing, not_compiled, unseen
from memscope.levels import Carrier

Function = Callable[..., Any]
Leave = Callable[[Any], object]  # gets the result, or RAISED
Enter = Callable[[tuple[Any, ...], dict[str, Any]], Leave]

RAISED = object()


@not_compiled
def _resume(steps: Any, carrier: Carrier) -> Generator[Any, Any, Any]:
    """Like `yield from steps`, but the carrier's labels apply only while `steps` runs.

    Values travel in a list, since a local would keep a tensor alive while we are suspended.
    """
    advance = steps.send
    passing: list[Any] = [None]
    while True:
        try:
            with carrier:
                passing.append(advance(passing.pop()))
        except StopIteration as stop:
            return stop.value
        try:
            passing.append((yield passing.pop()))
            advance = steps.send
        except GeneratorExit:
            with carrier:
                steps.close()
            raise
        except BaseException as error:
            passing.append(error)
            advance = steps.throw


@types.coroutine
def _await(steps: Any, carrier: Carrier) -> Generator[Any, Any, Any]:
    return (yield from _resume(steps, carrier))


def _plain(function: Function, enter: Enter) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return function(*args, **kwargs)
        result = RAISED
        leave = unseen(enter, args, kwargs)
        try:
            result = function(*args, **kwargs)
            return result
        finally:
            unseen(leave, result)

    return wrapper


def _generator(function: Function, enter: Enter) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        steps = function(*args, **kwargs)
        if is_tracing():
            return (yield from steps)
        result = RAISED
        with (carrier := Carrier()):
            leave = unseen(enter, args, kwargs)
        del args, kwargs
        try:
            result = yield from _resume(steps, carrier)
            return result
        finally:
            carrier.put_on()
            unseen(leave, result)

    if getattr(function, "__code__", wrapper.__code__).co_flags & inspect.CO_ITERABLE_COROUTINE:
        return types.coroutine(wrapper)
    return wrapper


def _coroutine(function: Function, enter: Enter) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        steps = function(*args, **kwargs)
        result = RAISED
        with (carrier := Carrier()):
            leave = unseen(enter, args, kwargs)
        del args, kwargs
        try:
            result = await _await(steps, carrier)
            return result
        finally:
            carrier.put_on()
            unseen(leave, result)

    return wrapper


def _first_step(items: AsyncGenerator[Any, Any]) -> Any:
    """Hide `items` from the event loop, whose shutdown would close it along with its wrapper."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return items.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _async_generator(function: Function, enter: Enter) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        items = function(*args, **kwargs)
        result = RAISED
        with (carrier := Carrier()):
            leave = unseen(enter, args, kwargs)
        del args, kwargs
        try:
            passing = [_first_step(items)]
            while True:
                try:
                    passing.append(await _await(passing.pop(), carrier))
                except StopAsyncIteration:
                    result = None
                    return
                try:
                    passing.append(items.asend((yield passing.pop())))
                except GeneratorExit:
                    await _await(items.aclose(), carrier)
                    raise
                except BaseException as error:
                    passing.append(items.athrow(error))
        finally:
            carrier.put_on()
            unseen(leave, result)

    return wrapper


def wrap(function: Any, enter: Enter) -> Any:
    """Call `enter(args, kwargs)` before each call, and what that returns after it.

    The wrapper has the function's name, signature and attributes. Labels that are pushed during
    the call are off the thread whenever the function is suspended.
    """
    if isinstance(function, staticmethod | classmethod):
        return type(function)(wrap(function.__func__, enter))
    if inspect.isasyncgenfunction(function):
        make = _async_generator
    elif inspect.iscoroutinefunction(function):
        make = _coroutine
    elif inspect.isgeneratorfunction(function):
        make = _generator
    else:
        make = _plain
    return functools.update_wrapper(not_compiled(make(function, enter)), function)
