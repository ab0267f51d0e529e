"""Ranges and a tensor's pieces whose number is a symbolic size.

An item is made only when it is asked for. Going through all of them guards their number, so only
the induction, which makes an iterator leap, leaves it free.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import torch

from ssmc.recording.core.sizes import hint

#: An iterator that has not leapt after this many items never will.
_MAX_HEAD = 32


@dataclass(frozen=True, eq=False)
class LazySequence:
    length: Any
    item: Callable[[Any], Any]
    #: The instruction that made it.
    origin: Hashable
    #: Whether its items are pieces of a tensor, rather than integers.
    has_pieces: bool = False

    def __len__(self) -> int:
        return int(self.length)

    def __bool__(self) -> bool:
        return bool(self.length > 0)

    def __getitem__(self, index: Any) -> Any:
        index = index + self.length if index < 0 else index
        if not 0 <= index < self.length:
            raise IndexError(f"{'tuple' if self.has_pieces else 'range object'} index out of range")
        return self.item(index)

    def __iter__(self) -> "LazyIterator":
        return LazyIterator(self.length, self.item)

    def __reversed__(self) -> "LazyIterator":
        return iter(replace(self, item=lambda index: self.item(self.length - 1 - index)))


class LazyIterator:
    def __init__(self, length: Any, item: Callable[[Any], Any]) -> None:
        """With a `length` of None it never ends."""
        self._length, self._item = length, item
        self._position: Any = 0

    def __iter__(self) -> "LazyIterator":
        return self

    def __next__(self) -> Any:
        if self._length is not None:
            if type(self._position) is int and self._position >= min(hint(self._length), _MAX_HEAD):
                self._length = int(self._length)
            if self._position >= self._length:
                raise StopIteration
        self._position += 1
        return self._item(self._position - 1)

    def left(self) -> Any:
        return None if self._length is None else self._length - self._position

    def leap(self, count: Any) -> None:
        self._position += count


def is_integer(value: object) -> bool:
    return type(value) is int or type(value) is torch.SymInt
