"""What one run of the model has found of its eager calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from torch import Tensor

from ssmc.recording.core.eager_calls import EagerCalls, MadeCall
from ssmc.recording.core.eager_guesses import Guesses
from ssmc.state.snapshot import Snapshot


class _ResultNeeded(BaseException):
    """Ends the run. The model must not catch this."""


@dataclass
class EagerResults:
    """What a recorder is told. Only a recording that is about to run can have eager calls."""

    #: The calls that earlier attempts of this call have made.
    made: Sequence[MadeCall]
    guesses: Guesses
    #: False once a guess may have made the model raise.
    may_guess: bool = True


@dataclass
class EagerLog:
    results: EagerResults | None
    #: The snapshots of the arguments and the model.
    inner: tuple[Snapshot, Snapshot]
    found: EagerCalls = field(default_factory=EagerCalls)
    #: The tensors that the functions reach without being given them.
    reached: list[Tensor] = field(default_factory=list)
    has_guessed: bool = False

    def stop(self) -> NoReturn:
        """Leaves the graph as it is. Running it makes the calls so far."""
        self.found.is_partial = True
        raise _ResultNeeded

    def run(self, model: Callable[[], object]) -> object:
        try:
            return model()
        except _ResultNeeded:
            return None
