"""Computes a value of the unfinished graph by running the nodes that lead to it in eager PyTorch.

Results are kept for later values, so a loop that reads at every step runs each node once. They are
tracked by storage, because a write through one view changes the others.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from ssmc.recording.core.schema import map_operands
from ssmc.recording.core.size_dependence import SizeDependence
from ssmc.recording.core.sizes import hint
from ssmc.recording.core.skipping import GAP
from ssmc.recording.core.trace import Trace
from ssmc.recording.graph import GUARD, Json, name_of, operands_of
from ssmc.support import layout
from ssmc.support.modes import on_real_tensors

_LAZY_VIEWS = {"aten._conj.default": torch.conj, "aten._neg_view.default": torch._neg_view}


@dataclass(frozen=True)
class Named:
    name: str


@dataclass(eq=False)
class _Step:
    position: int
    node: Json
    #: The function that computes the node, and its arguments. An alias has neither.
    op: Any
    arguments: Any
    #: The storages that it only reads, and those that it makes, views or writes.
    reads: set[int]
    makes: set[int]

    def draws(self) -> bool:
        return isinstance(self.op, OpOverload) and torch.Tag.nondeterministic_seeded in self.op.tags


class Evaluator:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._graph = trace, trace.graph
        self._calls: dict[int, tuple[str, Any, Any]] = {}
        self.forget()

    def forget(self) -> None:
        """Frees every result, so that the next value is computed from the inputs."""
        self._steps: list[_Step] = []
        self._read_count = 0
        #: The storages whose values can differ from one call to the next.
        self._varying: set[int] = set()
        self._sizes = SizeDependence()
        #: Of the steps not yet run: those that make each storage, and how many read it.
        self._makers: dict[int, deque[_Step]] = defaultdict(deque)
        self._readers: Counter[int] = Counter()
        self._done: set[_Step] = set()
        self._held: dict[int, dict[str, Tensor]] = defaultdict(dict)
        #: The storages that the latest value needed.
        self._last_used: set[int] = set()
        #: What is held of a storage is right only for steps after this position.
        self._valid_after: dict[int, float] = defaultdict(lambda: -1)

    def log(
        self, name: str, op: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        """Notes the call that computes the next node."""
        if not self._graph.depth:
            named = map_operands(lambda t: Named(name_of(t)), args, kwargs)
            self._calls[len(self._graph.nodes)] = (name, op, named)

    def call_at(self, position: int) -> tuple[Any, Any]:
        """The function that computes a node, and its arguments. An alias has neither."""
        name, *call = self._calls.get(position, ("",))
        return (call[0], call[1]) if name == self._graph.nodes[position]["op"] else (None, None)

    def replace_call(self, position: int, op: OpOverload, args: Sequence[Named]) -> None:
        self._calls[position] = (str(op), op, (args, {}))
        self.forget()

    def may_vary(self, name: str) -> bool:
        """Whether a value depends on an input, a random draw or one of ssmc's own nodes."""
        self._add_new_steps()
        return self._storage(name) in self._varying

    def sizes_behind(self, name: str) -> list[Any]:
        """The symbolic sizes on which a value depends, unless it `may_vary` anyway."""
        self._add_new_steps()
        return self._sizes.behind(self._storage(name))

    def read_count(self) -> int:
        """How many host reads have been guarded, counting those of skipped steps."""
        self._add_new_steps()
        return self._read_count

    def value(self, name: str) -> Tensor:
        self._add_new_steps()
        steps = self._take_steps_for(name)
        if self._done and not self._can_continue(steps, name):
            self.forget()
            return self.value(name)
        device = self._graph.device
        devices = [device] if self._trace.inputs.real_device(device).type == "cuda" else []
        storages = list(self._graph.storage_numbers)

        def free_unused(candidates: set[int]) -> None:
            """No later node can use memory that the model has let go of."""
            for storage in candidates - {self._storage(name)}:
                if not self._readers[storage] and storages[storage].expired():
                    self._held.pop(storage, None)
                    self._valid_after[storage] = math.inf

        free_unused(self._last_used)
        self._last_used = {storage for step in steps for storage in step.reads | step.makes}
        try:
            with on_real_tensors(), torch.random.fork_rng(devices):
                for step in steps:
                    self._run(step)
                    free_unused(step.reads | step.makes)
                return self._real(name).resolve_conj().resolve_neg()
        except BaseException:
            self.forget()
            raise

    def _storage(self, name: str) -> int:
        return int(self._graph.values[name]["storage"])

    def _storages(self, names: Iterable[str | None]) -> set[int]:
        return {self._storage(name) for name in names if name}

    def _add_new_steps(self) -> None:
        nodes, count = self._graph.nodes, len(self._steps)
        if count and (count > len(nodes) or nodes[count - 1] is not self._steps[-1].node):
            self.forget()  # An expansion has failed, and its nodes were removed.
        self._varying |= self._storages(entry.name for entry in self._trace.inputs.used)
        self._varying |= self._storages(self._trace.inputs.scalars.values())
        self._varying |= self._storages(self._trace.inputs.drawn)
        for position in range(len(self._steps), len(nodes)):
            node = nodes[position]
            op, arguments = self.call_at(position)
            reads, makes = self._storages(operands_of(node)), self._storages(node["results"])
            is_varying = node["op"].startswith("ssmc.") or not self._varying.isdisjoint(reads)
            # A view or a write that nothing reads is never run, and must not keep its memory.
            reads = reads - makes if len(makes) == 1 else reads
            step = _Step(position, node, op, arguments, reads, makes)
            if is_varying or step.draws():
                self._varying |= makes
            elif self._trace.fake_mode.shape_env:
                shapes = [self._graph.values[name]["shape"] for name in node["results"] if name]
                self._sizes.note(op, arguments, reads, makes, shapes[0] if shapes else ())
            self._steps.append(step)
            if node["op"] == GUARD:  # Nothing needs its result, so it never runs.
                self._read_count += 1
            elif node["op"] == GAP:  # Whatever its loop has touched can only be guessed.
                self._read_count += node["args"]["reads"]
                self._varying.update(*(s.makes for s in self._steps[node["args"]["loop_start"] :]))
            else:
                self._readers.update(step.reads)
            for storage in makes:
                self._makers[storage].append(step)

    def _take_steps_for(self, name: str) -> list[_Step]:
        """The steps that a value needs and that have not run, in order."""
        found: set[_Step] = set()
        waiting = [(self._storage(name), len(self._steps))]
        while waiting:
            storage, end = waiting.pop()
            makers = self._makers[storage]
            while makers and makers[0].position < end:
                if (step := makers.popleft()) not in self._done:
                    found.add(step)
                    waiting += [(each, step.position) for each in step.reads | step.makes]
        return sorted(found, key=lambda step: step.position)

    def _can_continue(self, steps: Sequence[_Step], name: str) -> bool:
        """False if a step needs memory that has been freed or overwritten since, or if it draws.

        Each run starts from the same random state, so a draw would repeat an earlier run's numbers.
        """
        return self._valid_after[self._storage(name)] < math.inf and not any(
            step.draws()
            or any(self._valid_after[each] > step.position for each in step.reads | step.makes)
            for step in steps
        )

    def _real(self, name: str) -> Tensor:
        held = self._held[self._storage(name)]
        if name not in held:  # Some ops write to operands without saying so, so inputs are copied.
            real = self._trace.inputs.value_of(name)
            held[name] = layout.memory_of(real).clone().as_strided(real.shape, real.stride())
        return held[name]

    def _run(self, step: _Step) -> None:
        for name, tensor in zip(step.node["results"], self._results_of(step), strict=True):
            if name:
                self._held[self._storage(name)][name] = tensor
        if isinstance(step.op, OpOverload) and step.op._schema.is_mutable:
            self._valid_after.update(dict.fromkeys(step.makes, step.position))
        self._readers.subtract(step.reads)
        self._done.add(step)

    def _results_of(self, step: _Step) -> list[Any]:
        node, args, inputs = step.node, step.node["args"], self._trace.inputs
        if node["op"] == "ssmc.function":
            return [self._real(output["tensor"]) for output in args["outputs"]]
        if node["op"] == "ssmc.grad":
            return [torch.ones_like(self._real(given["tensor"])) for given in args["inputs"]]
        if step.op is None:
            source = self._real(args.get("value", args["self"])["tensor"])
            return [_LAZY_VIEWS.get(node["op"], Tensor.detach)(source)]

        def real(leaf: object) -> object:
            if isinstance(leaf, torch.device):
                return inputs.real_device(leaf)
            return self._real(leaf.name) if isinstance(leaf, Named) else hint(leaf)

        positional, keywords = pytree.tree_map(real, step.arguments)
        try:
            return list(pytree.tree_leaves(step.op(*positional, **keywords)))
        except (IndexError, RuntimeError):
            if "when" not in node:
                raise
        # The node is in a branch that may not be taken. If it is, compiled code will fail too.
        device = inputs.real_device(self._graph.device)
        values = (name and self._graph.values[name] for name in node["results"])
        return [
            v
            and torch.zeros(
                [*map(hint, v["shape"])], dtype=getattr(torch, v["dtype"]), device=device
            )
            for v in values
        ]
