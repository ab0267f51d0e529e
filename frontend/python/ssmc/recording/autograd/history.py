"""Follows the fake tensors through autograd's graph, and records the model's changes to it."""

from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from typing import Any, TypeVar
from weakref import ref

import torch
from torch import Tensor
from torch.autograd.graph import Node

from ssmc.recording.autograd.checkpoints import cannot_repeat
from ssmc.recording.autograd.sparse import Lookup
from ssmc.recording.core.inputs import Input
from ssmc.recording.core.trace import Trace
from ssmc.recording.graph import Json, first_name, name_of, rename, restart_name
from ssmc.state.places import replaced
from ssmc.support import layout
from ssmc.support.errors import Source, refusal
from ssmc.support.walks import reachable

_DETACH = "aten.detach.default"


#: Where a gradient goes: a node and the position of its result, the id of a leaf, or the name of a
#: sparse lookup's probe. The last two have position zero.
Edge = tuple[Any, int]
_Key = TypeVar("_Key")


def origin_of(tensor: Tensor) -> Hashable:
    """Returns the key of a tensor in a set of ancestors: its node, or its id if it is a leaf."""
    return tensor.grad_fn or id(tensor)


def edge_of(tensor: Tensor) -> Edge:
    return origin_of(tensor), tensor.output_nr


def has_hooks(node: Node) -> bool:
    """A node's hooks can be reached only through a handle, so this briefly registers one."""
    count = 0
    for register in (node.register_prehook, node.register_hook):
        with register(lambda *_: None) as handle:
            count += len(handle.hooks_dict_ref() or ()) - 1
    return count > 0


class History:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        #: Replaces the edges of each custom function's node, which may lead to real tensors.
        self.edges: dict[Hashable, list[Edge]] = {}
        #: The inputs that are detached for now, each with its last name that had a gradient path.
        self.cut: dict[Input, str] = {}
        self.detached: list[Input] = []
        #: How often the model has changed in place whether a tensor requires a gradient.
        self.edits = 0
        #: An `autograd.grad` is linked to all its outputs. These are the edges that eager has.
        self._exact: dict[Hashable, list[Edge]] = {}
        #: The outputs that custom functions have saved.
        self.saved_outputs: set[Edge] = set()
        #: What the model has hooked so far.
        self.hooked: set[Edge] = set()
        #: Those of them that a checkpoint has hooked for its second run, with its line.
        self.checkpointed: dict[Edge, Source | None] = {}
        #: The outputs of each `autograd.grad` in the model, by the name of its node's first result.
        self.inner_gradients: dict[str, list[Edge]] = {}
        #: The sparse lookups, by the sequence numbers of their autograd nodes.
        self.lookups: dict[int, Lookup] = {}

    def before(self, node: Any) -> list[Edge]:
        if node in self.edges:
            return self.edges[node]
        if not isinstance(node, Node):
            return []
        edges = self.operands(node)
        if self.lookups and (lookup := self.lookups.get(node._sequence_nr())):
            edges[0] = (lookup.probe, 0)
        return [edge for edge in edges if edge[0] is not None]

    def operands(self, node: Any) -> list[Edge]:
        """One edge for each operand of a built-in op. Its node is None if it needs no gradient."""
        return [_plain_edge(*edge) for edge in node.next_functions]

    def may_save(self, node: Any) -> bool:
        """Whether the backward of a node may depend on its operands."""
        is_opaque = node in self.edges or node in self._exact or type(node).__name__ == "CopySlices"
        return is_opaque or _saves(node.__class__)

    def ends_of_inputs(self) -> dict[str, list[Hashable]]:
        """For each input that a gradient can reach, the nodes at which it does."""
        used = self._trace.inputs.used
        return {entry.name: [end for end in _ends_of(entry) if end is not None] for entry in used}

    def walk(self, start: Iterable[Edge]) -> Set[Edge]:
        """Returns every edge that a gradient reaches from `start`, including `start`."""
        return reachable(start, lambda edge: self.before(edge[0]))

    def nearest(self, start: Edge, among: Container[Edge]) -> list[Edge]:
        """Returns the edges `among` these that a gradient from `start` reaches first."""

        def following(edge: Edge) -> list[Edge]:
            return [] if edge in among else self._exact.get(edge[0]) or self.before(edge[0])

        return [edge for edge in reachable(self.before(start[0]), following) if edge in among]

    def ancestors(self, tensors: Iterable[Tensor]) -> set[Hashable]:
        return {node for node, _ in self.walk(edge_of(t) for t in tensors if t.requires_grad)}

    def sources_of(self, edge: Edge) -> frozenset[str]:
        """The inputs to which eager would give a gradient through `edge`."""
        found = {node for node, _ in self.walk([edge])}
        used = self._trace.inputs.used
        names = (e.name for e in used if not found.isdisjoint(_ends_of(e)))
        return frozenset([*names, *(probe for probe in found if isinstance(probe, str))])

    def separate_parts(self, results: Mapping[_Key, Edge]) -> list[frozenset[_Key]]:
        """Groups the results so that a backward from one group frees nothing of another's."""
        if len(results) < 2:
            return []
        parts: list[tuple[frozenset[_Key], set[Hashable]]] = []
        for key, edge in results.items():
            keys, nodes = frozenset([key]), {n for n, _ in self.walk([edge]) if _saves(n.__class__)}
            for part in [part for part in parts if not nodes.isdisjoint(part[1])]:
                parts.remove(part)
                keys, nodes = keys | part[0], nodes | part[1]
            parts.append((keys, nodes))
        return [keys for keys, _ in parts] if len(parts) > 1 else []

    def note_lookup(self, node: Json, table: Tensor, result: Tensor) -> None:
        """Call while the op is dispatched, when autograd has just made its node."""
        entry = self._trace.inputs.find(table)
        is_tracked = table.requires_grad and not (node["no_grad"] or self._trace.graph.depth)
        if entry and is_tracked and entry.history is table.grad_fn:
            lookup = Lookup(node, entry.name, tuple(result.shape), result.dtype)
            self.lookups[torch._C._autograd._get_sequence_nr() - 1] = lookup
        elif is_tracked:
            raise refusal(
                "eager would pass a sparse gradient through the ops that compute this table, which "
                "compiled code cannot do",
                "look up the rows first and then compute with them, or ask for a dense gradient",
            )

    def node_numbers(self, tensors: Iterable[Tensor]) -> set[int]:
        """The sequence numbers of the nodes that a backward from `tensors` would run."""
        nodes = [node for node in self.ancestors(tensors) if isinstance(node, Node)]
        # A write through a view is wrapped in a node that is made right after its own.
        wrapped = (n._sequence_nr() - 1 for n in nodes if type(n).__name__ == "CopySlices")
        return {*(node._sequence_nr() for node in nodes), *wrapped}

    def require_grad(self, tensor: Tensor, requires_grad: bool = True) -> Tensor:
        trace = self._trace
        if tensor.requires_grad == requires_grad:
            return tensor
        self.edits += 1
        with trace.unrecorded():
            tensor.requires_grad_(requires_grad)
        entry = trace.inputs.find(tensor)
        if not requires_grad:
            self._cut(tensor)
        elif entry is None or entry in self.detached:
            restart_name(tensor)
            trace.note("ssmc.leaf", {"self": tensor}, tensor)
        elif entry in self.cut:
            rename(tensor, self.cut.pop(entry))
        elif trace.graph.is_read(entry.name):
            raise refusal(
                f"'{entry.name}' is made to require a gradient after it has been used",
                "call requires_grad_() before its first use, or on its detach()",
            )
        else:
            trace.graph.set_requires_grad(entry.name, True)
        return tensor

    def detach(self, tensor: Tensor) -> Tensor:
        trace = self._trace
        if not tensor.requires_grad:
            return tensor
        self.edits += 1
        with trace.unrecorded():
            tensor.detach_()
        if entry := trace.inputs.find(tensor):
            self.detached.append(entry)
            entry.history = None
            if not trace.graph.is_read(entry.name):
                trace.graph.set_requires_grad(entry.name, False)
                return tensor
        self._cut(tensor)
        return tensor

    @contextmanager
    def as_one_function(self) -> Iterator[list[Tensor]]:
        """Of the tensors that are made within, only those put in the list keep a gradient path. The
        others lose it, as do those that the forward of an `autograd.Function` leaves behind."""
        trace, first, results = self._trace, torch._C._autograd._get_sequence_nr(), list[Tensor]()
        made: list[ref[Tensor]] = []
        with replaced(trace, "made", made):
            yield results
        if trace.made is not None:
            trace.made += made
        # These cuts are no edits, since they touch no tensor that was there before.
        with torch._C.DisableTorchFunction(), replaced(self, "edits", self.edits):
            kept = {id(each) for x in results for each in (x, x._base)}
            for tensor in {id(x): x for each in made if (x := each()) is not None}.values():
                is_new = tensor.grad_fn and tensor.grad_fn._sequence_nr() >= first
                if is_new and id(tensor) not in kept and not trace.inputs.find(tensor):
                    (self._cut if tensor._is_view() else self.detach)(tensor)

    def _cut(self, tensor: Tensor) -> None:
        if entry := self._trace.inputs.find(tensor):
            self.cut[entry] = name_of(tensor)
        self._trace.note(_DETACH, {"self": tensor}, tensor)

    def grad(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], **options: Any) -> Any:
        """Records `torch.autograd.grad` as one node, which the compiler differentiates."""
        if options["is_grads_batched"] or not all(map(torch.is_tensor, (*outputs, *inputs))):
            raise refusal(
                "autograd.grad cannot take batched gradients or graph edges in a compiled model",
                "call it once for each gradient, on tensors",
            )
        if not all(tensor.requires_grad for tensor in (*outputs, *inputs)):
            raise RuntimeError("autograd.grad was given a tensor that does not require grad")
        cotangents = cotangents_for(outputs, options["grad_outputs"])
        reached = self.ancestors(outputs)
        self._require_plain_path(outputs, inputs)
        used = [tensor for tensor in inputs if origin_of(tensor) in reached]
        if len(used) < len(inputs) and not (
            options["allow_unused"] or options["materialize_grads"]
        ):
            raise RuntimeError(
                "a differentiated tensor was not used in the graph; set allow_unused"
            )
        with torch.set_grad_enabled(options["create_graph"]):
            cotangents = [g.to(y.dtype) for g, y in zip(cotangents, outputs, strict=True)]
            found = dict(zip(map(id, used), self.gradients(outputs, cotangents, used), strict=True))
        absent = torch.zeros_like if options["materialize_grads"] else lambda _: None
        return tuple(found[id(t)] if id(t) in found else absent(t) for t in inputs)

    def _read_for(self, output: Tensor) -> list[Edge]:
        """Returns what an output's gradient depends on: the output only if its op saves it."""
        node = origin_of(output)
        if node in self.edges or hasattr(type(node), "_raw_saved_result"):
            return [edge_of(output)]
        return self.before(node)

    def _require_plain_path(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        if not (self.hooked or self.lookups):
            return
        reached, ends = self.walk(map(edge_of, outputs)), set(map(edge_of, inputs))
        for edge in reached & self.hooked:
            if not ends.isdisjoint(self.walk([edge])):
                if edge in self.checkpointed:
                    where = "for an autograd.grad inside the model"
                    raise cannot_repeat(where, self.checkpointed[edge])
                raise refusal(
                    "autograd.grad passes a gradient hook, which cannot run in a compiled forward",
                    "use an autograd.Function in the hook's place, or take the gradient outside",
                )
        tables = {lookup.table for lookup in self.lookups.values() if (lookup.probe, 0) in reached}
        for entry in filter(None, map(self._trace.inputs.find, inputs)):
            if entry.name in tables:
                raise refusal(
                    f"the gradient of '{entry.name}' is sparse, which compiled code cannot hold",
                    "look it up with sparse=False, or take the gradient outside",
                )

    def gradients(
        self, outputs: Sequence[Tensor], cotangents: Sequence[Tensor], inputs: Sequence[Tensor]
    ) -> list[Tensor]:
        """Adds an `ssmc.grad` node, which autograd links to all outputs and cotangents."""
        with self._trace.unrecorded():
            link = sum(t.sum().real for t in (*outputs, *cotangents))
            results = [(t.new_empty(t.shape) + link).to(t.dtype) for t in inputs]
            if isinstance(link, Tensor) and link.requires_grad:
                given = [edge_of(g) for g in cotangents if g.requires_grad]
                self._exact[link.grad_fn] = [*chain(*map(self._read_for, outputs)), *given]
        pairs = [(y, g) for y, g in zip(outputs, cotangents, strict=True) if y.numel()]
        args = {
            "outputs": [y for y, _ in pairs],
            "grad_outputs": [g for _, g in pairs],
            "inputs": [first_name(tensor) for tensor in inputs],
        }
        self._trace.note("ssmc.grad", args, results)
        edges = [edge_of(y) for y in outputs if y.requires_grad]
        self.inner_gradients |= {name_of(first): edges for first in results[:1]}
        return results


def _ends_of(entry: Input) -> list[Hashable]:
    """Where a gradient path reaches an input. It leads to the real tensor from code that the
    function mode cannot see, such as a patch that one of PyTorch's own functions calls."""
    real = entry.real
    return [id(entry.fake), *entry.origins, id(real) if layout.is_leaf(real) else real.grad_fn]


def cotangents_for(outputs: Sequence[Tensor], grad_outputs: Any) -> Any:
    """Checks the `grad_outputs` of `autograd.grad`, and fills in those that are missing."""
    given = torch.autograd._tensor_or_tensors_to_tuple(grad_outputs, len(outputs))
    return torch.autograd._make_grads(outputs, given, is_grads_batched=False)


@lru_cache(maxsize=256)
def _saves(kind: Any) -> bool:
    """Whether a node of this type holds tensors for its backward."""
    return any(name.startswith("_raw_saved_") for name in dir(kind))


def _plain_edge(node: Any, position: int) -> Edge:
    return (id(node.variable), 0) if type(node).__name__ == "AccumulateGrad" else (node, position)
