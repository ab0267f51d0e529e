"""Builds the JSON of docs/graph-format.md."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree

from ssmc.errors import Source, refusal

Json = Any

# A tensor carries its own name: a table that held tensors would make autograd copy them.
_NAME = "_ssmc_name"


def torch_name(constant: object) -> str:
    return str(constant).removeprefix("torch.")


def name_of(tensor: torch.Tensor) -> str:
    return str(getattr(tensor, _NAME))


def rename(tensor: torch.Tensor, name: str) -> None:
    setattr(tensor, _NAME, name)


def storage_of(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _encode(value: object) -> Json:
    match value:
        case torch.Tensor():
            return {"tensor": name_of(value)}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case complex():
            return {"complex": [_encode(value.real), _encode(value.imag)]}
        case list() | tuple():
            return [_encode(item) for item in value]
        case torch.dtype() | torch.device() | torch.layout() | torch.memory_format():
            return torch_name(value)
        case torch.Generator():
            raise refusal(
                "a compiled model cannot draw from a torch.Generator of its own",
                "leave out generator=, and seed the draws with torch.manual_seed",
            )
    raise refusal(
        f"an argument of type {type(value).__name__} cannot be written to a graph",
        "run this op outside the compiled model",
    )


class Graph:
    def __init__(self) -> None:
        self.inputs: list[Json] = []
        self.nodes: list[Json] = []
        self._values: dict[str, Json] = {}
        self._storages: dict[StorageWeakRef, int] = {}

    def _define(self, tensor: torch.Tensor, name: str) -> str:
        while name in self._values:
            name += "_"
        self._values[name] = {
            "dtype": torch_name(tensor.dtype),
            "shape": list(tensor.shape),
            "strides": list(tensor.stride()),
            "offset": tensor.storage_offset(),
            "storage": self._storages.setdefault(storage_of(tensor), len(self._storages)),
        }
        rename(tensor, name)
        return name

    def add_input(self, tensor: torch.Tensor, name: str, kind: str) -> str:
        """Returns the name that the input got, which differs if `name` was taken."""
        name = self._define(tensor, name)
        self.inputs.append({"value": name, "kind": kind, "requires_grad": tensor.requires_grad})
        return name

    def add_node(
        self,
        op: str,
        args: Mapping[str, object],
        result: object,
        module: str,
        source: Source | None,
    ) -> None:
        node = {
            "op": op,
            # Arguments come first, because an in-place op's result renames one of them.
            "args": {name: _encode(value) for name, value in args.items()},
            "results": [
                self._define(leaf, f"%{len(self._values)}") if leaf is not None else None
                for leaf in ([] if result is None else pytree.tree_leaves(result))
            ],
            "no_grad": not torch.is_grad_enabled(),
            "module": module,
        }
        if source:
            node["source"] = {"file": source.file, "line": source.line, "text": source.text}
        self.nodes.append(node)

    def source_of(self, tensor: torch.Tensor) -> Source | None:
        """The line that computed a tensor."""
        for node in self.nodes:
            if name_of(tensor) in node["results"] and "source" in node:
                return Source(node["source"]["file"], node["source"]["line"])
        return None

    def to_json(
        self, outputs: Sequence[tuple[str, str]], autocast: torch.dtype | None, tf32: bool
    ) -> Json:
        """`outputs` pairs each output's name with the name of its value."""
        # Autograd detaches what it saves. Nothing here reads those results, unlike the model's own.
        read = {value for _, value in outputs}
        nodes: list[Json] = []
        for node in reversed(self.nodes):
            if node["op"] != "aten.detach.default" or node["results"][0] in read:
                nodes.append(node)
                read.update(_tensors_in(list(node["args"].values())))
        nodes.reverse()
        names = [entry["value"] for entry in self.inputs]
        names += [name for node in nodes for name in node["results"] if name]
        return {
            "format": "ssmc-graph",
            "version": 1,
            "autocast": torch_name(autocast) if autocast else None,
            "tf32": tf32,
            "values": {name: self._values[name] for name in names},
            "inputs": self.inputs,
            "nodes": nodes,
            "outputs": [{"name": name, "value": value} for name, value in outputs],
        }


def _tensors_in(encoded: Json) -> list[str]:
    if isinstance(encoded, list):
        return [name for item in encoded for name in _tensors_in(item)]
    return [encoded["tensor"]] if isinstance(encoded, dict) and "tensor" in encoded else []
