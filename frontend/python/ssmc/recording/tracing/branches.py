"""Code that counts only if a tensor says so, recorded once for both outcomes.

A branch is recorded whole. Its writes to the model's state are taken back, and its checks pass,
unless its gate is open. The compiler skips the launches that only an open gate needs.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from ssmc.recording.autograd.hazards import Hazards
from ssmc.recording.core.host_reads import Reads
from ssmc.recording.core.trace import Trace
from ssmc.recording.graph import storage_of
from ssmc.state.places import replaced
from ssmc.support import layout
from ssmc.support.errors import refusal

_NODE = "ssmc.gate"


@dataclass
class _Isolation:
    gate: Tensor
    #: The memory that was there before the branch.
    outside: set[StorageWeakRef]
    #: Maps each outside tensor that has a gradient path to itself and its gated alias.
    admitted: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)


class Branches:
    def __init__(self, trace: Trace, reads: Reads, hazards: Hazards) -> None:
        self._trace, self._reads, self._hazards = trace, reads, hazards
        #: For each running branch, the state that it has written and what that held before.
        self._written: list[dict[object, tuple[Tensor, Tensor]]] = []
        self._isolation: _Isolation | None = None
        #: Is told of each tensor that is about to be written.
        self.on_write: Callable[[Tensor], None] | None = None

    @contextmanager
    def only_if(self, holds: Tensor, within: Tensor | None = None) -> Iterator[Tensor]:
        """Records a branch, and gives its condition: `holds` and that of the enclosing branch.

        The caller passes each result, and each input with a gradient, through `torch.where` on the
        condition. Writes must have no gradient path, and go to state or the branch's own tensors.
        """
        trace = self._trace
        outer = trace.gate if within is None else within
        holds = trace.inputs.to_fake(holds.reshape(()))
        with trace.unrecorded():
            gate = holds.new_empty(())
        self._reads.evaluator.log(
            _NODE, torch.logical_and, (holds, holds if outer is None else outer), {}
        )
        trace.note(_NODE, {"self": holds, "outer": outer}, gate)
        written: dict[object, tuple[Tensor, Tensor]] = {}
        with replaced(trace, "gate", gate), replaced(self, "_written", [*self._written, written]):
            yield gate
        with replaced(self._hazards, "muted", True):
            for state, old in reversed(written.values()):
                state.data.copy_(torch.where(gate, state.data, old))

    @contextmanager
    def isolated(self, gate: Tensor, taken: list[Tensor]) -> Iterator[None]:
        """For a branch that the model wrote. No gradient leaves it while `gate` is closed, since
        that might be a NaN, and it may write only to tensors of its own. The tensors from
        outside that it has used, and that have a gradient path, are added to `taken`."""
        branch = _Isolation(gate, self._trace.graph.storages())
        try:
            with replaced(self, "_isolation", branch), replaced(self._reads, "in_branch", True):
                yield
        finally:
            taken += [tensor for tensor, gated in branch.admitted.values() if tensor is not gated]

    def _is_outside(self, branch: _Isolation, tensor: Tensor) -> bool:
        is_input = bool(self._trace.inputs.sharing_memory_with(tensor))
        return is_input or storage_of(tensor) in branch.outside

    def admit(self, tensor: Tensor) -> Tensor:
        """Returns the operand to use in a branch, whose gradient is zero if that is not taken."""
        if not (branch := self._isolation):
            return tensor
        with torch._C.DisableTorchFunction():
            if not (tensor.requires_grad and self._is_outside(branch, tensor)):
                return tensor
            if id(tensor) not in branch.admitted:
                with torch.enable_grad():
                    gated = torch.where(branch.gate, tensor, tensor.detach())
                branch.admitted[id(tensor)] = (tensor, gated)
                branch.admitted[id(gated)] = (gated, gated)
                branch.outside.add(storage_of(gated))
        return branch.admitted[id(tensor)][1]

    def before_write(self, tensor: Tensor) -> None:
        if self.on_write:
            self.on_write(tensor)
        if self._isolation and self._is_outside(self._isolation, tensor):
            raise refusal(
                "a branch of torch.cond writes to a tensor from outside it",
                "return the new value from both branches, or use a plain if",
            )
        if self._written and self._trace.inputs.sharing_memory_with(tensor):
            key = (storage_of(tensor), layout.region(tensor))
            for written in self._written:
                if key not in written:
                    written[key] = (tensor, tensor.clone())
