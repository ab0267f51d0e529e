"""Warns, once, about a model that keeps being recorded again, and names the cause."""

import warnings
from collections import Counter
from collections.abc import Hashable

from ssmc.recording.graph import source_in
from ssmc.recording.results.recording import Recording
from ssmc.support.errors import RecordingWarning, Source, current_source

#: The warning comes after this many recordings with the same cause.
WARN_AFTER = 8


def _signature(recording: Recording) -> list[object]:
    graph = recording.graph
    return [graph["values"][e["value"]] for e in graph["inputs"] if e["kind"] == "input"]


class RecompileLog:
    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()
        self._warned = False

    def note(self, new: Recording, old: Recording | None, known_reads: int) -> None:
        """`old` ran last, and got as far as `known_reads` host reads before a guard failed."""
        if self._warned or old is None:
            return
        source, cause, advice = _cause(new, old, known_reads)
        self._counts[source, cause] += 1
        if self._counts[source, cause] >= WARN_AFTER:
            self._warned = True
            source = source or current_source() or Source("<unknown>", 0)
            message = f"ssmc keeps recording this model anew, because {cause}; {advice}"
            warnings.warn_explicit(message, RecordingWarning, source.file, source.line)


def _cause(new: Recording, old: Recording, known_reads: int) -> tuple[Source | None, str, str]:
    """Returns the line at fault, if one is known, what it does, and advice."""
    if new.unguarded:
        advice = "do that outside the model, and pass the value as a tensor"
        return new.unguarded.source, f"it {new.unguarded.what}", advice
    if known_reads:
        cause = "this line reads a changing value on the host"
        advice = "keep it in a tensor, as torch.where and tensor indices do"
        return old.guard_of_each_read()[known_reads - 1].source, cause, advice
    if _signature(new) != _signature(old):
        advice = "padding them to a few sizes would save the recordings"
        return current_source(), "this call's shapes keep changing", advice
    if old.edits and new.edits:
        cause = f"this line changes '{new.edits[0].path}' on every call"
        return new.edits[0].source, cause, "keep changing state in a tensor"
    pairs = zip(new.graph["nodes"], old.graph["nodes"], strict=False)
    if differing := next((a for a, b in pairs if a != b), None):
        cause = "this line uses a Python value that keeps changing"
        return source_in(differing) or current_source(), cause, "pass it as a tensor"
    cause = "an argument or attribute of this call keeps changing"
    return current_source(), cause, "keep counters and logs outside the model"
