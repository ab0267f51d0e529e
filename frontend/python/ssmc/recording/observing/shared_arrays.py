"""NumPy arrays that share a tensor's memory in eager, through `from_numpy` or `numpy()`.

In a recording the two are copies of each other. That is right until one is written and the other is
then read, which is refused.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from ssmc.recording.graph import storage_of
from ssmc.support.errors import Error, Source, current_source, refusal

Array = np.ndarray[Any, Any]


@dataclass
class _Pair:
    array: Array
    elements: bytes
    source: Source | None
    #: Whether the tensor has been written since.
    is_stale: bool = False

    def array_has_changed(self) -> bool:
        return self.array.tobytes() != self.elements


def diverged(source: Source | None = None) -> Error:
    return refusal(
        "a NumPy array and a tensor share memory, and one is written while the other is in use",
        "copy the array, or clone the tensor, where they are converted",
        source,
    )


class SharedArrays:
    def __init__(self) -> None:
        self.pairs: dict[StorageWeakRef, list[_Pair]] = {}

    def add(self, array: Array, fake: Tensor) -> None:
        pair = _Pair(array, array.tobytes(), current_source())
        self.pairs.setdefault(storage_of(fake), []).append(pair)

    def _of(self, fakes: Iterable[Tensor]) -> list[_Pair]:
        return [pair for fake in fakes for pair in self.pairs.get(storage_of(fake), ())]

    def _stale_in(self, arrays: Sequence[Array]) -> list[_Pair]:
        stale = (pair for pairs in self.pairs.values() for pair in pairs if pair.is_stale)
        return [pair for pair in stale if any(np.may_share_memory(pair.array, a) for a in arrays)]

    def before_op(self, read: Iterable[Tensor], written: Iterable[Tensor]) -> None:
        if any(pair.array_has_changed() for pair in self._of(read)):
            raise diverged()
        for pair in self._of(written):
            pair.is_stale = True

    def before_use(self, array: Array) -> None:
        if self._stale_in([array]):
            raise diverged()

    def at_end(self, arrays: Sequence[Array], fakes: Iterable[Tensor]) -> None:
        """Checks the arrays and tensors that outlive the call."""
        for pair in (*self._stale_in(arrays), *filter(_Pair.array_has_changed, self._of(fakes))):
            raise diverged(pair.source)


def overlaps(array: Array, real: Tensor) -> bool:
    storage = real.untyped_storage()
    return bool(real.is_cpu and 0 <= array.ctypes.data - storage.data_ptr() < storage.nbytes())
