"""Takes the tensors out of an eager function's result, and puts others in their places."""

import enum
import io
import pickle
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from torch import Tensor, nn

#: These are never copied.
_BY_IDENTITY = (type, ModuleType, FunctionType, BuiltinFunctionType, enum.Enum, nn.Module)


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, given: Sequence[Tensor], lasts: Callable[[Any], bool]):
        super().__init__(file)
        self.fast = True  # Without a memo, equal results give equal bytes.
        self._lasts = lasts
        self._holes = {id(tensor): ("given", index) for index, tensor in enumerate(given)}
        self.found: dict[str, list[Any]] = {"tensor": [], "shared": []}

    def persistent_id(self, value: Any) -> tuple[str, int] | None:
        if id(value) not in self._holes:
            if not (isinstance(value, (Tensor, *_BY_IDENTITY)) or self._lasts(value)):
                return None
            kind = "tensor" if isinstance(value, Tensor) else "shared"
            self._holes[id(value)] = kind, len(self.found[kind])
            self.found[kind].append(value)
        return self._holes[id(value)]


def taken_apart(
    result: object, given: Sequence[Tensor], lasts: Callable[[Any], bool]
) -> tuple[bytes, list[Tensor], list[object]]:
    """Returns the skeleton, the tensors that are not among `given`, and the objects that the
    skeleton refers to by identity. `lasts` tells those that existed before the call."""
    writer = _Writer(file := io.BytesIO(), given, lasts)
    writer.dump(result)
    return file.getvalue(), writer.found["tensor"], writer.found["shared"]


class _Reader(pickle.Unpickler):
    def __init__(self, skeleton: bytes, parts: dict[str, Sequence[object]]) -> None:
        super().__init__(io.BytesIO(skeleton))
        self._parts = parts

    def persistent_load(self, hole: tuple[str, int]) -> object:
        return self._parts[hole[0]][hole[1]]


def put_together(
    skeleton: bytes, given: Sequence[Tensor], tensors: Sequence[Tensor], shared: Sequence[object]
) -> Any:
    return _Reader(skeleton, {"given": given, "tensor": tensors, "shared": shared}).load()
