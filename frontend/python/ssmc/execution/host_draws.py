"""Runs the host programs of the variants that a call tries, each from the same random state."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from ssmc.execution.autograd.autograd_plan import draw_seed
from ssmc.recording.draws.program import HostProgram, Requirement, default_generators
from ssmc.recording.observing.generators import Generators, defaults_of_torch
from ssmc.support.modes import on_real_tensors


class HostDraws:
    """Those of one call."""

    #: The requirement that the latest program failed, if any.
    failed: Requirement | None = None
    _latest: tuple[HostProgram, list[Any]] | None = None

    def __init__(self, generators: Generators, may_repeat: bool) -> None:
        #: Whether a new recording may have a program. It may not once its own has failed.
        self.may_repeat = may_repeat
        self._generators = generators

    def results(self, program: HostProgram, fill: Callable[[Any], Any]) -> list[Any] | None:
        """Returns None if the program's recording does not hold for these draws."""
        if self._latest and self._latest[0] is program:
            return self._latest[1]
        self.rewind()
        defaults = default_generators()
        used = [defaults[g] if isinstance(g, str) else fill(g) for g in program.generators]
        with self._generators.using(used), on_real_tensors():
            outcome = program.run(fill)
        if isinstance(outcome, list):
            self._latest = program, outcome
            return outcome
        self.failed = outcome
        self.rewind()
        return None

    def lent_to_eager(self) -> AbstractContextManager[None]:
        return self._generators.lent_to_eager()

    def rewind(self) -> None:
        self._latest = None
        self._generators.rewind()

    def seed(self, device: torch.device) -> Tensor:
        """Draws the seed of compiled code, in a way that a rewind can take back."""
        with self._generators.using(filter(self._generators.has, defaults_of_torch())):
            return draw_seed(device)
