"""Builds the JSON of docs/graph-format.md."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree

from ssmc.state.places import replaced
from ssmc.state.symbols import fixed
from ssmc.support.errors import KEEP_IN_EAGER, Source, refusal
from ssmc.support.modes import autocast_dtype, convolves_in_tf32, uses_tf32

Json = Any
#: The op of the node that checks a host read.
GUARD = "ssmc.guard"

_DTYPES = {
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
}

# A tensor carries its own name: a table that held tensors would make autograd copy them.
_NAME, _FIRST_NAME = "_ssmc_name", "_ssmc_first_name"


@torch.inference_mode(False)
def _clamp_is_closed() -> bool:
    """Whether clamp gives the gradient to a value at a bound, as older releases of PyTorch do."""
    x = torch.zeros((), device="cpu", requires_grad=True)
    # Calling the node starts none of autograd's threads, which would prevent a later fork.
    backward: Any = x.clamp(min=0).grad_fn
    return bool(backward(torch.ones_like(x)))


_CLAMP_IS_CLOSED = _clamp_is_closed()


def torch_name(constant: object) -> str:
    return str(constant).removeprefix("torch.")


def dense_strides(shape: Sequence[Any]) -> list[Any]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def has_name(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, _NAME)


def name_of(tensor: torch.Tensor) -> str:
    return str(getattr(tensor, _NAME))


def rename(tensor: torch.Tensor, name: str) -> None:
    setattr(tensor, _NAME, name)
    vars(tensor).setdefault(_FIRST_NAME, name)


def reference(tensor: torch.Tensor) -> Json:
    return named(name_of(tensor))


def named(name: str) -> Json:
    return {"tensor": name}


def first_name(tensor: torch.Tensor) -> Json:
    """A reference to the tensor before any in-place op renamed it, which all its views follow."""
    return named(getattr(tensor, _FIRST_NAME))


def restart_name(tensor: torch.Tensor) -> None:
    """Makes the tensor's next name count as its first."""
    vars(tensor).pop(_FIRST_NAME, None)


def source_json(source: Source | None) -> Json:
    return source and {"file": source.file, "line": source.line, "text": source.text}


def source_in(node: Json) -> Source | None:
    return Source(node["source"]["file"], node["source"]["line"]) if "source" in node else None


def storage_of(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _encode(value: object) -> Json:
    match value := fixed(value):
        case torch.Tensor():
            return reference(value)
        case torch.SymInt() | torch.SymFloat() | torch.SymBool():
            return value
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str() | {"tensor": _}:
            return value
        case complex():
            return {"complex": [_encode(value.real), _encode(value.imag)]}
        case list() | tuple():
            return [_encode(item) for item in value]
        case torch.dtype() | torch.device() | torch.layout() | torch.memory_format():
            return torch_name(value)
        case torch.Generator():
            raise refusal(
                "this op cannot draw from a torch.Generator in a compiled model",
                "leave out generator=, or form the draw from torch.rand and its kin",
            )
    raise refusal(
        f"an argument of type {type(value).__name__} cannot be written to a graph",
        KEEP_IN_EAGER,
    )


class Graph:
    def __init__(self) -> None:
        self.inputs: list[Json] = []
        self.nodes: list[Json] = []
        self._outermost = self.nodes
        self.values: dict[str, Json] = {}
        #: How many custom backwards surround the next node.
        self.depth = 0
        #: The graph runs on a GPU if any value is there, and its CPU values then move there too.
        self.device = torch.device("cpu")
        self.storage_numbers: dict[StorageWeakRef, int] = {}

    def define(self, tensor: torch.Tensor, name: str | None = None) -> str:
        name = f"%{len(self.values)}" if name is None else name
        if torch_name(tensor.dtype) not in _DTYPES:
            raise refusal(
                f"ssmc has no dtype {tensor.dtype}",
                "compute in a wider one, and convert outside the compiled model",
            )
        if (device := tensor.device).type == "cuda":
            if self.device.type == "cuda" and device != self.device:
                raise refusal(
                    f"a tensor is on {device}, but an earlier one is on {self.device}",
                    "move the model and its inputs to one device, or compile each device's part",
                )
            self.device = device
        while name in self.values:
            name += "_"
        numbers = self.storage_numbers
        self.values[name] = {
            "dtype": torch_name(tensor.dtype),
            "shape": list(tensor.shape),
            "strides": list(tensor.stride()),
            "offset": tensor.storage_offset(),
            "storage": numbers.setdefault(storage_of(tensor), len(numbers)),
        }
        rename(tensor, name)
        return name

    def add_input(
        self, tensor: torch.Tensor, name: str, kind: str, family: int | None = None
    ) -> str:
        """Returns the name that the input got, which differs if `name` was taken."""
        name = self.define(tensor, name)
        self.inputs.append({"value": name, "kind": kind, "requires_grad": tensor.requires_grad})
        if family is not None:
            self.inputs[-1]["family"] = family
        return name

    def set_requires_grad(self, name: str, requires_grad: bool) -> None:
        entry = next(entry for entry in self.inputs if entry["value"] == name)
        entry["requires_grad"] = requires_grad

    def add_opening_view(self, op: str, tensor: torch.Tensor) -> None:
        """Renames an input to a view of it, which every later node can use."""
        args = {"self": reference(tensor)}
        restart_name(tensor)
        node = {"op": op, "args": args, "results": [self.define(tensor)]}
        self._outermost.insert(len(self._outermost) - bool(self.depth), node)

    def storages(self) -> set[StorageWeakRef]:
        return set(self.storage_numbers)

    def last_name(self) -> str | None:
        """A result of the latest node that the finished graph is sure to have."""
        nodes = (node for node in reversed(self.nodes) if node["op"] != "aten.detach.default")
        return next((name for node in nodes for name in node["results"] if name), None)

    def values_of(self, backward: Json) -> dict[str, Json]:
        """Returns the values that a custom function's backward defines."""
        names = names_defined_by([{"results": [], "backward": backward}])
        return {name: self.values[name] for name in names}

    def is_read(self, name: str) -> bool:
        return any(name in operands_of(node) for node in self.nodes)

    @contextmanager
    def nested(self) -> Iterator[list[Json]]:
        """New nodes go to a list of their own."""
        with replaced(self, "nodes", []), replaced(self, "depth", self.depth + 1):
            yield self.nodes

    def add_node(
        self,
        op: str,
        args: Mapping[str, object],
        result: object,
        module: str,
        source: Source | None,
    ) -> Json:
        node: Json = {
            "op": op,
            # Arguments come first, because an in-place op's result renames one of them.
            "args": {name: _encode(value) for name, value in args.items()},
            "results": [
                self.define(leaf) if leaf is not None else None
                for leaf in ([] if result is None else pytree.tree_leaves(result))
            ],
            "no_grad": not torch.is_grad_enabled(),
            "module": module,
        }
        if _CLAMP_IS_CLOSED and op.startswith("aten.clamp"):
            node["closed"] = True
        if op.startswith("aten.convolution.") and self.device.type == "cuda":
            node["tf32"] = convolves_in_tf32()
        if source:
            node["source"] = source_json(source)
        self.nodes.append(node)
        return node

    def source_of(self, value: torch.Tensor | str) -> Source | None:
        """The line that computed a tensor, or the value of that name."""
        name = value if isinstance(value, str) else name_of(value)
        return next((source_in(n) for n in self.nodes if name in n["results"]), None)

    def to_json(self, outputs: list[Json], others: list[Json], hazards: list[Json]) -> Json:
        """Keeps the nodes that the `others` need too, so those can later replace `outputs`."""
        nodes = _without_unread_detaches(self.nodes, {o["value"] for o in (*outputs, *others)})
        autocast = autocast_dtype(self.device.type)
        names = [*(entry["value"] for entry in self.inputs), *names_defined_by(nodes)]
        return {
            "format": "ssmc-graph",
            "version": 1,
            "autocast": torch_name(autocast) if autocast else None,
            "tf32": self.device.type == "cuda" and uses_tf32(),
            "values": {name: self.values[name] for name in names},
            "inputs": self.inputs,
            "nodes": nodes,
            "outputs": outputs,
            "hazards": hazards,
        }


def operands_of(node: Json) -> list[str]:
    return list(references([*node["args"].values()]))


def _without_unread_detaches(nodes: Sequence[Json], read: set[str]) -> list[Json]:
    """Drops the detaches whose results nothing reads, which autograd adds for what it saves."""
    kept = []
    for node in reversed(nodes):
        if "nodes" in node.get("backward", ()):
            backward = node["backward"]
            read.update(references(backward["gradients"]))
            backward["nodes"] = _without_unread_detaches(backward["nodes"], read)
        if node["op"] != "aten.detach.default" or node["results"][0] in read:
            kept.append(node)
            read.update(operands_of(node))
    return kept[::-1]


def with_nested(nodes: Sequence[Json]) -> Iterator[Json]:
    """Yields each node, and after it those of its backward or its body."""
    for node in nodes:
        yield node
        yield from with_nested((node.get("backward") or node.get("body", {})).get("nodes", ()))


def names_defined_by(nodes: Sequence[Json]) -> Iterator[str]:
    for node in with_nested(nodes):
        yield from filter(None, node["results"])
        yield from node.get("backward", {}).get("cotangents", ())
        if body := node.get("body"):
            yield from (*body["carried"], *body["sliced"])


def renamed(part: Json, new_name: Callable[[str], str]) -> Json:
    """Copies part of a graph, with other names for the tensors that it reads."""
    if isinstance(part, list):
        return [renamed(item, new_name) for item in part]
    if not isinstance(part, dict):
        return part
    if isinstance(name := part.get("tensor"), str):
        return named(new_name(name))
    return {key: renamed(value, new_name) for key, value in part.items()}


def function_node(outputs: Sequence[str], inputs: Json, results: Json, backward: Json) -> Json:
    """A node whose `results` are its `outputs`, with a gradient path of their own to `inputs`."""
    args = {"outputs": [*map(named, outputs)], "dirty": [False] * len(outputs), "inputs": inputs}
    return {"op": "ssmc.function", "args": args, "results": results, "backward": backward}


def references(part: Json) -> Iterator[str]:
    """Every name that a part of a graph refers to, in bodies and backwards too."""
    if type(part) is list:
        for item in part:
            yield from references(item)
    elif type(part) is dict:
        if type(name := part.get("tensor")) is str:
            yield name
        else:
            for item in part.values():
                if type(item) in (list, dict):
                    yield from references(item)
