"""What a recording with symbolic sizes needs to serve a call of other sizes."""

import functools
import io
import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ssmc.recording.core.extents import Extent, as_size
from ssmc.recording.core.sizes import (
    SYMBOLIC,
    Expressions,
    Geometry,
    NeedsPlainSize,
    Position,
    is_rounded,
)
from ssmc.recording.graph import Json
from ssmc.recording.loops.writer import Rows
from ssmc.state.recipes import Constant
from ssmc.support.errors import Source

_COPIED = (str, int, float, bool, type(None), dict, list, tuple, set, frozenset, functools.partial)


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, number_of: Callable[[Any], int]) -> None:
        super().__init__(file)
        self._number_of = number_of
        self.shared: list[object] = []

    def persistent_id(self, value: Any) -> int | None:
        """A size gets the number of its formula, and a shared object a negative number."""
        kind = type(value)
        if kind in _COPIED or kind is torch.Size:
            return None
        if kind in SYMBOLIC or kind is Extent:
            return self._number_of(as_size(value))
        if kind is Constant and is_rounded(value.value):
            raise NeedsPlainSize("keeps or returns a float that it computes from a size")
        is_shared = kind is Constant and not isinstance(value.value, (*SYMBOLIC, torch.Size))
        if kind.__module__.startswith("ssmc.") and not (is_shared or isinstance(value, Exception)):
            return None
        self.shared.append(value)
        return -len(self.shared)


class Template:
    """A structure with holes for its sizes. Its copies share the model's objects."""

    def __init__(self, structure: object, number_of: Callable[[Any], int]) -> None:
        writer = _Writer(file := io.BytesIO(), number_of)
        writer.dump(structure)
        self._data, self._shared = file.getvalue(), writer.shared[::-1]

    def filled(self, values: Sequence[object]) -> Any:
        return _Reader(self._data, [*values, *self._shared]).load()


class _Reader(pickle.Unpickler):
    def __init__(self, data: bytes, values: Sequence[object]) -> None:
        super().__init__(io.BytesIO(data))
        self._values = values

    def persistent_load(self, number: int) -> object:
        return self._values[number]


@dataclass(eq=False)
class Sized:
    """All sizes share this, and the graph."""

    expressions: Expressions
    #: Holds the recording's few small fields that have sizes, its `Rows`, and the shape and strides
    #: of each tensor that has a symbol.
    template: Template
    #: The shape and strides of every other tensor, by its index.
    fixed: dict[int, tuple[Sequence[int], Sequence[int]]]
    #: The recording's fields from which the graph's other forms are made, with formulas.
    for_forms: dict[str, Any]
    #: The constants whose lengths are formulas.
    rows: dict[str, Rows]
    #: The sizes whose values the model has needed, and the first line that did.
    pinned: Sequence[Position]
    first_pin: Source | None
    forms: dict[Hashable, Json] = field(default_factory=dict)

    def parts_for(
        self, geometry: Geometry, numbers: Mapping[int, int]
    ) -> tuple[dict[str, int], Any, Any] | None:
        """Returns the sizes, the fields and the rows, unless a guard fails."""
        sizes = self.expressions.sizes_in(geometry, numbers)
        if (values := self.expressions.values_for(sizes)) is None:
            return None
        fields, rows, layouts = self.template.filled(values)
        expected = self.fixed | layouts
        if all(expected[index] == layout for index, layout in enumerate(geometry)):
            return sizes, fields, rows
        return None
