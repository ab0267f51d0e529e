"""While a driver runs, the modules that its thread calls are offered to a compiled module."""

from collections.abc import Callable, Generator
from contextvars import ContextVar
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling

from ssmc.support.recording_flag import is_recording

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
        return None if redirect is None or is_recording() else redirect(module)


def run(redirect: Redirect | None, function: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
    """Calls a function with that redirection, or with none."""
    if redirect and vars(nn.Module)["_compiled_call_impl"] is None:
        nn.Module._compiled_call_impl = _CallOverride()  # type: ignore[assignment]
    token = _REDIRECT.set(redirect)
    try:
        return function(*args, **kw)
    finally:
        _REDIRECT.reset(token)


def resumed(redirect: Redirect, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Redirects while a generator runs, but not while its consumer does."""
    resume: Callable[[Any], Any] = steps.send
    sent = None
    while True:
        try:
            item = run(redirect, resume, sent)
        except StopIteration as end:
            return end.value
        try:
            resume, sent = steps.send, (yield item)
        except BaseException as error:  # `close` arrives here too, as GeneratorExit.
            resume, sent = steps.throw, error
