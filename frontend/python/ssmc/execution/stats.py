"""What a compiled module has recorded and compiled, and the warning if it keeps doing so."""

import warnings
from collections import Counter, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ssmc.execution.causes import Cause
from ssmc.support.errors import RecordingWarning, Source, current_source

#: The warning comes after this many recordings with the same cause.
WARN_AFTER = 8
MAX_EVENTS = 1000

Kind = Literal["recorded", "loaded", "resized", "compiled"]


@dataclass(frozen=True)
class Event:
    kind: Kind
    seconds: float
    cause: str
    file: str
    line: int
    #: Such as how many kernels were compiled, or why a recording was not kept on disk.
    note: str = ""

    def __str__(self) -> str:
        note = f" ({self.note})" if self.note else ""
        return f"{self.kind:>8} {self.seconds:6.2f} s  {self.file}:{self.line}: {self.cause}{note}"


@dataclass(frozen=True)
class Stats:
    #: How often the model was recorded.
    recordings: int
    #: How often a recording came from disk instead, or from one with symbolic sizes.
    loads: int
    resizes: int
    #: How many plans were made.
    compilations: int
    #: The time that all those took.
    seconds: float
    #: The latest `MAX_EVENTS` of them, oldest first.
    events: Sequence[Event] = field(repr=False)

    def __str__(self) -> str:
        counts = f"{self.recordings} recorded, {self.loads} loaded, {self.resizes} resized, "
        counts += f"{self.compilations} compiled"
        return "\n".join([f"{counts}, in {self.seconds:.2f} s", *map(str, self.events)])


class Log:
    def __init__(self) -> None:
        self._events: deque[Event] = deque(maxlen=MAX_EVENTS)
        self._counts: Counter[Kind] = Counter()
        self._seconds = 0.0
        self._habits: Counter[Hashable] = Counter()
        self._has_warned = False
        #: The lines that have each caused `WARN_AFTER` recordings.
        self.costly_lines: frozenset[Source] = frozenset()

    def stats(self) -> Stats:
        counts = self._counts
        totals = counts["recorded"], counts["loaded"], counts["resized"], counts["compiled"]
        return Stats(*totals, self._seconds, tuple(self._events))

    def note(self, kind: Kind, seconds: float, cause: Cause, note: str = "") -> None:
        source = cause.source or current_source() or Source("<unknown>", 0)
        self._events.append(Event(kind, seconds, cause.detail, source.file, source.line, note))
        self._counts[kind] += 1
        self._seconds += seconds
        if kind == "resized":  # This line's recordings are paying off.
            del self._habits[source, cause.habit]
        if kind != "recorded" or not cause.habit or self._counts[kind] == 1:
            return
        self._habits[source, cause.habit] += 1
        if self._habits[source, cause.habit] < WARN_AFTER:
            return
        self.costly_lines |= {source}
        if not self._has_warned:
            self._has_warned = True
            text = f"ssmc keeps recording this model anew, because {cause.habit}; {cause.advice}"
            warnings.warn_explicit(text, RecordingWarning, source.file, source.line)
