"""Lookups whose table gets a sparse gradient.

Compiled code gives the indices and the gradient of what was looked up, and PyTorch joins the two.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ssmc.recording.graph import Json, dense_strides, function_node, named

EMBEDDING = "aten.embedding.default"
#: For each op, the names of its table, its indices and its request for a sparse gradient.
ARGUMENTS = {
    EMBEDDING: ("weight", "indices", "sparse"),
    "aten.gather.default": ("self", "index", "sparse_grad"),
}


@dataclass(frozen=True)
class Lookup:
    node: Json
    #: The name of the input that it reads.
    table: str
    shape: tuple[int, ...]
    dtype: torch.dtype

    @property
    def probe(self) -> str:
        """The name of the extra input whose gradient equals that of the lookup's result."""
        return f"sparse.{self.node['results'][0]}"

    @property
    def indices(self) -> str:
        return f"{self.probe}.indices"

    def zeros(self, device: torch.device) -> Tensor:
        return torch.zeros((), dtype=self.dtype, device=device).expand(self.shape)

    def edge(self, table: Tensor, indices: Tensor | None) -> Tensor:
        """Returns a tensor that passes the result's gradient on to the table in sparse form."""
        if indices is None:  # A plan leaves out empty results.
            is_rows = self.node["op"] == EMBEDDING
            indices = torch.zeros(self.shape[:-1] if is_rows else self.shape, dtype=torch.int64)
        with torch.enable_grad():
            edge: Tensor = _Sparse.apply(self, table, indices.to(table.device))
        return edge


class _Sparse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, lookup: Lookup, table: Tensor, indices: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.node, ctx.shape, ctx.indices = lookup.node, table.shape, indices
        return lookup.zeros(table.device)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[None, Tensor | None, None]:
        if gradient is None:
            return None, None, None
        aten, args = torch.ops.aten, ctx.node["args"]
        if ctx.node["op"] == EMBEDDING:
            options = (args["padding_idx"], args["scale_grad_by_freq"])
            sparse = aten.embedding_sparse_backward(gradient, ctx.indices, ctx.shape[0], *options)
        else:
            like = gradient.new_empty(()).expand(ctx.shape)
            sparse = aten.gather_backward(gradient, like, args["dim"], ctx.indices, True)
        return None, sparse, None


def with_probes(graph: Json, lookups: Sequence[Lookup]) -> Json:
    """An op that is none of the `lookups` gives its table no gradient, and only loses its flag."""
    if not any(map(is_sparse, graph["nodes"])):
        return graph
    values, nodes = dict(graph["values"]), []
    inputs, outputs = list(graph["inputs"]), list(graph["outputs"])
    by_result = {lookup.node["results"][0]: lookup for lookup in lookups}
    last = max(value["storage"] for value in values.values())
    for node in graph["nodes"]:
        if not is_sparse(node):
            nodes.append(node)
            continue
        _, index, flag = ARGUMENTS[node["op"]]
        dense, (result,) = node | {"args": node["args"] | {flag: False}}, node["results"]
        if not (lookup := by_result.get(result)):
            nodes.append(dense)
            continue
        probe, indices = lookup.probe, node["args"][index]
        found, cotangent, like = f"{probe}.found", f"{probe}.cotangent", values[indices["tensor"]]
        strides = dense_strides(like["shape"])
        values[found] = values[result]
        values[probe] = values[result] | {"strides": [0] * len(lookup.shape), "storage": last + 1}
        values[cotangent] = values[result] | {"storage": last + 2}
        values[lookup.indices] = like | {"strides": strides, "offset": 0, "storage": last + 3}
        last += 3
        inputs.append({"value": probe, "kind": "constant", "requires_grad": True})
        outputs.append({"name": lookup.indices, "value": lookup.indices})
        backward = {"cotangents": [cotangent], "nodes": [], "gradients": [named(cotangent)]}
        nodes += [
            {"op": "aten.clone.default", "args": {"self": indices}, "results": [lookup.indices]},
            dense | {"results": [found]},
            function_node([found], [named(probe)], [result], backward),
        ]
    return graph | {"values": values, "inputs": inputs, "nodes": nodes, "outputs": outputs}


def is_sparse(node: Json) -> bool:
    return node["op"] in ARGUMENTS and bool(node["args"][ARGUMENTS[node["op"]][2]])
