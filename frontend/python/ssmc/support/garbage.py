"""Pauses Python's cycle collector while many lasting objects are made.

They would set off a full collection, which frees nothing, and which takes about a tenth of a second
once PyTorch is loaded.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_is_paused = False


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


@contextmanager
def uncollected() -> Iterator[None]:
    """Of pauses that overlap, the first one decides when collections resume."""
    global _is_paused
    if not gc.isenabled():
        yield
        return
    try:
        gc.disable()
        _is_paused = True
        yield
    finally:
        _resume()


# A child lacks the thread that would end the pause.
os.register_at_fork(after_in_child=_resume)
