"""Makes the recording of a run with symbolic sizes into one with a graph of version 2."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ssmc.recording.core.extents import Extent, Extents, as_size
from ssmc.recording.core.size_formulas import mapped
from ssmc.recording.core.sizes import SYMBOLIC, SymbolicSizes, hint
from ssmc.recording.graph import Json
from ssmc.recording.loops.writer import Rows
from ssmc.recording.results.folded import with_loops
from ssmc.recording.results.recording import Recording
from ssmc.recording.results.sized import Sized, Template

#: All sizes share these fields of a recording. They are large, or known by their identity.
_SHARED = (
    *("graph", "graph_for_cuts", "constants", "outputs", "inputs", "sources", "parts", "written"),
    *("second_order", "comparisons", "effort", "outside", "sized", "sizes"),
)
_FOR_FORMS = ("points", "lookups", "sensitive")


def at_present_sizes(unfolded: Recording) -> Recording:
    """Its graph as a plain run would have given it."""
    return replace(unfolded, graph=mapped(unfolded.graph, SYMBOLIC, hint))


def generalised(unfolded: Recording, draws: bool, sizes: SymbolicSizes) -> Recording:
    """Folds its loops, once for all sizes. `draws` tells whether the graph draws random numbers."""
    extents = Extents()
    graph = mapped(unfolded.graph, SYMBOLIC, extents.of)
    recording = with_loops(replace(unfolded, graph=graph), draws)
    graphs = [recording.graph, recording.graph_for_cuts]
    for_forms: list[Any] = []
    rows = {name: value for name, value in recording.constants.items() if isinstance(value, Rows)}
    parts = {name: getattr(recording, name) for name in _FOR_FORMS}
    forms = Template((parts, rows), _listing(for_forms))
    _settle(sizes, recording, [*map(extents.of, for_forms)])

    formulas = {id(extent): sizes.formula_of(extent.size) for extent in _extents_in(graphs)}
    graphs = mapped(graphs, (Extent,), lambda extent: formulas[id(extent)])
    layouts = {index: (tuple(a), tuple(b)) for index, (a, b) in enumerate(sizes.geometry)}
    own = {i: pair for i, pair in layouts.items() if {*map(type, sum(pair, ()))} - {int}}
    fields = {name: value for name, value in vars(recording).items() if name not in _SHARED}
    template = Template((fields, rows, own), sizes.number_of)
    parts, rows = forms.filled([*map(sizes.formula_of, for_forms)])
    sized = Sized(
        expressions=sizes.expressions(),
        template=template,
        fixed={index: layout for index, layout in layouts.items() if index not in own},
        for_forms=parts,
        rows=rows,
        pinned=sizes.pinned(),
        first_pin=sizes.first_pin(),
    )
    header = _header(sizes, sized)
    graph, for_cuts = (each and each | header for each in graphs)
    recording = replace(recording, graph=graph, graph_for_cuts=for_cuts, sized=sized)
    present = recording.at(mapped([*layouts.values()], SYMBOLIC, hint), unfolded.numbers.recorded)
    return present or sizes.give_up("has a guard on sizes that fails at the sizes that made it")


def _listing(found: list[Any]) -> Callable[[Any], int]:
    def number_of(size: Any) -> int:
        found.append(size)
        return len(found) - 1

    return number_of


def _extents_in(part: Json) -> list[Extent]:
    found: dict[int, Extent] = {}
    mapped(part, (Extent,), lambda extent: found.setdefault(id(extent), extent))
    return list(found.values())


def _settle(sizes: SymbolicSizes, recording: Recording, others: list[Any]) -> None:
    graphs = [recording.graph, *filter(None, [recording.graph_for_cuts])]
    shapes = [value["shape"] for graph in graphs for value in graph["values"].values()]
    sizes.settle(*(map(as_size, _extents_in(part)) for part in (shapes, [graphs, others])))
    # No plan has an empty result, so a call makes that from the graph's own numbers.
    for output in recording.outputs:
        if 0 in (shape := recording.graph["values"][output["value"]]["shape"]):
            sizes.fix(map(as_size, _extents_in(shape)))


def _header(sizes: SymbolicSizes, sized: Sized) -> Json:
    """The conditions that are left out, since they have no spelling or are about sizes that the
    graph does not use, are still checked by `Recording.at`."""
    if not (bounds := sizes.bounds()):
        return {}
    conditions = sized.expressions.conditions
    trees = [each.tree for each in conditions if each.tree and each.names <= bounds.keys()]
    return {"version": 2, "sizes": bounds, "conditions": trees}
