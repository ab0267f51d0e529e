"""Whether this thread is recording a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_RECORDING = ContextVar("recording", default=False)


def is_recording() -> bool:
    return _RECORDING.get()


@contextmanager
def recording() -> Iterator[None]:
    token = _RECORDING.set(True)
    try:
        yield
    finally:
        _RECORDING.reset(token)
