"""Finds and exchanges the tensors that some objects hold, wrapped ones and fakes included."""

import operator
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from ssmc.state.places import Items, Place, Table
from ssmc.state.snapshot import Snapshot

_CLOSED = (Tensor, type, ModuleType, FunctionType)


def held_now(place: Place) -> list[object]:
    """Returns a place's current values. They include all that have changed since it was found."""
    now: Any = place.before_and_after()[1]
    return [*now] if isinstance(place, Items | Table) else [now]


class Reach:
    def __init__(self, *roots: object, earlier: "Reach | None" = None) -> None:
        """Objects that `earlier` did not reach are searched whatever their class, since a call can
        return or store an object of any class."""
        #: The tensors that were found, by their ids.
        self.tensors: dict[int, Tensor] = {}
        self._holders: list[tuple[Place, list[int]]] = []
        self._exchanged: list[tuple[Place, list[object]]] = []
        self._objects: dict[int, object] = dict(earlier._objects) if earlier else {}
        with torch._C.DisableTorchFunction():
            while roots:
                snapshot = Snapshot({"": roots})
                for place in snapshot.places:
                    self._note(place)
                new = [value for value in snapshot.objects if id(value) not in self._objects]
                self._objects.update((id(value), value) for value in new)
                roots = tuple(
                    vars(value)
                    for value in (new if earlier else ())
                    if hasattr(value, "__dict__") and not isinstance(value, _CLOSED)
                )

    def _note(self, place: Place) -> None:
        waiting, held = [*place.values()], []
        while waiting:
            item = waiting.pop()
            if isinstance(item, tuple):
                waiting += item
            elif isinstance(item, Tensor):
                held.append(id(item))
                self.tensors[id(item)] = item
        if held:
            self._holders.append((place, held))

    def exchange(self, new: Mapping[int, Tensor]) -> None:
        """Replaces each tensor whose id is in `new`, wherever it is held."""
        for place, held in self._holders:
            if not new.keys().isdisjoint(held):
                place.replace_tensors(lambda tensor: new.get(id(tensor), tensor))
                self._exchanged.append((place, held_now(place)))

    def put_back(self) -> None:
        """Restores each exchanged place, unless the model has changed it since."""
        for place, values in self._exchanged:
            now = held_now(place)
            if len(now) == len(values) and all(map(operator.is_, now, values)):
                place.restore()
