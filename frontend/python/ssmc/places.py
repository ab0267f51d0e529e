"""Places where Python keeps a value: each remembers what it held, and can put that back."""

import copy
import operator
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterator, ValuesView
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import CellType
from typing import Any, Self

import numpy as np
from torch import Tensor

MISSING = object()
#: In the content of a dict, an entry that keeps its value.
UNCHANGED = object()


def join(path: str, step: object) -> str:
    return f"{path}.{step}" if path else str(step)


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    old = vars(owner).get(name, MISSING)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if old is MISSING:
            delattr(owner, name)
        else:
            setattr(owner, name, old)


class Place(ABC):
    #: The object that a write to the place changes.
    holder: Any
    path: str

    @abstractmethod
    def changes(self) -> dict[Hashable, str]:
        """Whatever differs from when the place was made: its key in the holder, and its path."""

    @abstractmethod
    def restore(self) -> None: ...

    @abstractmethod
    def content(self) -> object:
        """What it holds now, in the form that `assign` takes."""

    @abstractmethod
    def assign(self, content: Any) -> None: ...

    @abstractmethod
    def before_and_after(self) -> tuple[object, object]:
        """The parts that have changed, in the same order."""

    def replace_tensors(self, replacement: Callable[[Tensor], Tensor]) -> None:
        """Those that it holds itself or in tuples. Other containers are places of their own."""
        content = self.content()
        if (new := _with_tensors(content, replacement)) is not content:
            self.assign(new)


def _with_tensors(value: Any, replacement: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Tensor):
        return replacement(value)
    if not isinstance(value, tuple):
        return value
    items = [_with_tensors(item, replacement) for item in value]
    if all(map(operator.is_, items, value)):
        return value
    return getattr(value, "_make", type(value))(items)


def same(before: object, after: object) -> bool:
    """Assigning an equal number or string, as in `self.length = 128`, changes nothing."""
    return before is after or (
        type(before) is type(after)
        and isinstance(before, int | float | str)
        and repr(before) == repr(after)
    )


class _OtherValues(ValuesView[Any]):
    def __init__(self, table: dict[str, Any], apart: Collection[str]) -> None:
        super().__init__(table)
        self._table, self._apart = table, apart

    def __iter__(self) -> Iterator[object]:
        return (None if key in self._apart else value for key, value in self._table.items())


class Container(Place):
    def __init__(
        self,
        items: dict[Any, Any] | list[Any] | set[Any] | deque[Any],
        path: str,
        apart: Collection[str] = (),
    ) -> None:
        """The values under the keys `apart` of a dict are places of their own."""
        self.holder, self.path, self._apart = items, path, apart
        self.saved: Any = list(items)
        #: While these yield the same objects, the place has not changed.
        self.views: tuple[Collection[Any], ...] = (items,)
        if isinstance(items, dict):
            self.saved = {**items, **dict.fromkeys(apart, UNCHANGED)}
            self.views = (items, _OtherValues(items, apart) if apart else items.values())

    def changes(self) -> dict[Hashable, str]:
        items, saved = self.holder, self.saved
        if isinstance(items, dict):
            paths = {key: join(self.path, key) for key in self._changed_keys()}
            in_order = [key for key in items if key not in self._apart] == [
                key for key in saved if key not in self._apart
            ]
            return paths or ({} if in_order else {None: self.path})
        unchanged = len(items) == len(saved) and all(map(operator.is_, items, saved))
        return {} if unchanged else {None: self.path}

    def _changed_keys(self) -> list[Any]:
        items, saved = self.holder, self.saved
        keys = [key for key in {**saved, **items} if key not in self._apart]
        return [k for k in keys if not same(saved.get(k, MISSING), items.get(k, MISSING))]

    def restore(self) -> None:
        self.assign(self.saved)

    def content(self) -> object:
        if not isinstance(self.holder, dict):
            return list(self.holder)
        changed = set(self._changed_keys())
        return {key: item if key in changed else UNCHANGED for key, item in self.holder.items()}

    def assign(self, content: Any) -> None:
        items = self.holder
        if isinstance(items, dict):
            content = {
                key: items[key] if item is UNCHANGED else item
                for key, item in content.items()
                if item is not UNCHANGED or key in items
            }
            content |= {key: items[key] for key in self._apart if key in items}
            if list(content)[: len(items)] != list(items):
                items.clear()
            items.update(content)
        else:
            items.clear()
            (items.update if isinstance(items, set) else items.extend)(content)

    def before_and_after(self) -> tuple[object, object]:
        if not isinstance(self.holder, dict):
            return self.saved, list(self.holder)
        keys = self._changed_keys()
        return [self.saved.get(key) for key in keys], [self.holder.get(key) for key in keys]

    def replace_tensors(self, replacement: Callable[[Tensor], Tensor]) -> None:
        if isinstance(self.holder, dict):
            self.assign({k: _with_tensors(item, replacement) for k, item in self.holder.items()})
        else:
            self.assign([_with_tensors(item, replacement) for item in self.holder])


class Single(Place):
    """A place for one value."""

    def __init__(self, holder: object, key: Hashable, read: Callable[[], Any], path: str) -> None:
        """`read` runs on every compiled call, so it is best written in C."""
        self.holder, self.key, self.read, self.path = holder, key, read, path
        self.saved = read()

    def as_it_is_now(self) -> Self:
        now = copy.copy(self)
        now.saved = self.read()
        return now

    def changes(self) -> dict[Hashable, str]:
        return {} if same(self.saved, self.read()) else {self.key: self.path}

    def restore(self) -> None:
        self.assign(self.saved)

    def content(self) -> object:
        return self.read()

    def before_and_after(self) -> tuple[object, object]:
        return self.saved, self.read()


class Entry(Single):
    """One item of a dict: a global variable, or an attribute of an instance."""

    def __init__(self, table: dict[Any, Any], key: Hashable, path: str) -> None:
        super().__init__(table, key, partial(table.get, key, MISSING), path)

    def assign(self, content: Any) -> None:
        if content is MISSING:
            self.holder.pop(self.key, None)
        else:
            self.holder[self.key] = content


class Attribute(Single):
    """One that no dict of the instance holds: a class's own, a slot, or a thread's own."""

    def __init__(self, owner: object, name: str, path: str) -> None:
        find = vars(owner).get if isinstance(owner, type) else partial(getattr, owner)
        super().__init__(owner, name, partial(find, name, MISSING), path)

    def assign(self, content: Any) -> None:
        if content is self.read():
            return
        if content is MISSING:
            delattr(self.holder, str(self.key))
        else:
            setattr(self.holder, str(self.key), content)


def _in_cell(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


class Cell(Attribute):
    """A variable of a closure."""

    def __init__(self, cell: CellType, path: str) -> None:
        Single.__init__(self, cell, "cell_contents", partial(_in_cell, cell), path)


def _in_variable(variable: ContextVar[Any]) -> object:
    try:
        return variable.get()
    except LookupError:
        return MISSING


class Variable(Single):
    """A context variable. It cannot be unset, so a model is recorded in a copy of the context."""

    def __init__(self, variable: ContextVar[Any]) -> None:
        super().__init__(variable, None, partial(_in_variable, variable), variable.name)

    def assign(self, content: Any) -> None:
        if content is not MISSING:
            self.holder.set(content)


class Answer(Single):
    """What a function gives that changes nothing, such as a weak reference or a memoised one."""

    def changes(self) -> dict[Hashable, str]:
        return {}

    def assign(self, content: Any) -> None:
        """There is nothing to write to."""


class Contents(Single):
    """The elements of a NumPy array, which a recording would copy into a constant."""

    def __init__(self, array: np.ndarray[Any, Any], path: str) -> None:
        self._copy, before = array.copy(), array.tobytes()
        super().__init__(array, None, lambda: array.tobytes() == before, path)

    def restore(self) -> None:
        self.assign(self._copy)

    def content(self) -> object:
        return self.holder.copy()

    def assign(self, content: Any) -> None:
        if self.holder.flags.writeable:
            self.holder[...] = content
