"""Finds the loops that folding has left in a graph, and says why, for `ssmc explain`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import median_low

from torch import Tensor

from ssmc.recording.graph import Json, references
from ssmc.recording.loops import runs
from ssmc.recording.loops.folding import pinned_by
from ssmc.recording.loops.listing import Listing
from ssmc.recording.loops.loop_node import LoopWriter
from ssmc.recording.loops.nodes import is_view, stem
from ssmc.recording.loops.plan import Plan, Unfit
from ssmc.recording.loops.runs import MIN_STEPS, Run
from ssmc.recording.loops.wiring import MAX_LAG, Window, Wiring, pieces_of
from ssmc.recording.loops.writer import Tables


def with_reasons(graph: Json, constants: dict[str, Tensor]) -> Json:
    """Adds the key `unfolded`, if the graph has such loops."""
    nodes, kept = graph["nodes"], [output["value"] for output in graph["outputs"]]
    listing = Listing(nodes, graph["values"], kept, set(pinned_by(nodes)))
    pieces = {name: piece for node in nodes for name, piece in pieces_of(listing, node).items()}
    known: dict[object, int] = {}
    kinds = [known.setdefault(_kind(node), len(known)) for node in listing.nodes]
    found, rest, low = [], [], 0
    for run in runs.of_kinds(listing, kinds, range(len(kinds))):
        stretch = listing.nodes[run.start : run.stop]
        rest += listing.nodes[low : run.start]
        low = run.stop
        if not all(map(is_view, stretch)):
            tables = Tables(graph["values"], constants)
            found.append((stretch, run.count, _obstacle(listing, run, pieces, tables)))
    found += _irregular([*rest, *listing.nodes[low:]])
    weights = {entry["value"] for entry in graph["inputs"] if entry["kind"] == "parameter"}
    loops = [
        {"source": stretch[0]["source"], "steps": steps, "reason": reason}
        for stretch, steps, reason in found
        # Steps that each have weights or modules of their own are layers, and no recurrence.
        if len(weights.intersection(references(stretch))) < steps
        and len({node.get("module") for node in stretch}) < steps
        and "source" in stretch[0]
    ]
    return graph | {"unfolded": loops} if loops else graph


def _line(node: Json) -> tuple[object, ...]:
    """The layers of a model run the same lines, but as other modules."""
    source = node.get("source", {})
    return node.get("module"), source.get("file"), source.get("line")


def _kind(node: Json) -> object:
    return node["op"], _line(node)


def _named(node: Json) -> str:
    source = node.get("source")
    return stem(node["op"]) + (f" at {source['file']}:{source['line']}" if source else "")


def _obstacle(listing: Listing, run: Run, pieces: Mapping[str, Window], tables: Tables) -> str:
    for position in range(run.at(1), run.at(run.count - 2)):
        node, after = listing.nodes[position], position + run.period
        if not listing.may_repeat(node):
            return f"{_named(node)} must stay outside any loop"
        if listing.kinds[position] != listing.kinds[after]:
            shapes = (_shapes(listing, position), _shapes(listing, after))
            what = "the shape" if shapes[0] != shapes[1] else "an argument"
            return f"{what} of {_named(node)} changes from step to step"
    wiring = Wiring(listing, run, pieces, tables.constants)
    if wiring.stop - wiring.first < MIN_STEPS and wiring.misfit is not None:
        return (
            f"{_named(listing.nodes[run.start + wiring.misfit])} takes an operand that is not"
            f" carried for up to {MAX_LAG} steps, the same in all, or a slice that moves evenly"
        )
    try:
        LoopWriter(Plan(listing, run, wiring, wiring.first, wiring.stop), tables).write()
    except Unfit as unfit:
        return unfit.reason.format(*map(_named, unfit.culprits[:1]))
    return "hooks or sparse gradients need the values of its steps"


def _shapes(listing: Listing, position: int) -> list[Json]:
    return [listing.values[name]["shape"] for name in listing.nodes[position]["results"] if name]


def _irregular(nodes: list[Json]) -> Iterator[tuple[list[Json], int, str]]:
    """The stretches that mostly repeat their ops, and have a line that only some steps run."""
    counts, last = Counter(map(_kind, nodes)), {_kind(node): at for at, node in enumerate(nodes)}
    start = stop = -1
    for position, node in enumerate(nodes):
        if counts[_kind(node)] >= MIN_STEPS:
            start, stop = position if position > stop else start, max(stop, last[_kind(node)])
        if position != stop:
            continue
        stretch = nodes[start : stop + 1]
        repeats = [count for each in stretch if (count := counts[_kind(each)]) >= MIN_STEPS]
        steps = median_low(repeats)
        usual = {_line(each) for each in stretch if counts[_kind(each)] >= steps - 1}
        odd = next((each for each in stretch if _line(each) not in usual), None)
        # Code that merely calls one helper often is otherwise made of ops that run once.
        once = sum(counts[_kind(each)] == 1 for each in stretch)
        if odd and 2 * len(repeats) > len(stretch) and 2 * once < steps:
            yield stretch, steps, f"only some of its steps run {_named(odd)}"
