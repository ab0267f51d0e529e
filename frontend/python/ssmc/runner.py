"""Finds the variant whose guards a call meets, recording and compiling one if there is none."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import torch

from ssmc import compiler, layout
from ssmc.call import Call, Model, model_state, switches
from ssmc.churn import Churn
from ssmc.errors import refusal
from ssmc.forks import fork_safe
from ssmc.plan import is_capturing
from ssmc.recording.flag import is_recording
from ssmc.recording.recorder import Recorder
from ssmc.variant import Attempt, OtherPath, Variant

MAX_VARIANTS = 64

# A recording changes the model's objects for a while, and models can share objects.
RECORDING = fork_safe(threading.RLock())
_REMEMBERING = fork_safe(threading.Lock())


def architecture(device: torch.device) -> str | None:
    if device.type != "cuda":
        return None
    major, minor = torch.cuda.get_device_capability(device)
    # From Hopper on, a chip's newest instructions need the suffix.
    return f"sm_{major}{minor}{'a' if major >= 9 else ''}"


class Runner:
    def __init__(self, model: Model, fuse: bool, emulated_arch: str | None = None) -> None:
        """With `emulated_arch`, CPU tensors are recorded as a GPU's, and given to CUDA code."""
        self.model = model
        self.fuse = fuse
        self.emulated_arch = emulated_arch
        #: Each with its key, ending with the one that ran last.
        self.variants: OrderedDict[Variant, Hashable] = OrderedDict()
        #: The variants of one key differ in the values that they read on the host.
        self._paths: dict[Hashable, list[Variant]] = {}
        self._state = model_state(model)
        self._churn = Churn()

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        call = Call(self.model, args, kwargs)
        if is_recording():  # An enclosing model is being compiled, and takes this one in.
            return call.run()
        state = self._state
        if not state.is_current():
            with RECORDING:
                state = self._state = model_state(self.model)
        argument_key, tensors, arguments = call.argument_tensors()
        cursors = [*(arguments.cursors if arguments else ()), *state.cursors]
        for cursor in cursors:
            cursor.load()
        attempt = Attempt([*tensors, *state.tensors], (arguments, state), id(self), cursors)
        key = (state.key, argument_key, switches(), layout.signature(attempt.tensors))
        # Each turn learns the value of at least one more host read.
        while True:
            paths = self._paths.get(key, ())
            variant = next((v for v in paths if v.suits(attempt)), None)
            variant = variant or self._compile(call, attempt)
            self._remember(key, variant)
            try:
                return variant(attempt)
            except OtherPath:
                continue

    def _remember(self, key: Hashable, variant: Variant) -> None:
        with _REMEMBERING:
            if variant is next(reversed(self.variants), None):
                return
            self.variants[variant] = key
            self.variants.move_to_end(variant)
            self._paths[key] = [variant, *(v for v in self._paths.get(key, ()) if v is not variant)]
            if len(self.variants) > MAX_VARIANTS:
                oldest, its_key = self.variants.popitem(last=False)
                others = [v for v in self._paths.pop(its_key) if v is not oldest]
                if others:
                    self._paths[its_key] = others

    def _compile(self, call: Call, attempt: Attempt) -> Variant:
        if any(is_capturing(tensor.device) for tensor in attempt.tensors):
            raise refusal(
                "a call of a new kind cannot be compiled while a CUDA graph is being captured",
                "make the same call once before the capture",
            )
        pretence = torch.device("cuda", 0) if self.emulated_arch else None
        with RECORDING:
            state, listed = attempt.snapshots[1], compiler.listed_ops()
            recorder = Recorder(call, state, listed, pretence, attempt.known)
            recording = recorder.record()
            latest = next(reversed(self.variants), None)
            self._churn.note(
                recorder, recording, latest.recording if latest else None, len(attempt.known)
            )
        options = compiler.Options(self.fuse, self.emulated_arch or architecture(recording.device))
        backward = any(recording.sources.values())
        plan_for = partial(compiler.compile_graph, recording.graph_for_calls(), options, backward)
        device = torch.device("cpu") if self.emulated_arch else recording.device
        return Variant(recording, plan_for, attempt.tensors, device)
