"""Symbolic sizes for a recording's inputs, on PyTorch's `ShapeEnv`.

PyTorch adds a guard wherever its own code or the model's depends on a size. Guards and sizes leave
here as Python expressions, so no `ShapeEnv` outlives a recording.
"""

import functools
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from ssmc.support.errors import Source, current_source
from ssmc.support.recording_flag import is_recording

#: A tensor's index among the call's, 0 for its shape or 1 for its strides, and an axis.
Position = tuple[int, int, int]
#: The shape and the strides of each tensor.
Geometry = Sequence[tuple[Sequence[Any], Sequence[Any]]]

PLAIN_TYPES: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_ROUNDED = "_ssmc_rounded"

# These would log each error in a symbol's arithmetic, which only makes sizes stay fixed.
for _name in ("symbolic_shapes", "recording", "sym_node"):
    logging.getLogger(f"torch.fx.experimental.{_name}").addFilter(lambda _: not is_recording())


def hint(size: Any) -> Any:
    """A size's value in this call, without a guard."""
    return size.node.hint if isinstance(size, SYMBOLIC) else size


def size_at(geometry: Geometry, position: Position) -> Any:
    index, part, axis = position
    return geometry[index][part][axis]


def is_rounded(value: Any) -> bool:
    """Whether this is a symbolic float whose formula may round otherwise than Python did."""
    return type(value) is torch.SymFloat and hasattr(value.node, _ROUNDED)


def mark_rounded(value: Any) -> None:
    setattr(value.node, _ROUNDED, True)


class NeedsPlainSize(Exception):
    """The model uses a size in a way that no guard covers. The message says how."""


class _Guards(list[Any]):
    """A `ShapeEnv`'s list of guards, which notes the line of the first that fixes a size."""

    first_pin: Source | None = None

    def append(self, guard: Any) -> None:
        if not self.first_pin and guard.expr.is_Equality and guard.expr.lhs.is_Symbol:
            self.first_pin = current_source() if guard.expr.rhs.is_number else None
        super().append(guard)


@functools.cache
def _printer() -> Any:
    from torch.utils._sympy.printers import PythonPrinter

    class Printer(PythonPrinter):
        def _print_Float(self, number: Any) -> str:
            return repr(float(number))  # The default leaves digits out.

    return Printer()


@dataclass(frozen=True)
class Expressions:
    """Formulas in some of a call's sizes, and the condition under which a recording holds."""

    #: Where each symbol's value is found.
    symbols: Mapping[str, Position]
    condition: str
    formulas: Sequence[str]

    def values_for(self, geometry: Geometry) -> list[Any] | None:
        from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

        values = {name: size_at(geometry, position) for name, position in self.symbols.items()}
        scope = {**SYMPY_INTERP, **values}
        try:
            return (
                eval(f"[{', '.join(self.formulas)}]", scope)
                if eval(self.condition, scope)
                else None
            )
        except (ArithmeticError, ValueError):
            return None


class SymbolicSizes:
    """Those of one run of a model."""

    def __init__(self, tensors: Sequence[Tensor], varying: Collection[Position]) -> None:
        """Sizes and strides that are not `varying`, or are 0 or 1, stay as they are."""
        # This takes a second to import, which a call that finds its recording on disk is spared.
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        self.environment = ShapeEnv(duck_shape=False)
        self.environment.guards = self._guards = _Guards()
        #: What `give_up` has raised, which the model may have caught.
        self._failure: NeedsPlainSize | None = None
        self._symbols: dict[Position, Any] = {}
        self._names: dict[str, Position] = {}
        self._formulas: dict[str, int] = {}
        self._numbers: dict[object, int] = {}
        self.geometry = [self._symbolic(index, t, varying) for index, t in enumerate(tensors)]

    def _symbolic(
        self, index: int, tensor: Tensor, varying: Collection[Position]
    ) -> tuple[list[Any], list[Any]]:
        def size(part: int, axis: int, value: int) -> Any:
            position = index, part, axis
            return self._symbol(position, value) if position in varying and value > 1 else value

        shape = [size(0, axis, value) for axis, value in enumerate(tensor.shape)]
        strides: list[Any] = list(tensor.stride())
        dense: Any = 1
        for axis in sorted(range(tensor.dim()), key=lambda a: (strides[a], tensor.shape[a], -a)):
            if strides[axis]:
                is_dense = strides[axis] == hint(dense)
                strides[axis] = dense if is_dense else size(1, axis, strides[axis])
                dense = strides[axis] * shape[axis]
        return shape, strides

    def _symbol(self, position: Position, value: int) -> Any:
        from torch._dynamo.source import ConstantSource
        from torch.fx.experimental.symbolic_shapes import DimDynamic

        source = ConstantSource("size{}_{}_{}".format(*position))
        symbol = self.environment.create_symbol(value, source, DimDynamic.DYNAMIC)
        self._names[str(symbol)] = position
        self._symbols[position] = self.environment.create_symintnode(symbol, hint=value)
        return self._symbols[position]

    def give_up(self, what: str) -> NoReturn:
        self._failure = self._failure or NeedsPlainSize(what)
        raise self._failure

    def first_pin(self) -> Source | None:
        return self._guards.first_pin

    def pinned(self) -> list[Position]:
        """The sizes whose values something has needed."""
        return [position for position, size in self._symbols.items() if size.node.expr.is_number]

    def number_of(self, size: Any) -> int:
        """Returns the position of a size's formula in `expressions`. Call it after the run."""
        if (key := (type(size), size.node.expr)) not in self._numbers:
            text = f"{PLAIN_TYPES[key[0]].__name__}({_printer().doprint(key[1])})"
            self._numbers[key] = self._formulas.setdefault(text, len(self._formulas))
        return self._numbers[key]

    def expressions(self) -> Expressions:
        if self._failure:
            raise self._failure
        environment, printer = self.environment, _printer()
        conditions = [f"{name} >= 2" for name in self._names]
        for symbol, bounds in environment.var_to_range.items():
            ends = ((bounds.lower, ">="), (bounds.upper, "<="))
            conditions += [f"{symbol} {sign} {end}" for end, sign in ends if end.is_Integer]
        conditions += [f"{s} == {printer.doprint(e)}" for s, e in environment.replacements.items()]
        asserts: Any = (
            each for group in environment.deferred_runtime_asserts.values() for each in group
        )
        conditions += [printer.doprint(each.expr) for each in (*environment.guards, *asserts)]
        condition = " and ".join(f"({each})" for each in dict.fromkeys(conditions))
        return Expressions(self._names, condition or "True", list(self._formulas))
