"""Places where Python keeps a value: each remembers what it held, and can put that back."""

import copy
import operator
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, ValuesView
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from types import CellType
from typing import Any, Self

import numpy as np
from torch import Tensor

MISSING = object()
#: In the content of a dict, this marks an entry that keeps its value.
UNCHANGED = object()
_CONTAINERS = (OrderedDict, dict, list, set, deque)


def join(path: str, step: object) -> str:
    return f"{path}.{step}" if path else str(step)


def fetched(fetch: Callable[[Any, Any], object], holder: object, key: object) -> object:
    try:
        return fetch(holder, key)
    except (AttributeError, LookupError, TypeError, ValueError):
        return MISSING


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


@contextmanager
def all_of(contexts: Iterable[AbstractContextManager[Any]]) -> Iterator[list[Any]]:
    with ExitStack() as stack:
        yield [stack.enter_context(context) for context in contexts]


class Place(ABC):
    #: The object that a write to the place changes.
    holder: Any
    path: str
    #: Its content when it was made.
    saved: Any

    @abstractmethod
    def changes(self) -> dict[Hashable, str]:
        """Returns the key and path of each part that has changed since the place was made."""

    def restore(self) -> None:
        self.assign(self.saved)

    @abstractmethod
    def content(self) -> object:
        """What it holds now, in the form that `assign` takes."""

    @abstractmethod
    def assign(self, content: Any) -> None: ...

    def before_and_after(self) -> tuple[object, object]:
        """The parts that have changed, in the same order."""
        return self.saved, self.content()

    @abstractmethod
    def values(self) -> list[Any]:
        """What it held when it was made."""

    def replace_tensors(self, replacement: Callable[[Tensor], Tensor]) -> None:
        """Replaces the tensors that it holds directly or in tuples. Lists are other places."""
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
        and issubclass(type(before), int | float | str)
        and repr(before) == repr(after)
    )


def built_in_class(container: object) -> Any:
    """Returns a container's built-in class, since a subclass's methods may hide its contents."""
    if (kind := type(container)) in _CONTAINERS:
        return kind
    return next(k for k in _CONTAINERS if isinstance(container, k))


class _OtherValues(ValuesView[Any]):
    def __init__(self, table: dict[str, Any], apart: Collection[str]) -> None:
        super().__init__(table)
        self._table, self._apart = table, apart

    def __iter__(self) -> Iterator[object]:
        return (None if key in self._apart else value for key, value in self._table.items())


class Items(Place):
    """A list, a set or a deque."""

    def __init__(self, items: list[Any] | set[Any] | deque[Any], path: str) -> None:
        self.holder, self.path, self._class = items, path, built_in_class(items)
        self.saved = self.content()
        #: While these two yield the same objects, the place has not changed.
        self.live_keys: Collection[Any] = items if self._class is set else ()
        self.live_values: Collection[Any] = () if self._class is set else items

    def changes(self) -> dict[Hashable, str]:
        now = self.content()
        unchanged = len(now) == len(self.saved) and all(map(operator.is_, now, self.saved))
        return {} if unchanged else {None: self.path}

    def content(self) -> list[Any]:
        return list(self._class.__iter__(self.holder))

    def assign(self, content: Any) -> None:
        self._class.clear(self.holder)
        (set.update if self._class is set else self._class.extend)(self.holder, content)

    def values(self) -> list[Any]:
        return list(self.saved)

    def replace_tensors(self, replacement: Callable[[Tensor], Tensor]) -> None:
        self.assign([_with_tensors(item, replacement) for item in self.content()])


class Table(Place):
    """A dict. The values under the keys `apart` are places of their own."""

    def __init__(self, table: dict[Any, Any], path: str, apart: Collection[str] = ()) -> None:
        self.holder, self.path, self.apart = table, path, apart
        self._class = built_in_class(table)
        self.saved = self._entries()
        self.live_keys: Collection[Any] = self._class.keys(table)
        self.live_values = _OtherValues(table, apart) if apart else self._class.values(table)

    def _entries(self) -> dict[Any, Any]:
        entries = list(self._class.items(self.holder))  # Other threads may write meanwhile.
        return {key: value for key, value in entries if key not in self.apart}

    def changes(self) -> dict[Hashable, str]:
        now, saved = self._entries(), self.saved
        keys = (k for k in saved | now if not same(saved.get(k, MISSING), now.get(k, MISSING)))
        paths: dict[Hashable, str] = {key: join(self.path, key) for key in keys}
        return paths or ({} if list(now) == list(saved) else {None: self.path})

    def content(self) -> object:
        changed = self.changes()
        return {key: item if key in changed else UNCHANGED for key, item in self._entries().items()}

    def assign(self, content: Any) -> None:
        now = self._entries()
        content = {key: now[key] if item is UNCHANGED else item for key, item in content.items()}
        # Other threads must not miss an entry that stays, so remove it only to change the order.
        staying = [key for key in now if key in content]
        in_order = list(content)[: len(staying)] == staying
        for key in now.keys() - (staying if in_order else ()):
            self._class.__delitem__(self.holder, key)
        for key, item in content.items():
            self._class.__setitem__(self.holder, key, item)

    def before_and_after(self) -> tuple[object, object]:
        now, keys = self._entries(), self.changes()
        return [self.saved.get(key) for key in keys], [now.get(key) for key in keys]

    def values(self) -> list[Any]:
        return list(self.saved.values())

    def replace_tensors(self, replacement: Callable[[Tensor], Tensor]) -> None:
        self.assign({k: _with_tensors(item, replacement) for k, item in self._entries().items()})


class Single(Place):
    """A place for one value."""

    def __init__(self, holder: object, key: Hashable, read: Callable[[], Any], path: str) -> None:
        self.holder, self.key, self.read, self.path = holder, key, read, path
        self.saved = read()

    def as_it_is_now(self) -> Self:
        now = copy.copy(self)
        now.saved = self.read()
        return now

    def changes(self) -> dict[Hashable, str]:
        return {} if same(self.saved, self.read()) else {self.key: self.path}

    def content(self) -> object:
        return self.read()

    def values(self) -> list[Any]:
        return [self.saved]


class Entry(Single):
    """One item of a dict: a global variable, or an attribute of an instance."""

    is_attribute = False

    def __init__(self, table: dict[Any, Any], key: Hashable, path: str) -> None:
        super().__init__(table, key, partial(dict.get, table, key, MISSING), path)

    def assign(self, content: Any) -> None:
        if content is MISSING:
            self.holder.pop(self.key, None)
        else:
            self.holder[self.key] = content


class Attribute(Single):
    """An attribute that is not in an instance's dict: a class's, a slot or a thread-local one."""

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


class Cell(Attribute):
    """A variable of a closure."""

    def __init__(self, cell: CellType, path: str) -> None:
        name = "cell_contents"
        Single.__init__(self, cell, name, partial(fetched, getattr, cell, name), path)


class Variable(Single):
    """A context variable. It cannot be unset, so a model is recorded in a copy of the context."""

    def __init__(self, variable: ContextVar[Any]) -> None:
        read = partial(fetched, lambda each, _: each.get(), variable, None)
        super().__init__(variable, None, read, variable.name)

    def assign(self, content: Any) -> None:
        if content is not MISSING:
            self.holder.set(content)


class Answer(Single):
    """The result of a function without side effects, such as a weak reference or a cached one."""

    def changes(self) -> dict[Hashable, str]:
        return {}

    def assign(self, content: Any) -> None:
        """There is nothing to write to."""


class SpecialMethods(Answer):
    """The names of the methods of a class that Python or PyTorch calls without a visible look-up.

    A call does not read it, but only checks that the class has as many members as before.
    """

    def __init__(self, kind: type) -> None:
        super().__init__(kind, SpecialMethods, partial(_special_methods, kind), kind.__name__)


def _special_methods(kind: type) -> str:
    native = vars(Tensor.__base__) if kind is Tensor else ()
    members = list(vars(kind).items())
    return " ".join(n for n, m in members if n in native or (n.startswith("__") and callable(m)))


class Contents(Single):
    """The elements of an array, which a recording would copy into a constant."""

    def __init__(self, array: Any, path: str) -> None:
        elements = array.tobytes if isinstance(array, np.ndarray) else partial(bytes, array)
        self._copy = copy.copy(array)
        self.bytes = before = elements()
        super().__init__(array, None, lambda: elements() == before, path)

    def restore(self) -> None:
        self.assign(self._copy)

    def content(self) -> object:
        return copy.copy(self.holder)

    def assign(self, content: Any) -> None:
        if not isinstance(self.holder, np.ndarray):
            self.holder[:] = content
        elif self.holder.flags.writeable:
            self.holder[...] = content
