"""What a model's Python does besides tensor ops: changes to objects, and draws on the host."""

import pickle
import random
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np
import torch

from ssmc.errors import Error, Source, is_user_frame, refusal
from ssmc.places import Place
from ssmc.recording.reads import on_real_tensors
from ssmc.snapshot import Snapshot

_Accessors = tuple[Callable[[], Any], Callable[[Any], object]]


def _accessors(generator: Any) -> _Accessors:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return lambda: bits.state, lambda state: setattr(bits, "state", state)
    if hasattr(generator, "getstate"):
        return generator.getstate, generator.setstate
    return generator.get_state, generator.set_state


def _fingerprint(state: object) -> bytes:
    return state.numpy().tobytes() if isinstance(state, torch.Tensor) else pickle.dumps(state)


class Effects:
    """Watches the objects that a call reaches, and the host's random generators."""

    def __init__(self, arguments: Snapshot, state: Snapshot) -> None:
        self.snapshots = (arguments, state)
        own = [generator for snapshot in self.snapshots for generator in snapshot.generators]
        generators = map(_accessors, (random, np.random, torch.default_generator, *own))
        self._generators = [(read, write, read()) for read, write in generators]

    def changed_places(self) -> Iterator[tuple[int, int, Place]]:
        """Each with the number of its snapshot, and its own number there."""
        for which, snapshot in enumerate(self.snapshots):
            for index, place in enumerate(snapshot.places):
                if place.changes():
                    yield which, index, place

    def drew(self) -> bool:
        with on_real_tensors():
            return any(
                _fingerprint(read()) != _fingerprint(old) for read, _, old in self._generators
            )

    def undo(self) -> None:
        for snapshot in self.snapshots:
            snapshot.restore()
        if self.drew():
            for _, write, old in self._generators:
                write(old)


def host_draw(source: Source | None) -> Error:
    return refusal(
        "the model uses or seeds a random generator on the host, so every compiled call would "
        "repeat one draw",
        "draw with torch.rand and its kin, or outside the compiled model",
        source,
    )


def first_line_where(happened: Callable[[], bool], run: Callable[[], object]) -> Source | None:
    """Runs the model once more, line by line. This is slow, and only ever serves a message."""
    running: Source | None = None
    found: Source | None = None

    def step(frame: FrameType, event: str, _: object) -> Any:
        nonlocal running, found
        if found or not is_user_frame(frame):
            return None
        if running and happened():
            found = running
        caller = frame.f_back
        while event == "return" and caller and not is_user_frame(caller):
            caller = caller.f_back
        place = caller if event == "return" and caller else frame
        running = Source(place.f_code.co_filename, place.f_lineno)
        return step

    previous = sys.gettrace()
    sys.settrace(step)
    try:
        run()
    finally:
        sys.settrace(previous)
    return found
