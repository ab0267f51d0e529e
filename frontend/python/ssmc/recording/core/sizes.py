"""Symbolic sizes for a recording's inputs, on PyTorch's `ShapeEnv`.

PyTorch adds a guard wherever its own code or the model's depends on a size. Guards and sizes leave
here as formulas for the graph and as Python expressions, so no `ShapeEnv` outlives a recording.
"""

import builtins
import functools
import keyword
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any, NoReturn

import torch
from torch import Tensor

from ssmc.recording.core.size_formulas import NoSpelling, SizeFormula, Tree, spelled
from ssmc.support.errors import Source, current_source
from ssmc.support.recording_flag import is_recording

#: A tensor's index among the call's, 0 for its shape or 1 for its strides, and an axis.
Position = tuple[int, int, int]
#: The shape and the strides of each tensor.
Geometry = Sequence[tuple[Sequence[Any], Sequence[Any]]]

PLAIN_TYPES: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_ROUNDED = "_ssmc_rounded"
_KNOWN_NAMES = frozenset((*dir(builtins), *dir(math)))

# These would log each error in a symbol's arithmetic, which only makes sizes stay fixed.
for _name in ("symbolic_shapes", "recording", "sym_node"):
    logging.getLogger(f"torch.fx.experimental.{_name}").addFilter(lambda _: not is_recording())


def hint(size: Any) -> Any:
    """A size's value in this call, without a guard."""
    return size.node.hint if isinstance(size, SYMBOLIC) else size


def plain(size: Any) -> Any:
    """Its value, with a guard."""
    return PLAIN_TYPES[type(size)](size) if isinstance(size, SYMBOLIC) else size


def is_free(size: Any) -> bool:
    """Whether it is a symbol whose value nothing has needed yet."""
    return isinstance(size, SYMBOLIC) and not size.node.expr.is_number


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


@dataclass(frozen=True)
class Varying:
    """A size that is `scale` times the symbol of this name, plus `offset`."""

    name: str
    scale: int = 1
    offset: int = 0

    def solve(self, size: int) -> int:
        return (size - self.offset) // self.scale


@dataclass(frozen=True)
class Condition:
    #: As a Python expression, and as a formula if the graph format has a spelling for it.
    text: str
    tree: Tree | None
    names: frozenset[str]
    source: Source | None


class _Guards(list[Any]):
    """A `ShapeEnv`'s list of guards, which notes the line of each."""

    def __init__(self) -> None:
        self.sources: dict[Any, Source | None] = {}

    def append(self, guard: Any) -> None:
        self.sources.setdefault(guard.expr, current_source())
        super().append(guard)


def _variable(name: str) -> str:
    """What stands for a size in a Python expression, in which `int` or `lambda` could not."""
    is_taken = keyword.iskeyword(name) or name in _KNOWN_NAMES or name in ("math", "torch")
    return f"_size_{name}" if is_taken else name


def _printer(names: Mapping[Any, str]) -> Any:
    from torch.utils._sympy.printers import PythonPrinter

    class Printer(PythonPrinter):
        def _print_Float(self, number: Any) -> str:
            return repr(float(number))  # The default leaves digits out.

        def _print_Symbol(self, symbol: Any) -> str:
            return _variable(names[symbol])

    return Printer()


@functools.lru_cache(maxsize=256)
def _compiled(text: str) -> CodeType:
    return compile(text, "<sizes>", "eval")


@dataclass(frozen=True)
class Expressions:
    """Formulas in some of a call's sizes, and the conditions under which a recording holds."""

    #: Where each symbol's value is found.
    symbols: Mapping[str, tuple[Position, Varying]]
    conditions: Sequence[Condition]
    formulas: Sequence[str]
    #: The symbols that stand for Python numbers, each with its index in the recording's formulas.
    numbers: Mapping[str, int]

    def sizes_in(self, geometry: Geometry, numbers: Mapping[int, int]) -> dict[str, int]:
        pairs = self.symbols.items()
        sizes = {name: size.solve(size_at(geometry, position)) for name, (position, size) in pairs}
        return sizes | {name: numbers[index] for name, index in self.numbers.items()}

    def values_for(self, sizes: Mapping[str, int]) -> list[Any] | None:
        condition = " and ".join(f"({each.text})" for each in self.conditions) or "True"
        code = _compiled(f"[{', '.join(self.formulas)}] if {condition} else None")
        scope = {"math": math, "torch": torch, **{_variable(n): size for n, size in sizes.items()}}
        if not all(name in scope or name in _KNOWN_NAMES for name in code.co_names):
            # This takes a second to import, which a recording from disk is usually spared.
            from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

            scope = SYMPY_INTERP | scope
        try:
            values: list[Any] | None = eval(code, scope)
        except (ArithmeticError, ValueError):
            return None
        return values


class SymbolicSizes:
    """Those of one run of a model."""

    def __init__(self, tensors: Sequence[Tensor], varying: Mapping[Position, Varying]) -> None:
        """Sizes and strides that are not `varying`, or are 0 or 1, stay as they are."""
        # This takes a second to import, which a call that finds its recording on disk is spared.
        from torch._guards import SLoc
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        self.environment = ShapeEnv(duck_shape=False)
        # Its own notes of each guard's line are not used, and import much of PyTorch's compiler.
        vars(self.environment)["_get_stack_summary"] = lambda *_, **__: (SLoc(None, None), "")
        self.environment.guards = self._guards = _Guards()
        #: What `give_up` has raised, which the model may have caught.
        self._failure: NeedsPlainSize | None = None
        self._symbols: dict[str, Any] = {}
        self._places: dict[str, tuple[Position, Varying]] = {}
        self._of_numbers: dict[str, int] = {}
        #: By SymPy's symbol.
        self._names: dict[Any, str] = {}
        self._printer = _printer(self._names)
        self._formulas: dict[str, int] = {}
        self._numbers: dict[object, int] = {}
        #: The formulas that a guard holds to their present values.
        self._fixed: set[object] = set()
        self.geometry = [self._symbolic(index, t, varying) for index, t in enumerate(tensors)]

    def _symbolic(
        self, index: int, tensor: Tensor, varying: Mapping[Position, Varying]
    ) -> tuple[list[Any], list[Any]]:
        def size(part: int, axis: int, value: int) -> Any:
            position = index, part, axis
            return self._size(position, varying[position], value) if position in varying else value

        shape = [size(0, axis, value) for axis, value in enumerate(tensor.shape)]
        strides: list[Any] = list(tensor.stride())
        dense: Any = 1
        for axis in sorted(range(tensor.dim()), key=lambda a: (strides[a], tensor.shape[a], -a)):
            if strides[axis]:
                is_dense = strides[axis] == hint(dense)
                strides[axis] = dense if is_dense else size(1, axis, strides[axis])
                dense = strides[axis] * shape[axis]
        return shape, strides

    def _size(self, position: Position, size: Varying, value: int) -> Any:
        name, own = size.name, size.solve(value)
        if own < 2:
            return value
        if name not in self._symbols:
            self._symbols[name], self._places[name] = self._new(name, own), (position, size)
        return self._symbols[name] * size.scale + size.offset

    def of_number(self, index: int, value: int) -> Any:
        """Makes a symbol for the Python number that is this input of the recording's formulas."""
        name = f"number{index}"
        self._symbols[name], self._of_numbers[name] = self._new(name, value), index
        return self._symbols[name]

    def _new(self, name: str, value: int) -> Any:
        from torch._dynamo.source import ConstantSource
        from torch.fx.experimental.symbolic_shapes import DimDynamic

        symbol = self.environment.create_symbol(value, ConstantSource(name), DimDynamic.DYNAMIC)
        self._names[symbol] = name
        return self.environment.create_symintnode(symbol, hint=value)

    def give_up(self, what: str) -> NoReturn:
        self._failure = self._failure or NeedsPlainSize(what)
        raise self._failure

    def first_pin(self) -> Source | None:
        """The line of the first guard that fixes a size."""
        equalities = (pair for pair in self._guards.sources.items() if pair[0].is_Equality)
        return next((line for e, line in equalities if e.lhs.is_Symbol and e.rhs.is_number), None)

    def pinned(self) -> list[Position]:
        """The sizes whose values something has needed."""
        places = self._places.items()
        return [position for name, (position, _) in places if not is_free(self._symbols[name])]

    def settle(self, extents: Iterable[Any], others: Iterable[Any]) -> None:
        """Adds the guards that a graph with these numbers needs: a formula has a spelling, an axis
        that has one element or none has that at all sizes, and no other becomes empty."""
        extents = list(extents)
        for size in (*extents, *others):
            try:
                spelled(size.node.expr, self._names)
            except NoSpelling:
                self.fix([size])
        self.fix(size for size in extents if hint(size) < 2 or not size >= 1)

    def fix(self, sizes: Iterable[Any]) -> None:
        """Guards their values, which then stand for them in the graph."""
        for size in sizes:
            self._fixed.add(size.node.expr)
            plain(size)

    def formula_of(self, size: Any) -> Any:
        """What stands for a size in a graph. Call it after `settle`."""
        if not is_free(size) or size.node.expr in map(self.environment.replace, self._fixed):
            return hint(size)
        tree = spelled(size.node.expr, self._names)
        return SizeFormula(("float", tree) if type(size) is torch.SymFloat else tree)

    def bounds(self) -> dict[str, dict[str, int | None]]:
        """The graph's `sizes`: each symbol that neither a number nor another has replaced."""
        found: dict[str, dict[str, int | None]] = {}
        for symbol, name in self._names.items():
            if self._symbols[name].node.expr == symbol:
                ends = self.environment.var_to_range[symbol]
                most = int(ends.upper) if ends.upper.is_Integer and ends.upper < 2**53 else None
                least, example = max(int(ends.lower), 2), hint(self._symbols[name])
                found[name] = {"min": least, "max": most, "example": example}
        return found

    def number_of(self, size: Any) -> int:
        """Returns the position of a size's formula in `expressions`. Call it after the run."""
        if (key := (type(size), size.node.expr)) not in self._numbers:
            text = f"{PLAIN_TYPES[key[0]].__name__}({self._printer.doprint(key[1])})"
            self._numbers[key] = self._formulas.setdefault(text, len(self._formulas))
        return self._numbers[key]

    def expressions(self) -> Expressions:
        if self._failure:
            raise self._failure
        conditions: dict[Any, Condition] = {}
        for expression, source in self._required():
            if expression.free_symbols and expression not in conditions:
                try:
                    tree = spelled(expression, self._names)
                except NoSpelling:
                    tree = None
                names = frozenset(self._names[symbol] for symbol in expression.free_symbols)
                text = self._printer.doprint(expression)
                conditions[expression] = Condition(text, tree, names, source)
        return Expressions(
            self._places, [*conditions.values()], [*self._formulas], self._of_numbers
        )

    def _required(self) -> Iterator[tuple[Any, Source | None]]:
        """Yields each condition with its line, so that the earlier keep the later from raising."""
        import sympy

        environment, sources = self.environment, self._guards.sources
        for symbol in self._names:
            yield sympy.Ge(symbol, 2, evaluate=False), None
        asserts: Any = (
            each for group in environment.deferred_runtime_asserts.values() for each in group
        )
        for guard in (*environment.guards, *asserts):
            yield guard.expr, sources.get(guard.expr)
            yield environment.replace(guard.expr), sources.get(guard.expr)
        for symbol, value in environment.replacements.items():
            yield sympy.Eq(symbol, value, evaluate=False), None
        for symbol, ends in environment.var_to_range.items():
            for end, relation in ((ends.lower, sympy.Ge), (ends.upper, sympy.Le)):
                if end.is_Integer and abs(end) < 2**53:
                    yield relation(symbol, end, evaluate=False), None
