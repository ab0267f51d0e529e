"""Notes the numbers on which the model's Python may branch.

Two runs on inputs of neighbouring lengths show which of them follow the length, and so at which
other length a comparison would come out differently.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import Any

#: At most this many pairs of operands are kept for one instruction.
_MAX_PAIRS = 64
_DIVISIONS = ("%", "//", "%=", "//=", "divmod")
_COMPARISONS = ("<", "<=", "==", "!=", ">", ">=", "min", "max")


class Comparisons:
    def __init__(self) -> None:
        #: The operands of each run of an instruction, keyed by it and by whether it divides.
        self._pairs: dict[tuple[Hashable, bool], list[tuple[float, float]]] = defaultdict(list)

    def note(self, instruction: Hashable, operator: str, a: Any, b: Any) -> None:
        is_numeric = type(a) in (int, float) and type(b) in (int, float)
        if is_numeric and operator in (*_DIVISIONS, *_COMPARISONS):
            pairs = self._pairs[instruction, operator in _DIVISIONS]
            if len(pairs) < _MAX_PAIRS:
                pairs.append((a, b))

    def note_search(self, instruction: Hashable, key: object, container: Any) -> None:
        """A test of membership, or a look-up, compares the key with what the container holds."""
        if type(key) is int and type(container) in (range, tuple, list, set, frozenset, dict):
            for item in islice(container, _MAX_PAIRS):
                self.note(instruction, "==", key, item)

    def turning_points(self, longer: "Comparisons") -> Iterator[tuple[Hashable, int]]:
        """`longer` is from an input with one more step. Yields each instruction with a number of
        further steps at which its outcome may change."""
        for site, pairs in self._pairs.items():
            for (a, b), (next_a, next_b) in zip(pairs, longer._pairs.get(site, ()), strict=False):
                slope = (next_a - a) - (next_b - b)
                if slope and (b or not site[1]):
                    steps = ((-a % b or b) if site[1] else b - a) / slope
                    if 0 <= steps < math.inf:
                        yield from ((site, math.floor(steps) + more) for more in (0, 1))
