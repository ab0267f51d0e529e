"""Keeps gradients from leaving code that a call has skipped.

In the graph they are zero, which lets the compiler skip that code's backward. To autograd they are
None, as in eager, since an optimiser treats the two differently.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ssmc.recording.autograd.history import Edge, History
from ssmc.recording.autograd.points import Slot
from ssmc.recording.graph import (
    Graph,
    Json,
    dense_strides,
    function_node,
    named,
    operands_of,
    references,
    renamed,
)
from ssmc.recording.loops.nodes import COMPARISONS, is_view, stem, written
from ssmc.support.walks import reachable


def gate_operands(graph: Graph, gates: Collection[str]) -> None:
    """Gives each node behind one of these gates aliases for its operands from outside. Their
    backward lets a gradient through only while the gate is open."""
    frozen = {entry["value"] for entry in graph.inputs if not entry["requires_grad"]}
    overwritten = {
        (_gate_of(node), graph.values[name]["storage"])
        for node in graph.nodes
        if "when" in node
        for name in written(node)
    }
    #: The position of the node that makes each value, and the gate of that node.
    origins: dict[str, tuple[int, str | None]] = {}
    aliases: dict[str, dict[str, str]] = defaultdict(dict)
    # An alias comes as early as it can, which keeps it out of the steps of a loop.
    after: dict[int, list[Json]] = defaultdict(list)
    for position, node in enumerate(graph.nodes):
        if (gate := _gate_of(node)) and gate in gates:
            own = aliases[gate]
            for name in dict.fromkeys(references(node["args"])):
                value, (made_at, its_gate) = graph.values[name], origins.get(name, (0, None))
                is_inner = its_gate == gate or (gate, value["storage"]) in overwritten
                if _is_inexact(value) and not (is_inner or name in frozen or name in own):
                    alias = _gated(graph, name, gate)
                    after[max(made_at, origins[gate][0])].append(alias)
                    (own[name],) = alias["results"]
            node["args"] = renamed(node["args"], partial(_alias_in, own))
            if not _may_fail(graph, node):
                del node["when"]  # It is only for checks, and keeps a loop from being folded.
        origins |= dict.fromkeys(node["results"], (position, gate))
    graph.nodes[:] = [each for i, node in enumerate(graph.nodes) for each in (node, *after[i])]


def _is_inexact(value: Json) -> bool:
    return "float" in value["dtype"] or "complex" in value["dtype"]


def _may_fail(graph: Graph, node: Json) -> bool:
    """Apart from assertions, only an index or an integer divisor can fail a call."""
    if is_view(node) or stem(node["op"]) in COMPARISONS:
        return False
    has_integers = any("int" in graph.values[name]["dtype"] for name in operands_of(node))
    return has_integers or "assert" in node["op"] or "backward" in node


def _alias_in(aliases: Mapping[str, str], name: str) -> str:
    return aliases.get(name, name)


def _gate_of(node: Json) -> str | None:
    return str(node["when"]["tensor"]) if "when" in node else None


def _gated(graph: Graph, name: str, gate: str) -> Json:
    value = graph.values[name]

    def define(layout: Json) -> str:
        new = f"%{len(graph.values)}"
        graph.values[new] = layout
        return new

    def fresh(shape: Sequence[int]) -> str:
        storage = len(graph.storage_numbers) + len(graph.values)
        layout = {"shape": [*shape], "strides": dense_strides(shape), "offset": 0}
        return define(value | layout | {"storage": storage})

    alias, zero = define(dict(value)), fresh(())
    cotangent, gradient = fresh(value["shape"]), fresh(value["shape"])
    options = {"dtype": value["dtype"], "layout": None, "device": None, "pin_memory": None}
    choice = {"condition": named(gate), "self": named(cotangent), "other": named(zero)}
    nodes = [
        {"op": "aten.scalar_tensor.default", "args": {"s": 0} | options, "results": [zero]},
        {"op": "aten.where.self", "args": choice, "results": [gradient]},
    ]
    backward = {"cotangents": [cotangent], "nodes": nodes, "gradients": [named(gradient)]}
    return function_node([name], [named(name)], [alias], backward)


@dataclass(frozen=True)
class _Reach:
    """Where a gradient gets before it meets a merge: to these inputs, and to these merges."""

    inputs: frozenset[str]
    merges: tuple[int, ...]


@dataclass(frozen=True)
class GatedSources:
    """Tells which inputs each result depends on, given a call's draws."""

    #: For each result: the gate behind which it is made, if any, and its reach.
    results: Mapping[Slot, tuple[int | None, _Reach]]
    #: For each merge: its gate, and the reach if that is closed and if it is open.
    merges: Sequence[tuple[int, _Reach, _Reach]]

    def given(self, drawn: Sequence[Any]) -> dict[Slot, frozenset[str]]:
        """`drawn` holds the results of the host's steps."""

        def taken(merge: int) -> _Reach:
            gate, if_closed, if_open = self.merges[merge]
            return if_open if drawn[gate] else if_closed

        def inputs(gate: int | None, reach: _Reach) -> frozenset[str]:
            if gate is not None and not drawn[gate]:
                return frozenset()
            merges = reachable(reach.merges, lambda merge: taken(merge).merges)
            return reach.inputs.union(*(taken(merge).inputs for merge in merges))

        return {slot: inputs(*result) for slot, result in self.results.items()}


def gated_sources(
    history: History,
    merges: Mapping[Hashable, int],
    results: Mapping[Slot, tuple[int | None, Edge]],
) -> GatedSources:
    """`merges` maps autograd's node for each `where` on a gate to the gate's step."""
    numbers = {node: number for number, node in enumerate(merges)}
    names: dict[Hashable, list[str]] = {}
    for name, ends in history.ends_of_inputs().items():
        for end in ends:
            names.setdefault(end, []).append(name)

    def following(edge: Edge) -> Iterable[Edge]:
        return [] if edge[0] in numbers else history.before(edge[0])

    def reach(edge: Edge) -> _Reach:
        nodes = {node for node, _ in reachable([edge], following)}
        found = [name for node in nodes for name in names.get(node, ())]
        probes = (node for node in nodes if isinstance(node, str))
        met = sorted(numbers[node] for node in nodes if node in numbers)
        return _Reach(frozenset((*found, *probes)), tuple(met))

    sides = ((gate, history.operands(node)) for node, gate in merges.items())
    return GatedSources(
        {slot: (gate, reach(edge)) for slot, (gate, edge) in results.items()},
        [(gate, reach(if_closed), reach(if_open)) for gate, (if_open, if_closed) in sides],
    )
