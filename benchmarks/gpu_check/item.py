"""What an item of the check is, what it is given, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    TIMED_OUT = "timed out"
    #: A tool or a peer that it needs is missing. That is not a fault of ssmc.
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    #: One line.
    finding: str = ""
    #: Whatever it measured, as JSON.
    figures: Mapping[str, Any] = field(default_factory=dict)


def judged(holds: bool, finding: str, figures: Mapping[str, Any] | None = None) -> Outcome:
    return Outcome(Verdict.PASSED if holds else Verdict.FAILED, finding, figures or {})


@dataclass(frozen=True)
class Context:
    #: Whether to use sizes that the mock GPU can run.
    small: bool
    #: Shared by the items of one run.
    folder: Path
    #: Those of the items that this one needs, by name.
    earlier: Mapping[str, Outcome]
    #: Returns once all other work on the GPU is paused, which it stays until this item ends.
    take_gpu: Callable[[], None]


@dataclass(frozen=True)
class Item:
    name: str
    #: Called in a process of its own, so it must be picklable.
    work: Callable[[Context], Outcome]
    #: Its time limit. Time for which it is paused does not count.
    seconds: float
    #: The items that must have ended first, however they did. They run whenever this one does.
    needs: tuple[str, ...] = ()
    uses_gpu: bool = True
    #: If it is a peer's, its failure or time-out is reported as "not run".
    is_peer: bool = False
