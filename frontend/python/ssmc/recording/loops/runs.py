"""Finds the stretches of a listing in which the same kinds of node repeat."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ssmc.recording.loops.listing import Gap, Listing

#: Shorter loops stay unrolled, where their steps can be fused with each other.
MIN_STEPS = 8


@dataclass(frozen=True)
class Run:
    """`count` recorded steps of `period` nodes each, and the steps that were skipped among them."""

    start: int
    period: int
    count: int
    gap: Gap | None = None

    @property
    def stop(self) -> int:
        return self.at(self.count)

    @property
    def steps(self) -> int:
        return self.count + (self.gap.steps if self.gap else 0)

    @property
    def is_long(self) -> bool:
        return bool(self.gap) or self.count >= MIN_STEPS

    def at(self, step: int) -> int:
        """The position of a recorded step's first node."""
        return self.start + step * self.period

    def step_at(self, position: int) -> int:
        return (position - self.start) // self.period

    def index(self, step: int) -> int:
        """How many steps come before a recorded one, counting those that were skipped."""
        return step + (self.gap.steps if self.gap and self.at(step) >= self.gap.position else 0)

    def part(self, first: int, stop: int) -> "Run":
        is_inside = self.gap and self.at(first) < self.gap.position < self.at(stop)
        gap = self.gap if is_inside else None
        return replace(self, start=self.at(first), count=stop - first, gap=gap)


def _stretch(kinds: Sequence[int], at: int, period: int, low: int, high: int) -> tuple[int, int]:
    """The bounds of the longest stretch around `at` that repeats with this period."""
    start, stop = at, at + period
    while stop < high and kinds[stop] == kinds[stop - period]:
        stop += 1
    while start > low and kinds[start - 1] == kinds[start - 1 + period]:
        start -= 1
    return start, stop


def _aligned(listing: Listing, start: int, stop: int, period: int) -> Run:
    """If the first or last step differs, the stretch begins or ends within a step. Steps are taken
    to meet where the fewest values cross, or else to begin with the earlier line."""

    def cost(first: int) -> tuple[int, int]:
        edge = first + 4 * period
        read = (name for names in listing.operands[edge : edge + period] for name in names)
        crossing = {name for name in read if edge - period <= listing.position(name) < edge}
        return len(crossing), listing.nodes[first].get("source", {}).get("line", 0)

    count, rest = divmod(stop - start, period)
    return Run(min(start + rest, start, key=cost), period, count)


def _between(listing: Listing, low: int, high: int, longest: float = math.inf) -> Iterator[Run]:
    return of_kinds(listing, listing.kinds, range(low, high), longest)


def of_kinds(
    listing: Listing, kinds: Sequence[int], positions: range, longest: float = math.inf
) -> Iterator[Run]:
    """The runs in which `kinds`, a number for each node, repeats."""
    low, high, following, latest = positions.start, positions.stop, {}, dict[int, int]()
    for position in range(low, high):
        if kinds[position] in latest:
            following[latest[kinds[position]]] = position
        latest[kinds[position]] = position
    #: For each period, the position up to which it is known not to repeat often enough.
    ruled_out: dict[int, int] = {}
    for position in range(low, high):
        period = following.get(position, position) - position
        if position < low or not 0 < period <= longest or position < ruled_out.get(period, 0):
            continue
        start, stop = _stretch(kinds, position, period, low, high)
        ruled_out[period] = stop - period
        if stop - start >= MIN_STEPS * period:
            run = _aligned(listing, start, stop, period)
            low = run.stop
            yield run


def within(listing: Listing, run: Run) -> Iterator[Run]:
    """The runs inside the steps of a run."""
    if run.period >= MIN_STEPS and not run.gap:
        yield from _between(listing, run.start, run.stop, run.period // MIN_STEPS)


def find(listing: Listing) -> Iterator[Run]:
    """In order. A gap fixes the period of its run, and where the steps meet."""
    kinds, low = listing.kinds, 0
    limits = [*(gap.position - gap.period for gap in listing.gaps), len(kinds)]
    for gap, high in zip(listing.gaps, limits[1:], strict=True):
        start, stop = _stretch(kinds, gap.position - gap.period, gap.period, low, high)
        before, after = (gap.position - start) // gap.period, (stop - gap.position) // gap.period
        run = Run(gap.position - before * gap.period, gap.period, before + after, gap)
        yield from _between(listing, low, run.start)
        yield run
        low = run.stop
    yield from _between(listing, low, len(kinds))
