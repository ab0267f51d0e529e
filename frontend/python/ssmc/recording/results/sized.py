"""A recording with symbolic sizes, which gives a plain one for each call that meets its guards."""

import functools
import io
import pickle
from collections.abc import Sequence
from typing import Any, cast

import torch

from ssmc.recording.core.sizes import SYMBOLIC, Geometry, SymbolicSizes, is_rounded
from ssmc.recording.core.skipping import StepsNeeded
from ssmc.recording.observing.comparisons import Comparisons
from ssmc.recording.results.folded import with_loops
from ssmc.recording.results.recording import Recording
from ssmc.state.keys import Key
from ssmc.state.recipes import Constant

_COPIED = (str, int, float, bool, type(None), dict, list, tuple, set, frozenset, functools.partial)
#: These hold no size, and are known by their identity or are large.
_SHARED = (Key, Comparisons)


class OtherSizes(Exception):
    """A guard on the sizes fails."""


def holds_sizes(value: object) -> bool:
    return isinstance(value, (*SYMBOLIC, torch.Size))


class _Writer(pickle.Pickler):
    """Writes the structure of a recording. Sizes and the model's objects are left as references."""

    def __init__(self, file: io.BytesIO, sizes: SymbolicSizes) -> None:
        super().__init__(file)
        self._sizes = sizes
        self.shared: list[object] = []

    def persistent_id(self, value: Any) -> int | None:
        """A size gets the number of its formula, and a shared object a negative number."""
        kind = type(value)
        if kind in _COPIED or kind is torch.Size:
            return None
        if kind in SYMBOLIC:
            return self._sizes.number_of(value)
        if kind is Constant and is_rounded(value.value):
            self._sizes.give_up("keeps or returns a float that it computes from a size")
        is_shared = kind in _SHARED or (kind is Constant and not holds_sizes(value.value))
        if kind.__module__.startswith("ssmc.") and not (is_shared or isinstance(value, Exception)):
            return None
        self.shared.append(value)
        return -len(self.shared)


class _Reader(pickle.Unpickler):
    def __init__(self, data: bytes, values: Sequence[object]) -> None:
        super().__init__(io.BytesIO(data))
        self.persistent_load = values.__getitem__  # type: ignore[method-assign]


class SizedRecording:
    def __init__(self, unfolded: Recording, draws: bool, sizes: SymbolicSizes) -> None:
        """Loops are folded for each size. `draws` tells whether the graph draws random numbers."""
        writer = _Writer(file := io.BytesIO(), sizes)
        writer.dump((unfolded, sizes.geometry))
        self._data, self._shared, self._draws = file.getvalue(), writer.shared[::-1], draws
        self._expressions = sizes.expressions()
        self.pinned, self.first_pin = sizes.pinned(), sizes.first_pin()

    def unfolded(self, geometry: Geometry) -> Recording:
        """Raises `OtherSizes` unless it holds for tensors with these shapes and strides."""
        if (values := self._expressions.values_for(geometry)) is None:
            raise OtherSizes
        recording, expected = _Reader(self._data, [*values, *self._shared]).load()
        if expected != [(list(shape), list(strides)) for shape, strides in geometry]:
            raise OtherSizes
        return cast(Recording, recording)

    def at(self, geometry: Geometry) -> Recording | None:
        try:
            return with_loops(self.unfolded(geometry), self._draws)
        except (OtherSizes, StepsNeeded):
            return None
