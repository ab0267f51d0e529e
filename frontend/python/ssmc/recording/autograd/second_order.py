"""Finds the shape of eager's graph for a second derivative, from that of the first.

A node's backward depends on its cotangent and on what the node has saved. That tells which inputs
each gradient has a path to, and which results a second backward passes through once more.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from graphlib import TopologicalSorter
from operator import or_

from ssmc.recording.autograd.cuts import routes_second_derivative
from ssmc.recording.autograd.history import Edge, History
from ssmc.recording.autograd.points import Point, Slot, TensorVersion
from ssmc.recording.graph import Graph
from ssmc.support.errors import Source

#: For each product, the positions of its factors. The gradient of one reads only the other, and
#: that of a bias reads neither.
_FACTORS = {
    **{f"{op}Backward0": (0, 1) for op in ("Mul", "Mm", "Bmm", "Mv", "Dot", "Convolution")},
    **{f"{op}Backward0": (1, 2) for op in ("Addmm", "Addmv", "Baddbmm")},
}
#: These save their result only to compare it, so a second derivative by it is zero.
_SELECTING = ("Relu", "LeakyRelu", "Threshold", "Amax", "Amin", "Max", "Min", "Median")


@dataclass(frozen=True)
class SavedResult:
    """A tensor whose op has saved it, and whose second gradient compiled code cannot show."""

    slot: Slot
    #: Whether the model itself hooks it.
    hooked: bool
    #: The results whose backward passes through it.
    users: frozenset[Slot]
    source: Source | None


@dataclass(frozen=True)
class SecondOrder:
    #: For each input, its bit, and the bits of the inputs that its gradient may have a path to.
    bits: Mapping[str, int]
    paths: Mapping[str, int]
    saved_results: Sequence[SavedResult]

    def unreached(self, differentiated: Iterable[str]) -> set[str]:
        """The inputs to which no path leads from the gradients of these."""
        reached = _union(self.paths.get(name, -1) for name in differentiated)
        return {name for name, bit in self.bits.items() if not bit & reached}


def _union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)


def describe(
    history: History, graph: Graph, results: Mapping[Slot, Edge], versions: Iterable[TensorVersion]
) -> SecondOrder:
    """`versions` are those of the results and of the hooked tensors."""
    saving = [s for s in versions if _is_saved(history, s.edge) and _is_unrouted(graph, s.point)]
    reach = {slot: history.walk([edge]) for slot, edge in results.items()} if saving else {}
    saved = []
    for point, edge in ((version.point, version.edge) for version in saving):
        if point.slot and (point.hooked or point.slot[0] == "output"):
            users = frozenset(slot for slot in reach if edge in reach[slot])
            saved.append(SavedResult(point.slot, point.hooked, users, graph.source_of(point.name)))
    return SecondOrder(*_paths(history, results.values()), saved)


def _is_saved(history: History, edge: Edge) -> bool:
    kind = type(edge[0])
    names = ("_raw_saved_result", f"_raw_saved_result{edge[1]}")
    return edge in history.saved_outputs or (
        any(hasattr(kind, name) for name in names)
        and kind.__name__.partition("Backward")[0] not in _SELECTING
    )


def _is_unrouted(graph: Graph, point: Point) -> bool:
    makers = (node for node in graph.nodes if node["results"] == [point.name])
    return not (point.inner and any(routes_second_derivative(n, graph.values) for n in makers))


def _paths(history: History, results: Iterable[Edge]) -> tuple[dict[str, int], dict[str, int]]:
    """Maps each input to its bit, and to a mask of the inputs that its gradient may depend on."""
    ends = history.ends_of_inputs()
    bits = {name: 1 << number for number, name in enumerate(ends)}
    before = {node: [n for n, _ in history.before(node)] for node, _ in history.walk(results)}
    order = list(TopologicalSorter(before).static_order())
    inputs: dict[Hashable, int] = defaultdict(int)
    for name, nodes in ends.items():
        for node in nodes:
            inputs[node] |= bits[name]
    for node in order:
        inputs[node] |= _union(inputs[earlier] for earlier in before[node])
    cotangent: dict[Hashable, int] = defaultdict(int)
    for node in reversed(order):
        factors = _FACTORS.get(type(node).__name__)
        operands = [n for n, _ in history.operands(node)] if factors else before[node]
        for position, operand in enumerate(operands):
            if factors:
                read = inputs[operands[sum(factors) - position]] if position in factors else 0
            else:
                read = inputs[node] if history.may_save(node) else 0
            cotangent[operand] |= cotangent[node] | read
    return bits, {name: _union(cotangent[node] for node in nodes) for name, nodes in ends.items()}
