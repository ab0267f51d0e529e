"""The changes that skippable code makes to Python objects, as a layer does to a cache.

They are in doubt until a call has drawn, so the model may not read them. Where one is among the
results, a call that skips the code takes it back.
"""

from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np
from torch import Tensor

from ssmc.recording.observing.bytecode import CALLS, Action, Step
from ssmc.state.objects import is_value, slots_of
from ssmc.state.places import MISSING, fetched, same

#: The key of a change to a container that has no keys.
WHOLE = ("whole",)
_HARMLESS = (isinstance, type, id, callable)
#: These look at a container, but not into its items.
_SHALLOW = (len, enumerate, zip, reversed, iter, list, tuple)


def content_of(holder: Any) -> dict[Hashable, object]:
    kind = type(holder)
    if issubclass(kind, dict):
        return dict(dict.items(holder))
    if issubclass(kind, list | set | deque):
        return dict(enumerate(holder))
    if kind is CellType:
        return {WHOLE: fetched(getattr, holder, "cell_contents")}
    if kind is ContextVar:
        return {WHOLE: holder.get(MISSING)}
    if kind is np.ndarray or kind is bytearray:
        return {WHOLE: bytes(holder.tobytes() if kind is np.ndarray else holder).hex()}
    table = fetched(object.__getattribute__, holder, "__dict__")
    own = {name: fetched(object.__getattribute__, holder, name) for name in slots_of(kind)}
    return own | (dict(table) if hasattr(table, "keys") else {})  # type: ignore[call-overload]


@dataclass(frozen=True, eq=False)
class Change:
    holder: Any
    key: Hashable
    before: object
    #: The step that says whether the change is made, and the instruction that tests it.
    gate: int
    site: Hashable


def changes_in(
    holder: Any, before: dict[Hashable, object], gate: int, site: Hashable
) -> list[Change]:
    now = content_of(holder)
    keys = [k for k in before | now if not same(before.get(k, MISSING), now.get(k, MISSING))]
    if issubclass(type(holder), Tensor):  # The recorder keeps its own notes there.
        keys = [key for key in keys if not str(key).startswith("_ssmc_")]
    if issubclass(type(holder), list | set | deque):
        keys = [WHOLE] if keys else []
    return [Change(holder, key, before.get(key, MISSING), gate, site) for key in keys]


class Doubts:
    def __init__(self) -> None:
        #: By the id of the object, and then by key.
        self._changes: dict[int, dict[Hashable, Change]] = {}

    def __bool__(self) -> bool:
        return bool(self._changes)

    def __iter__(self) -> Iterator[Change]:
        return (change for changes in self._changes.values() for change in changes.values())

    def add(self, change: Change) -> None:
        self._changes.setdefault(id(change.holder), {}).setdefault(change.key, change)

    def in_any_use(self, value: object) -> Change | None:
        """A change that shows if a container is tested or gone through."""
        is_container = issubclass(type(value), dict | list | set | deque | Iterator)
        return next(iter(self._changes.get(id(value), {}).values()), None) if is_container else None

    def _at(self, holder: object, key: Any) -> Change | None:
        if not (changes := self._changes.get(id(holder))):
            return None
        if WHOLE in changes or not is_value(key) or key == "__dict__":
            return next(iter(changes.values()))
        return changes.get(key)

    def _within(self, value: Any, depth: int = 2) -> Change | None:
        """The same for all that native code may find in a value."""
        if changes := self._changes.get(id(value)):
            return next(iter(changes.values()))
        items = value.values() if type(value) is dict else value
        if not depth or type(value) not in (tuple, list, dict):
            return None
        return next(filter(None, (self._within(item, depth - 1) for item in items)), None)

    def met_by(self, step: Step, values: Sequence[Any]) -> Change | None:
        """A change that an instruction with these operands would see or replace."""
        action = step.action
        if action in (Action.GET_ATTRIBUTE, Action.SET_ATTRIBUTE):
            return self._at(values[0], step.name)
        if action in (Action.GET_ITEM, Action.SET_ITEM, Action.HAS_ITEM):
            holder, key = values[::-1] if action is Action.HAS_ITEM else values
            return self._at(holder, key)
        if action in (Action.GET_CELL, Action.SET_CELL):
            return self._at(values[0], WHOLE)
        if action is Action.ITERATE:
            return self.in_any_use(values[0])
        if action in CALLS:
            callee, *args = values
            if type(callee) in (FunctionType, MethodType) or _is_watched_class(callee):
                return None
            if callee is dict.get or callee is getattr or callee is hasattr:
                return self._at(args[0], args[1]) if len(args) > 1 else self._within(args, 3)
            if any(callee is each for each in _HARMLESS) or _has_python_call(callee):
                return None
            if any(callee is each for each in _SHALLOW):
                return next(filter(None, map(self.in_any_use, args)), None)
            values = [getattr(callee, "__self__", None), *args]
        return next(filter(None, map(self._within, values)), None)


def _is_watched_class(callee: object) -> bool:
    return isinstance(callee, type) and type(callee.__init__) is FunctionType  # type: ignore[misc]


def _has_python_call(callee: object) -> bool:
    return type(fetched(getattr, type(callee), "__call__")) is FunctionType


def taken_back(parts: list[Any]) -> object:
    """Makes a call's result. It is followed by the gate, holder, key and old value of each change.
    The old value is in a tuple, which is empty if there was none."""
    result, *changes = parts
    for start in range(0, len(changes), 4):
        is_open, holder, key, before = changes[start : start + 4]
        if is_open:
            continue
        kind: Any = type(holder) if isinstance(holder, dict) else object
        if before:
            (kind.__setattr__ if kind is object else kind.__setitem__)(holder, key, before[0])
        else:
            (kind.__delattr__ if kind is object else kind.__delitem__)(holder, key)
    return result
