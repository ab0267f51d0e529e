"""Places where Python keeps a value: each remembers what it held, and can put that back."""

import operator
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterator, ValuesView
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor

MISSING = object()
#: In the content of a dict, an entry that keeps its value.
UNCHANGED = object()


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
    #: Live views of the place. While they yield the same objects, it has not changed.
    views: tuple[Collection[Any], ...]

    @abstractmethod
    def changes(self) -> list[str]:
        """The paths of whatever differs from when the place was made."""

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
        self.assign(_with_tensors(self.content(), replacement))


def _with_tensors(value: Any, replacement: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Tensor):
        return replacement(value)
    if not isinstance(value, tuple):
        return value
    items = [_with_tensors(item, replacement) for item in value]
    if all(map(operator.is_, items, value)):
        return value
    return getattr(value, "_make", type(value))(items)


def _same(before: object, after: object) -> bool:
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
        self._items: Any = items
        self._path = path
        self._apart = apart
        self.saved: Any = list(items)
        self.views = (items,)
        if isinstance(items, dict):
            self.saved = {**items, **dict.fromkeys(apart, UNCHANGED)}
            self.views = (items, _OtherValues(items, apart) if apart else items.values())

    def changes(self) -> list[str]:
        items, saved = self._items, self.saved
        if isinstance(items, dict):
            paths = [f"{self._path}.{key}".removeprefix(".") for key in self._changed_keys()]
            return paths or ([] if list(items) == list(saved) else [self._path])
        unchanged = len(items) == len(saved) and all(map(operator.is_, items, saved))
        return [] if unchanged else [self._path]

    def _changed_keys(self) -> list[Any]:
        items, saved = self._items, self.saved
        keys = [key for key in {**saved, **items} if key not in self._apart]
        return [k for k in keys if not _same(saved.get(k, MISSING), items.get(k, MISSING))]

    def restore(self) -> None:
        self.assign(self.saved)

    def content(self) -> object:
        if not isinstance(self._items, dict):
            return list(self._items)
        changed = set(self._changed_keys())
        return {key: item if key in changed else UNCHANGED for key, item in self._items.items()}

    def assign(self, content: Any) -> None:
        items = self._items
        if isinstance(items, dict):
            content = {k: items[k] if item is UNCHANGED else item for k, item in content.items()}
            if list(content)[: len(items)] != list(items):
                items.clear()
            items.update(content)
        else:
            items.clear()
            (items.update if isinstance(items, set) else items.extend)(content)

    def before_and_after(self) -> tuple[object, object]:
        if not isinstance(self._items, dict):
            return self.saved, list(self._items)
        keys = self._changed_keys()
        return [self.saved.get(key) for key in keys], [self._items.get(key) for key in keys]

    def replace_tensors(self, replacement: Callable[[Tensor], Tensor]) -> None:
        if isinstance(self._items, dict):
            self.assign({k: _with_tensors(item, replacement) for k, item in self._items.items()})
        else:
            self.assign([_with_tensors(item, replacement) for item in self._items])


class _Single(Place):
    """A place for one value, which is its own view."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._saved = self.read()
        self.views = (self,)

    @abstractmethod
    def read(self) -> object: ...

    def changes(self) -> list[str]:
        return [] if _same(self._saved, self.read()) else [self._path]

    def restore(self) -> None:
        self.assign(self._saved)

    def content(self) -> object:
        return self.read()

    def before_and_after(self) -> tuple[object, object]:
        return self._saved, self.read()

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[object]:
        yield self.read()

    def __contains__(self, value: object) -> bool:
        return value is self.read()


class Entry(_Single):
    """One global variable."""

    def __init__(self, table: dict[str, Any], name: str) -> None:
        self._table, self._name = table, name
        super().__init__(name)

    def read(self) -> object:
        return self._table.get(self._name, MISSING)

    def assign(self, content: Any) -> None:
        if content is MISSING:
            self._table.pop(self._name, None)
        else:
            self._table[self._name] = content


class Attribute(_Single):
    """A slot, a class attribute or a closure's cell."""

    def __init__(self, owner: object, name: str, path: str) -> None:
        self._owner, self._name = owner, name
        super().__init__(path)

    def read(self) -> object:
        try:
            return getattr(self._owner, self._name)
        except (AttributeError, ValueError):  # An empty cell raises the latter.
            return MISSING

    def assign(self, content: Any) -> None:
        if content is self.read():
            return
        if content is MISSING:
            delattr(self._owner, self._name)
        else:
            setattr(self._owner, self._name, content)


class Contents(_Single):
    """The elements of a NumPy array, which a recording would copy into a constant."""

    def __init__(self, array: np.ndarray[Any, Any], path: str) -> None:
        self._array, self._copy, self._bytes = array, array.copy(), array.tobytes()
        super().__init__(path)

    def read(self) -> object:
        return self._array.tobytes() == self._bytes

    def restore(self) -> None:
        self.assign(self._copy)

    def content(self) -> object:
        return self._array.copy()

    def assign(self, content: Any) -> None:
        if self._array.flags.writeable:
            self._array[...] = content
