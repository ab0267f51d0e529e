"""Which loops of a run have a number of steps that is a symbolic size.

Such a loop has a gap however short it is, and its last steps have symbolic indices. A run with
plain sizes that is to be compared with that run gives the same loops the same treatment.
"""

from collections.abc import Callable, Collection, Hashable
from typing import Any

from ssmc.recording.core.sizes import is_free
from ssmc.recording.core.skipping import StepsNeeded


class NeedsWholeSequence(StepsNeeded):
    """The model uses what only a real range or tuple has. `origin` is where it made that."""

    def __init__(self, origin: Hashable) -> None:
        super().__init__()
        self.origin = origin


class SizedLoops:
    def __init__(
        self, clock: Callable[[], int], given: Collection[int], barred: Collection[Hashable] | None
    ) -> None:
        """`clock` counts the model's instructions. `given` holds the `claimed` of another run.
        The loops that start at the `barred` places, or with None all, get plain numbers."""
        self._clock, self._given, self._barred = clock, given, barred
        self.claimed: set[int] = set()

    def claims(self, size: Any, origin: Hashable = None) -> bool:
        """Whether the loop that the running instruction prepares, over this size, is one."""
        if self._barred is None or origin in self._barred:
            return False
        if is_claimed := is_free(size) or self._clock() in self._given:
            self.claimed.add(self._clock())
        return is_claimed
