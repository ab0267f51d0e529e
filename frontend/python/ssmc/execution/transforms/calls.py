"""A call of a compiled module under the transforms of `torch.func`.

The vmaps are compiled with the model, so a batch is one call on the tensors that they wrap. Every
derivative is then one of that call (steps.py).
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _functorch as functorch
from torch._functorch.predispatch import lazy_load_decompositions
from torch._functorch.vmap import vmap_increment_nesting
from torch._subclasses.fake_tensor import FakeTensor

from ssmc.execution.transforms import siblings, steps
from ssmc.execution.transforms.reach import Reach, held_now
from ssmc.execution.transforms.steps import Batches
from ssmc.recording.call import Model
from ssmc.recording.graph import operands_of, source_in
from ssmc.recording.tracing.tracer import Tracer
from ssmc.recording.tracing.transforms import OuterTransforms
from ssmc.state.places import all_of
from ssmc.support import layout
from ssmc.support.errors import Source, refusal
from ssmc.support.levels import Levels, Modes, Unwrapped, batched, is_wrapped, layers, switched_off
from ssmc.support.walks import reachable


def under_vmaps(model: Model) -> Model:
    """Returns the function that is compiled for `call`. That returns the model's result, the
    batched tensors in it or stored in the model, and where the model has taken `.data`."""

    def run(
        vmaps: Sequence[tuple[int, str]],
        modes: Modes,
        concealed: Sequence[Tensor],
        batches: Batches,
        box: list[Any],
    ) -> tuple[Any, Batches, Sequence[object]]:
        with all_of(vmap_increment_nesting(*vmap) for vmap in vmaps) as levels:
            tracer = Tracer.current()
            to_fake = tracer.trace.inputs.to_fake
            around = OuterTransforms(levels, modes, {id(to_fake(tensor)) for tensor in concealed})
            tracer.around = around
            tracer.trace.observer.findings.forces_grad_mode = modes.forces_grad_mode
            wrappers = {id(t): batched(to_fake(t), compress(levels, on)) for t, on in batches}
            before = Reach(model, box)
            before.exchange(wrappers)
            result: list[Any] = []
            back = {id(wrappers[id(tensor)]): tensor for tensor, _ in batches}
            try:
                args, kwargs = box
                result.append(model(*args, **kwargs))
            finally:
                tracer.around = None
                before.put_back()
                after = Reach(model, box, result, earlier=before)
                made = {
                    key: _without_vmaps(tensor, levels)
                    for key, tensor in after.tensors.items()
                    if functorch.is_batchedtensor(tensor) and key not in back
                }
                after.exchange(back | {key: tensor for key, (tensor, _) in made.items()})
        _require_nothing_outside(after)
        if modes.forward:
            _require_transposable()
        return result[0], list(made.values()), around.data_reads

    return run


def _without_vmaps(tensor: Tensor, levels: Sequence[int]) -> tuple[Tensor, tuple[bool, ...]]:
    flags = []
    for level in reversed(levels):
        tensor, axis = functorch._unwrap_batched(tensor, level)
        tensor = tensor.movedim(axis, 0) if axis else tensor
        flags.append(axis is not None)
    return tensor, tuple(reversed(flags))


def _require_nothing_outside(reach: Reach) -> None:
    """Refuses tensors stored outside the model and its result, since they cannot be rewrapped."""
    trace = Tracer.current().trace
    findings = trace.observer.findings
    left: list[tuple[object, Source | None]] = [(call[1:3], call[3]) for call in trace.deferred]
    for place in findings.outside.places:
        if place.changes():
            writes = findings.writes.get(id(place.holder), {}).values()
            left.append((held_now(place), next((write.source for write in writes), None)))
    for values, source in left:
        for tensor in Reach(values, earlier=reach).tensors.values():
            *wrappers, plain = layers(tensor)
            if isinstance(plain, FakeTensor) and (wrappers or plain.requires_grad):
                raise refusal(
                    "under torch.func, the model hands on a tensor that is batched or has a "
                    "gradient path, other than as a result or an attribute",
                    "return it, or keep it in an attribute of the model",
                    source,
                )


def _require_transposable() -> None:
    """Forward mode differentiates backward, so refuse graphs whose backward is not the adjoint."""
    graph, hooks = Tracer.current().trace.graph, Tracer.current().hooks
    if hooks.objects():
        raise refusal(
            "a compiled model that registers a gradient hook has no forward-mode derivative",
            "use torch.func.vjp and jacrev, or leave the hook out",
            hooks.source,
        )
    varying = {entry["value"] for entry in graph.inputs if entry["requires_grad"]}
    for node in graph.nodes:
        if node["op"] in ("aten.detach.default", "ssmc.data"):
            continue
        if not varying.isdisjoint(operands_of(node)):
            if node["no_grad"] or node["op"] == "ssmc.function":
                raise refusal(
                    "a compiled model has no forward-mode derivative through no_grad or an "
                    "autograd.Function",
                    "use detach() for no_grad, or torch.func.vjp and jacrev, or call the transform "
                    "inside the compiled model",
                    source_in(node),
                )
            results = (name for name in node["results"] if name)
            varying.update(n for n in results if "int" not in graph.values[n]["dtype"])


class _StandIn:
    """A plain tensor that replaces one of the model's wrapped tensors during the call."""

    def __init__(self, original: Tensor, unwrapped: Unwrapped) -> None:
        self.original, self.batched = original, unwrapped.batched
        self.leaf = tensor = unwrapped.tensor
        self.is_copy = unwrapped.tracked and unwrapped.computed
        if unwrapped.tracked and tensor is not original:
            is_parameter = isinstance(original, nn.Parameter)
            self.leaf = nn.Parameter(tensor) if is_parameter else tensor.detach().requires_grad_()
            # Autograd lets a model write to a computed tensor, but not to a leaf.
            tensor = self.leaf.clone() if self.is_copy else self.leaf
        if tensor is not original:
            vars(tensor).update(vars(original))
        self.tensor, self.tracked = tensor, unwrapped.tracked
        self._history, self._memory = tensor.grad_fn, self._placement()
        self._version = tensor._version if self.is_copy else None

    def _placement(self) -> object:
        return self.tensor.data_ptr(), self.tensor.shape, self.tensor.stride()

    def has_moved(self) -> bool:
        return self.tensor is not self.original and self._placement() != self._memory

    def holds_a_write(self) -> bool:
        """Whether a write has changed its values or history, which the original must then get."""
        return self.tensor.grad_fn is not self._history or (
            self.is_copy and self.tensor._version != self._version
        )


def call(
    compiled: Callable[[Sequence[Any], dict[str, Any]], Any],
    model: Model,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    """`compiled` runs `under_vmaps(model)`."""
    levels, box, result = Levels(), [tuple(args), dict(kwargs)], []
    lazy_load_decompositions()
    before = after = Reach(model, box)
    with ExitStack() as ending:
        with switched_off(), torch.set_grad_enabled(levels.grad_mode):
            marker, start = levels.marker(), torch._C._autograd._get_sequence_nr()
            given = [_StandIn(tensor, levels.unwrap(tensor)) for tensor in before.tensors.values()]
            new = {id(s.tensor): s.original for s in given if s.tensor is not s.original}
            ending.callback(lambda: after.exchange(new))
            before.exchange({id(s.original): s.tensor for s in given if id(s.tensor) in new})
            try:
                vmaps = [(vmap.size, vmap.randomness) for vmap in levels.vmaps]
                batches = [(s.tensor, s.batched) for s in given if any(s.batched)]
                concealed = [s.tensor for s in given if s.tracked and not s.original.requires_grad]
                seen = levels.modes, concealed if levels.modes.within_jvp else []
                returned, made, data_reads = compiled((vmaps, *seen, batches, box), {})
                result.append(returned)
            finally:
                before.put_back()
                after = Reach(model, box, result, earlier=before)

            flags, plain = {id(tensor): each for tensor, each in made}, (False,) * len(vmaps)
            known = before.tensors.keys() | new.keys()
            fresh = [
                tensor
                for key, tensor in after.tensors.items()
                if key not in known and (key in flags or tensor.requires_grad)
            ]
            written = [s for s in given if s.holds_a_write()]
            _require_writes_to_show(given, written, levels)
            results = [(tensor, flags.get(id(tensor), plain)) for tensor in fresh]
            results += [(s.tensor.clone(), s.batched) for s in written]
            used = _used_by((tensor for tensor, _ in results), given, start, plain)
            step = steps.Call([(s.leaf, s.batched) for s in used], results)
        # Eager's `.data` cuts every path of a tensor that no transform has wrapped.
        bare = {id(s.tensor) for s in given if not is_wrapped(s.original)}
        step.data_reads = [source for tensor, source in data_reads if id(tensor) not in bare]
        operands = [s.original.clone() if s in written else s.original for s in used]
        joined: Any = steps.apply(step, marker, operands)[1:]
        if levels.modes.forces_grad_mode:  # Under no_grad, a copy keeps only the tangent.
            joined = [tensor.clone() for tensor in joined]
        new.update(zip(map(id, fresh), siblings.guarded(fresh, joined[: len(fresh)]), strict=True))
        for stand_in, value in zip(written, joined[len(fresh) :], strict=True):
            stand_in.original.copy_(value)
    return result[0]


def _require_writes_to_show(
    given: Sequence[_StandIn], written: Sequence[_StandIn], levels: Levels
) -> None:
    memory = [levels.unwrap(s.original).tensor for s in given] if written else []
    shared = [given[index] for index in layout.overlaps(memory)]
    if any(s.has_moved() for s in given) or any(s in shared for s in written):
        raise refusal(
            "under torch.func, a compiled model cannot assign .data, change a shape in place, or "
            "write to one of two tensors that overlap and have a gradient path",
            "use the ops that make new tensors, or pass clones",
        )


def _used_by(
    results: Iterable[Tensor], given: Sequence[_StandIn], start: int, unbatched: tuple[bool, ...]
) -> list[_StandIn]:
    """Returns the stand-ins that the results depend on. Edges to others would run needless nodes.

    The call's own nodes have sequence numbers from `start` on.
    """
    by_leaf = {id(s.leaf): s for s in given if s.tracked}
    edges = [torch.autograd.graph.get_gradient_edge(y) for y in results if y.requires_grad]

    def following(node: Any) -> list[Any]:
        return [n for n, _ in node.next_functions if n] if node._sequence_nr() >= start else []

    used = []
    node: Any
    for node in reachable((edge.node for edge in edges), following):
        leaf = node.variable if type(node).__name__ == "AccumulateGrad" else None
        if id(leaf) in by_leaf:
            used.append(by_leaf[id(leaf)])
        elif leaf is not None and not leaf._backward_hooks:  # Such as a global parameter.
            used.append(_StandIn(leaf, Unwrapped(leaf, unbatched, tracked=True, computed=False)))
        elif leaf is not None or node._sequence_nr() < start:
            raise refusal(
                "under torch.func, the model uses a tensor with a history or a hook, and that is "
                "neither an argument nor among the model's attributes",
                "pass that tensor as an argument, or detach it",
            )
    return used
