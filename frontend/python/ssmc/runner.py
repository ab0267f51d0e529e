"""Finds the variant whose guards a call meets, recording and compiling one if there is none."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from ssmc import compiler, layout
from ssmc.call import Call, Model, model_state, switches
from ssmc.recording.recorder import record
from ssmc.recording.tracer import is_recording
from ssmc.snapshot import Snapshot
from ssmc.variant import Variant

MAX_VARIANTS = 64

# A recording changes the model's objects for a while, and models can share objects.
_RECORDING = threading.RLock()


def architecture(device: torch.device) -> str | None:
    if device.type != "cuda":
        return None
    major, minor = torch.cuda.get_device_capability(device)
    return f"sm_{major}{minor}"


class Runner:
    def __init__(self, model: Model, fuse: bool, emulated_arch: str | None = None) -> None:
        """With `emulated_arch`, CPU tensors are recorded as a GPU's, and given to CUDA code."""
        self.model = model
        self.fuse = fuse
        self.emulated_arch = emulated_arch
        self.variants: OrderedDict[Hashable, Variant] = OrderedDict()
        self._state = model_state(model)

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        call = Call(self.model, args, kwargs)
        if is_recording():  # An enclosing model is being compiled, and takes this one in.
            return call.run()
        state = self._state
        if not state.is_current():
            with _RECORDING:
                state = self._state = model_state(self.model)
        argument_key, tensors = call.argument_tensors()
        tensors += state.tensors
        key = (state.key, argument_key, switches(), layout.signature(tensors))

        variant = self.variants.pop(key, None)
        if variant is None or not variant.suits(tensors):
            variant = self._compile(call, state, tensors)
        self.variants[key] = variant
        if len(self.variants) > MAX_VARIANTS:
            self.variants.popitem(last=False)
        return variant(tensors, state)

    def _compile(self, call: Call, state: Snapshot, tensors: Sequence[torch.Tensor]) -> Variant:
        pretence = torch.device("cuda", 0) if self.emulated_arch else None
        with _RECORDING:
            recording = record(call, state, compiler.listed_ops(), pretence)
        options = compiler.Options(self.fuse, self.emulated_arch or architecture(recording.device))
        backward = bool(recording.differentiable)
        plan = compiler.compile_graph(recording.graph_without_aliases(), options, backward)
        device = torch.device("cpu") if self.emulated_arch else recording.device
        return Variant(recording, plan, tensors, device)
