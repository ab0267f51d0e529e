"""While a driver runs, the modules that its thread calls are offered to a compiled module."""

import sys
from collections.abc import AsyncGenerator, Callable, Generator
from contextvars import ContextVar
from itertools import takewhile
from types import AsyncGeneratorType, CoroutineType, GeneratorType, coroutine
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.utils import checkpoint

from ssmc.support.errors import refusal
from ssmc.support.recording_flag import is_recording
from ssmc.support.walks import stack_from

#: Gives what to call in place of a module, or None to leave it as it is.
Redirect = Callable[[nn.Module], Callable[..., Any] | None]

_REDIRECT: ContextVar[Redirect | None] = ContextVar("redirect", default=None)


class _CallOverride:
    """`nn.Module.__call__` runs `_compiled_call_impl` unless that is None. As a class's attribute,
    this leaves the modules themselves untouched, and `Module.compile` can still set their own."""

    def __get__(self, module: nn.Module | None, kind: type) -> Callable[..., Any] | None:
        if module is None or is_dynamo_compiling():
            return None
        redirect = _REDIRECT.get()
        if redirect is None or is_recording() or (call := redirect(module)) is None:
            return None
        _require_no_checkpoint()
        return call


def run(redirect: Redirect | None, function: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
    """Calls a function with that redirection, or with none."""
    if redirect and vars(nn.Module)["_compiled_call_impl"] is None:
        nn.Module._compiled_call_impl = _CallOverride()  # type: ignore[assignment]
    token = _REDIRECT.set(redirect)
    try:
        return function(*args, **kw)
    finally:
        _REDIRECT.reset(token)


def continued(redirect: Redirect, result: Any) -> Any:
    """A generator or a coroutine runs after its function has returned. It is redirected while it
    runs, but its consumer is not."""
    if isinstance(result, GeneratorType):
        return _steps(redirect, result)
    if isinstance(result, CoroutineType):
        return _awaited(redirect, result)
    return _yielded(redirect, result) if isinstance(result, AsyncGeneratorType) else result


def _steps(redirect: Redirect, steps: Any) -> Generator[Any, Any, Any]:
    resume, sent = steps.send, None
    while True:
        try:
            item = run(redirect, resume, sent)
        except StopIteration as end:
            return end.value
        try:
            resume, sent = steps.send, (yield item)
        except BaseException as error:  # `close` arrives here too, as GeneratorExit.
            resume, sent = steps.throw, error


@coroutine
def _awaitable(redirect: Redirect, steps: Any) -> Generator[Any, Any, Any]:
    return (yield from _steps(redirect, steps))


async def _awaited(redirect: Redirect, steps: Any) -> Any:
    return await _awaitable(redirect, steps)


async def _yielded(redirect: Redirect, items: Any) -> AsyncGenerator[Any, Any]:
    resume, sent = items.asend, None
    while True:
        try:
            item = await _awaitable(redirect, resume(sent))
        except StopAsyncIteration:
            return
        try:
            resume, sent = items.asend, (yield item)
        except BaseException as error:
            resume, sent = items.athrow, error


def _require_no_checkpoint() -> None:
    """Backward would repeat the call after the driver has returned, and so in eager, with other
    saved tensors and other dropout masks."""
    frames = takewhile(lambda frame: frame.f_code is not run.__code__, stack_from(sys._getframe(1)))
    if any(frame.f_globals is vars(checkpoint) for frame in frames):
        raise refusal(
            "a method that runs as Python has a submodule checkpointed by another function",
            "call checkpoint in the method itself, or pass the method to ssmc.compile",
        )
