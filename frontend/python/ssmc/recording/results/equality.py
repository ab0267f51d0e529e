"""Compares a recording that had symbolic sizes with a plain one of the same call."""

from collections.abc import Iterator
from itertools import count, zip_longest

from ssmc.recording.core.skipping import GAP
from ssmc.recording.graph import Json, named, renamed, with_nested
from ssmc.recording.results.recording import Recording
from ssmc.support import layout

_NESTED = ("results", "body", "backward")
#: The keys of a body or a backward that define names before its nodes, and that use them after.
_STARTS = ("carried", "sliced", "cotangents")
_ENDS = ("next", "outputs", "gradients", "refusal")
#: What an assignment to a subscript records.
_ASSIGNMENTS = ("aten.index_put_.", "aten.copy_.", "aten.fill_.")


def first_difference(a: Recording, b: Recording) -> Json | None:
    """Returns the first node of `b` that differs, or an empty one if something else does."""
    for (_, ours), (node, theirs) in zip_longest(_parts(a), _parts(b), fillvalue=({}, None)):
        if ours != theirs:
            return node
    rest = [(r.inputs, r.unguarded, [*r.sources.values()]) for r in (a, b)]
    return None if rest[0] == rest[1] else {}


def _parts(recording: Recording) -> Iterator[tuple[Json, object]]:
    """Yields each node with its meaning. Indexing leaves out a slice of a whole axis only if it
    knows the size, so those do not count, and values and storages are numbered anew."""
    graph, values = recording.graph, recording.graph["values"]
    numbers: dict[str, str] = {}
    counter, storages = count(), dict[int, int]()

    def defined(name: str) -> object:
        numbers[name] = str(next(counter))
        storage = storages.setdefault(values[name]["storage"], len(storages))
        return _layout(values[name]) | {"storage": storage}

    for entry in graph["inputs"]:
        constant = recording.constants.get(entry["value"])
        content = None if constant is None else layout.host_bytes(constant)
        yield {}, (entry | {"value": defined(entry["value"])}, content)
    ends = []
    for node in with_nested(graph["nodes"]):
        if node["op"] in ("aten.slice.Tensor", "aten.alias.default"):
            source, (result,) = node["args"]["self"]["tensor"], node["results"]
            if _layout(values[source]) == _layout(values[result]):
                numbers[result] = numbers[source]
                continue
        own = {key: item for key, item in node.items() if key not in _NESTED}
        if node["op"] == "aten._unsafe_view.default":  # A graph does not tell the two apart.
            own["op"] = "aten.view.default"
        elif node["op"] == GAP:  # This position counts the slices too.
            own["args"] = node["args"] | {"loop_start": None}
        inner = node.get("body") or node.get("backward") or {}
        given = [*node["results"], *(name for key in _STARTS for name in inner.get(key, ()))]
        ends.append([inner.get(key) for key in _ENDS])
        if node["op"].startswith(_ASSIGNMENTS):
            # It renames its target, which is such a slice in only one of the two graphs.
            numbers[given.pop()] = numbers[node["args"]["self"]["tensor"]]
        yield node, (renamed(own, numbers.__getitem__), [name and defined(name) for name in given])
    ends.append([named(output["value"]) for output in recording.outputs])
    yield {}, renamed(ends, numbers.__getitem__)


def _layout(value: Json) -> Json:
    """The stride of an axis with one element means nothing."""
    pairs = zip(value["shape"], value["strides"], strict=True)
    return value | {"strides": [stride for size, stride in pairs if size > 1]}
