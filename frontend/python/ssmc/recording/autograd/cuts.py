"""Rewrites a graph so that its backward shows, and can replace, the gradient at each inner point.

A *cut* is an identity function at the point, with extra results whose cotangents control it, so one
plan serves any set of observers. The cotangent of `port` is added to the point's gradient. That of
`switch` says whether the gradient from inside the graph flows on too; it always reaches an extra
input, the `probe`. That of `tapped` says whether a higher derivative goes on from the probe.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from ssmc.recording.autograd.points import Point
from ssmc.recording.graph import (
    Json,
    dense_strides,
    function_node,
    named,
    renamed,
    torch_name,
    with_nested,
)

_ONE = "point.one"
_FUNCTION = "ssmc.function"
#: These ops' results share memory with their operands, but not a gradient path.
_DETACHING = ("aten.detach.default", "ssmc.leaf")
_SAVING = [
    f"aten.{name}.default" for name in ("tanh", "sigmoid", "exp", "_softmax", "_log_softmax")
]
_NEW_PATHS = (*_DETACHING, "ssmc.data")


def probe_of(point: Point) -> str:
    return f"point.{point.name}.{point.slot[1] if point.slot else ''}"


def control_of(point: Point, role: Literal["port", "switch", "tapped"]) -> str:
    return f"{probe_of(point)}.{role}"


def cut_inputs(points: Sequence[Point], device: torch.device) -> dict[str, Tensor]:
    """Returns the inputs that `cut_at` adds. No result depends on a probe's values."""
    zeros = {
        probe_of(p): torch.zeros((), dtype=p.geometry.dtype, device=device).expand(p.geometry.shape)
        for p in points
    }
    return zeros | {_ONE: torch.ones((), dtype=torch.float32, device=device)}


def cut_at(graph: Json, points: Sequence[Point]) -> Json:
    return _Cutter(graph).cut([point for point in points if 0 not in point.geometry.shape])


def routes_second_derivative(node: Json, values: Mapping[str, Json]) -> bool:
    """Whether a cut at the node's result also takes the second derivative by that result."""
    if node["op"] not in _SAVING:
        return False
    dtypes = {values[name]["dtype"] for name in (*node["results"], node["args"]["self"]["tensor"])}
    return len(dtypes) == 1 and "float" in dtypes.pop()


@functools.cache
def _written_arguments(op: str) -> tuple[str, ...]:
    """The arguments that an ATen op writes and returns, in the order of its results."""
    space, _, name = op.partition(".")
    if space != "aten":
        return ()
    overload: Any = functools.reduce(getattr, name.split("."), torch.ops.aten)
    if torch.Tag.inplace_view in overload.tags:
        return ()
    schema = overload._schema
    written = [r.alias_info for r in schema.returns if r.alias_info and r.alias_info.is_write]
    formals = [formal for formal in schema.arguments if formal.alias_info]
    return tuple(f.name for w in written for f in formals if f.alias_info.after_set == w.after_set)


def _writes(node: Json) -> dict[str, str]:
    """Maps each result of an in-place node to the operand that it overwrites."""
    args = node["args"]
    if node["op"] == _FUNCTION:
        triples = zip(node["results"], args["outputs"], args["dirty"], strict=True)
        return {result: output["tensor"] for result, output, dirty in triples if dirty}
    pairs = zip(node["results"], _written_arguments(node["op"]), strict=False)
    return {result: args[name]["tensor"] for result, name in pairs if result and args[name]}


class _Body:
    """Builds the nodes of a backward. New values have the point's dtype and shape by default."""

    def __init__(
        self, define: Callable[..., str], prefix: str, dtype: str, shape: Sequence[int]
    ) -> None:
        self.nodes: list[Json] = []
        self._define, self._dtype, self._shape = define, dtype, shape
        self._names = (f"{prefix}.step{number}" for number in itertools.count())

    def value(self, dtype: str | None = None, shape: Sequence[int] | None = None) -> Json:
        shape = self._shape if shape is None else shape
        return named(self._define(next(self._names), dtype or self._dtype, shape))

    def op(self, name: str, result: Json = None, /, **args: Json) -> Json:
        result = result or self.value()
        self.nodes.append({"op": f"aten.{name}", "args": args, "results": [result["tensor"]]})
        return result

    def pull_back(self, maker: Json, g: Json, y: Json) -> Json:
        """Returns the gradient of `maker`'s operand, given its result `y` and y's gradient `g`."""

        def times(a: Json, b: Json) -> Json:
            return self.op("mul.Tensor", self=a, other=b)

        def minus(a: Json, b: Json) -> Json:
            return self.op("sub.Tensor", self=a, other=b, alpha=1)

        def total(a: Json) -> Json:
            axis = maker["args"]["dim"] % max(len(self._shape), 1)
            shape = [1 if i == axis else size for i, size in enumerate(self._shape)]
            row = self.value(shape=shape)
            return self.op("sum.dim_IntList", row, self=a, dim=[axis], keepdim=True, dtype=None)

        match maker["op"].split(".")[1]:
            case "_softmax":
                return times(y, minus(g, total(times(g, y))))
            case "_log_softmax":
                return minus(g, times(self.op("exp.default", self=y), total(g)))
            case "tanh":
                return times(g, self.op("rsub.Scalar", self=times(y, y), other=1, alpha=1))
            case "sigmoid":
                return times(times(g, y), self.op("rsub.Scalar", self=y, other=1, alpha=1))
        # An unused result has a gradient of zeros, and may have overflowed.
        is_zero = self.op("eq.Scalar", self.value("bool"), self=g, other=0)
        overflowed = self.op("isinf.default", self.value("bool"), self=y)
        both = self.op("logical_and.default", self.value("bool"), self=is_zero, other=overflowed)
        return times(g, self.op("masked_fill.Scalar", self=y, mask=both, value=0))


class _Cutter:
    def __init__(self, graph: Json) -> None:
        self._graph = graph
        self._values = dict(graph["values"])
        self._inputs, self._outputs = list(graph["inputs"]), list(graph["outputs"])
        self._nodes: list[Json] = []
        self._storage = max((value["storage"] for value in self._values.values()), default=0)
        #: These map each name to the tensor's name before any write, and to the base that it views.
        self._first: dict[str, str] = {}
        self._base: dict[str, str] = {}
        #: For each name, the tensor whose version counter it has.
        self._counter: dict[str, str] = {}
        #: The position of the node that makes each name.
        self._made: dict[str, int] = {}
        #: The positions of the writes that give each base a new history, and that advance each
        #: counter. Autograd rebuilds a view's history from its base whenever its counter advances.
        self._rewritten: dict[str, list[int]] = defaultdict(list)
        self._advanced: dict[str, list[int]] = defaultdict(list)
        #: Maps a tensor's first name to the alias that its later users read after a cut.
        self._aliases: dict[str, str] = {}
        self._switches: dict[str, list[str]] = defaultdict(list)

    def cut(self, points: Sequence[Point]) -> Json:
        self._survey()
        self._add_input(_ONE, "float32", (), False)
        starting: dict[int, list[Point]] = defaultdict(list)
        for point in points:
            starting[self._start_of(point)].append(point)
        for position, node in enumerate([None, *self._graph["nodes"]], -1):
            if node:
                self._copy(node)
            for point in starting[position]:
                self._cut(point)
        outputs = [output | {"value": self._alias(output["value"])} for output in self._outputs]
        parts = {"values": self._values, "inputs": self._inputs, "outputs": outputs}
        return self._graph | parts | {"nodes": self._nodes}

    def _survey(self) -> None:
        for entry in self._inputs:
            name = entry["value"]
            self._first[name], self._made[name] = name, -1
            self._base[name] = f"family {entry['family']}" if "family" in entry else name
            self._counter[name] = self._base[name]
        for position, node in enumerate(self._graph["nodes"]):
            writes, viewed = _writes(node), self._viewed_by(node)
            for name in filter(None, node["results"]):
                self._made[name] = position
                self._first[name] = self._first[writes[name]] if name in writes else name
                self._base[name] = self._base.get(writes.get(name) or viewed or name, name)
                shared = writes.get(name) or viewed or _detached_by(node, name)
                self._counter[name] = self._counter[shared] if shared else name
                if name in writes:
                    self._advanced[self._counter[name]].append(position)
                if name in writes and (node["op"] == _FUNCTION or not node.get("no_grad")):
                    self._rewritten[self._base[name]].append(position)

    def _viewed_by(self, node: Json) -> str | None:
        operand = node["args"].get("self")
        if node["op"] in _NEW_PATHS or not isinstance(operand, dict) or "tensor" not in operand:
            return None
        storage = self._values[operand["tensor"]]["storage"]
        is_view = any(r and self._values[r]["storage"] == storage for r in node["results"])
        return operand["tensor"] if is_view or node["op"] == "ssmc.set_data" else None

    def _start_of(self, point: Point) -> int:
        """The position of the node that gives the point its history."""
        end = self._made[point.noted_after] if point.noted_after else len(self._graph["nodes"])
        writes = self._rewritten[self._base[point.name]]
        if point.is_view:
            writes = self._advanced[self._counter[point.name]]
        return max([self._made[self._first[point.name]], *(at for at in writes if at <= end)])

    def _copy(self, node: Json) -> None:
        if writes := _writes(node):
            # A write goes to the tensor itself, and ends the cuts of views that share its counter.
            for name in writes.values():
                self._aliases.pop(self._first[name], None)
            self._nodes.append(self._rerouted(node))
            counters = {self._counter[name] for name in writes}
            aliases = self._aliases.items()
            self._aliases = {n: alias for n, alias in aliases if self._counter[n] not in counters}
        elif (viewed := self._viewed_by(node)) and self._first[viewed] in self._aliases:
            names = {name: self._define_like(name) for name in filter(None, node["results"])}
            twin = self._rerouted(node) | {"results": list(map(names.get, node["results"]))}
            self._nodes += [node, twin]
            self._aliases |= names
        else:
            self._nodes.append(self._rerouted(node))

    def _alias(self, name: str) -> str:
        return self._aliases.get(self._first.get(name, name), name)

    def _rerouted(self, node: Json) -> Json:
        node = renamed(node, self._alias)
        for each in with_nested([node]):
            if each["op"] == "ssmc.grad":  # The model's own gradients pass through each cut.
                for switch in self._switches[each["results"][0]]:
                    each["args"]["outputs"].append(named(switch))
                    each["args"]["grad_outputs"].append(named(_ONE))
        return node

    def _cut(self, point: Point) -> None:
        dtype, shape = torch_name(point.geometry.dtype), point.geometry.shape
        probe, port = probe_of(point), control_of(point, "port")
        flags = control_of(point, "switch"), control_of(point, "tapped")
        first = self._first[point.name]
        source = self._alias(first)
        # A view has a history of its own, which an alias can take over. A base that is written
        # must take the new path itself, since its other views follow it.
        dirty = not point.is_view and bool(self._advanced[self._counter[first]])
        self._add_input(probe, dtype, shape, True)
        passed = self._define_like(first)
        body = _Body(self._define, probe, dtype, shape)
        own, given = body.value(), body.value()
        on, tapped = body.value("float32", ()), body.value("float32", ())
        off = body.op("eq.Scalar", body.value("bool", ()), self=on, other=0)
        kept = body.op("masked_fill.Scalar", self=own, mask=off, value=0)
        gradient, operand = body.op("add.Tensor", self=kept, other=given, alpha=1), source
        if maker := self._made_by_saving(source):
            is_tapped = body.op("ne.Scalar", body.value("bool", ()), self=tapped, other=0)
            saved = body.op(
                "where.self", condition=is_tapped, self=named(passed), other=named(source)
            )
            gradient = body.pull_back(maker, gradient, saved)
            operand = maker["args"]["self"]["tensor"]
        results = [passed, self._define(port, dtype, shape)]
        results += [self._define(flag, "float32", ()) for flag in flags]
        cotangents = [cotangent["tensor"] for cotangent in (own, given, on, tapped)]
        backward = {"cotangents": cotangents, "nodes": body.nodes, "gradients": [gradient, own]}
        inputs = [named(operand), named(probe)]
        self._nodes.append(function_node((source, probe, _ONE, _ONE), inputs, results, backward))
        self._nodes[-1]["args"]["dirty"][0] = dirty
        self._outputs += [{"name": name, "value": name} for name in (port, *flags)]
        if not dirty:
            self._aliases[first] = passed
        for name in point.crossed_by:
            self._switches[name] += flags

    def _made_by_saving(self, name: str) -> Json | None:
        """Returns the previous node if it made `name` and its derivative uses its result, as tanh's
        does. A second derivative passes through that result, and so through the cut."""
        node = self._nodes[-1] if self._nodes else None
        is_maker = node and node["results"] == [name]
        return node if is_maker and routes_second_derivative(node, self._values) else None

    def _add_input(self, name: str, dtype: str, shape: Sequence[int], requires_grad: bool) -> None:
        self._values[self._define(name, dtype, shape)]["strides"] = [0] * len(shape)
        self._inputs.append({"value": name, "kind": "constant", "requires_grad": requires_grad})

    def _define(self, name: str, dtype: str, shape: Sequence[int]) -> str:
        self._storage += 1
        strides = dense_strides(shape)
        layout = {"shape": list(shape), "strides": strides, "offset": 0, "storage": self._storage}
        self._values[name] = {"dtype": dtype, **layout}
        return name

    def _define_like(self, name: str) -> str:
        twin = f"{name}.{len(self._values)}"
        self._values[twin] = self._values[name]
        return twin


def _detached_by(node: Json, result: str) -> str | None:
    if node["op"] == _FUNCTION:
        return str(node["args"]["outputs"][node["results"].index(result)]["tensor"])
    return node["args"]["self"]["tensor"] if node["op"] in _DETACHING else None
