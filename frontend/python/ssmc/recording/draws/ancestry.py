"""Computes a fake tensor on the host, by making steps of the nodes that lead to it.

This is for what the model reads there anyway: a coin such as `torch.rand([]) < p`, or the lengths
from which it draws a mask. Nodes that do a model's real work are never taken.
"""

import math
import operator
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ssmc.recording.core import schema
from ssmc.recording.core.evaluator import Named
from ssmc.recording.core.host_reads import Reads
from ssmc.recording.core.sizes import hint
from ssmc.recording.core.skipping import GAP
from ssmc.recording.core.trace import Trace
from ssmc.recording.draws import program
from ssmc.recording.draws.program import Aten, Earlier, Step
from ssmc.recording.draws.steps import Held, HostSteps
from ssmc.recording.graph import Json, name_of, named, operands_of, references
from ssmc.recording.loops.nodes import statistics_written
from ssmc.state.places import replaced
from ssmc.state.recipes import Formula
from ssmc.support.modes import on_real_tensors

aten = torch.ops.aten
#: The most elements that a tensor of floats may have on the way, and the most nodes.
_MAX_FLOATS, _MAX_NODES = 256, 256


def _draws(op: OpOverload) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags


class Ancestry:
    def __init__(self, trace: Trace, reads: Reads, steps: HostSteps) -> None:
        self._trace, self._evaluator, self._steps = trace, reads.evaluator, steps

    def coin(self, fake: Tensor) -> int | None:
        """The step that computes a tensor of one element, if that follows from a draw."""
        steps = self._steps
        if not ((self._trace.has_drawn or steps.inputs) and steps.is_possible()):
            return None
        if any(hint(size) != 1 for size in fake.shape) or (found := self._behind(fake)) is None:
            return None
        nodes = (self._trace.graph.nodes[position] for position in found)
        read = {name_of(fake), *(name for node in nodes for name in operands_of(node))}
        is_random = any(_draws(self._evaluator.call_at(position)[0]) for position in found)
        return self._add(fake, found) if is_random or read & steps.inputs.keys() else None

    def step_for(self, fake: Tensor) -> int | None:
        found = self._behind(fake)
        return None if found is None else self._add(fake, found)

    def _is_light(self, name: str, most: int) -> bool:
        value = self._trace.graph.values[name]
        is_exact = "int" in value["dtype"] or value["dtype"] == "bool"
        return is_exact or math.prod(map(hint, value["shape"])) <= most

    def _behind(self, fake: Tensor) -> list[int] | None:
        """The positions of the nodes that make, view or write the memory that a tensor needs."""
        graph, inputs = self._trace.graph, self._trace.inputs
        unwritten = {None, *inputs.constants, *inputs.drawn, *inputs.scalars.values()}

        def storages(names: Any) -> set[int]:
            return {graph.values[name]["storage"] for name in names if name not in unwritten}

        needed, found, is_before_gap = storages([name_of(fake)]), list[int](), False
        for position in reversed(range(len(graph.nodes))):
            if not needed:
                break
            node = graph.nodes[position]
            is_before_gap |= node["op"] == GAP
            statistics = references([node["args"][key] for key in statistics_written(node)])
            if needed.isdisjoint(made := storages([*node["results"], *statistics])):
                continue
            operands, gate = operands_of(node), node.get("when")
            if (
                is_before_gap
                or not isinstance(self._evaluator.call_at(position)[0], OpOverload)
                or not all(name and self._is_light(name, _MAX_FLOATS) for name in node["results"])
                or (gate and gate["tensor"] not in self._trace.drawn_gates)
                or len(found) == _MAX_NODES
            ):
                return None
            found.append(position)
            needed = (needed - made) | storages(operands)
        given = [e for e in inputs.used if graph.values[e.name]["storage"] in needed]
        is_apart = len(given) == len(storages(entry.name for entry in given))
        if is_apart and all(self._is_light(e.name, 1) and not e.fake.requires_grad for e in given):
            return found[::-1]
        return None

    def _add(self, fake: Tensor, positions: list[int]) -> int:
        trace, steps = self._trace, self._steps
        results: dict[str, int] = {}

        def result(name: str) -> int:
            if name not in results:  # It is an input. A node may write to it, so it is copied.
                results[name] = steps.add(self._copy_of(name))
            return results[name]

        def operand(leaf: Any) -> Any:
            if isinstance(leaf, torch.device):
                return trace.inputs.real_device(leaf)
            return Earlier(result(leaf.name)) if type(leaf) is Named else leaf

        scalars = {name: index for (index, _), name in trace.inputs.scalars.items()}
        for position in positions:
            node = trace.graph.nodes[position]
            op, (args, kwargs) = self._evaluator.call_at(position)
            arguments = program.mapped(operand, schema.by_name(op, args, kwargs))
            for key, value in node["args"].items():
                if isinstance(value, dict) and value.get("tensor") in scalars:
                    arguments[key] = Formula(scalars[value["tensor"]])
            when = trace.drawn_gates[node["when"]["tensor"]] if "when" in node else None
            generators = self._generators() if _draws(op) else []
            index = steps.add(Step(Aten(str(op)), (), arguments, when), generators)
            if isinstance(steps.values[index], Tensor):
                results[node["results"][0]] = index
            else:
                for place, name in enumerate(node["results"]):
                    item = Step(operator.getitem, (Earlier(index), place), {}, when)
                    results[name] = steps.add(item)
            if generators:
                self._replace_draw(position, node, op, index)
        return result(name_of(fake))

    def _generators(self) -> list[torch.Generator]:
        device = self._trace.inputs.real_device(self._trace.graph.device)
        on_gpu = [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
        for generator in (used := [torch.default_generator, *on_gpu]):
            self._steps.note_use(generator)
        return used

    def _copy_of(self, name: str) -> Step:
        inputs, steps = self._trace.inputs, self._steps
        if name in steps.inputs:
            index = steps.inputs[name].index
            return Step(program.dense_copy, (Earlier(index),), {}, steps.steps[index].when)
        if name in inputs.constants:
            with on_real_tensors():
                value = inputs.constants[name]
                options = {"dtype": value.dtype, "device": value.device}
                return Step(torch.tensor, (value.tolist(),), options, None)
        real = next(entry.real for entry in inputs.used if entry.name == name)
        return Step(torch.clone, (Held(real),), {}, None)

    def _replace_draw(self, position: int, node: Json, op: OpOverload, index: int) -> None:
        """Gives the rest of the graph the numbers that the host has drawn."""
        trace = self._trace
        if len(node["results"]) != 1 or "out" in node["args"]:
            self._steps.give_up()
        with replaced(trace, "gate", None):  # The input is there whenever its step has run.
            drawn = name_of(self._steps.tensor(index))
        if op._schema.is_mutable:
            new, names = aten.copy_.default, {"self": node["args"]["self"]["tensor"], "src": drawn}
            others: dict[str, Any] = {"non_blocking": False}
        else:
            new, names, others = aten.clone.default, {"self": drawn}, {"memory_format": None}
        node |= {"op": str(new), "args": {key: named(name) for key, name in names.items()} | others}
        self._evaluator.replace_call(position, new, tuple(map(Named, names.values())))
