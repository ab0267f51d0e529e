"""Finds and keeps the stored recordings of one kind of call.

They share a file in the kernel cache, newest first. The `ssmc` binary reads and writes it, and so
checks its folder's permissions and its checksum.
"""

import functools
import os
import pickle
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ssmc.adapters.registry import registered
from ssmc.execution.native import compiler
from ssmc.execution.stored import entries
from ssmc.execution.stored.descriptions import NotPortable, file_stamp
from ssmc.execution.stored.directory import Directory
from ssmc.execution.stored.entries import Inner
from ssmc.recording.results.recording import Recording
from ssmc.state.objects import is_user_module
from ssmc.state.outside import Outside, Read
from ssmc.support.errors import is_installed
from ssmc.support.garbage import uncollected
from ssmc.support.installation import installed

#: How many recordings a file keeps. They differ in outside reads, numbers or host reads.
MAX_ENTRIES = 8


def is_enabled() -> bool:
    return os.environ.get("SSMC_CACHE_RECORDINGS") != "0"


@functools.cache
def _software() -> str:
    """Installing or removing any package changes the time of the folder that holds it."""
    own = sorted(Path(__file__).parents[2].glob("**/*.py"))
    files = (*own, installed("bin/ssmc"), torch.__file__, *filter(is_installed, sys.path))
    return ascii((sys.version, sys.flags.optimize, torch.__version__, [*map(file_stamp, files)]))


def _hardware() -> tuple[object, ...]:
    count = torch.cuda.device_count()
    names = map(torch.cuda.get_device_name, range(count if torch.cuda.is_initialized() else 0))
    return count, *names


def _pytree_nodes() -> str:
    """Those of the user's classes. Libraries register theirs as their parts are imported."""
    own = (kind for kind in pytree.SUPPORTED_NODES if is_user_module(str(kind.__module__)))
    return ascii(sorted(map(repr, own)))


@contextmanager
def _any_failure() -> Iterator[None]:
    """A model may hold anything, and what cannot be stored must not fail its call."""
    try:
        yield
    except NotPortable:
        raise
    except Exception as error:
        raise NotPortable(f"holds something that raises {error!r}") from None


class Store:
    def __init__(self, inner: Inner, circumstances: tuple[Hashable, ...]) -> None:
        """`circumstances` holds the plain values of the call's key. May raise `NotPortable`."""
        self._inner, self._circumstances = inner, circumstances
        with _any_failure(), uncollected():
            self._unused: Directory | None = self._directory()
        self._name = self._unused.digest().hex()

    def _directory(self) -> Directory:
        directory = Directory()
        directory.note((_software(), _hardware(), _pytree_nodes(), self._circumstances), whole=True)
        for snapshot in filter(None, self._inner):
            directory.take_in(snapshot)
        for adapter in registered():
            if adapter.registered_by_user:
                directory.note((adapter.module, adapter.name, adapter.replacement), whole=True)
        return directory

    def _take_directory(self) -> Directory:
        directory, self._unused = self._unused or self._directory(), None
        return directory

    def _entries(self) -> list[bytes]:
        content = compiler.exchange(["--load-recordings", self._name])
        return list(pickle.loads(content)) if content else []

    def recordings(self) -> Iterator[tuple[Recording, Outside, Any]]:
        """Yields each one whose outside reads are as they were, apart from numbers and tensors."""
        for entry in self._entries():
            try:
                with _any_failure(), uncollected():
                    found = entries.from_bytes(entry, self._inner, self._take_directory())
            except NotPortable:
                continue
            yield found

    def keep(self, recording: Recording, reads: list[Read], signature: Hashable) -> None:
        """May raise `NotPortable`."""
        with _any_failure():
            directory = self._take_directory()
            entry = entries.to_bytes(recording, reads, signature, self._inner, directory)
        kept = [entry, *self._entries()][:MAX_ENTRIES]
        compiler.exchange(["--store-recordings", self._name], pickle.dumps(kept))
