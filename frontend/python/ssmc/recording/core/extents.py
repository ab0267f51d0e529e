"""Symbolic sizes for code that was written for integers.

A comparison gives its outcome at the present sizes and adds a guard for that outcome, as a
`SymInt`'s does. So whatever such code decides holds wherever the guards do. Unlike a `SymInt`, an
extent can be hashed, is an `int` as soon as it is constant, and works nothing out twice.
"""

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch

_Operator = Callable[[Any, Any], Any]


class Extents:
    """Holds one `Extent` for each formula."""

    def __init__(self) -> None:
        self._known: dict[object, Any] = {}
        self._results: dict[object, Any] = {}

    def of(self, size: Any) -> Any:
        if type(size) in (bool, torch.SymBool):
            return bool(size)
        if type(size) in (int, float):
            return size
        if (key := (type(size), size.node.expr)) not in self._known:
            self._known[key] = size.node.hint if key[1].is_number else Extent(size, self)
        return self._known[key]

    def apply(self, function: _Operator, *operands: Any) -> Any:
        if not all(type(x) in (int, float, Extent) for x in operands):
            return NotImplemented
        key = function, *(x.key if type(x) is Extent else (type(x), x) for x in operands)
        if key not in self._results:
            self._results[key] = self.of(function(*map(as_size, operands)))
        return self._results[key]


def _method(function: _Operator, is_reflected: bool = False) -> _Operator:
    def method(self: "Extent", other: object) -> Any:
        return self.table.apply(function, *((other, self) if is_reflected else (self, other)))

    return method


class Extent:
    def __init__(self, size: Any, table: Extents) -> None:
        self.size, self.table, self.key = size, table, (type(size), size.node.expr)

    __add__ = __radd__ = _method(operator.add)
    __mul__ = __rmul__ = _method(operator.mul)
    __sub__, __rsub__ = _method(operator.sub), _method(operator.sub, True)
    __floordiv__, __rfloordiv__ = _method(operator.floordiv), _method(operator.floordiv, True)
    __lt__, __le__ = _method(operator.lt), _method(operator.le)
    __gt__, __ge__ = _method(operator.gt), _method(operator.ge)

    def __eq__(self, other: object) -> Any:
        return self is other or self.table.apply(operator.eq, self, other)

    def __hash__(self) -> int:
        return hash(self.size.node.hint)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __divmod__(self, other: Any) -> Any:
        return self // other, self - self // other * other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other - other // self * self

    def __index__(self) -> int:
        return int(self.size)

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        return f"{type(self.size).__name__}({self.size.node.expr})"


def as_size(number: Any) -> Any:
    return number.size if type(number) is Extent else number


def number_type(number: object) -> type:
    """The type that it has once sizes are known."""
    if isinstance(number, Extent):
        return int if type(number.size) is torch.SymInt else float
    return type(number)
