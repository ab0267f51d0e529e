"""The formulas in sizes that a graph can hold (docs/graph-format.md), written from SymPy's."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

#: A number, the name of a size, or a tuple of an operator and its operands.
Tree = Any

#: Each operator's meaning, and the names of the classes that SymPy and PyTorch have for it.
_OPERATORS: dict[str, tuple[Callable[..., Any], Sequence[str]]] = {
    "+": (np.add, ["Add"]),
    "*": (np.multiply, ["Mul"]),
    "min": (np.minimum, ["Min"]),
    "max": (np.maximum, ["Max"]),
    "//": (np.floor_divide, ["FloorDiv", "CleanDiv"]),
    "%": (np.mod, ["Mod", "PythonMod"]),
    "/": (np.true_divide, ["IntTrueDiv", "FloatTrueDiv"]),
    "**": (np.float_power, ["FloatPow"]),
    "sqrt": (np.sqrt, ["OpaqueUnaryFn_sqrt"]),
    "float": (np.float64, ["ToFloat"]),
    "floor": (lambda x: np.int64(np.floor(x)), ["FloorToInt"]),
    "ceil": (lambda x: np.int64(np.ceil(x)), ["CeilToInt"]),
    "trunc": (np.int64, ["TruncToInt"]),
    "==": (np.equal, ["Equality"]),
    "!=": (np.not_equal, ["Unequality"]),
    "<": (np.less, ["StrictLessThan"]),
    "<=": (np.less_equal, ["LessThan"]),
    "not": (np.logical_not, ["Not"]),
    "and": (np.logical_and, ["And"]),
    "or": (np.logical_or, ["Or"]),
}
_SPELLINGS = {kind: operator for operator, (_, kinds) in _OPERATORS.items() for kind in kinds}
_MIRRORED = {"StrictGreaterThan": "<", "GreaterThan": "<="}
_MAX_EXPONENT = 8


class NoSpelling(Exception):
    """The graph format cannot say this."""


@dataclass(frozen=True)
class SizeFormula:
    """Stands for a number in a graph with symbolic sizes."""

    tree: Tree

    def __mul__(self, other: "int | SizeFormula") -> "SizeFormula":
        factor = other.tree if isinstance(other, SizeFormula) else other
        return self if other == 1 else SizeFormula(("*", self.tree, factor))

    __rmul__ = __mul__


def as_json(formula: SizeFormula) -> object:
    """For the `default` of `json.dumps`."""
    return {"formula": formula.tree}


def spelled(expression: Any, names: Mapping[Any, str]) -> Tree:
    """`names` has the name of each symbol. May raise `NoSpelling`."""
    kind, args = type(expression).__name__, expression.args
    if expression.is_Symbol and expression in names:
        return names[expression]
    if kind in ("BooleanTrue", "BooleanFalse"):
        return int(bool(expression))
    if expression.is_Integer and abs(expression) < 2**53:
        return int(expression)
    if expression.is_Float and math.isfinite(expression):
        return "float", float(expression)
    operands = [spelled(each, names) for each in args]
    if kind in _SPELLINGS:
        return _SPELLINGS[kind], *operands
    if kind in _MIRRORED:
        return _MIRRORED[kind], *operands[::-1]
    if kind == "Abs":
        return "max", operands[0], ("*", -1, operands[0])
    if kind in ("Pow", "PowByNatural") and operands[1] in range(2, _MAX_EXPONENT + 1):
        return "*", *[operands[0]] * operands[1]
    raise NoSpelling


def evaluate(tree: Tree, sizes: Mapping[str, Any]) -> Any:
    """The sizes may be arrays."""
    if not isinstance(tree, tuple):
        return sizes[tree] if isinstance(tree, str) else tree
    function, operands = _OPERATORS[tree[0]][0], [evaluate(each, sizes) for each in tree[1:]]
    return function(*operands) if len(operands) == 1 else functools.reduce(function, operands)


def at_sizes(graph: Any, sizes: Mapping[str, int]) -> Any:
    """The graph of version 1 for these sizes."""

    def value(formula: SizeFormula) -> object:
        return np.asarray(evaluate(formula.tree, sizes)).item()

    rest = {key: part for key, part in graph.items() if key not in ("sizes", "conditions")}
    return mapped(rest, (SizeFormula,), value) | {"version": 1}


def leaves(tree: Tree) -> Iterator[Any]:
    """Its numbers and names."""
    if isinstance(tree, tuple):
        for operand in tree[1:]:
            yield from leaves(operand)
    else:
        yield tree


def mapped(part: Any, kinds: tuple[type, ...], convert: Callable[[Any], object]) -> Any:
    """Copies part of a graph, and converts each number that has one of these types."""
    kind = type(part)
    if kind is list:
        return [mapped(item, kinds, convert) for item in part]
    if kind is dict:
        return {key: mapped(item, kinds, convert) for key, item in part.items()}
    if kind is tuple:
        return tuple(mapped(item, kinds, convert) for item in part)
    return convert(part) if kind in kinds else part
