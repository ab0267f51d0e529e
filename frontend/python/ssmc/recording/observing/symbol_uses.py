"""Finds the instructions at which a model could tell a symbol from its number, and no method of the
symbol would know. The symbols of changing numbers and those of sizes are then left out."""

import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ssmc.recording.observing.bytecode import Instruction, instructions_of
from ssmc.recording.observing.frames import operands
from ssmc.recording.observing.operands import CONTAINERS
from ssmc.state.objects import NUMBERS
from ssmc.state.symbols import current_algebra, is_symbol

#: The native functions of these packages use a symbol only through its methods.
_TAKING_SYMBOLS = ("builtins", "math", "_operator", "collections", "types", "torch")
_SIZES = (torch.SymInt, torch.SymFloat, torch.SymBool)


class SymbolUses:
    def __init__(self, give_up_sizes: Callable[[str], None] | None, plain_count: int) -> None:
        """With symbolic sizes, `plain_count` is how many instructions ran without them."""
        self._plain_count = plain_count
        self._algebra, self._give_up_sizes = current_algebra(), give_up_sizes
        self.has_symbols = bool(self._algebra or give_up_sizes)
        self._instructions: dict[int, dict[int, Instruction]] = {}

    def instruction(self, frame: types.FrameType, offset: int, count: int) -> None:
        if self._give_up_sizes and count > 2 * self._plain_count:
            self._give_up_sizes("runs more steps of a loop with symbols")
        if self._algebra and isinstance(sys.exception(), TypeError):
            self._algebra.give_up_all()  # Native code may have raised it only for a symbol.
        if id(frame.f_code) not in self._instructions:
            self._instructions[id(frame.f_code)] = instructions_of(frame.f_code)
        instruction = self._instructions[id(frame.f_code)].get(offset)
        if instruction and instruction.name in ("IS_OP", "BINARY_OP", "COMPARE_OP"):
            pair = operands(frame, instruction.stack[-2:])
            if instruction.name != "IS_OP":
                if any(issubclass(type(x), np.generic | np.ndarray) for x in pair):
                    self._give_up([x for x in pair if type(x) in _SIZES], "NumPy")
            elif all(is_symbol(x) or type(x) in (*NUMBERS, *_SIZES) for x in pair):
                self._give_up(pair, "'is'")

    def native_call(
        self, callee: Any, owner: object, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        """`owner` is the object of which `callee` is a method, if it is one."""
        if not _takes_symbols(callee, owner):
            given = [*args, *kwargs.values()]
            if callee is not type and callee is not id:
                given += [item for x in given if type(x) in (tuple, list, torch.Size) for item in x]
            self._give_up(given, f"{getattr(callee, '__name__', 'an extension')}()")

    def _give_up(self, values: Sequence[Any], use: str) -> None:
        for value in values:
            if is_symbol(value):
                value.give_up()
            elif type(value) in _SIZES and self._give_up_sizes:
                self._give_up_sizes(f"gives a size to {use}")


def _takes_symbols(callee: Any, owner: object) -> bool:
    """Others might take a symbol for no number, and go another way without an error."""
    is_function = isinstance(owner, type) and issubclass(owner, torch.autograd.Function)
    is_tuple = isinstance(callee, type) and issubclass(callee, tuple)
    if is_function or is_tuple or isinstance(owner, (*CONTAINERS, torch.Tensor)):
        return True
    home = getattr(callee, "__objclass__", callee if owner is None else type(owner))
    package = str(getattr(home, "__module__", None)).partition(".")[0]
    return package in _TAKING_SYMBOLS and callee is not type and callee is not id
