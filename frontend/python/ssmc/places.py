"""Places where Python keeps a value: each remembers what it held, and can put that back."""

import operator
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

MISSING = object()


class Place(ABC):
    #: Live views of the place. While they yield the same objects, it has not changed.
    views: tuple[Collection[Any], ...]

    @abstractmethod
    def changes(self) -> list[str]:
        """The paths of whatever differs from when the place was made."""

    @abstractmethod
    def restore(self) -> None: ...


def _same(before: object, after: object) -> bool:
    """Assigning an equal number or string, as in `self.length = 128`, changes nothing."""
    return before is after or (
        type(before) is type(after)
        and isinstance(before, int | float | str)
        and repr(before) == repr(after)
    )


class Container(Place):
    def __init__(
        self, items: dict[Any, Any] | list[Any] | set[Any] | deque[Any], path: str
    ) -> None:
        self._items: Any = items
        self._path = path
        self.saved: Any = dict(items) if isinstance(items, dict) else list(items)
        self.views = (items, items.values()) if isinstance(items, dict) else (items,)

    def changes(self) -> list[str]:
        items, saved = self._items, self.saved
        if isinstance(items, dict):
            return [
                f"{self._path}.{key}".removeprefix(".")
                for key in {**saved, **items}
                if not _same(saved.get(key, MISSING), items.get(key, MISSING))
            ]
        unchanged = len(items) == len(saved) and all(map(operator.is_, items, saved))
        return [] if unchanged else [self._path]

    def restore(self) -> None:
        self._items.clear()
        if isinstance(self._items, dict | set):
            self._items.update(self.saved)
        else:
            self._items.extend(self.saved)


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

    def restore(self) -> None:
        self._table[self._name] = self._saved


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

    def restore(self) -> None:
        if self._saved is MISSING:
            delattr(self._owner, self._name)
        else:
            setattr(self._owner, self._name, self._saved)


class Contents(_Single):
    """The elements of a NumPy array, which a recording would copy into a constant."""

    def __init__(self, array: np.ndarray[Any, Any], path: str) -> None:
        self._array, self._copy, self._bytes = array, array.copy(), array.tobytes()
        super().__init__(path)

    def read(self) -> object:
        return self._array.tobytes() == self._bytes

    def restore(self) -> None:
        self._array[...] = self._copy


@dataclass(frozen=True)
class Buffer:
    """Where a module keeps one of its buffers: the one Python place that a graph may assign to."""

    path: str
    table: dict[str, Any]
    name: str

    def read(self) -> Any:
        return self.table.get(self.name)

    def assign(self, tensor: object) -> None:
        self.table[self.name] = tensor
