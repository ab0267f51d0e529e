"""The iterators whose steps can be skipped: ranges, and the pieces of a tensor."""

import operator
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from torch._subclasses.fake_tensor import FakeTensor

from ssmc.recording.core.sizes import hint
from ssmc.recording.graph import Graph, has_name, name_of
from ssmc.recording.loops.nodes import SPLITS, stem
from ssmc.recording.loops.sequences import LazyIterator, LazySequence

_OF_RANGE = type(iter(range(0)))
_OF_SEQUENCE: tuple[type, ...] = (type(iter(())), type(iter([])), reversed, type(reversed([])))


def _leaves(iterator: Any) -> Iterator[Any]:
    if type(iterator) in (zip, enumerate):
        for inner in iterator.__reduce__()[1]:
            yield from () if type(inner) is int else _leaves(inner)
    else:
        yield iterator


def lazy_leaves(iterator: object) -> list[LazyIterator]:
    """The iterators from which its items come, if all are lazy."""
    leaves = list(_leaves(iterator))
    return leaves if all(type(leaf) is LazyIterator for leaf in leaves) else []


def remaining(iterator: object, symbolic: bool = False) -> int:
    """How many items are left, or zero if it is not an iterator of a known kind."""
    leaves = list(_leaves(iterator))
    if len({*map(id, leaves)}) < len(leaves):
        return 0
    if lazy_leaves(iterator):
        counts = [count for leaf in leaves if (count := leaf.left()) is not None]
        return int(min(map(hint, counts))) if not symbolic else min(counts)
    is_known = all(type(leaf) in (_OF_RANGE, *_OF_SEQUENCE) for leaf in leaves)
    return min(map(operator.length_hint, leaves), default=0) if is_known else 0


def leap(iterator: Iterator[object], count: int) -> None:
    for leaf in (leaves := lazy_leaves(iterator)):
        leaf.leap(count)
    if not leaves:
        deque(islice(iterator, count), maxlen=0)


def sequences_of(iterator: object) -> list[Any]:
    """The lists and tuples from which its items come."""
    return [leaf.__reduce__()[1][0] for leaf in _leaves(iterator) if type(leaf) in _OF_SEQUENCE]


def are_pieces(graph: Graph, items: Sequence[object] | LazySequence) -> bool:
    """Whether these are neighbouring results of one `unbind` or `split`, of which only the last may
    have another shape."""
    if isinstance(items, LazySequence):
        return True
    if type(items) not in (list, tuple) or len(items) < 2:
        return False
    names = [name_of(x) if type(x) is FakeTensor and has_name(x) else None for x in items]
    splits = (node for node in reversed(graph.nodes) if stem(node["op"]) in SPLITS)
    results: list[str | None] = next(
        (node["results"] for node in splits if names[0] in node["results"]), []
    )
    for order in (names, names[::-1]):
        start = results.index(order[0]) if order[0] in results else 0
        if order == results[start : start + len(order)]:
            shapes = [graph.values[str(name)]["shape"] for name in order[:-1]]
            has_own_attribute = len({len(vars(item)) for item in items}) > 1
            return shapes.count(shapes[0]) == len(shapes) and not has_own_attribute
    return False
