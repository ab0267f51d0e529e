"""Tracks the host's random generators that a call uses, so that another run can draw the same."""

import ctypes
import pickle
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)


def _accessors(generator: Any) -> tuple[Callable[[], Any], Callable[[Any], object]]:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return lambda: bits.state, lambda state: setattr(bits, "state", state)
    if isinstance(generator, random.Random):
        return generator.getstate, generator.setstate
    return generator.get_state, generator.set_state


def _fingerprint(state: object) -> bytes:
    if not isinstance(state, torch.Tensor):
        return pickle.dumps(state)
    return ctypes.string_at(state.data_ptr(), state.numel())


@dataclass
class _Used:
    first: object
    #: The fingerprint of the state in which this thread last left the generator.
    latest: bytes
    is_shared: bool = False
    #: Where eager functions have left it, if they have drawn from it.
    after_eager: object = None


class Generators:
    def __init__(self) -> None:
        self._used: dict[Any, _Used] = {}

    def has(self, generator: Any) -> bool:
        return generator in self._used

    def before_use(self, generator: Any) -> None:
        state = _accessors(generator)[0]()
        used = self._used.setdefault(generator, _Used(state, _fingerprint(state)))
        used.is_shared |= _fingerprint(state) != used.latest

    def after_use(self, generator: Any) -> None:
        self._used[generator].latest = _fingerprint(_accessors(generator)[0]())

    @contextmanager
    def using(self, generators: Iterable[Any]) -> Iterator[Callable[[Any], None]]:
        """For code that may draw from these. It can name more through the function that it gets."""
        used: set[Any] = set()

        def also(generator: Any) -> None:
            if generator not in used:
                used.add(generator)
                self.before_use(generator)

        for generator in generators:
            also(generator)
        try:
            yield also
        finally:
            for generator in used:
                self.after_use(generator)

    @contextmanager
    def lent_to_eager(self) -> Iterator[None]:
        """Surrounds eager functions, which do not run again. A rewind still repeats the model's own
        draws, and later functions go on from where these stopped."""
        for generator, used in self._used.items():
            self.before_use(generator)
            if used.after_eager is not None and not used.is_shared:
                _accessors(generator)[1](used.after_eager)
                self.after_use(generator)
        try:
            yield
        finally:
            for generator, used in self._used.items():
                if _fingerprint(state := _accessors(generator)[0]()) != used.latest:
                    used.after_eager = state
                    self.after_use(generator)

    @property
    def can_rewind(self) -> bool:
        return not any(used.is_shared for used in self._used.values())

    def rewind(self) -> None:
        """Restores each generator, unless another thread uses it too and would repeat its draws."""
        for generator, used in self._used.items():
            self.before_use(generator)
            if not used.is_shared:
                _accessors(generator)[1](used.first)
                self.after_use(generator)


def defaults_of_torch() -> list[torch.Generator]:
    return [torch.default_generator, *torch.cuda.default_generators]
