"""Learns which sizes of a call change, and keeps the recordings that serve many sizes.

A run with symbolic sizes is slow, so it is made only for the third size that a kind of call has.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from ssmc.execution.guards import Attempt, CallKey, Guards
from ssmc.recording.core.sizes import Geometry, Position, Varying, size_at
from ssmc.recording.recorder import Sizing
from ssmc.recording.results.recording import Recording

#: Training often has just two sizes, since only its last batch is smaller.
_SIZES_BEFORE = 3
#: How many more symbolic runs a kind of call gets than these have saved recordings.
_CREDIT = 4
#: Without credit, it gets one after this many plain runs, since the calls may be others by now.
_PLAIN_RUNS_FOR_CREDIT = 4
#: A smaller size may have been fixed only because its loop was too short for the induction.
LONG_ENOUGH = 16
_MAX_KINDS = _MAX_SIZES = 64
#: A loop over time has one for each short length, and may have that for each side of a branch.
_MAX_RECORDINGS = 48


@dataclass
class _Kind:
    seen: deque[Geometry] = field(default_factory=lambda: deque(maxlen=_MAX_SIZES))
    #: The sizes of each plain recording in which changing numbers made shapes, and those numbers.
    with_numbers: deque[tuple[Geometry, list[int]]] = field(
        default_factory=lambda: deque(maxlen=_MAX_SIZES)
    )
    #: The sizes that have had a symbol.
    symbolic: set[Position] = field(default_factory=set)
    #: The sizes whose values the model has needed, each with those values.
    pinned: dict[Position, set[int]] = field(default_factory=lambda: defaultdict(set))
    #: The guards of each symbolic recording, at its own sizes. The latest to serve is first.
    recordings: deque[Guards] = field(default_factory=lambda: deque(maxlen=_MAX_RECORDINGS))
    credit: float = _CREDIT
    has_failed: bool = False


def without_sizes(key: CallKey, attempt: Attempt) -> CallKey:
    """The key of a *kind*: calls that differ only in their sizes, and in what `Guards` check."""
    count = len(attempt.tensors)
    ranks = ((len(each[0]), *each[2:]) for each in key.tensors[:count])
    return key._replace(tensors=(*ranks, *key.tensors[count:]))


def geometry_of(key: CallKey, attempt: Attempt) -> Geometry:
    return [each[:2] for each in key.tensors[: len(attempt.tensors)]]


class ChangingSizes:
    def __init__(self) -> None:
        self._kinds: OrderedDict[Hashable, _Kind] = OrderedDict()

    def _kind(self, key: CallKey, attempt: Attempt) -> _Kind:
        name = without_sizes(key, attempt)
        self._kinds[name] = kind = self._kinds.pop(name, None) or _Kind()
        if len(self._kinds) > _MAX_KINDS:
            self._kinds.popitem(last=False)
        return kind

    def find(self, key: CallKey, attempt: Attempt) -> Guards | None:
        """Notes the call's sizes. Returns guards that hold, if a recording serves those."""
        kind, geometry = self._kind(key, attempt), geometry_of(key, attempt)
        if geometry not in kind.seen:
            kind.seen.append(geometry)
        for guards in kind.recordings:
            if own := guards.resized(geometry, attempt):
                kind.credit += 1
                kind.recordings.remove(guards)
                kind.recordings.appendleft(guards)
                return own
        return None

    def sizing(self, key: CallKey, attempt: Attempt, recording: Recording) -> Sizing | None:
        """The symbols for a run after this plain one, if any sizes are worth that now."""
        kind, now = self._kind(key, attempt), geometry_of(key, attempt)
        overlap = len(key.tensors) > len(attempt.tensors)
        if overlap or recording.unguarded or recording.collectives or recording.discovered:
            return None
        if kind.credit < 1:
            kind.credit += 0 if kind.has_failed else 1 / _PLAIN_RUNS_FOR_CREDIT
            return None
        formulas = recording.numbers.formulas
        numbers = [formulas.values[index] for index in sorted(formulas.in_shapes)]
        if numbers and (now, numbers) not in kind.with_numbers:
            kind.with_numbers.append((now, numbers))
        changed = kind.symbolic | _changes(now, list(kind.seen))
        # A size that is 0 or 1 stays fixed too, so others must have changed while it was the same.
        fixed = {p for p in changed if p[1] == 0 and size_at(now, p) < 2}
        fixed |= {p for p, values in kind.pinned.items() if _stays_fixed(size_at(now, p), values)}

        def count_alike(seen: Iterable[Geometry]) -> int:
            return sum(all(size_at(g, p) == size_at(now, p) for p in fixed) for g in seen)

        # A failure may have come from the numbers. Each had no symbol yet at its first value.
        of_numbers = not kind.has_failed
        count = 1 + count_alike(g for g, _ in kind.with_numbers) if numbers and of_numbers else 0
        if max(count, count_alike(kind.seen)) < _SIZES_BEFORE:
            return None
        varying = {p: Varying(f"{('size', 'stride')[p[1]]}{p[0]}_{p[2]}") for p in changed}
        return Sizing(varying, of_numbers=of_numbers)

    def keep(self, key: CallKey, attempt: Attempt, guards: Guards) -> None:
        """Takes the guards of a symbolic recording that serves this call."""
        kind, now, sized = (
            self._kind(key, attempt),
            geometry_of(key, attempt),
            guards.recording.sized,
        )
        assert sized
        kind.recordings.appendleft(guards)
        kind.symbolic.update(position for position, _ in sized.expressions.symbols.values())
        for position in sized.pinned:
            kind.pinned[position].add(size_at(now, position))
        kind.credit -= 1

    def give_up(self, key: CallKey, attempt: Attempt) -> None:
        """One failure may be that of its sizes alone, as with a slice that is empty at them."""
        kind = self._kind(key, attempt)
        kind.credit, kind.has_failed = 0 if kind.has_failed else 1, True


def _stays_fixed(size: int, pinned: set[int]) -> bool:
    """A single value may have been needed only because it equals another size."""
    return sum(value >= LONG_ENOUGH or size < LONG_ENOUGH for value in pinned) > 1


def _changes(now: Geometry, seen: list[Geometry]) -> set[Position]:
    others = (g for g in seen if g != now)
    return {p for g in others for p in _positions(now, g) if size_at(g, p) != size_at(now, p)}


def _positions(a: Geometry, b: Geometry) -> Iterator[Position]:
    """Those of the tensors that differ."""
    for index, (ours, theirs) in enumerate(zip(a, b, strict=True)):
        if ours != theirs:
            yield from ((index, part, axis) for part in (0, 1) for axis in range(len(ours[0])))
