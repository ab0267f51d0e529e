"""Describes a frame's variables between two steps, in all that a step's Python could see."""

import bisect
from collections.abc import Sequence
from types import CellType

from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from ssmc.recording.graph import first_name, has_name, storage_of
from ssmc.state.objects import is_value

#: Longer containers are known only by their identity.
_MAX_ITEMS = 64
#: How many of the last items are described of a list to which steps append.
RECENT = 2


class Variables:
    def __init__(self, slots: Sequence[object], starts: Sequence[int], grown: set[int]) -> None:
        """`starts` holds the number of the graph's values at the start of each step and now.
        `grown` holds the ids of the lists to which steps append."""
        self._starts, self._grown = list(starts), grown
        #: Maps the id of each container whose items are described to a slot that holds it.
        self.containers: dict[int, int] = {}
        #: Keeps what is known by its id alive.
        self._held: list[object] = []
        self._trees: list[object] = []
        for value in slots:
            self._trees.append(self._tree(value, 0))

    def _tree(self, value: object, depth: int) -> object:
        """Copies the containers, and notes of each tensor what a write could change."""
        self._held.append(value)
        kind = type(value)
        if isinstance(value, CellType):
            try:
                return self._tree(value.cell_contents, depth)
            except ValueError:  # It is empty.
                return "value", None
        if kind is FakeTensor and isinstance(value, Tensor) and has_name(value):
            layout = value.shape, value.stride(), value.dtype, value.device
            flags = value.requires_grad, value.is_leaf, value.is_conj(), value._is_view()
            return "tensor", id(value), storage_of(value), self.age(value), layout, flags
        items: Sequence[object] | None = None
        if kind is dict and isinstance(value, dict):
            items = [*value, *value.values()]
        elif isinstance(value, tuple) or (kind is list and isinstance(value, list)):
            items = value[-RECENT:] if id(value) in self._grown else value
        if items is not None and len(items) <= _MAX_ITEMS and depth < 4:
            self.containers[id(value)] = len(self._trees)
            return "container", id(value), kind, [self._tree(x, depth + 1) for x in items]
        return ("value", kind, repr(value)) if is_value(value) else ("object", id(value))

    def age(self, tensor: Tensor) -> int | None:
        """How many steps before the latest it was made, or None if that was before them all."""
        name = first_name(tensor)["tensor"]
        number = int(name[1:]) if name[1:].isdecimal() and name[0] == "%" else -1
        steps = bisect.bisect_right(self._starts, number)
        return len(self._starts) - 1 - steps if steps else None

    def carries_since(self, earlier: "Variables", slots: Sequence[int]) -> int | None:
        """The number of tensors in these slots that the step has replaced by others of the same
        kind and age. It is None if the step has changed anything else, or what shares memory."""
        pairs: dict[tuple[int, object], object] = {}
        carries = 0

        def correspond(a: object, b: object) -> bool:
            return pairs.setdefault((0, a), b) == b and pairs.setdefault((1, b), a) == a

        def same(old: object, new: object) -> bool:
            nonlocal carries
            match old, new:
                case ("tensor", a, memory, age, *rest), ("tensor", b, its_memory, its_age, *its):
                    carries += a != b
                    is_successor = a == b or (age is not None and age == its_age)
                    is_linked = correspond(a, b) and correspond(memory, its_memory)
                    return bool(is_successor and is_linked and rest == its)
                case ("container", a, kind, list(items)), ("container", b, its_kind, list(its)):
                    is_alike = kind is its_kind and len(items) == len(its) and correspond(a, b)
                    return is_alike and all(map(same, items, its))
            return old == new

        is_same = all(same(earlier._trees[slot], self._trees[slot]) for slot in slots)
        return carries if is_same else None
