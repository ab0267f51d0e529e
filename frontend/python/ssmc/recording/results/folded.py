"""Folds the loops of a recording, around the values that its other parts know by name."""

from collections.abc import Iterator
from dataclasses import replace

from ssmc.recording.autograd.sparse import is_sparse
from ssmc.recording.graph import GUARD, Json, references, source_in
from ssmc.recording.loops.folding import fold
from ssmc.recording.results.recording import Guard, Recording


def guards_of(nodes: list[Json]) -> list[Guard]:
    return [
        Guard(n["results"][0], n["args"]["expected"]["tensor"], source_in(n), n.get("reads"))
        for n in nodes
        if n["op"] == GUARD
    ]


def _read_by_other_backwards(recording: Recording) -> Iterator[str]:
    for function in recording.sensitive:
        for backward in (*function.backwards.values(), function.otherwise):
            names = references([backward.description, backward.inputs])
            yield from (name for name in names if name not in backward.values)


def with_loops(recording: Recording, draws: bool) -> Recording:
    """`draws` tells whether the graph draws random numbers."""
    graph, seen = recording.graph, {guard.seen for guard in recording.guards}
    outputs = [output for output in recording.outputs if output["value"] not in seen]
    kept = [output["value"] for output in (*graph["outputs"], *outputs)]
    kept += (name for name in _read_by_other_backwards(recording) if name in graph["values"])
    pinned = [node["results"][0] for node in graph["nodes"] if is_sparse(node)]
    pinned += (function.name for function in recording.sensitive)
    inner = [point for point in recording.points if point.inner]
    points = [name for point in inner for name in (point.name, point.noted_after) if name]

    # A cut needs its point outside any loop, which often costs a loop its last step. Calls run
    # without cuts if they can, so those get a graph of their own unless the two would disagree on
    # their constants or their random numbers.
    folded, constants = fold(graph, recording.constants, kept, [*pinned, *points])
    for_cuts = None
    if points and not (draws or recording.starts_cut()):
        whole, its_constants = fold(graph, recording.constants, kept, pinned)
        if (
            whole is not graph
            and its_constants.keys() == constants.keys() <= graph["values"].keys()
        ):
            folded, for_cuts = whole, folded
    if folded is graph:
        return recording
    guards = guards_of(folded["nodes"])
    outputs += ({"name": guard.seen, "value": guard.seen} for guard in guards)
    return replace(
        recording,
        graph=folded,
        graph_for_cuts=for_cuts,
        constants=constants,
        guards=guards,
        outputs=outputs,
    )
