"""Finds the gradient paths among a call's results and the tensors that the model has hooked."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter

from torch import Tensor

from ssmc.recording.autograd.history import Edge, History, edge_of
from ssmc.recording.core.outputs import Outputs, view_in
from ssmc.recording.core.trace import Trace
from ssmc.recording.graph import name_of, storage_of
from ssmc.state.recipes import Computed, Given, View

#: An argument of a plan: its role and its name.
Slot = tuple[str, str]
#: The role in the slot of a point that is not a result. It has a gradient but needs no values.
HIDDEN = "hidden"


@dataclass(eq=False)
class Point:
    """A result or hooked tensor whose gradient the caller may want to see."""

    #: Its name in the graph, and the name of the last value that was made before it was hooked.
    name: str
    noted_after: str | None
    #: Its shape, strides and dtype.
    geometry: View
    is_view: bool
    is_leaf: bool
    on_host: bool
    #: It is either a result of the plan, or a view that the caller makes.
    slot: Slot | None = None
    view: View | None = None
    #: The recipe that stands for it, if it is a view that the model returns or keeps.
    recipe: View | None = None
    #: The nearest points that its gradient flows to. A view has at most one, which it is made from.
    parents: list["Point"] = field(default_factory=list)
    hooked: bool = False
    #: Whether compiled code computes a part of its gradient.
    inner: bool = False
    #: Names each `autograd.grad` call in the model that differentiates through this point.
    crossed_by: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TensorVersion:
    """A tensor's current place in autograd's graph, which later writes do not change."""

    point: Point
    edge: Edge
    storage: object

    @classmethod
    def of(cls, fake: Tensor, noted_after: str | None = None) -> "TensorVersion":
        geometry = view_in(fake, Given(0), 0, True)
        kinds = (fake._is_view() and not fake.is_leaf, fake.is_leaf, fake.device.type == "cpu")
        point = Point(name_of(fake), noted_after, geometry, *kinds)
        return cls(point, edge_of(fake), storage_of(fake))


def is_new_leaf(trace: Trace, fake: Tensor) -> bool:
    """Whether the model made this leaf. A view made under no_grad only looks like a leaf."""
    is_own = fake._base is None or not fake._base.requires_grad
    return fake.requires_grad and fake.is_leaf and is_own and not trace.inputs.find(fake)


class Points:
    def __init__(
        self,
        trace: Trace,
        history: History,
        outputs: Outputs,
        paths: Mapping[Slot, Tensor],
        hooked: Sequence[Sequence[TensorVersion]],
    ) -> None:
        """`paths` holds the results of the plan that require a gradient. Each group in `hooked`
        shares its hooks."""
        self._trace, self._history, self._outputs = trace, history, outputs
        self._versions: dict[Edge, TensorVersion] = {}
        self._groups: dict[Point, tuple[Point, ...]] = {}
        for slot, fake in paths.items():
            if not fake.is_leaf or is_new_leaf(trace, fake):
                self._add(TensorVersion.of(fake)).slot = slot
        views = [fake for fake, recipe in outputs.views if self._add_view(fake, recipe)]
        for group in hooked:
            members = tuple(map(self._add, group))
            self._groups |= dict.fromkeys(members, members) if len(members) > 1 else {}
            for point in members:
                point.hooked = True
        for fake in views:
            self._join_view(self._versions[edge_of(fake)])
        for number, version in enumerate(self._versions.values()):
            point = version.point
            if not point.view:
                point.slot = point.slot or (HIDDEN, str(number))
                point.parents = [parent.point for parent in self._nearest(version)]
        for name, edges in history.inner_gradients.items():
            for edge in history.walk(edges) & self._versions.keys():
                self.at(edge).crossed_by.append(name)

    def at(self, edge: Edge) -> Point:
        return self._versions[edge].point

    def versions(self) -> list[TensorVersion]:
        return list(self._versions.values())

    def hidden(self) -> dict[Slot, Edge]:
        slots = ((version.point.slot, version.edge) for version in self._versions.values())
        return {slot: edge for slot, edge in slots if slot and slot[0] == HIDDEN}

    def in_order(self) -> list[Point]:
        """Returns the points that are hooked, are leaves or have a path to or from another point.
        Each comes after its parents, and next to the others of its group."""
        points = self._sorted()
        needed: set[Point] = set()
        for point in reversed(points):
            point.inner |= bool(point.slot and point.slot[0] == HIDDEN)
            for parent in point.parents:
                parent.inner |= bool(point.slot or point.inner)
            is_joined = any(point.slot or parent.view for parent in point.parents)
            if point in needed or point.hooked or point.is_leaf or is_joined:
                needed.update([point, *point.parents])
        return [point for point in points if point in needed]

    def _sorted(self) -> list[Point]:
        """Hooks run in the reverse of the order in which nodes are made, so this is eager's order.
        A view's node may be younger than its user's, though, since it is made only on demand."""
        sorter: TopologicalSorter[tuple[Point, ...]] = TopologicalSorter()
        ages = {}
        for number, version in enumerate(self._versions.values()):
            point = version.point
            sorter.add(self._group(point), *map(self._group, point.parents))
            ages[point] = (-1 if point.is_leaf else version.edge[0]._sequence_nr(), number)
        sorter.prepare()
        ready: list[tuple[tuple[int, int], tuple[Point, ...]]] = []
        points: list[Point] = []
        while sorter.is_active():
            for group in sorter.get_ready():
                heapq.heappush(ready, (ages[group[0]], group))
            _, group = heapq.heappop(ready)
            sorter.done(group)
            points += group
        return points

    def _group(self, point: Point) -> tuple[Point, ...]:
        return self._groups.get(point, (point,))

    def _add(self, version: TensorVersion) -> Point:
        return self._versions.setdefault(version.edge, version).point

    def _base_of(self, view: View) -> Edge:
        if isinstance(view.base, Computed):
            return edge_of(self._outputs.computed[view.base.name])
        return edge_of(next(e.fake for e in self._trace.inputs.used if e.index == view.base.index))

    def _add_view(self, fake: Tensor, recipe: View) -> bool:
        """Adds a point for a view if it needs one, and returns whether it needs a parent."""
        if recipe.differentiable:
            # If the base has gaps, the output may be a later view that was made from this one.
            is_point = edge_of(fake) not in self._history.walk([self._base_of(recipe)])
        else:
            is_point = is_new_leaf(self._trace, fake)
        if is_point:
            point = self._add(TensorVersion.of(fake))
            point.view = point.recipe = recipe
        return is_point and recipe.differentiable

    def _join_view(self, version: TensorVersion) -> None:
        """Makes a view from the nearest point, so that its gradient passes through that point."""
        point = version.point
        assert point.view
        base = self._base_of(point.view)
        point.parents = [self.at(base)] if base in self._versions else []
        for parent in self._nearest(version):
            between = parent.point
            if between.slot or parent.storage != version.storage:
                continue
            if not between.view and parent.edge not in self._history.walk([base]):
                # The parent is a hooked view that is not a result, but it now needs real memory.
                offset = between.geometry.offset + point.view.offset - point.geometry.offset
                between.view = replace(between.geometry, base=point.view.base, offset=offset)
                self._join_view(parent)
            if between.view and between.view.base == point.view.base:
                point.parents = [between]

    def _nearest(self, version: TensorVersion) -> list[TensorVersion]:
        edges = self._history.nearest(version.edge, self._versions)
        return sorted((self._versions[edge] for edge in edges), key=lambda each: each.point.name)
