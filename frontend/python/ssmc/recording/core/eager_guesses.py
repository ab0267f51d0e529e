"""Guesses what an eager function will return, from its earlier calls.

Each call checks the guess, so a wrong one costs only a second recording. Without one, the model
has to be compiled up to the call just to find out.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ssmc.recording.core.eager_calls import Returned
from ssmc.recording.core.sizes import hint

_MAX_SEEN = 8
#: A size may be multiplied or divided by up to this, as by the stride of a convolution.
_MAX_FACTOR = 8

_Shapes = Sequence[Sequence[Any]]
#: Gives one size of a result from the shapes of the arguments.
_Rule = Callable[[_Shapes], Any]


@dataclass(frozen=True)
class Seen:
    shapes: _Shapes
    returned: Returned
    #: The positions of the call's parameters among the tensors that its function reaches.
    parameters: Sequence[int] | None


class Guesses:
    """A key stands for calls that differ only in the sizes of their arguments."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, deque[Seen]] = defaultdict(lambda: deque(maxlen=_MAX_SEEN))

    def note(self, key: Hashable, seen: Seen) -> None:
        others = [each for each in self._seen[key] if each.shapes != seen.shapes]
        self._seen[key].clear()
        self._seen[key].extend([*others, seen])

    def guess(self, key: Hashable, shapes: _Shapes) -> Seen | None:
        """Its sizes are symbolic if they follow from those of `shapes`."""
        if not (every := self._seen.get(key)):
            return None
        plain = [tuple(map(hint, shape)) for shape in shapes]
        same = next((each for each in every if each.shapes == plain), None)
        like = same or every[-1]
        alike = [each for each in every if each.returned.form() == like.returned.form()]
        tensors = []
        for index, tensor in enumerate(like.returned.tensors):
            sizes = []
            for axis, size in enumerate(tensor.shape):
                found = [each.returned.tensors[index].shape[axis] for each in alike]
                rule = next(_rules([each.shapes for each in alike], found, axis), None)
                if not (same or (rule and rule(plain) >= 0)):
                    return None
                sizes.append(rule(shapes) if rule else size)
            tensors.append(replace(tensor, shape=tuple(sizes)))
        return replace(like, returned=replace(like.returned, tensors=tuple(tensors)))


def _rules(given: Sequence[_Shapes], found: Sequence[int], axis: int) -> Iterator[_Rule]:
    """Yields the rules that give each size in `found` from its shapes in `given`, the likeliest
    first: an argument's size, a constant, a size with a limit, then
    `(size * times + offset) // step`."""
    places = [(i, a) for i, shape in enumerate(given[0]) for a in range(len(shape))]
    places.sort(key=lambda place: place[1] != axis)
    sizes = {(i, a): [shapes[i][a] for shapes in given] for i, a in places}
    yield from (_scaled(place, 1, 0, 1) for place in places if sizes[place] == found)
    if len(set(found)) == 1:
        yield lambda _: found[0]
    for pick, limit in ((min, max(found)), (max, min(found))):
        fitting = (place for place in places if [pick(x, limit) for x in sizes[place]] == found)
        yield from (_limited(place, pick, limit) for place in fitting)
    for factor in range(1, _MAX_FACTOR + 1):
        for times, step in dict.fromkeys(((factor, 1), (1, factor))):
            for place in places:
                lowest = [y * step - x * times for x, y in zip(sizes[place], found, strict=True)]
                if max(lowest) < min(lowest) + step:
                    yield _scaled(place, times, max(lowest), step)


def _limited(place: tuple[int, int], pick: Callable[[Any, int], Any], limit: int) -> _Rule:
    return lambda shapes: pick(shapes[place[0]][place[1]], limit)


def _scaled(place: tuple[int, int], times: int, offset: int, step: int) -> _Rule:
    return lambda shapes: (shapes[place[0]][place[1]] * times + offset) // step
