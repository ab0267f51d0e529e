"""Decodes the instructions that touch objects outside a frame, alike for every Python version."""

import dis
import functools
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


@dataclass(frozen=True, slots=True)
class Step:
    action: Action
    name: str
    #: Where its operands are among the frame's slots: variables first, then the stack.
    slots: range
    #: The names of a call's last arguments.
    keywords: tuple[str, ...] = ()


#: Maps an instruction's name to its action and its number of operands.
_PLAIN = {
    **dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"), (Action.GET_ATTRIBUTE, 1)),
    **dict.fromkeys(("STORE_ATTR", "DELETE_ATTR"), (Action.SET_ATTRIBUTE, 1)),
    **dict.fromkeys(("LOAD_GLOBAL", "LOAD_NAME"), (Action.GET_GLOBAL, 0)),
    **dict.fromkeys(("STORE_GLOBAL", "DELETE_GLOBAL"), (Action.SET_GLOBAL, 0)),
    **dict.fromkeys(("STORE_SUBSCR", "DELETE_SUBSCR"), (Action.SET_ITEM, 2)),
    **dict.fromkeys(
        ("GET_ITER", "GET_YIELD_FROM_ITER", "UNPACK_SEQUENCE", "UNPACK_EX"), (Action.ITERATE, 1)
    ),
    **dict.fromkeys(
        ("LIST_EXTEND", "SET_UPDATE", "DICT_UPDATE", "DICT_MERGE"), (Action.ITERATE, 1)
    ),
    "LOAD_SUPER_ATTR": (Action.GET_FROM_SUPER, 2),
    "MATCH_CLASS": (Action.MATCH, 3),
    "BINARY_SUBSCR": (Action.GET_ITEM, 2),
    "CONTAINS_OP": (Action.HAS_ITEM, 2),
    **dict.fromkeys(("COMPARE_OP", "FORMAT_WITH_SPEC"), (Action.COMBINE, 2)),
    **dict.fromkeys(("FORMAT_VALUE", "FORMAT_SIMPLE", "CONVERT_VALUE"), (Action.COMBINE, 1)),
    "BINARY_SLICE": (Action.COMBINE, 3),
    "STORE_SLICE": (Action.UPDATE, 3),
}
_CELLS = {
    "LOAD_DEREF": Action.GET_CELL,
    **dict.fromkeys(("STORE_DEREF", "DELETE_DEREF"), Action.SET_CELL),
}
_CALLS = {
    "CALL": Action.CALL,
    "CALL_KW": Action.CALL_WITH_NAMES,
    "CALL_FUNCTION_EX": Action.CALL_UNPACKED,
}
_LAST = frozenset(
    (
        *("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"),
        *("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"),
    )
)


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


@functools.lru_cache(maxsize=4096)
def steps_of(code: CodeType) -> dict[int, Step]:
    """Maps the offset of each instruction that must be followed to its step."""
    instructions = list(dis.get_instructions(code))
    depths = _depths(code, instructions)
    variables = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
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
