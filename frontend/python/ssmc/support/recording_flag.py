"""Tells whether this thread is recording a model."""

import functools
import threading
from collections.abc import Callable
from contextvars import ContextVar
from types import FunctionType
from typing import Any

from ssmc.support.forks import fork_safe

#: Recordings take turns, since each changes the model's objects for a while and models share them.
RECORDING = fork_safe(threading.RLock())
#: The tracer of this thread's recording. `Tracer.current()` gives it with its type.
TRACER: ContextVar[Any] = ContextVar("tracer")


def is_recording() -> bool:
    return TRACER.get(None) is not None


def while_recording(original: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `original` so that a thread which is recording calls `replacement(original, ...)`."""

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_recording():
            return replacement(original, *args, **kwargs)
        return original(*args, **kwargs)

    return call


_STAND_IN = while_recording(print, print).__code__


def is_stand_in(value: object) -> bool:
    """Whether `while_recording` has made this."""
    return type(value) is FunctionType and value.__code__ is _STAND_IN
