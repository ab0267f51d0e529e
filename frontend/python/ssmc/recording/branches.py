"""Code that counts only if a tensor says so, recorded once for both outcomes.

A branch is recorded whole. Its writes to the model's state are taken back, and its checks pass,
unless its gate is open. The compiler skips the launches that only an open gate needs.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ssmc import layout
from ssmc.recording.graph import storage_of
from ssmc.recording.hazards import Hazards
from ssmc.recording.reads import Reads
from ssmc.recording.trace import Trace

_NODE = "ssmc.gate"


class Branches:
    def __init__(self, trace: Trace, reads: Reads, hazards: Hazards) -> None:
        self._trace, self._reads, self._hazards = trace, reads, hazards
        #: For each running branch, the state that it has written and what that held before.
        self._written: list[dict[object, tuple[Tensor, Tensor]]] = []

    @contextmanager
    def only_if(self, holds: Tensor, within: Tensor | None = None) -> Iterator[Tensor]:
        """Gives the gate: `holds`, and the gate that it is `within`, by default the running one.

        The caller passes each result, and each input with a gradient, through `torch.where` on the
        gate. Writes must be to tensors without a gradient path, and to state or the branch's own.
        """
        trace, before = self._trace, self._trace.gate
        outer = before if within is None else within
        holds = trace.inputs.to_fake(holds.reshape(()))
        with trace.unrecorded():
            gate = holds.new_empty(())
        self._reads.log(_NODE, torch.logical_and, (holds, holds if outer is None else outer), {})
        trace.note(_NODE, {"self": holds, "outer": outer}, gate)
        trace.gate = gate
        self._written.append({})
        try:
            yield gate
        finally:
            trace.gate = before
            written = self._written.pop()
        self._hazards.muted = True
        for state, old in reversed(written.values()):
            state.data.copy_(torch.where(gate, state.data, old))
        self._hazards.muted = False

    def before_write(self, tensor: Tensor) -> None:
        if self._written and self._trace.inputs.sharing_memory_with(tensor):
            key = (storage_of(tensor), layout.region(tensor))
            for written in self._written:
                if key not in written:
                    written[key] = (tensor, tensor.clone())
