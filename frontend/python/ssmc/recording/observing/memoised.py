"""Functions under `functools.lru_cache`, whose cache must never keep a fake tensor."""

import functools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from ssmc.recording.observing.findings import Findings
from ssmc.state.objects import is_value
from ssmc.state.snapshot import Snapshot
from ssmc.support.modes import beside_the_recording

MEMOISED = type(functools.cache(print))


def _has_fakes(value: object) -> bool:
    if isinstance(value, torch.nn.Module):  # It is a key by its identity, whatever it holds by now.
        return False
    return any(isinstance(each, FakeTensor) for each in Snapshot({"": value}).objects)


class Memoised:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._spoilt: set[Any] = set()

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Fills its cache with the real result, which the model's own call then finds."""
        if function.cache_parameters()["maxsize"] == 0:
            return
        ask = functools.partial(function, *args, **kwargs)
        given = [*args, *kwargs.values()]
        if not any(map(_has_fakes, given)):
            # The model's own call raises whatever this does, where the model can catch it.
            with suppress(Exception), beside_the_recording():
                if not _has_fakes(ask()):
                    if all(map(self._lasts, given)):
                        key = (tuple(args), tuple(kwargs.items()))
                        self._findings.answer(function, key, ask, function.__name__)
                    return
                function.cache_clear()
        self._spoilt.add(function)

    def _lasts(self, value: object) -> bool:
        if isinstance(value, tuple):
            return all(map(self._lasts, value))
        return is_value(value) or isinstance(value, type) or self._findings.outside.knows(value)

    def forget_fakes(self) -> None:
        while self._spoilt:
            self._spoilt.pop().cache_clear()
