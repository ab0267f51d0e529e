"""Watches the sequences that are not what they would be if every step had run.

Until its loop ends, a list lacks the items of skipped steps, so only its end may be used. After
that it has placeholders for them. If their number is a symbolic size, anything that could tell the
list's length guards it. A `LazySequence` is no real range or tuple, so the model is run again with
a real one if it does more than go through it.
"""

import types
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ssmc.recording.core.sized_loops import NeedsWholeSequence
from ssmc.recording.core.skipping import Placeholder, StepsNeeded
from ssmc.recording.loops.gaps import JOINING
from ssmc.recording.loops.proof import is_watched
from ssmc.recording.loops.sequences import LazySequence, is_integer
from ssmc.recording.loops.variables import RECENT
from ssmc.recording.observing.bytecode import CALLS, Action, Instruction, Step
from ssmc.recording.observing.frames import operands

#: These ask no more of a `LazySequence` than its items and its length.
_ITERATING = (len, iter, zip, enumerate, reversed, list, tuple, sum, map)
#: These only move a list's items.
_MOVING = (list, tuple, list.append, list.reverse, list.copy, isinstance, *JOINING)
_NESTING: Any = (tuple, list, dict, type({}.values()), type({}.items()))
_DEPTH = 4


def _within(values: Any, depth: int = _DEPTH) -> Iterator[Any]:
    """The values, and all that native code could find in them."""
    for value in values:
        yield value
        if depth and isinstance(value, _NESTING):
            yield from _within(dict.values(value) if isinstance(value, dict) else value, depth - 1)


def _is_one_of(callee: object, functions: Sequence[object]) -> bool:
    return any(callee is function for function in functions)


class HiddenLengths:
    def __init__(self, lacking: Collection[int]) -> None:
        """`lacking` holds the ids of the lists that have no placeholders yet."""
        self._lacking = lacking

    def see(self, frame: types.FrameType, instruction: Instruction, step: Step | None) -> None:
        if instruction.name in ("GET_LEN", "MATCH_SEQUENCE"):
            self._show(operands(frame, instruction.stack[-1:]))
        elif step:
            self._follow(instruction.name, step, operands(frame, step.slots))

    def _follow(self, name: str, step: Step, values: list[Any]) -> None:
        if step.action in CALLS:
            if step.action is Action.CALL_UNPACKED:
                self._show_lists(values[1:2])
                unpacked = values[1] if type(values[1]) in (tuple, list) else ()
                values = [values[0], *unpacked, *values[2:]]
            self._call(values[0], values[1:])
        elif step.action is Action.ITERATE:
            (self._show_lacking if name == "LIST_EXTEND" else self._show_lists)(values)
        elif step.action is Action.GET_ITEM:
            self._subscript(*values)
        elif name == "BINARY_SLICE":
            self._subscript(values[0], slice(*values[1:]))
        elif step.action is Action.GET_ATTRIBUTE:  # A list's method is seen when it is called.
            self._show([] if step.name in ("append", "reverse", "copy") else values)
        elif step.action in (Action.SET_ITEM, Action.HAS_ITEM):
            self._show([*values, *_within(values[:1] if name == "CONTAINS_OP" else values[1:])])
        elif step.name in ("+", "+=") and all(type(x) in (list, tuple) for x in values):
            self._show_lacking(values)
        elif step.action in (Action.COMBINE, Action.UPDATE, Action.MATCH):
            self._show(_within(values))

    def _call(self, callee: Any, args: list[Any]) -> None:
        if isinstance(callee, types.MethodType):
            return self._call(callee.__func__, [callee.__self__, *args])
        if isinstance(callee, types.BuiltinFunctionType) and type(callee.__self__) is list:
            return self._call(getattr(list, callee.__name__), [callee.__self__, *args])
        if is_watched(callee):
            return None
        found = list(_within(args))
        if _is_one_of(callee, _ITERATING):
            self._require_whole([x for x in found if not _is_one_of(x, args)])
        else:
            self._require_whole(found)
        if not _is_one_of(callee, _MOVING):
            self._show_lists(found)
        elif not _is_one_of(callee, (list.append, isinstance)):
            self._show_lacking(args)
        return None

    def _subscript(self, container: Any, key: Any) -> None:
        self._show(_within([key]))
        if type(container) is LazySequence:
            self._require_whole([] if is_integer(key) else [container])
        elif id(container) in self._lacking:
            self._show_lacking([] if type(key) is int and -RECENT <= key < 0 else [container])
        elif type(container) in (list, tuple) and not _stays_clear(container, key):
            self._show_lists([container])

    def _show(self, values: Any) -> None:
        values = list(values)
        self._require_whole(values)
        self._show_lists(values)

    @staticmethod
    def _require_whole(values: Sequence[object]) -> None:
        for value in values:
            if type(value) is LazySequence:
                raise NeedsWholeSequence(value.origin)

    def _show_lists(self, values: Sequence[Any]) -> None:
        self._show_lacking(values)
        for items in (value for value in values if isinstance(value, list | tuple)):
            for steps in {id(x.steps): x.steps for x in items if type(x) is Placeholder}.values():
                int(steps)

    def _show_lacking(self, values: Sequence[object]) -> None:
        if any(id(value) in self._lacking for value in values):
            raise StepsNeeded


def _stays_clear(items: Sequence[object], key: Any) -> bool:
    """Whether a subscript counts from an end of the list, and stops before any placeholder."""
    if type(key) is slice:
        bounds = (bound for bound in (key.start, key.stop) if bound is not None)
        is_dense = key.step is None or (type(key.step) is int and abs(key.step) == 1)
        return is_dense and all(_stays_clear(items, bound) for bound in bounds)
    if type(key) is not int:
        return False
    return Placeholder not in map(type, items[key:] if key < 0 else items[: key + 1])
