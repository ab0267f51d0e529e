"""The stand-in for a number or a NumPy array that follows from a draw, while a model is recorded.

Each operation on it adds a step to the host program. It is no subclass of `float` or `ndarray`,
since native code would read those unseen.
"""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn, Protocol

import numpy as np
from torch import Tensor

from ssmc.recording.draws.program import Method, leaves
from ssmc.state.recipes import Recipe

#: These methods and functions change an array in place.
_WRITING = {
    *("fill", "sort", "put", "partition", "resize", "setflags", "setfield", "byteswap", "at"),
    *("put_along_axis", "putmask", "place", "copyto", "fill_diagonal"),
}


class Builder(Protocol):
    """The part of `HostSteps` that a stand-in uses."""

    def apply(self, function: Any, /, *args: Any, **kwargs: Any) -> Any: ...
    def write(self, function: Any, /, *args: Any, **kwargs: Any) -> Any: ...
    def value_of(self, drawn: "Drawn") -> Any: ...
    def shape_of(self, drawn: "Drawn") -> tuple[int, ...]: ...
    def recipe(self, drawn: "Drawn") -> Recipe: ...
    def give_up(self) -> NoReturn: ...


def _operator(function: Any, reflected: bool = False) -> Any:
    def method(self: "Drawn", *others: Any) -> Any:
        if any(issubclass(type(other), Tensor) for other in others):
            return NotImplemented  # The tensor's own operator takes the stand-in.
        return self.steps.apply(function, *((*others, self) if reflected else (self, *others)))

    return method


def _operators(function: Any) -> tuple[Any, Any, Any]:
    """An operator, its reflection and its form in place."""

    def in_place(self: "Drawn", other: Any) -> Any:
        if type(self.recorded) is not np.ndarray:
            return NotImplemented
        self.steps.write(getattr(operator, f"i{function.__name__.strip('_')}"), self, other)
        return self

    return _operator(function), _operator(function, reflected=True), in_place


def _conversion(function: Callable[..., Any]) -> Any:
    return lambda self, *options: function(self.steps.value_of(self), *options)


class Drawn:
    __slots__ = ("index", "recorded", "steps")

    def __init__(self, steps: Builder, index: int, value: Any) -> None:
        self.steps, self.index, self.recorded = steps, index, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance` answer as for the value."""
        return type(self.recorded)

    __add__, __radd__, __iadd__ = _operators(operator.add)
    __sub__, __rsub__, __isub__ = _operators(operator.sub)
    __mul__, __rmul__, __imul__ = _operators(operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _operators(operator.truediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(operator.floordiv)
    __mod__, __rmod__, __imod__ = _operators(operator.mod)
    __pow__, __rpow__, __ipow__ = _operators(operator.pow)
    __and__, __rand__, __iand__ = _operators(operator.and_)
    __or__, __ror__, __ior__ = _operators(operator.or_)
    __xor__, __rxor__, __ixor__ = _operators(operator.xor)
    __lt__, __le__, __eq__ = map(_operator, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_operator, (operator.gt, operator.ge, operator.ne))
    __neg__, __pos__, __abs__ = map(_operator, (operator.neg, operator.pos, abs))
    __floor__, __ceil__, __trunc__ = map(_operator, (math.floor, math.ceil, math.trunc))
    __round__, __invert__, __getitem__ = map(_operator, (round, operator.invert, operator.getitem))
    __float__, __int__, __index__ = map(_conversion, (float, int, operator.index))
    __repr__, __str__, __format__ = map(_conversion, (repr, str, format))

    def __bool__(self) -> bool:
        return bool(self.steps.value_of(self.steps.apply(bool, self)))

    def __hash__(self) -> int:
        self.steps.give_up()  # A set or a cache would keep the stand-in itself.

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        self.steps.give_up()

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        self.steps.give_up()

    def __setitem__(self, key: Any, value: Any) -> None:
        self.steps.write(operator.setitem, self, key, value)

    def __len__(self) -> int:
        return int(self.steps.shape_of(self)[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def _call(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if "out" in kwargs:
            self.steps.give_up()
        run = self.steps.write if name in _WRITING else self.steps.apply
        return run(function, *args, **kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) > ufunc.nin:  # The last is a result to write to.
            self.steps.give_up()
        return self._call(method, Method(method), ufunc, *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._call(function.__name__, function, *args, **kwargs)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """With this PyTorch accepts a stand-in, and calls the tracer, which replaces it."""
        next(leaf for leaf in leaves((args, kwargs)) if type(leaf) is Drawn).steps.give_up()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(type(self.recorded), name):
            kind = type(self.recorded).__name__
            raise AttributeError(f"'{kind}' object has no attribute '{name}'")
        if name in ("shape", "ndim", "dtype"):
            shape = self.steps.shape_of(self)
            return shape if name == "shape" else getattr(self.recorded, name)
        if callable(getattr(self.recorded, name)):
            return partial(self._call, name, Method(name), self)
        return self.steps.apply(getattr, self, name)
