"""Finds the shape of eager's graph for a second derivative, from that of the first.

A node's backward depends on its cotangent and on what the node has saved. That tells which inputs
each gradient has a path to, and which results a second backward passes through once more.
"""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from graphlib import TopologicalSorter
from operator import or_

from torch.autograd.graph import Node

from ssmc.recording.autograd.cuts import probe_of, routes_second_derivative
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
    #: The bit in `paths` of each checkpoint that changes state.
    checkpoints: Sequence[int]

    def run_again(self, differentiated: Iterable[str]) -> list[bool]:
        """Whether the backward of these inputs' gradients needs what each checkpoint saved."""
        reached = _union(self.paths.get(name, -1) for name in differentiated)
        return [bool(bit & reached) for bit in self.checkpoints]

    def unreached(self, differentiated: Iterable[str]) -> set[str]:
        """The inputs to which no path leads from the gradients of these."""
        reached = _union(self.paths.get(name, -1) for name in differentiated)
        return {name for name, bit in self.bits.items() if not bit & reached}


def _union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)


def describe(
    history: History,
    graph: Graph,
    results: Mapping[Slot, Edge],
    versions: Sequence[TensorVersion],
    unwatched: Container[Edge],
    checkpoints: Sequence[range],
) -> SecondOrder:
    """`versions` are those of the results and of the hooked tensors. The hooks of the `unwatched`
    only run one of the `checkpoints` again, each of which is given by its nodes' numbers."""
    saving = [s for s in versions if _is_saved(history, s.edge) and _is_unrouted(graph, s.point)]
    reach = {slot: history.walk([edge]) for slot, edge in results.items()} if saving else {}
    saved = []
    for point, edge in ((version.point, version.edge) for version in saving):
        hooked = point.hooked and edge not in unwatched
        if point.slot and (hooked or point.slot[0] == "output"):
            users = frozenset(slot for slot in reach if edge in reach[slot])
            saved.append(SavedResult(point.slot, hooked, users, graph.source_of(point.name)))
    ends = history.ends_of_inputs()
    # Zeros at such a tensor would run its checkpoint again where eager's backward does not come.
    ends |= {probe_of(each.point): [each.edge[0]] for each in versions if each.edge in unwatched}
    bits = {name: 1 << number for number, name in enumerate(ends)}
    regions = {nodes: 1 << number for number, nodes in enumerate(checkpoints, len(bits))}
    paths = _paths(history, results.values(), ends, bits, regions)
    return SecondOrder(bits, paths, saved, [regions[nodes] for nodes in checkpoints])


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


def _saves_its_result(history: History, node: Hashable) -> bool:
    """A norm's further results are statistics, which have no gradient path."""
    names = ("_raw_saved_result", "_raw_saved_result0")
    may_have = (node, 0) in history.saved_outputs or type(node).__name__ == "CopySlices"
    return may_have or any(hasattr(type(node), name) for name in names)


def _paths(
    history: History,
    results: Iterable[Edge],
    ends: Mapping[str, Sequence[Hashable]],
    bits: Mapping[str, int],
    regions: Mapping[range, int],
) -> dict[str, int]:
    """Maps each input to a mask of the inputs and the `regions` that its gradient may depend on."""
    before = {node: [n for n, _ in history.before(node)] for node, _ in history.walk(results)}
    order = list(TopologicalSorter(before).static_order())
    inputs: dict[Hashable, int] = defaultdict(int)
    for name, nodes in ends.items():
        for node in nodes:
            inputs[node] |= bits[name]
    for node in order:
        inputs[node] |= _union(inputs[each] for each in before[node])
        if regions and isinstance(node, Node) and history.may_save(node):
            inputs[node] |= _union(b for span, b in regions.items() if node._sequence_nr() in span)
    cotangent: dict[Hashable, int] = defaultdict(int)
    for node in reversed(order):
        factors = _FACTORS.get(type(node).__name__)
        operands = [n for n, _ in history.operands(node)] if factors else before[node]
        earlier = _union(inputs[each] for each in before[node])
        for position, operand in enumerate(operands):
            if factors:
                read = inputs[operands[sum(factors) - position]] if position in factors else 0
            elif _saves_its_result(history, node):
                read = inputs[node]
            else:
                read = earlier if history.may_save(node) else 0
            cotangent[operand] |= cotangent[node] | read
    return {name: _union(cotangent[node] for node in nodes) for name, nodes in ends.items()}
