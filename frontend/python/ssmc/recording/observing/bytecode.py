"""Decodes the instructions that touch objects outside a frame, alike for every Python version."""

import dis
import functools
import re
import sys
from dataclasses import dataclass
from enum import Enum, auto
from types import CodeType


class Action(Enum):
    """What an instruction does. The comments list its operands on the stack."""

    GET_ATTRIBUTE = auto()  # owner
    GET_FROM_SUPER = auto()  # class, owner
    SET_ATTRIBUTE = auto()  # owner
    MATCH = auto()  # subject, class, names
    GET_GLOBAL = auto()
    SET_GLOBAL = auto()
    GET_CELL = auto()
    SET_CELL = auto()
    GET_ITEM = auto()  # container, key
    HAS_ITEM = auto()  # key, container
    SET_ITEM = auto()  # container, key
    UPDATE = auto()  # target, then the rest
    COMBINE = auto()  # those of an operator or of a format
    ITERATE = auto()  # iterable
    CALL = auto()  # callee, arguments
    CALL_WITH_NAMES = auto()  # callee, arguments, their names
    CALL_UNPACKED = auto()  # callee, positional arguments, maybe a dict


CALLS = (Action.CALL, Action.CALL_WITH_NAMES, Action.CALL_UNPACKED)


@dataclass(frozen=True, slots=True)
class Step:
    action: Action
    name: str
    #: Where its operands are among the frame's slots: variables first, then the stack.
    slots: range
    #: The names of a call's last arguments.
    keywords: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Instruction:
    name: str
    argument: int
    offset: int
    #: The offset to which it may jump, or zero.
    target: int
    #: The frame's slots that hold the stack before it runs.
    stack: range
    #: The variables that it uses, each with whether it assigns that.
    variables: tuple[tuple[str, bool], ...]


#: The instructions that have each action and number of operands.
_INSTRUCTIONS = {
    (Action.GET_ATTRIBUTE, 1): ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"),
    (Action.SET_ATTRIBUTE, 1): ("STORE_ATTR", "DELETE_ATTR"),
    (Action.GET_GLOBAL, 0): ("LOAD_GLOBAL", "LOAD_NAME"),
    (Action.SET_GLOBAL, 0): ("STORE_GLOBAL", "DELETE_GLOBAL"),
    (Action.SET_ITEM, 2): ("STORE_SUBSCR", "DELETE_SUBSCR"),
    (Action.ITERATE, 1): (
        *("GET_ITER", "GET_YIELD_FROM_ITER", "UNPACK_SEQUENCE", "UNPACK_EX"),
        *("LIST_EXTEND", "SET_UPDATE", "DICT_UPDATE", "DICT_MERGE"),
    ),
    (Action.GET_FROM_SUPER, 2): ("LOAD_SUPER_ATTR",),
    (Action.MATCH, 3): ("MATCH_CLASS",),
    (Action.GET_ITEM, 2): ("BINARY_SUBSCR",),
    (Action.HAS_ITEM, 2): ("CONTAINS_OP",),
    (Action.COMBINE, 1): ("FORMAT_VALUE", "FORMAT_SIMPLE", "CONVERT_VALUE"),
    (Action.COMBINE, 2): ("COMPARE_OP", "FORMAT_WITH_SPEC"),
    (Action.COMBINE, 3): ("BINARY_SLICE",),
    (Action.UPDATE, 3): ("STORE_SLICE",),
}
_PLAIN = {name: kind for kind, names in _INSTRUCTIONS.items() for name in names}
_CELLS = {
    "LOAD_DEREF": Action.GET_CELL,
    **dict.fromkeys(("STORE_DEREF", "DELETE_DEREF"), Action.SET_CELL),
}
_CALLS = {
    "CALL": Action.CALL,
    "CALL_KW": Action.CALL_WITH_NAMES,
    "CALL_FUNCTION_EX": Action.CALL_UNPACKED,
}
_LAST = {
    *("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"),
    *("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"),
}


def _depths(code: CodeType, instructions: list[dis.Instruction]) -> dict[int, int]:
    """Maps the offset of each reachable instruction to the depth of the stack before it."""
    positions = {instruction.offset: i for i, instruction in enumerate(instructions)}
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    waiting = [(handler.target, handler.depth + handler.lasti + 1) for handler in handlers]
    waiting += [(i.offset, 0) for i in instructions if i.opname == "RESUME"][:1]
    depths: dict[int, int] = {}
    while waiting:
        start, depth = waiting.pop()
        for instruction in instructions[positions[start] :]:
            if instruction.offset in depths:
                break
            depths[instruction.offset] = depth
            effect = functools.partial(dis.stack_effect, instruction.opcode, instruction.arg)
            if instruction.opcode in dis.hasjrel:
                waiting.append((instruction.argval, depth + effect(jump=True)))
            if instruction.opname in _LAST:
                break
            depth += effect(jump=False)
    return depths


def _step(
    code: CodeType, instruction: dis.Instruction, top: int, keywords: tuple[str, ...]
) -> Step | None:
    opname, arg = instruction.opname, instruction.arg or 0
    name = instruction.argval if isinstance(instruction.argval, str) else ""
    name = instruction.argrepr if opname == "BINARY_OP" else name
    if opname in _PLAIN:
        action, count = _PLAIN[opname]
    elif opname in _CELLS and name in code.co_freevars:
        return Step(_CELLS[opname], name, range(arg, arg + 1))
    elif opname in _CALLS:
        action = _CALLS[opname]
        if opname == "CALL" and sys.version_info < (3, 12):
            top += arg  # `dis` says that PRECALL pops the arguments, but it does not.
        count = arg + 2 if action is Action.CALL else 1 - dis.stack_effect(instruction.opcode, arg)
    elif opname == "BINARY_OP" and instruction.argrepr[-1] in "]=":
        action, count = Action.GET_ITEM if instruction.argrepr == "[]" else Action.UPDATE, 2
    elif opname == "BINARY_OP":
        action, count = Action.COMBINE, 2
    else:
        return None
    return Step(action, name, range(top - count, top), keywords)


def variables_of(code: CodeType) -> list[str]:
    """In the order of a frame's slots."""
    return [*dict.fromkeys((*code.co_varnames, *code.co_cellvars)), *code.co_freevars]


@functools.lru_cache(maxsize=4096)
def instructions_of(code: CodeType) -> dict[int, Instruction]:
    """Maps the offset of each reachable instruction, and those of its prefixes, to it."""
    instructions = list(dis.get_instructions(code))
    depths, bottom = _depths(code, instructions), len(variables_of(code))
    found: dict[int, Instruction] = {}
    offsets: list[int] = []
    for each in instructions:
        offsets.append(each.offset)
        if each.opname == "EXTENDED_ARG":
            continue
        verbs = re.findall("(LOAD|STORE)_(?:FAST|DEREF)", each.opname)
        names = each.argval if isinstance(each.argval, tuple) else [each.argval]
        used = tuple((name, verb == "STORE") for name, verb in zip(names, verbs, strict=False))
        target = each.argval if each.opcode in dis.hasjrel else 0
        if (depth := depths.get(each.offset)) is not None:
            stack = range(bottom, bottom + depth)
            instruction = Instruction(each.opname, each.arg or 0, offsets[0], target, stack, used)
            found.update(dict.fromkeys(offsets, instruction))
        offsets = []
    return found


@functools.lru_cache(maxsize=4096)
def steps_of(code: CodeType) -> dict[int, Step]:
    """Maps the offset of each instruction that must be followed to its step."""
    instructions = list(dis.get_instructions(code))
    depths = _depths(code, instructions)
    variables = len(variables_of(code))
    steps: dict[int, Step] = {}
    offsets: list[int] = []
    keywords: tuple[str, ...] = ()
    for instruction in instructions:
        # A tracer may be told of an instruction only at its first prefix.
        offsets.append(instruction.offset)
        if instruction.opname == "EXTENDED_ARG":
            continue
        depth = depths.get(instruction.offset)
        if depth is not None and (step := _step(code, instruction, variables + depth, keywords)):
            steps.update(dict.fromkeys(offsets, step))
        offsets = []
        if instruction.opname == "KW_NAMES":
            keywords = code.co_consts[instruction.arg or 0]
        elif instruction.opname != "PRECALL":
            keywords = ()
    return steps
