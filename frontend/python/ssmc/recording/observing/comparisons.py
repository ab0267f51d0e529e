"""Notes the numbers on which the model's Python may branch.

Two runs on inputs of neighbouring lengths show which of them follow the length, and so at which
other length a comparison would come out differently.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

#: At most this many pairs of operands are kept for one instruction, besides its last pair.
_MAX_PAIRS = 64
_DIVISIONS = ("%", "//", "%=", "//=", "divmod")
_COMPARISONS = ("<", "<=", "==", "!=", ">", ">=", "min", "max")

Site = tuple[Hashable, bool]
Pair = tuple[float, float]


class Turn(NamedTuple):
    instruction: Hashable
    #: After so many further steps, its outcome may change.
    steps: int
    #: Floats may come from any function of the length, so `steps` is only one step of Newton's.
    is_estimate: bool


class Comparisons:
    def __init__(self) -> None:
        #: The operands of each run of an instruction, keyed by it and by whether it divides.
        self._pairs: dict[Site, list[Pair]] = defaultdict(list)
        #: In a loop over time, it is the last run that follows the length.
        self._last: dict[Site, list[Pair]] = {}

    def note(self, instruction: Hashable, operator: str, a: Any, b: Any) -> None:
        if type(a) in (int, float) and operator in (*_DIVISIONS, *_COMPARISONS):
            self._add((instruction, operator in _DIVISIONS), a, (b,))

    def note_search(self, instruction: Hashable, key: object, container: Any) -> None:
        """A test of membership, or a look-up, compares the key with what the container holds."""
        if type(key) is int and type(container) in (range, tuple, list, set, frozenset, dict):
            self._add((instruction, False), key, islice(container, _MAX_PAIRS))

    def _add(self, site: Site, a: float, others: Iterable[Any]) -> None:
        if new := [(a, b) for b in others if type(b) in (int, float)]:
            self._last[site] = new
            if len(pairs := self._pairs[site]) < _MAX_PAIRS:
                pairs += new

    def turning_points(self, longer: "Comparisons") -> Iterator[Turn]:
        """`longer` is from an input with one more step."""
        for site, pairs in self._pairs.items():
            for (a, b), (next_a, next_b) in chain(
                zip(pairs, longer._pairs.get(site, ()), strict=False),
                zip(self._last[site], longer._last.get(site, ()), strict=False),
            ):
                slope, divides = (next_a - a) - (next_b - b), site[1]
                if slope and (b or not divides):
                    steps = ((-a % b or b) if divides else b - a) / slope
                    is_estimate = type(a - b) is float and not divides
                    if 0 <= steps < math.inf:
                        yield from (Turn(site, math.floor(steps) + n, is_estimate) for n in (0, 1))
