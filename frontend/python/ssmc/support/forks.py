"""Keeps a forked process, such as a DataLoader's worker, from hanging."""

import functools
import os
import threading
from typing import TypeVar

import torch

_Lock = TypeVar("_Lock", "threading.Lock", "threading.RLock")


def fork_safe(lock: _Lock) -> _Lock:
    """A fork waits for `lock`, since the child would lack the thread that is to release it."""
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock


@functools.cache
def note_openmp_use() -> None:
    """Makes forked children use one thread: they inherit OpenMP's pool but none of its threads."""
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
