"""Symbols: stand-ins for changing Python numbers, which a model holds while it is recorded.

Arithmetic on a symbol gives another, and adds a step to the formulas. Whatever needs its value,
such as a branch, `int()` or a format, gets it, and the recording then holds only while that value
is the same. A symbol is no subclass of `int` or `float`, since native code would read those unseen.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from ssmc.state.formulas import Formulas
from ssmc.state.objects import NUMBERS
from ssmc.support.errors import current_source

_ALGEBRA: ContextVar["Algebra | None"] = ContextVar("algebra", default=None)
current_algebra = _ALGEBRA.get


class NeedsPlainNumber(Exception):
    """The model uses a symbol in a way that no guard covers. It is recorded again without it."""


class Algebra:
    """Collects the formulas of one recording."""

    def __init__(self) -> None:
        self.formulas = Formulas()
        #: How many of the formulas' first values are inputs.
        self.inputs = 0
        #: The inputs behind a `NeedsPlainNumber`, which the model may have caught.
        self.unfit: set[int] = set()
        #: Runs a function of PyTorch's that is given symbols.
        self.in_torch: Callable[[Any, Sequence[Any], dict[str, Any]], Any] = call_with_values
        self._known: dict[object, int] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        """Afterwards, and for other threads, its symbols act as plain numbers."""
        token = _ALGEBRA.set(self)
        try:
            yield
        finally:
            _ALGEBRA.reset(token)

    def new_input(self, value: Any) -> "Symbol":
        self.formulas.values.append(value)
        self.inputs += 1
        return self._symbol(len(self.formulas.values) - 1)

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Computes a function of symbols and numbers. A result that is no number is required."""
        indices = tuple(map(self._index_of, operands))
        try:
            value = function(*(self.formulas.values[index] for index in indices))
        except Exception:  # The model may catch it, and so depends on the operands.
            for index in indices:
                self.require(index)
            raise
        index = self._intern((function, indices), value)
        self.formulas.steps[index] = (function, indices)
        return self._symbol(index) if type(value) in NUMBERS else self.require(index)

    def require(self, index: int) -> Any:
        if index not in self.formulas.required:
            self.formulas.required[index] = current_source()
        return self.formulas.values[index]

    def give_up(self, symbol: "Symbol") -> NoReturn:
        self.unfit |= self.formulas.behind(symbol.formula)
        raise NeedsPlainNumber

    def give_up_all(self) -> NoReturn:
        self.unfit.update(range(len(self.formulas.values)))
        raise NeedsPlainNumber

    def _symbol(self, index: int) -> "Symbol":
        value = self.formulas.values[index]
        return (_Integer if type(value) is int else Symbol)(self, index, value)

    def _index_of(self, operand: Any) -> int:
        if is_symbol(operand) and operand.algebra is self:
            return int(operand.formula)
        if type(operand) is torch.SymInt:
            index = self._intern(("size", operand.node.expr), operand.node.hint)
            self.formulas.sizes[index] = operand
            return index
        value = operand.recorded if is_symbol(operand) else operand
        return self._intern((type(value), repr(value)), value)

    def _intern(self, key: object, value: object) -> int:
        if key not in self._known:
            self._known[key] = len(self.formulas.values)
            self.formulas.values.append(value)
        return self._known[key]


def is_symbol(value: object) -> bool:
    return type(value) is Symbol or type(value) is _Integer


def fixed(value: Any) -> Any:
    """A symbol's value, which later calls must then have too. Any other value is itself."""
    if not is_symbol(value):
        return value
    return value.algebra.require(value.formula) if value.is_live() else value.recorded


def with_symbols(convert: Callable[[Any], Any], value: Any) -> Any:
    """Converts each symbol in an argument of one of PyTorch's functions."""
    if type(value) in (list, tuple):
        return type(value)(with_symbols(convert, item) for item in value)
    if type(value) is dict:
        return {key: with_symbols(convert, item) for key, item in value.items()}
    return convert(value) if is_symbol(value) else value


def call_with_values(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return function(*with_symbols(fixed, args), **with_symbols(fixed, kwargs))


def compute(function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    """Calls a pure function of numbers, any of which may be symbols."""
    algebra = current_algebra()
    symbols = [operand for operand in operands if is_symbol(operand)]
    are_numbers = all(is_symbol(x) or type(x) in (*NUMBERS, bool, torch.SymInt) for x in operands)
    if algebra and symbols and are_numbers and not options:
        return algebra.apply(function, *operands)
    return function(*map(fixed, operands), **options)


def _operator(function: Any, reflected: bool = False) -> Any:
    def method(self: "Symbol", *others: Any) -> Any:
        # A tensor's own operator takes the symbol, and a list's `*=` must stay in place.
        if any(issubclass(type(other), Tensor | list) for other in others):
            return NotImplemented
        return compute(function, *others, self) if reflected else compute(function, self, *others)

    return method


def _operators(function: Callable[..., Any]) -> tuple[Any, Any]:
    return _operator(function), _operator(function, reflected=True)


def _conversion(function: Callable[..., Any]) -> Any:
    return lambda self, *options: function(fixed(self), *options)


class Symbol:
    __slots__ = ("algebra", "formula", "recorded")
    #: NumPy then leaves its operators to this class.
    __array_ufunc__ = None

    def __init__(self, algebra: Algebra, index: int, value: Any) -> None:
        self.algebra, self.formula, self.recorded = algebra, index, value

    def is_live(self) -> bool:
        return current_algebra() is self.algebra

    def give_up(self) -> Any:
        """Ends its recording. Outside that, it returns the value."""
        return self.algebra.give_up(self) if self.is_live() else self.recorded

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance` answer as for the number."""
        return type(self.recorded)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        algebra = current_algebra()
        return (algebra.in_torch if algebra else call_with_values)(func, args, kwargs or {})

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv)
    __mod__, __rmod__ = _operators(operator.mod)
    __divmod__, __rdivmod__ = _operators(divmod)
    __pow__, __rpow__ = _operators(pow)
    __lt__, __le__, __eq__ = map(_operator, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_operator, (operator.gt, operator.ge, operator.ne))
    __neg__, __pos__, __abs__ = map(_operator, (operator.neg, operator.pos, abs))
    __floor__, __ceil__, __trunc__ = map(_operator, (math.floor, math.ceil, math.trunc))
    __round__, __bool__ = _operator(round), _operator(bool)
    __float__, __complex__ = map(_conversion, (float, complex))
    __repr__, __str__, __format__ = map(_conversion, (repr, str, format))

    def __int__(self) -> int:
        return int(fixed(compute(int, self)))

    def __hash__(self) -> int:
        return hash(self.give_up())  # A set or a cache would keep the symbol itself.

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return type(self.recorded), (fixed(self),)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return np.array(self.give_up(), *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.recorded, name):
            raise AttributeError(
                f"'{type(self.recorded).__name__}' object has no attribute '{name}'"
            )
        return getattr(fixed(self), name)


class _Integer(Symbol):
    __slots__ = ()

    __and__, __rand__ = _operators(operator.and_)
    __or__, __ror__ = _operators(operator.or_)
    __xor__, __rxor__ = _operators(operator.xor)
    __lshift__, __rlshift__ = _operators(operator.lshift)
    __rshift__, __rrshift__ = _operators(operator.rshift)
    __invert__ = _operator(operator.invert)
    __index__ = _conversion(operator.index)
