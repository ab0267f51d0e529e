"""One compiled recording: runs it on a call's tensors, commits its writes, builds its result."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ssmc import layout
from ssmc.errors import refusal
from ssmc.plan import Plan
from ssmc.program import Program, Slot
from ssmc.recording.recording import Alias, Computed, Recording
from ssmc.snapshot import Snapshot


class Variant:
    def __init__(
        self, recording: Recording, plan: Plan, tensors: Sequence[Tensor], device: torch.device
    ) -> None:
        self.plan = plan
        self._recording = recording
        self._program = Program(plan, device, recording.differentiable)
        self._constants = {name: value.to(device) for name, value in recording.constants.items()}
        self._updated = [name for role, name in self._program.written if role == "update"]
        self._stray_signature = self._strays_among(tensors)

    def _strays_among(self, tensors: Sequence[Tensor]) -> object:
        strays = self._recording.strays
        return layout.signature([*tensors, *strays]) if strays else None

    def suits(self, tensors: Sequence[Tensor]) -> bool:
        """The guard on tensors that only this variant knows of, and that its key leaves out."""
        return self._strays_among(tensors) == self._stray_signature

    def __call__(self, tensors: Sequence[Tensor], state: Snapshot) -> Any:
        recording = self._recording
        tensors = [*tensors, *recording.strays]
        inputs = {name: tensors[index] for name, index in recording.inputs.items()}
        self._check_offsets(inputs)
        written = self._program(inputs | self._constants)

        for name in self._updated:
            with torch.set_grad_enabled(("update", name) in recording.differentiable):
                inputs[name].copy_(written["update", name])
        # Aliases are of the memory that an input had before any rebinding.
        leaves = [_resolve(leaf, written, tensors) for leaf in recording.results]
        memories = [
            _resolve(rebind.shared_with, written, tensors).detach()
            if rebind.shared_with
            else written["rebind", rebind.name]
            for rebind in recording.rebinds
        ]
        for rebind, memory in zip(recording.rebinds, memories, strict=True):
            if rebind.buffer is None:
                inputs[rebind.name].data = memory
            else:
                state.buffers[rebind.buffer].assign(memory)
        return recording.structure.unflatten(leaves)

    def _check_offsets(self, inputs: Mapping[str, Tensor]) -> None:
        for name, source in self._recording.addressed.items():
            if inputs[name].storage_offset() != self._recording.graph["values"][name]["offset"]:
                raise refusal(
                    f"as_strided is given a storage offset, but '{name}' is itself a slice",
                    f"leave the offset out and slice instead, or pass a clone of '{name}'",
                    source,
                )


def _resolve(leaf: object, written: Mapping[Slot, Tensor], tensors: Sequence[Tensor]) -> Any:
    if isinstance(leaf, Computed):
        return written["output", leaf.name]
    if not isinstance(leaf, Alias):
        return leaf
    tensor = tensors[leaf.index]
    if leaf.geometry is None:
        return tensor
    shape, strides, offset = leaf.geometry
    with torch.enable_grad():
        base = tensor if leaf.differentiable else tensor.detach()
        return base.as_strided(shape, strides, tensor.storage_offset() + offset)
