"""What a model's Python does besides tensor ops. A graph would repeat none of it."""

import pickle
import random
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from ssmc.errors import Error, Source, is_user_frame, refusal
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
        self._snapshots = snapshots = (arguments, state)
        own = [generator for snapshot in snapshots for generator in snapshot.generators]
        generators = map(_accessors, (random, np.random, torch.default_generator, *own))
        self._generators = [(read, write, read()) for read, write in generators]
        self.buffers = state.buffers
        self._old_buffers = [buffer.read() for buffer in state.buffers]

    def rebound_buffers(self) -> dict[int, tuple[torch.Tensor, torch.Tensor]]:
        """The old and new tensor of each `self.buffer = tensor`, by its index in `buffers`."""
        return {
            index: (old, new)
            for index, old in enumerate(self._old_buffers)
            if old is not None
            and (new := self.buffers[index].read()) is not None
            and new is not old
        }

    def _changed_path(self) -> str | None:
        allowed = {self.buffers[index].path for index in self.rebound_buffers()}
        places = (place for snapshot in self._snapshots for place in snapshot.places)
        return next((p for place in places for p in place.changes() if p not in allowed), None)

    def _drew(self) -> bool:
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            return any(
                _fingerprint(read()) != _fingerprint(old) for read, _, old in self._generators
            )

    def happened(self) -> bool:
        return self._changed_path() is not None or self._drew()

    def error(self, source: Source | None) -> Error:
        if (path := self._changed_path()) is not None:
            return refusal(
                f"the model changes '{path}', a Python value that compiled calls would not change",
                "keep changing state in a registered buffer, or return the new value and assign it "
                "outside the compiled model",
                source,
            )
        return refusal(
            "the model uses or seeds a random generator on the host, so every compiled call would "
            "repeat one draw",
            "draw with torch.rand and its kin, or outside the compiled model",
            source,
        )

    def undo(self) -> None:
        for snapshot in self._snapshots:
            snapshot.restore()
        if self._drew():
            for _, write, old in self._generators:
                write(old)


def first_line_where(happened: Callable[[], bool], run: Callable[[], object]) -> Source | None:
    """Runs the model once more, line by line. This is slow, and only ever serves an error."""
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
