"""Arguments that are only tensors, simple values, and tuples, lists and dicts of those.

Their snapshot's key follows from their structure, so a call that repeats one needs no walk.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from ssmc.state.keys import Key
from ssmc.state.objects import is_dense_and_unwrapped, is_number
from ssmc.state.snapshot import Snapshot

_SIMPLE = frozenset({type(None), bool, str})
_MAX_STRUCTURES, _MAX_DEPTH = 256, 8


def are_bare_tensors(values: Sequence[object]) -> bool:
    """Whether these are distinct plain tensors, of no subclass and with no attributes."""
    for value in values:
        if type(value) is not Tensor or value.__dict__ or not is_dense_and_unwrapped(value):
            return False
    return len(values) < 2 or len({*map(id, values)}) == len(values)


class PlainArguments(Snapshot):
    """A snapshot that is taken only once more is asked of it than a call needs for its guards."""

    #: Takes the whole snapshot.
    take: Callable[[], Snapshot]

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Lists the tensors and the numbers, in a snapshot's order."""
        self.tensors, self.numbers, self.cursors = [], [], []
        self._ids: list[int] = []
        self._parts: list[Any] = [len(args), *kwargs]
        is_plain = self._add((*args, *kwargs.values()), _MAX_DEPTH)
        is_plain = is_plain and len({*self._ids}) == len(self._ids)
        #: All else about the arguments, or None if they are not plain or hold one object twice.
        self.structure = tuple(self._parts) if is_plain else None

    def __getattr__(self, name: str) -> Any:
        if "take" in vars(self):
            self.complete()
        return object.__getattribute__(self, name)

    def complete(self) -> None:
        if "places" not in vars(self):
            vars(self).update(vars(self.take()))

    def object_ids(self) -> Iterable[int]:
        return self._ids

    def _add(self, values: Sequence[Any], depth: int) -> bool:
        parts = self._parts
        parts.append(len(values))
        for value in values:
            parts.append(kind := type(value))
            if kind is Tensor:
                if not are_bare_tensors((value,)):
                    return False
                self.tensors.append(value)
                self._ids += (id(value), id(value.__dict__))
            elif kind in _SIMPLE:
                parts.append(value)
            elif is_number(value):
                self.numbers.append(value)
            elif not (depth and self._add_container(value, depth - 1)):
                return False
        return True

    def _add_container(self, value: Any, depth: int) -> bool:
        kind = type(value)
        if kind is not tuple:
            self._ids.append(id(value))
        if kind is dict and all(type(key) is str for key in value):
            self._parts.append(tuple(value))
            return self._add([*value.values()], depth)
        return (kind is tuple or kind is list) and self._add(value, depth)


class ArgumentSnapshots:
    """Remembers the key for each structure of plain arguments."""

    def __init__(self) -> None:
        self._keys: dict[Hashable, Key] = {}

    def of(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], take: Callable[[], Snapshot]
    ) -> Snapshot:
        """Returns the equivalent of `take()`, which takes the snapshot of these arguments."""
        plain = PlainArguments(args, kwargs)
        if (structure := plain.structure) is None:
            return take()
        if (key := self._keys.get(structure)) is not None:
            plain.key, plain.take = key, take
            return plain
        taken = take()
        # A keyword can hide another of the snapshot's roots, if it is not an identifier.
        if all(map(str.isidentifier, kwargs)):
            if len(self._keys) >= _MAX_STRUCTURES:
                self._keys.clear()
            self._keys[structure] = taken.key
        return taken
