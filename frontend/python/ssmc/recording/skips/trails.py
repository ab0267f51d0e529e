"""Follows the outcome of a test that the model does not take, without running any of its code.

Only instructions that move values and jump are followed. They are all that it takes to skip a
layer, whether by `continue`, `return x`, a flag, or an `if` without an `else`.
"""

import dis
import functools
import math
import operator
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from ssmc.recording.observing.bytecode import Instruction, instructions_of, variables_of
from ssmc.recording.observing.frames import operands, replace_operand
from ssmc.state.places import MISSING

#: Matches the instructions that take the truth of the top of the stack.
TEST = re.compile(r"POP_JUMP\w*_IF_(TRUE|FALSE)|JUMP_IF_\w+_OR_POP|UNARY_NOT|TO_BOOL")
_COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge)
_END = math.inf, 0
_IDLE = ("NOP", "NOT_TAKEN", "EXTENDED_ARG")
_PLAIN = (bool, int, float, str, tuple, type(None))


@dataclass
class Trail:
    """Where an outcome meets the model's own path again, and what the frame holds there."""

    #: The offset of the instruction, or None where the function returns.
    offset: int | None
    #: By slot: the variables, and then the stack. An empty slot holds `MISSING`.
    slots: list[object]
    #: Its line and offset. Of two outcomes, the one that gets further is the one that skips.
    progress: tuple[float, int]


def slots_in(frame: FrameType, count: int) -> list[object]:
    return [next(iter(operands(frame, [slot])), MISSING) for slot in range(count)]


def is_testing(instruction: Instruction) -> bool:
    """Whether it is a comparison that gives the truth of its result, as from Python 3.13 on."""
    is_new = sys.version_info >= (3, 13)
    return is_new and instruction.name == "COMPARE_OP" and bool(instruction.argument & 16)


def comparison_of(instruction: Instruction) -> Callable[[Any, Any], object]:
    return _COMPARISONS[instruction.argument >> 5]


class _Answer:
    """Every comparison with it gives the same truth."""

    def __init__(self, truth: bool) -> None:
        self._truth = truth

    def __eq__(self, _: object) -> bool:
        return self._truth

    __lt__ = __le__ = __ne__ = __gt__ = __ge__ = __eq__


def force(frame: FrameType, test: Instruction, truth: bool) -> None:
    """Decides the test that the frame is about to make."""
    if is_testing(test):
        replace_operand(frame, test.stack[-2:], _Answer(truth))
    else:
        replace_operand(frame, test.stack[-1:], truth)


@functools.lru_cache(maxsize=256)
def _listing(code: CodeType) -> dict[int, tuple[dis.Instruction, int]]:
    """Maps each offset to its instruction and to the next offset."""
    listed = list(dis.get_instructions(code))
    ends = [*(each.offset for each in listed[1:]), len(code.co_code)]
    return {each.offset: (each, end) for each, end in zip(listed, ends, strict=True)}


@functools.lru_cache(maxsize=256)
def _exit_from(code: CodeType, offset: int) -> object:
    """The instructions from here to a return, or just the offset if one of them may jump."""
    found, at = [], offset
    while at in _listing(code):
        instruction, at = _listing(code)[at]
        found.append((instruction.opname, instruction.arg, instruction.positions))
        if instruction.opname.startswith("RETURN_"):
            return found
        if instruction.opcode in dis.hasjrel:
            break
    return offset


def is_same_place(code: CodeType, offset: int, other: int) -> bool:
    """From 3.12 on, Python copies a function's last few instructions rather than jump to them."""
    return offset == other or _exit_from(code, offset) == _exit_from(code, other)


class _Stop(Exception):
    """The instruction does real work."""


def follow(
    code: CodeType, offset: int, slots: Sequence[object], attribute: Callable[[object, str], object]
) -> Trail | None:
    """Starts at the test at `offset`, whose operand is the last of `slots`. `attribute` gives an
    object's own attribute, or `MISSING`."""
    machine, depth, found = _Machine(code, slots, attribute), len(slots), None
    if is_testing(instructions_of(code)[offset]):  # The slots hold its result already.
        offset = _listing(code)[offset][1]
    while True:
        instruction, following = _listing(code)[offset]
        if instruction.opname in ("RETURN_VALUE", "RETURN_CONST"):
            is_constant = instruction.opname == "RETURN_CONST"
            return Trail(None, [instruction.argval if is_constant else machine.slots[-1]], _END)
        try:
            jumps = machine.run(instruction)
        except _Stop:
            return found
        before, offset = offset, instruction.argval if jumps else following
        if offset <= before:
            return Trail(instructions_of(code)[offset].offset, machine.slots, _END)
        if len(machine.slots) < depth:  # The stack holds no part of an unfinished expression.
            line = getattr(_listing(code)[offset][0].positions, "lineno", None) or 0
            found = Trail(instructions_of(code)[offset].offset, list(machine.slots), (line, offset))


class _Machine:
    def __init__(
        self, code: CodeType, slots: Sequence[object], attribute: Callable[[object, str], object]
    ) -> None:
        self.slots, self._names, self._attribute = list(slots), variables_of(code), attribute

    def _push(self, value: object) -> None:
        if value is MISSING:
            raise _Stop
        self.slots.append(value)

    def _truth(self) -> bool:
        if type(self.slots[-1]) not in _PLAIN:
            raise _Stop
        return bool(self.slots[-1])

    def run(self, instruction: dis.Instruction) -> bool:
        """Returns whether it jumps."""
        name, value, slots = instruction.opname, instruction.argval, self.slots
        count = instruction.arg or 0
        if name.startswith(("JUMP_FORWARD", "JUMP_BACKWARD")):
            return True
        if name.startswith("POP_JUMP") and name.endswith("NONE"):
            return (slots.pop() is None) != name.endswith("NOT_NONE")
        if name.startswith(("POP_JUMP", "JUMP_IF")):
            jumps = self._truth() == ("TRUE" in name)
            if not (jumps and name.endswith("OR_POP")):
                slots.pop()
            return jumps
        if (verbs := re.findall("(LOAD|STORE)_FAST", name)) and "CLEAR" not in name:
            names = value if isinstance(value, tuple) else [value]
            for verb, slot in zip(verbs, map(self._names.index, names), strict=True):
                if verb == "LOAD":
                    self._push(slots[slot])
                else:
                    slots[slot] = slots.pop()
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            slots.append(value)
        elif name == "LOAD_ATTR" and dis.stack_effect(instruction.opcode, count) == 0:
            self._push(self._attribute(slots.pop(), value))
        elif name in ("TO_BOOL", "UNARY_NOT"):
            slots[-1] = self._truth() == (name == "TO_BOOL")
        elif name == "BUILD_TUPLE":
            slots[len(slots) - count :] = [tuple(slots[len(slots) - count :])]
        elif name == "COPY":
            self._push(slots[-count])
        elif name == "POP_TOP":
            slots.pop()
        elif name not in _IDLE:
            raise _Stop
        return False
