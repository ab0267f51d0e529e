"""Makes Python's operators on symbolic sizes mean what they do on numbers.

PyTorch's own leave some things unguarded: a symbol's text is its name, a comparison is no `bool`,
and a divisor may become zero. They also rearrange floats by algebra. That is harmless in a factor
of a tensor, but not in `int(n - n * 0.9)`.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch

from ssmc.recording.core.sizes import PLAIN_TYPES, SYMBOLIC, SymbolicSizes, is_rounded, mark_rounded
from ssmc.state.places import all_of, replaced
from ssmc.state.symbols import is_symbol
from ssmc.support.recording_flag import is_recording

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_DIVISIONS = ("truediv", "floordiv", "mod")
_ARITHMETIC = ("add", "sub", "mul", "pow", *_DIVISIONS)
#: These turn a float into something that a last bit can change altogether.
_DECISIONS = ("floor", "ceil", "trunc", "round", "int", "float", "bool", *_COMPARISONS)
_NAMES = (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_DECISIONS, "neg", "abs", "repr")


def guarded(sizes: SymbolicSizes) -> AbstractContextManager[object]:
    def replacements() -> Iterator[AbstractContextManager[None]]:
        for kind in (torch.SymInt, torch.SymFloat):
            for name in _NAMES:
                if original := vars(kind).get(f"__{name}__"):
                    yield replaced(kind, f"__{name}__", _method(sizes, name, original))

    return all_of(replacements())


def _method(sizes: SymbolicSizes, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if not is_recording():
            return original(*operands)
        was_rounded = any(map(is_rounded, operands))
        if was_rounded and name in (*_DECISIONS, "repr"):
            sizes.give_up("decides by a float that it computes from a size")
        caller = str(sys._getframe(1).f_globals.get("__name__"))
        is_models = not caller.startswith(("torch.", "logging")) or caller.startswith("torch.nn.")
        is_models = is_models and caller != "torch"
        result = (_as_for_numbers(sizes, name, original) if is_models else original)(*operands)
        is_second_step = is_models and any(type(x) is torch.SymFloat for x in operands)
        if type(result) is torch.SymFloat and (
            was_rounded or is_second_step or "pow" in name or result.node.expr.is_zero
        ):  # A zero has lost its sign.
            mark_rounded(result)
        return result

    return method


def _as_for_numbers(
    sizes: SymbolicSizes, name: str, original: Callable[..., Any]
) -> Callable[..., Any]:
    is_reflected = name[0] == "r" and name[1:] in _ARITHMETIC
    operator = name[1:] if is_reflected else name

    def method(*operands: Any) -> Any:
        if any(map(is_symbol, operands)):  # Its formulas take the size.
            return NotImplemented
        if operator == "repr":
            return repr(PLAIN_TYPES[type(operands[0])](operands[0]))
        if all(isinstance(x, (int, float, *SYMBOLIC)) for x in operands):
            left, right = operands[::-1] if is_reflected else (operands[0], operands[-1])
            if (operator in _DIVISIONS and right == 0) or (operator == "pow" and left <= 0):
                sizes.give_up("divides by a size that is zero, or takes a power of one")
            is_real = any(isinstance(x, float | torch.SymFloat) for x in operands)
            if operator in ("floordiv", "mod") and is_real:
                sizes.give_up("takes a remainder of a size and a float")
            # PyTorch's rules, such as `a // b // c` is `a // (b * c)`, need positive divisors.
            if operator in ("floordiv", "mod") and right < 0:
                return -left // -right if operator == "floordiv" else -(-left % -right)
        result = original(*operands)
        return bool(result) if type(result) is torch.SymBool else result

    return method
