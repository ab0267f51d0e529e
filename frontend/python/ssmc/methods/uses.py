"""Reads from a method's bytecode how it uses `self`, and where its loops are."""

import dis
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, takewhile
from types import CodeType

from ssmc.support.walks import nested_codes

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
#: Python 3.12 and later load `self` for `super().name`, whose attribute is not that of `self`.
_ANY_LOADS = (*_ATTRIBUTE_LOADS, "LOAD_SUPER_ATTR")
#: What may follow a callee that is not loaded as a method, as in `layer.step(**inputs)`.
_OPERANDS = (
    *("PUSH_NULL", "LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_CONST", "LOAD_SMALL_INT"),
    "BUILD_",
)
#: An exception handler that jumps back to the main code does so within this many instructions.
_HANDLER_TAIL = 6


@dataclass(frozen=True)
class Use:
    """An expression such as `self`, `self.norm` or `self.layer.step`."""

    path: tuple[str, ...]
    is_called: bool
    line: int


@dataclass(frozen=True)
class Uses:
    of_self: tuple[Use, ...]
    #: The attributes that it takes from other objects, as in `layer.step`.
    of_others: tuple[Use, ...]
    globals: frozenset[str]
    #: The lines of each loop.
    loops: tuple[range, ...]
    #: Whether it can return anything but a constant or `self`.
    has_result: bool


@lru_cache(maxsize=4096)
def uses_in(code: CodeType) -> Uses:
    """Covers the lambdas, comprehensions and functions within it too."""
    receiver = code.co_varnames[0] if code.co_argcount else None
    of_self: list[Use] = []
    of_others: list[Use] = []
    names: set[str] = set()
    loops: list[range] = []
    for each in nested_codes(code):
        listing = _instructions(each)
        sees_self = each is code or receiver in each.co_freevars
        position = 0
        while position < len(listing):
            first, end = listing[position], position + 1
            if sees_self and _loads(first, receiver):
                steps = list(takewhile(lambda i: i.opname in _ATTRIBUTE_LOADS, listing[end:]))
                end += len(steps)
                path = tuple(step.argval for step in steps)
                of_self.append(Use(path, _is_called(listing, position, end), _line(first)))
            elif first.opname in _ANY_LOADS:
                may_be_called = _is_method(first) or listing[end].opname.startswith(_OPERANDS)
                of_others.append(Use((first.argval,), may_be_called, _line(first)))
            elif first.opname == "LOAD_GLOBAL":
                names.add(first.argval)
            position = end
        loops += _loops(listing)
    has_result = any(
        last.opname == "RETURN_VALUE" and not (i.opname == "LOAD_CONST" or _loads(i, receiver))
        for i, last in pairwise(_instructions(code))
    )
    return Uses(tuple(of_self), tuple(of_others), frozenset(names), tuple(loops), has_result)


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


def _line(instruction: dis.Instruction) -> int:
    return (instruction.positions and instruction.positions.lineno) or 0


def _loads(instruction: dis.Instruction, variable: str | None) -> bool:
    """From Python 3.13 on, one instruction may name two variables. The second ends up on top."""
    name = instruction.argval
    is_load = "LOAD_FAST" in instruction.opname or instruction.opname == "LOAD_DEREF"
    return is_load and (name[-1] if isinstance(name, tuple) else name) == variable


def _is_method(load: dis.Instruction) -> bool:
    """Whether it loads a method in order to call it. From Python 3.12 on, that is a flag."""
    has_flag = sys.version_info >= (3, 12) and load.opname in _ANY_LOADS
    return load.opname == "LOAD_METHOD" or (has_flag and bool((load.arg or 0) & 1))


def _is_called(listing: Sequence[dis.Instruction], start: int, end: int) -> bool:
    """A callee is loaded as a method, or else has a NULL beside it on the stack."""
    beside = listing[end if sys.version_info >= (3, 13) else start - 1]
    return _is_method(listing[end - 1]) or beside.opname == "PUSH_NULL"


def _loops(listing: Sequence[dis.Instruction]) -> Iterator[range]:
    ends: dict[int, int] = {}
    for position, jump in enumerate(listing):
        before = listing[max(position - _HANDLER_TAIL, 0) : position]
        if "JUMP_BACKWARD" in jump.opname and all(i.opname != "POP_EXCEPT" for i in before):
            ends[jump.argval] = jump.offset
    for start, end in ends.items():
        if lines := [_line(i) for i in listing if start <= i.offset <= end and _line(i)]:
            yield range(min(lines), max(lines) + 1)
