"""What the runs of one recording learn about the draws that can be repeated.

Each run tries for as much as it may. One that fails gives something up, and the next starts afresh.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from types import CodeType

from ssmc.support.errors import Error

#: After this many runs that have each learnt one thing, the rest is given up at once.
MAX_LESSONS = 8


class RunAgain(Error):
    """The run cannot go on as it has started. `Lessons` says how the next is to differ."""


@dataclass
class Lessons:
    #: Whether draws become steps at all. If not, the recording serves one call.
    repeats_draws: bool
    #: The functions that are to be one step each, and those that have failed as one.
    whole: set[CodeType] = field(default_factory=set)
    not_whole: set[CodeType] = field(default_factory=set)
    #: The instructions that test a draw, and need a recording for each outcome.
    ungated: set[Hashable] = field(default_factory=set)
    #: Those whose outcomes both do work, and are both to be recorded unless they are `ungated`.
    two_sided: set[Hashable] = field(default_factory=set)
    #: How many runs have ended to learn one of these.
    count: int = 0

    def may_learn(self) -> bool:
        return self.count < MAX_LESSONS
