"""Learns which sizes of a call change, and keeps the recordings that serve many sizes.

A run with symbolic sizes is slow, and a model can tell a symbol from an `int`. So it is made only
for the third size that a kind of call has, and is kept only if it runs the very instructions, and
gives the very graph, that the plain run for that size did.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from ssmc.execution.guards import Attempt, CallKey, Guards
from ssmc.execution.recorders import Recorded
from ssmc.recording.core.sizes import Geometry, NeedsPlainSize, Position, size_at
from ssmc.recording.graph import source_in
from ssmc.recording.results.equality import first_difference
from ssmc.recording.results.recording import Recording
from ssmc.recording.results.sized import SizedRecording
from ssmc.state.outside import OutsideReads
from ssmc.support.errors import Source, raised_at

#: Training often has just two sizes, since only its last batch is smaller.
_SIZES_BEFORE = 3
#: How many more symbolic runs a kind of call gets than these have saved recordings.
_CREDIT = 3
_MAX_KINDS = _MAX_SIZES = 64
_MAX_RECORDINGS = 16


@dataclass
class _Kind:
    """The calls that differ only in their tensors' sizes, and in what `Guards` check."""

    seen: deque[Geometry] = field(default_factory=lambda: deque(maxlen=_MAX_SIZES))
    #: The sizes whose values the model needs.
    pinned: set[Position] = field(default_factory=set)
    #: Each with its guards for the sizes that it was made at.
    recordings: deque[tuple[SizedRecording, Guards]] = field(
        default_factory=lambda: deque(maxlen=_MAX_RECORDINGS)
    )
    credit: int = _CREDIT


def _geometry(key: CallKey, attempt: Attempt) -> Geometry:
    return [each[:2] for each in key.tensors[: len(attempt.tensors)]]


class ChangingSizes:
    def __init__(self) -> None:
        self._kinds: OrderedDict[Hashable, _Kind] = OrderedDict()

    def _kind(self, key: CallKey, attempt: Attempt) -> _Kind:
        count = len(attempt.tensors)
        tensors = (
            *((len(each[0]), *each[2:]) for each in key.tensors[:count]),
            *key.tensors[count:],
        )
        name = key._replace(tensors=tensors)
        self._kinds[name] = kind = self._kinds.pop(name, None) or _Kind()
        if len(self._kinds) > _MAX_KINDS:
            self._kinds.popitem(last=False)
        return kind

    def find(self, key: CallKey, attempt: Attempt) -> Guards | None:
        """Notes the call's sizes. Returns guards that hold, if a recording serves those."""
        kind, geometry = self._kind(key, attempt), _geometry(key, attempt)
        if geometry not in kind.seen:
            kind.seen.append(geometry)
        for sized, guards in kind.recordings:
            if guards.hold_apart_from_sizes(attempt) and (recording := sized.at(geometry)):
                signature = attempt.signature_with_outside(recording)
                if (own := Guards(recording, guards.outside_reads, signature)).hold(attempt):
                    kind.credit += 1
                    return own
        return None

    def varying(self, key: CallKey, attempt: Attempt, recording: Recording) -> set[Position]:
        """The sizes that are worth a symbolic run now, after this plain one."""
        kind, now = self._kind(key, attempt), _geometry(key, attempt)
        alike = [g for g in kind.seen if all(size_at(g, p) == size_at(now, p) for p in kind.pinned)]
        overlap = len(key.tensors) > len(attempt.tensors)
        if len(alike) < _SIZES_BEFORE or kind.credit <= 0:
            return set()
        if overlap or recording.unguarded or recording.collectives or recording.discovered:
            return set()
        changed = {p for g in alike for p in _positions(now) if size_at(g, p) != size_at(now, p)}
        # A size of 0 or 1 stays fixed, so the recording would hardly ever serve again.
        return set() if any(size_at(now, p) < 2 for p in changed if p[1] == 0) else changed

    def generalise(
        self,
        key: CallKey,
        attempt: Attempt,
        plain: Recorded,
        record: Callable[[], Recorded],
    ) -> tuple[str, Source | None]:
        """Keeps what `record` gives, if that equals `plain`. Returns a note, and a line."""
        kind, geometry = self._kind(key, attempt), _geometry(key, attempt)
        credit, kind.credit = kind.credit, 0
        try:
            recording, recorder, state = record()
        except NeedsPlainSize as error:
            return f"sizes stay fixed, since the model {error}", raised_at(error)
        except Exception as error:  # The plain run has shown that it comes from a symbol.
            what = f"sizes stay fixed, since this line takes no symbols ({type(error).__name__})"
            return what, raised_at(error)
        found, expected = ([*map(id, r.outside.tensors)] for r in (recorder, plain.recorder))
        if recorder.instructions != plain.recorder.instructions or found != expected:
            return "sizes stay fixed, since the model's Python tells a symbol from an int", None
        if (differing := first_difference(recording, plain.recording)) is not None:
            return "sizes stay fixed, since symbols give another graph", source_in(differing)
        reads, signature = (
            OutsideReads(recorder.outside, state),
            attempt.signature_with_outside(recording),
        )
        kind.recordings.appendleft((recorder.sized, Guards(recording, reads, signature)))
        kind.pinned.update(recorder.sized.pinned)
        kind.credit = credit - 1
        if pinned := [size_at(geometry, position) for position in recorder.sized.pinned]:
            return f"with symbolic sizes, but this line fixes {pinned}", recorder.sized.first_pin
        return "with symbolic sizes", None


def _positions(geometry: Geometry) -> Iterator[Position]:
    for index, (shape, _) in enumerate(geometry):
        yield from ((index, part, axis) for part in (0, 1) for axis in range(len(shape)))
