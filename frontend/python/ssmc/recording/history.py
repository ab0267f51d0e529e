"""The fakes' place in autograd's graph: what each depends on, and the model's changes to that."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node

from ssmc.errors import refusal
from ssmc.recording.graph import first_name, name_of, rename, restart_name
from ssmc.recording.inputs import Input
from ssmc.recording.trace import Trace

_DETACH = "aten.detach.default"


def origin_of(tensor: Tensor) -> Hashable:
    """What stands for a tensor in a set of ancestors."""
    return tensor.grad_fn or id(tensor)


class History:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        #: The origins of a custom function's inputs. Its own edges may lead to real tensors.
        self.edges: dict[Hashable, list[Hashable]] = {}
        #: The inputs whose gradient path is cut for now, each with the name that has it.
        self.cut: dict[Input, str] = {}
        self.detached: list[Input] = []

    def ancestors(self, tensors: Iterable[Tensor]) -> set[Hashable]:
        found: set[Hashable] = set()
        waiting: list[Any] = [origin_of(tensor) for tensor in tensors if tensor.requires_grad]
        while waiting:
            node = waiting.pop()
            if node is None or node in found:
                continue
            found.add(node)
            if node in self.edges:
                waiting += self.edges[node]
            elif type(node).__name__ == "AccumulateGrad":
                waiting.append(id(node.variable))
            elif not isinstance(node, int):
                waiting += [earlier for earlier, _ in node.next_functions]
        return found

    def sources_of(self, tensor: Tensor) -> frozenset[str]:
        """The inputs to which eager would give a gradient through `tensor`."""
        found = self.ancestors([tensor])
        used = self._trace.inputs.used
        return frozenset(e.name for e in used if not found.isdisjoint([id(e.fake), *e.origins]))

    def node_numbers(self, tensors: Iterable[Tensor]) -> set[int]:
        """The sequence numbers of the nodes that a backward from `tensors` would run."""
        nodes = [node for node in self.ancestors(tensors) if isinstance(node, Node)]
        # A write through a view is wrapped in a node that is made right after its own.
        wrapped = (n._sequence_nr() - 1 for n in nodes if type(n).__name__ == "CopySlices")
        return {*(node._sequence_nr() for node in nodes), *wrapped}

    def require_grad(self, tensor: Tensor, requires_grad: bool = True) -> Tensor:
        trace = self._trace
        if tensor.requires_grad == requires_grad:
            return tensor
        with trace.unrecorded():
            tensor.requires_grad_(requires_grad)
        entry = trace.inputs.find(tensor)
        if not requires_grad:
            self._cut(tensor)
        elif entry is None or entry in self.detached:
            restart_name(tensor)
            trace.note("ssmc.leaf", {"self": tensor}, tensor)
        elif entry in self.cut:
            rename(tensor, self.cut.pop(entry))
        else:
            self._require_from_now(entry)
        return tensor

    def _require_from_now(self, entry: Input) -> None:
        graph = self._trace.graph
        if graph.is_read(entry.name):
            raise refusal(
                f"'{entry.name}' is made to require a gradient after it has been used",
                "call requires_grad_() before its first use, or on its detach()",
            )
        graph.set_requires_grad(entry.name, True)

    def detach(self, tensor: Tensor) -> Tensor:
        trace = self._trace
        if not tensor.requires_grad:
            return tensor
        with trace.unrecorded():
            tensor.detach_()
        if entry := trace.inputs.find(tensor):
            self.detached.append(entry)
            entry.history = None
            if not trace.graph.is_read(entry.name):
                trace.graph.set_requires_grad(entry.name, False)
                return tensor
        self._cut(tensor)
        return tensor

    def _cut(self, tensor: Tensor) -> None:
        if entry := self._trace.inputs.find(tensor):
            self.cut[entry] = name_of(tensor)
        self._trace.note(_DETACH, {"self": tensor}, tensor)

    def grad(
        self,
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor],
        grad_outputs: Any = None,
        create_graph: bool = False,
        allow_unused: bool | None = None,
        is_grads_batched: bool = False,
        materialize_grads: bool = False,
        **_: object,
    ) -> tuple[Tensor | None, ...]:
        """`torch.autograd.grad`, as one node. A backward run on the fakes would hide its paths."""
        if is_grads_batched or not all(isinstance(t, Tensor) for t in (*outputs, *inputs)):
            raise refusal(
                "autograd.grad cannot take batched gradients or graph edges in a compiled model",
                "call it once for each gradient, on tensors",
            )
        if not all(tensor.requires_grad for tensor in (*outputs, *inputs)):
            raise RuntimeError("autograd.grad was given a tensor that does not require grad")
        given = torch.autograd._tensor_or_tensors_to_tuple(grad_outputs, len(outputs))
        cotangents: Any = torch.autograd._make_grads(outputs, given, is_grads_batched=False)
        reached = self.ancestors(outputs)
        used = [tensor for tensor in inputs if origin_of(tensor) in reached]
        if len(used) < len(inputs) and not (allow_unused or materialize_grads):
            raise RuntimeError(
                "a differentiated tensor was not used in the graph; set allow_unused"
            )
        with torch.set_grad_enabled(create_graph):
            cotangents = [g.to(y.dtype) for g, y in zip(cotangents, outputs, strict=True)]
            found = dict(zip(map(id, used), self.gradients(outputs, cotangents, used), strict=True))
        absent = torch.zeros_like if materialize_grads else lambda _: None
        return tuple(found[id(t)] if id(t) in found else absent(t) for t in inputs)

    def gradients(
        self, outputs: Sequence[Tensor], cotangents: Sequence[Tensor], inputs: Sequence[Tensor]
    ) -> list[Tensor]:
        """Adds the node, whose results autograd takes to depend on every output and cotangent."""
        with self._trace.unrecorded():
            link = sum(t.sum().real for t in (*outputs, *cotangents))
            results = [(t.new_empty(t.shape) + link).to(t.dtype) for t in inputs]
        pairs = [(y, g) for y, g in zip(outputs, cotangents, strict=True) if y.numel()]
        args = {
            "outputs": [y for y, _ in pairs],
            "grad_outputs": [g for _, g in pairs],
            "inputs": [first_name(tensor) for tensor in inputs],
        }
        self._trace.note("ssmc.grad", args, results)
        return results
