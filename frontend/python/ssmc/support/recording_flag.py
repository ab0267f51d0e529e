"""Whether this thread is recording a model, and with which tracer."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from ssmc.support.forks import fork_safe

if TYPE_CHECKING:
    from ssmc.recording.tracing.tracer import Tracer

#: A recording changes the model's objects for a while, and models can share objects.
RECORDING = fork_safe(threading.RLock())
_TRACER: "ContextVar[Tracer]" = ContextVar("tracer")


def is_recording() -> bool:
    return _TRACER.get(None) is not None


def current_tracer() -> "Tracer":
    """For adapters, which run only while a model is recorded."""
    return _TRACER.get()


@contextmanager
def recording(tracer: "Tracer") -> Iterator[None]:
    token = _TRACER.set(tracer)
    try:
        yield
    finally:
        _TRACER.reset(token)
