"""Handles functions under `functools.lru_cache`, whose cache must never keep a fake tensor."""

import functools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from ssmc.recording.observing.findings import Findings
from ssmc.state.objects import is_value
from ssmc.state.snapshot import Snapshot
from ssmc.support.modes import outside_recording

MEMOISED = type(functools.cache(print))


def _has_fakes(value: object) -> bool:
    if isinstance(value, torch.nn.Module):  # A module is cached by identity, whatever it holds.
        return False
    return any(isinstance(each, FakeTensor) for each in Snapshot({"": value}).objects)


class Memoised:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._holding_fakes: set[Any] = set()

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Fills the function's cache with the real result, for the model's call to find."""
        if function.cache_parameters()["maxsize"] == 0:
            return
        ask = functools.partial(function, *args, **kwargs)
        given = [*args, *kwargs.values()]
        if not any(map(_has_fakes, given)):
            # If this raises, the model's own call will raise too, and the model can catch it there.
            with suppress(Exception), outside_recording():
                if not _has_fakes(ask()):
                    if all(map(self._lasts, given)):
                        key = (tuple(args), tuple(kwargs.items()))
                        self._findings.answer(function, key, ask, function.__name__)
                    elif not str(function.__module__).startswith("ssmc."):
                        self._findings.of_this_process = f"calls the cached {function.__name__}()"
                    return
                function.cache_clear()
        self._holding_fakes.add(function)

    def _lasts(self, value: object) -> bool:
        if isinstance(value, tuple):
            return all(map(self._lasts, value))
        return is_value(value) or isinstance(value, type) or self._findings.outside.knows(value)

    def forget_fakes(self) -> None:
        while self._holding_fakes:
            self._holding_fakes.pop().cache_clear()
