"""Values that the model reads on the host. Each becomes a guard, which compiled code checks.

The value is a guess, from running in eager PyTorch just the nodes that lead to it. A wrong guess
costs a second recording, never a wrong result.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ssmc.recording.core.schema import map_operands
from ssmc.recording.core.trace import Trace
from ssmc.recording.graph import Json, name_of, operands_of
from ssmc.support.errors import refusal
from ssmc.support.modes import on_real_tensors

HOST_READS = frozenset(
    getattr(Tensor, name)
    for name in (
        *("item", "tolist", "numpy", "__array__"),
        *("__bool__", "__int__", "__float__", "__complex__", "__index__"),
    )
)
GUARD = "ssmc.guard"


class ReadInBranch(BaseException):
    """A value is wanted where it may have no meaning. The model is not to catch this."""


@dataclass(frozen=True)
class _Named:
    name: str


class Reads:
    def __init__(self, trace: Trace, known_reads: Sequence[Tensor]) -> None:
        self._trace = trace
        self._known_reads = known_reads
        #: Whether the model's own code is being recorded on a branch that may not be taken.
        self.in_branch = False
        #: How to run each node of the graph that computes, by its position.
        self._calls: dict[int, tuple[str, Any, Any]] = {}

    def log(
        self, name: str, op: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        """Notes the call that the next node stands for."""
        if not self._trace.graph.depth:
            named = map_operands(lambda t: _Named(name_of(t)), args, kwargs)
            self._calls[len(self._trace.graph.nodes)] = (name, op, named)

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """`function` of the values of its tensors."""
        if function is Tensor.__bool__ and args[0].dtype != torch.bool:
            args = (args[0] != 0,)  # A guard on the number itself would fail far more often.
        first = args[0] if args else None
        args, kwargs = pytree.tree_map_only(Tensor, self._read, (args, kwargs))
        with on_real_tensors():
            result = function(*args, **kwargs)
        if isinstance(result, np.ndarray) and isinstance(first, Tensor):
            result = result.copy()
            self._trace.observer.findings.arrays.add(result, first)
        return result

    def _read(self, fake: Tensor) -> Tensor:
        trace, graph = self._trace, self._trace.graph
        if graph.depth:
            raise refusal(
                "the backward of an autograd.Function reads a tensor's value on the host",
                "read it in forward and keep it in ctx, or use torch.where",
            )
        number = sum(node["op"] == GUARD for node in graph.nodes)
        needed = self._leading_to(name_of(fake))
        if fake.numel() == 0 or not self._may_vary(needed, name_of(fake)):
            return self._replay(needed, name_of(fake))
        if self.in_branch:
            raise ReadInBranch
        known = self._known_reads[number] if number < len(self._known_reads) else None
        fits = known is not None and (known.shape, known.dtype) == (fake.shape, fake.dtype)
        value = known if known is not None and fits else self._replay(needed, name_of(fake))
        with on_real_tensors():
            value = value.to(trace.inputs.real_device(fake.device))
        with trace.unrecorded():
            seen = fake.new_empty(fake.shape)
        trace.note(GUARD, {"self": fake, "expected": trace.inputs.add_constant(value)}, seen)
        return value

    def _leading_to(self, name: str) -> list[int]:
        """The positions of the nodes that make, view or write memory that a value comes from."""
        graph = self._trace.graph
        wanted, positions = {graph.values[name]["storage"]}, []
        for position, node in reversed(list(enumerate(graph.nodes))):
            if any(r and graph.values[r]["storage"] in wanted for r in node["results"]):
                positions.append(position)
                wanted.update(graph.values[operand]["storage"] for operand in operands_of(node))
        return positions[::-1]

    def _may_vary(self, positions: Sequence[int], name: str) -> bool:
        graph = self._trace.graph
        names = {name, *(n for p in positions for n in operands_of(graph.nodes[p]))}
        calls = (self._calls[p][1] for p in positions if graph.nodes[p]["op"].startswith("aten."))
        return (
            any(entry.name in names for entry in self._trace.inputs.used)
            or any(graph.nodes[p]["op"].startswith("ssmc.") for p in positions)
            or any(torch.Tag.nondeterministic_seeded in op.tags for op in calls)
        )

    def _replay(self, positions: Sequence[int], name: str) -> Tensor:
        graph, inputs = self._trace.graph, self._trace.inputs
        last_use = {n: p for p in positions for n in operands_of(graph.nodes[p])}
        devices = [graph.device] if inputs.real_device(graph.device).type == "cuda" else []
        with on_real_tensors(), torch.random.fork_rng(devices):
            # Copies, because some ops write to operands that their schemas do not name.
            held = {n: _copy(t) for n, t in inputs.values().items() if n in last_use or n == name}
            for position in positions:
                node = graph.nodes[position]
                results = self._run(position, node, held)
                held.update((n, t) for n, t in zip(node["results"], results, strict=True) if n)
                for operand in set(operands_of(node)) - {name}:
                    if last_use[operand] == position:
                        del held[operand]
            return held[name].resolve_conj().resolve_neg()

    def _run(self, position: int, node: Json, held: Mapping[str, Tensor]) -> list[Any]:
        args = node["args"]
        if node["op"] == "ssmc.function":
            return [held[output["tensor"]] for output in args["outputs"]]
        if node["op"] == "ssmc.grad":
            return [torch.ones_like(held[given["tensor"]]) for given in args["inputs"]]
        name, op, named = self._calls.get(position, ("", None, None))
        if op is None or name != node["op"]:  # The recorder's other nodes are all aliases.
            view = {"aten._conj.default": torch.conj, "aten._neg_view.default": torch._neg_view}
            source = held[args.get("value", args["self"])["tensor"]]
            return [view.get(node["op"], Tensor.detach)(source)]

        def real(leaf: object) -> object:
            if isinstance(leaf, torch.device):
                return self._trace.inputs.real_device(leaf)
            return held[leaf.name] if isinstance(leaf, _Named) else leaf

        positional, keywords = pytree.tree_map(real, named)
        try:
            return list(pytree.tree_leaves(op(*positional, **keywords)))
        except (IndexError, RuntimeError):
            if "when" not in node:
                raise
        # Its branch may not be the one that is taken. If it is, compiled code will fail too.
        graph = self._trace.graph
        device, values = self._trace.inputs.real_device(graph.device), graph.values
        return [
            name
            and torch.zeros(
                values[name]["shape"], dtype=getattr(torch, values[name]["dtype"]), device=device
            )
            for name in node["results"]
        ]


def _copy(tensor: Tensor) -> Tensor:
    """With the same strides, on which later views rely."""
    span = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    memory = tensor.as_strided((span if tensor.numel() else 0,), (1,)).clone()
    return memory.as_strided(tensor.shape, tensor.stride())
