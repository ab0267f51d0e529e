"""Runs a function from its middle, for a test whose outcomes both do work.

A continuation is the function's own code, which takes every variable as an argument and starts
with a jump. Within a `for` loop it returns where the next step would start.
"""

import dis
import functools
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CodeType, FunctionType

from ssmc.recording.observing.bytecode import instructions_of


def loop_around(code: CodeType, offset: int) -> int | None:
    """The offset of the head of the innermost `for` loop that holds an instruction."""
    heads = (each for each in instructions_of(code).values() if each.name == "FOR_ITER")
    return max((head.offset for head in heads if head.offset < offset < head.target), default=None)


@functools.lru_cache(maxsize=256)
def _code_from(code: CodeType, offset: int) -> CodeType | None:
    listed, patched = list(dis.get_instructions(code)), bytearray(code.co_code)

    def overwrite(start: int, limit: int, instructions: list[tuple[str, int]]) -> bool:
        end = next((e.offset for e in listed if e.offset >= start + 2 * len(instructions)), offset)
        if end > limit or start + 2 * len(instructions) > end:
            return False
        instructions += [("NOP", 0)] * ((end - start) // 2 - len(instructions))
        patched[start:end] = (n for name, arg in instructions for n in (dis.opmap[name], arg))
        return not any(each.is_jump_target and start < each.offset < end for each in listed)

    # The stack holds the iterators of the loops, and any value can stand for those.
    depth, head = len(instructions_of(code)[offset].stack), loop_around(code, offset)
    start = next(each.offset for each in listed if each.opname == "RESUME") + 2
    distance = (offset - start) // 2 - depth - 2
    jump = [("EXTENDED_ARG", distance >> 8), ("JUMP_FORWARD", distance & 255)]
    if not 0 <= distance < 2**16 or any(e.is_jump_target for e in listed if e.offset == start):
        return None
    if not overwrite(start, head or offset, [("LOAD_FAST", 0)] * depth + jump):
        return None
    if head and not overwrite(head, offset, [("POP_TOP", 0)] * (depth - 1) + [("RETURN_VALUE", 0)]):
        return None
    return code.replace(
        co_code=bytes(patched),
        co_argcount=code.co_nlocals,
        co_posonlyargcount=0,
        co_kwonlyargcount=0,
        co_flags=code.co_flags & ~(CO_VARARGS | CO_VARKEYWORDS),
    )


def continuation(function: FunctionType, offset: int, stack: list[object]) -> FunctionType | None:
    """Returns None within a `with` block or an expression, and for a function whose variables are
    in a closure."""
    code = function.__code__
    is_in_loop = loop_around(code, offset) is not None
    if code.co_cellvars or not all(is_in_loop and hasattr(type(x), "__next__") for x in stack):
        return None
    rest = _code_from(code, offset)
    return rest and FunctionType(rest, function.__globals__, closure=function.__closure__)
