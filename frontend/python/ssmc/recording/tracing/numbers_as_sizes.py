"""Lets a changing Python `int` that makes a shape or an index be a symbolic size.

A cache often keeps its length in one, as in `keys[:, :position]`. A plain run takes such a
symbol's value for good, and notes that it did. A run with symbolic sizes gives the number a size
of its own, and repeats the model's arithmetic on that.
"""

import operator
import types
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from ssmc.recording.core.sizes import SymbolicSizes
from ssmc.recording.observing.bytecode import CALLS, Action, Step
from ssmc.recording.observing.frames import operands, replace_operand
from ssmc.state.symbols import Algebra, is_symbol

#: By the name of a function, its positional arguments that are sizes or indices.
_POSITIONS = {
    **dict.fromkeys(("arange", "empty", "eye", "ones", "rand", "randn", "zeros"), slice(None)),
    **dict.fromkeys(("new_empty", "new_ones", "new_zeros"), slice(1, None)),
    **dict.fromkeys(("broadcast_to", "expand", "repeat", "reshape", "view"), slice(1, None)),
    **dict.fromkeys(("__getitem__", "__setitem__", "new_full", "pad", "tril", "triu"), slice(1, 2)),
    **dict.fromkeys(("narrow", "select"), slice(2, None)),
    "full": slice(1),
}
_KEYWORDS = ("diagonal", "end", "index", "length", "pad", "shape", "size", "start")
_ARITHMETIC = (
    *(operator.add, operator.sub, operator.neg),
    *(operator.mul, operator.floordiv, operator.mod),
)


def _is_bound_to_tensor(callee: Any) -> bool:
    return type(callee) is types.BuiltinMethodType and isinstance(callee.__self__, torch.Tensor)


def _takes_sizes(callee: Any) -> bool:
    """Whether it is one of the native functions of PyTorch that `_POSITIONS` names."""
    is_native = type(callee) in (types.BuiltinFunctionType, types.MethodDescriptorType)
    if not is_native or (name := callee.__name__) not in _POSITIONS:
        return False
    homes = torch._C._VariableFunctions, torch._C.TensorBase
    return _is_bound_to_tensor(callee) or any(callee is getattr(h, name, None) for h in homes)


def _has_symbol(value: Any) -> bool:
    return any(map(_has_symbol, value)) if type(value) in (tuple, list) else is_symbol(value)


class NumbersAsSizes:
    def __init__(self, algebra: Algebra, sizes: SymbolicSizes | None) -> None:
        self._algebra, self._sizes = algebra, sizes
        #: By the index of its formula.
        self._made: dict[int, Any] = {}

    def see(self, frame: types.FrameType, offset: int, step: Step | None) -> None:
        """PyTorch's parser of arguments would take some values before any function mode is asked.
        So the callee on the frame's stack is replaced by one that converts them first."""
        if step and step.action in CALLS:
            callee, *args = operands(frame, step.slots)
            if _takes_sizes(callee) and (step.action is Action.CALL_UNPACKED or _has_symbol(args)):
                replace_operand(frame, step.slots, partial(self._call, callee))

    def _call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        owner = [callee.__self__] if _is_bound_to_tensor(callee) else []
        given, kwargs = self.converted(callee, (*owner, *args), kwargs)
        return callee(*given[len(owner) :], **kwargs)

    def converted(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        """Returns the arguments of one of PyTorch's functions with no symbol of an `int` in a
        shape or an index."""
        if (part := _POSITIONS.get(getattr(func, "__name__", ""))) is None:
            return args, kwargs
        given = list(args)
        given[part] = map(self._converted, given[part])
        return tuple(given), kwargs | {
            name: self._converted(value) for name, value in kwargs.items() if name in _KEYWORDS
        }

    def _converted(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._converted, value))
        if type(value) is slice:
            return slice(self._converted(value.start), self._converted(value.stop), value.step)
        if not (is_symbol(value) and value.is_live() and type(value.recorded) is int):
            return value
        if self._sizes:
            return self._size(self._sizes, value.formula)
        formulas = self._algebra.formulas
        formulas.in_shapes.update(filter(self._may_vary, formulas.behind(value.formula)))
        return self._algebra.require(value.formula)

    def _may_vary(self, index: int) -> bool:
        """Like any size, a number stays fixed while it is below two."""
        value = self._algebra.formulas.values[index]
        return index < self._algebra.inputs and type(value) is int and value >= 2

    def _size(self, sizes: SymbolicSizes, index: int) -> Any:
        formulas = self._algebra.formulas
        if index in self._made:
            return self._made[index]
        function, parts = formulas.steps.get(index, (None, ()))
        if index in formulas.sizes:
            size = formulas.sizes[index]
        elif self._may_vary(index):
            size = sizes.of_number(index, formulas.values[index])
        elif function in _ARITHMETIC and all(type(formulas.values[i]) is int for i in parts):
            size = function(*(self._size(sizes, part) for part in parts))
        else:
            size = self._algebra.require(index)
        return self._made.setdefault(index, size)
