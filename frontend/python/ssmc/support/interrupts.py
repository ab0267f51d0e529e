"""Puts off Ctrl-C, and the other signals whose handlers often raise, until a commit is whole."""

import importlib
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)
# The wrappers in `signal` spend many times as long as these on looking for an enum's member.
_native = importlib.import_module("_signal")


@contextmanager
def uninterrupted() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # Only it runs signal handlers.
        yield
        return
    handlers = {n: handler for n in _SIGNALS if callable(handler := _native.getsignal(n))}
    arrived: list[tuple[int, FrameType | None]] = []
    deferring = True

    def defer(number: int, frame: FrameType | None) -> None:
        # A signal may interrupt the restoring below. This then stays installed, and forwards.
        if deferring:
            arrived.append((number, frame))
        else:
            handlers[signal.Signals(number)](number, frame)

    try:
        for number in handlers:
            _native.signal(number, defer)
        yield
    finally:
        deferring = False
        for number, handler in handlers.items():
            _native.signal(number, handler)
        for event in arrived:
            defer(*event)
