"""Joins the graphs for several ranges of sizes into one of version 2, with one set of inputs."""

from collections.abc import Hashable, Sequence
from itertools import count

from torch import Tensor

from ssmc.execution.export.alternatives import Alternative, listed
from ssmc.execution.export.dynamic_shapes import Declared
from ssmc.execution.guards import fingerprint
from ssmc.recording.core.size_formulas import SizeFormula
from ssmc.recording.graph import Json, named, renamed
from ssmc.recording.loops.writer import Tables, Writer
from ssmc.support.errors import refusal

_OWN_KEYS = ("conditions", "values", "inputs", "nodes", "outputs")


def merged(found: Sequence[Alternative], declared: Declared) -> tuple[Json, dict[str, Tensor]]:
    """Returns the graph, and the value of each input. The first of `found` is the example's."""
    constants: dict[Hashable, str] = {}
    inputs: dict[str, Tensor] = {}
    graphs = []
    for each in found:
        graph, own = _without_rows(each)
        names = {}
        for name, value in own.items():
            names[name] = constants.setdefault(fingerprint(value), f"constant.{len(constants)}")
            inputs.setdefault(names[name], value)
        for name, index in each.recording.inputs.items():
            inputs.setdefault(name, each.tensors[index])
        graphs.append(_with_names(graph, names) | {"conditions": each.trees})
        _require_same_outputs(graphs[0], graphs[-1], each)
    _share_inputs(graphs)
    # A caller's sizes are read from the shapes of the first graph's inputs.
    first = max(range(len(found)), key=lambda n: _free_sizes(found[n], declared))
    main, sizes = graphs.pop(first), declared.sizes.items()
    _declare_shapes(main, found[first], declared)
    bounds = {
        n: {"min": size.least, "max": size.most, "example": size.example} for n, size in sizes
    }
    others = [{key: graph[key] for key in _OWN_KEYS} for graph in graphs]
    header = {"format": main["format"], "version": 2, "sizes": bounds, "conditions": None}
    return header | main | {"version": 2, "sizes": bounds, "alternatives": others}, inputs


def _declare_shapes(graph: Json, alternative: Alternative, declared: Declared) -> None:
    """Names the sizes that even this graph has replaced, by what its conditions say they equal."""
    names = {index: name for name, index in alternative.recording.inputs.items()}
    for (index, _, axis), size in declared.varying.items():
        if size.name not in alternative.recording.graph.get("sizes", ()):
            value = graph["values"][names[index]]
            shape = list(value["shape"])
            shape[axis] = SizeFormula(("+", size.offset, ("*", size.scale, size.name)))
            graph["values"][names[index]] = value | {"shape": shape}


def _free_sizes(alternative: Alternative, declared: Declared) -> int:
    return len(declared.sizes.keys() & alternative.recording.graph.get("sizes", ()))


def _without_rows(alternative: Alternative) -> tuple[Json, dict[str, Tensor]]:
    """The graph computes each constant whose length is a formula. Also returns its constants."""
    recording = alternative.recording
    graph, rows = recording.graph, recording.sized.rows if recording.sized else {}
    tables = Tables(graph["values"], recording.constants)
    writer = Writer(tables, {})
    for name, each in rows.items():
        before, row, after = map(tables.constant, (each.before, each.repeated, each.after))
        shape = [each.count * len(each.repeated), *each.repeated.shape[1:]]
        middle = tables.define(tables.fresh(tables.values[row]["dtype"], shape))
        repeats = [each.count, *[1] * (len(shape) - 1)]
        writer.add("aten.repeat.default", [middle], {"self": named(row), "repeats": repeats})
        parts = [*map(named, (before, middle, after))]
        writer.add("aten.cat.default", [name], {"tensors": parts, "dim": 0})
        del tables.constants[name]
    inputs = [entry for entry in graph["inputs"] if entry["value"] not in rows]
    added = (name for name in tables.constants if name not in recording.constants)
    inputs += [{"value": name, "kind": "constant", "requires_grad": False} for name in added]
    parts_of_graph = {"values": tables.values, "inputs": inputs}
    return graph | parts_of_graph | {"nodes": writer.nodes + graph["nodes"]}, tables.constants


def _with_names(graph: Json, names: dict[str, str]) -> Json:
    """Several inputs may get one name."""

    def new(name: str) -> str:
        return names.get(name, name)

    inputs = {new(entry["value"]): entry for entry in graph["inputs"]}
    return graph | {
        "values": {new(name): value for name, value in graph["values"].items()},
        "inputs": [entry | {"value": name} for name, entry in inputs.items()],
        "nodes": renamed(graph["nodes"], new),
        "outputs": [output | {"value": new(output["value"])} for output in graph["outputs"]],
    }


def _require_same_outputs(first: Json, graph: Json, alternative: Alternative) -> None:
    def kinds(graph: Json) -> list[tuple[str, str, int]]:
        values = ((output["name"], graph["values"][output["value"]]) for output in graph["outputs"])
        return [(name, value["dtype"], len(value["shape"])) for name, value in values]

    if kinds(graph) != kinds(first):
        sizes = listed(alternative.sizes)
        raise refusal(
            f"the model's results have other names, dtypes or numbers of axes where {sizes}",
            "narrow the range with Dim's min and max, or name the axis of each squeeze()",
            next((c.source for c in alternative.conditions if c.source), None),
        )


def _share_inputs(graphs: Sequence[Json]) -> None:
    """Gives each graph the inputs that only others read, and all one order."""
    known: dict[str, tuple[Json, Json]] = {}
    for graph in graphs:
        for entry in graph["inputs"]:
            known.setdefault(entry["value"], (entry, graph["values"][entry["value"]]))
    for graph in graphs:
        own = {entry["value"]: entry for entry in graph["inputs"]}
        storages = count(max(value["storage"] for value in graph["values"].values()) + 1)
        for name, (entry, value) in known.items():
            if name not in own:
                own[name] = {key: item for key, item in entry.items() if key != "family"}
                graph["values"][name] = value | {"offset": 0, "storage": next(storages)}
        graph["inputs"] = [own[name] for name in known]
