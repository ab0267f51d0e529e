"""Answers the questions about a tensor that its stand-in would get wrong.

A stand-in starts its own storage, is no view and is no inference tensor. If the model asks, it gets
the real tensor's answer, which later calls must then give too.
"""

import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from ssmc.recording.core import unsupported
from ssmc.recording.core.current import current_tracer
from ssmc.recording.core.inputs import Input
from ssmc.recording.core.trace import Trace
from ssmc.support.errors import is_user_frame
from ssmc.support.modes import on_real_tensors

Query = Callable[[Tensor], object]
_ATTRIBUTES = vars(torch._C.TensorBase)
#: The modules that pass a question on from the code that has asked it.
_FORWARDING = (
    __name__,
    "ssmc.recording.tracing.tracer",
    "ssmc.support.recording_flag",
    "torch.utils._device",
    "torch.overrides",
    "torch._tensor",
)


def _is_asked_by_model() -> bool:
    """Whether the model asks. PyTorch and the recorder want the fake tensor's own answer."""
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).startswith(_FORWARDING):
        frame = frame.f_back
    return frame is not None and is_user_frame(frame)


def is_inference_mode_enabled(original: Callable[[], bool]) -> bool:
    return original() or (current_tracer().trace.in_inference_mode and _is_asked_by_model())


def _has_no_grad(tensor: Tensor) -> bool:
    return tensor.grad is None


class TensorQueries:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        #: What each input has answered.
        self.answers: dict[tuple[Input, Query], object] = {}

    def handlers(self) -> dict[object, Callable[..., Any]]:
        """For the function mode."""
        answers: dict[Query, Query] = {
            _ATTRIBUTES["_base"].__get__: self._base,
            Tensor._is_view: self._is_view,
            Tensor.is_inference: self._is_inference,
            Tensor.storage_offset: self._storage_offset,
            Tensor.is_shared: partial(self._of_memory, Tensor.is_shared),
            Tensor.is_pinned: partial(self._of_memory, Tensor.is_pinned),
        }
        return {
            _ATTRIBUTES["grad"].__get__: self._grad,
            **{query: partial(self._answer, query, own) for query, own in answers.items()},
        }

    def _answer(self, query: Query, own: Query, tensor: Tensor) -> object:
        return (own if _is_asked_by_model() else query)(tensor)

    def _ask(self, entry: Input, query: Query) -> Any:
        with on_real_tensors():
            return self.answers.setdefault((entry, query), query(entry.real))

    def _owner(self, fake: Tensor) -> Input | None:
        """The input that a tensor is, or else one whose memory it lies in."""
        inputs = self._trace.inputs
        return inputs.find(fake) or next(iter(inputs.sharing_memory_with(fake)), None)

    def _grad(self, fake: Tensor) -> None:
        """Some models keep pending updates of a buffer there. There must be none."""
        entry = self._trace.inputs.find(fake)
        if not entry or fake.requires_grad or not self._ask(entry, _has_no_grad):
            raise unsupported.inner_autograd(".grad")

    def _is_view(self, fake: Tensor) -> object:
        entry = self._trace.inputs.find(fake)
        return self._ask(entry, Tensor._is_view) if entry else fake._is_view()

    def _base(self, fake: Tensor) -> Tensor | None:
        inputs, base = self._trace.inputs, fake._base
        # Inputs that overlap are views of one stand-in, which is no input itself.
        family = (e for e in inputs.used if base is not None and e.fake._base is base)
        entry = inputs.find(fake) or inputs.find(base) or next(family, None)
        if not entry:
            return base
        if not self._ask(entry, Tensor._is_view):
            return None if fake is entry.fake else entry.real
        # The base is none of the call's tensors, so no later call could be given its own.
        self._trace.observer.findings.cannot_guard("takes the _base of a view", repeats=True)
        return entry.real._base

    def _is_inference(self, fake: Tensor) -> object:
        if entry := self._owner(fake):
            return self._ask(entry, Tensor.is_inference)
        return self._trace.in_inference_mode or fake.is_inference()

    def _storage_offset(self, fake: Tensor) -> int:
        offset = int(fake.storage_offset())
        if entry := self._owner(fake):
            start = self._ask(entry, Tensor.storage_offset) * entry.real.element_size()
            offset += (start - entry.region.start) // fake.element_size()
        return offset

    def _of_memory(self, query: Query, fake: Tensor) -> object:
        entry = self._owner(fake)
        return self._ask(entry, query) if entry else query(fake)
