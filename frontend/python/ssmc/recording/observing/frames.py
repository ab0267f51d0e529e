"""Reads and replaces the operands of the instruction that a traced frame is about to run.

Python shows a tracer each instruction but not its operands, so they are read from CPython's own
record of the frame. Where things lie in that record is found by looking for known objects in one.
"""

import ctypes
import functools
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType, FunctionType
from typing import Any

from ssmc.support.errors import Error

_NEWEST_PYTHON = (3, 14)
_Word = ctypes.c_size_t
_WORD = ctypes.sizeof(_Word)
#: From Python 3.14 on, the low bits of a reference are flags.
_ADDRESS = ~3


def _word(address: int) -> int:
    return _Word.from_address(address).value & _ADDRESS


def _record(frame: FrameType) -> int:
    """Returns the address of CPython's record of a frame. It follows the pointer to the caller."""
    return _word(id(frame) + object.__basicsize__ + _WORD)


def _probe(first_slot: object) -> tuple[int, int]:
    record = _record(sys._getframe())
    wanted = {id(_probe): 0, id(first_slot): 0}
    for offset in range(0, 16 * _WORD, _WORD):
        if (found := _word(record + offset)) in wanted:
            wanted[found] = offset
        if found == id(first_slot):
            break
    return wanted[id(_probe)], wanted[id(first_slot)]


@functools.cache
def _offsets() -> tuple[int, int]:
    """Returns the offsets of the function and of the first slot in a frame's record."""
    if sys.implementation.name != "cpython" or sys.version_info[:2] > _NEWEST_PYTHON:
        raise Error(
            "error: ssmc cannot follow what a model reads under this Python\n"
            "note: use CPython 3.11 to {}.{}".format(*_NEWEST_PYTHON)
        )
    return _probe(object())


def _object(address: int) -> Any:
    return ctypes.cast(address, ctypes.py_object).value


def function_of(frame: FrameType) -> FunctionType:
    function: FunctionType = _object(_word(_record(frame) + _offsets()[0]))
    return function


def operands(frame: FrameType, slots: Iterable[int]) -> list[Any]:
    """Empty slots, such as that of `self` in a call of a plain function, are left out."""
    start = _record(frame) + _offsets()[1]
    return [_object(address) for slot in slots if (address := _word(start + slot * _WORD))]


_INCREF, _DECREF = (
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)((f"Py_{verb}Ref", ctypes.pythonapi))
    for verb in ("Inc", "Dec")
)


def replace_operand(frame: FrameType, slots: Iterable[int], value: object) -> None:
    """Puts `value` in the first of these slots of the stack that is not empty."""
    start = _record(frame) + _offsets()[1]
    address = next(start + slot * _WORD for slot in slots if _word(start + slot * _WORD))
    reference = _Word.from_address(address)
    _INCREF(id(value))
    old, reference.value = reference.value, id(value)
    if old == old & _ADDRESS:  # A reference with a flag is not counted.
        _DECREF(old)


def replace_variable(frame: FrameType, slot: int, value: object) -> None:
    """The same for a slot that may be a variable's."""
    replace_operand(frame, [slot], value)
    # Python 3.11 and 3.12 may write their copy of the variables back. Reading it renews it.
    len(frame.f_locals)


_THREAD = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_SUSPEND, _RESUME = (
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)((f"PyThreadState_{verb}Tracing", ctypes.pythonapi))
    for verb in ("Enter", "Leave")
)


@contextmanager
def untraced() -> Iterator[None]:
    """Suspends tracing, which makes Python twice as slow, around work that is not the model's."""
    thread = _THREAD()
    _SUSPEND(thread)
    try:
        yield
    finally:
        _RESUME(thread)


@contextmanager
def traced() -> Iterator[None]:
    """Resumes tracing within a trace function, which `sys.call_tracing` does not in Python 3.11."""
    thread = _THREAD()
    _RESUME(thread)
    try:
        yield
    finally:
        _SUSPEND(thread)
