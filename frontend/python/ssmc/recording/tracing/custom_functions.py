"""Custom `autograd.Function`s, which keep their own backward.

No mode sees `apply`, and it may have been bound to a name long ago. But its first step is to make
the call's context, so a hook there can stand in for that one call of `forward`.
"""

import inspect
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction, Function, FunctionCtx, once_differentiable
from torch.utils import _pytree as pytree

from ssmc.recording.autograd import unused_results
from ssmc.recording.autograd.hazards import Hazards
from ssmc.recording.autograd.history import History, edge_of
from ssmc.recording.autograd.unused_results import Applied, Backward, SensitiveFunction, Used
from ssmc.recording.core.current import current_tracer
from ssmc.recording.core.trace import Trace
from ssmc.recording.graph import Json, name_of, reference
from ssmc.recording.tracing.ops import OpRecorder
from ssmc.state.places import replaced
from ssmc.state.snapshot import Snapshot
from ssmc.support import levels
from ssmc.support.errors import Source, current_source, refusal
from ssmc.support.recording_flag import is_recording

_ONCE = once_differentiable(lambda _: None).__code__
#: A backward may apply its own function without end. This depth allows a third derivative.
_MAX_DEPTH = 3


class _Context(FunctionCtx):
    """What the model's own code gets as `ctx`."""

    def __init__(self, needs_input_grad: Sequence[bool]) -> None:
        self.needs_input_grad = tuple(needs_input_grad)
        self.to_save = self.dirty_tensors = self.non_differentiable = ()
        self.saved_tensors: tuple[Any, ...] = ()
        self.materialize_grads = True


@dataclass(frozen=True)
class _Forward:
    """A run of a function's `forward`."""

    function: Any
    context: _Context
    args: Sequence[Any]
    #: What the caller gets, and the positions there of the tensors that have a gradient path.
    results: Sequence[Any]
    tracked: Sequence[int]
    source: Source | None


def _is_inexact(value: object) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


class CustomFunctions:
    def __init__(self, trace: Trace, history: History, hazards: Hazards, ops: OpRecorder) -> None:
        self._trace, self._history, self._hazards, self._ops = trace, history, hazards, ops
        self._nesting: Counter[type] = Counter()
        self.applied: list[Applied] = []

    @contextmanager
    def intercepted(self) -> Iterator[None]:
        with ExitStack() as pending:

            def on_apply(node: Any) -> None:
                # A transform calls `apply` again one level down. Only the last call is recorded.
                if not is_recording() or levels.are_active():
                    return
                function, grad_mode = node._forward_cls, torch.is_grad_enabled()
                findings = self._trace.observer.findings
                if findings.outside.knows(function):  # PyTorch looks these up unseen.
                    for name in ("forward", "setup_context", "backward", "vjp"):
                        findings.member(function.__mro__, name)

                def forward(*args: Any, **kwargs: Any) -> Any:
                    pending.close()
                    args = args[1:] if args and args[0] is node else args
                    with self._trace.remembering_refusal():
                        return self._apply(function, node, grad_mode, args, kwargs)

                pending.enter_context(replaced(function, "forward", staticmethod(forward)))

            with replaced(BackwardCFunction, "__init__", on_apply):
                yield

    def _apply(self, function: Any, node: Any, grad_mode: bool, args: Any, kwargs: Any) -> Any:
        """Replaces `forward`. The real `apply` around it links the results to autograd."""
        source = current_source()
        context, args, returned = self._forward(function, node, grad_mode, args, kwargs)
        to_fake = self._trace.inputs.to_fake
        returned_tuple = returned if isinstance(returned, tuple) else (returned,)
        outputs = [to_fake(y) if isinstance(y, Tensor) else y for y in returned_tuple]
        dirty = {id(to_fake(tensor)) for tensor in context.dirty_tensors}
        fixed = {id(to_fake(tensor)) for tensor in context.non_differentiable}
        if not any(context.needs_input_grad):
            fixed = set(map(id, outputs))
        results = [self._result(y, id(y) in dirty) for y in outputs]
        tracked = [
            i for i, y in enumerate(outputs) if _is_inexact(y) and y.numel() and id(y) not in fixed
        ]
        if tracked:
            self._record(_Forward(function, context, args, results, tracked, source), node, outputs)
            node.mark_dirty(*(y for y in results if id(y) in dirty))
        others = [y for i, y in enumerate(results) if tracked and i not in tracked]
        node.mark_non_differentiable(*(y for y in others if isinstance(y, Tensor)))
        return tuple(results) if isinstance(returned, tuple) else results[0]

    def _forward(
        self, function: Any, node: Any, grad_mode: bool, args: Any, kwargs: Any
    ) -> tuple[_Context, Sequence[Any], Any]:
        separate = function.setup_context is not Function.setup_context
        if separate:
            bound = inspect.signature(function.forward).bind(*args, **kwargs)
            bound.apply_defaults()
            args = bound.args
        else:
            args = (*args, *kwargs.values())
        # Ask the fakes, since the model may have changed `requires_grad` during this call.
        with current_tracer().showing_paths():
            needed = [grad_mode and isinstance(x, Tensor) and x.requires_grad for x in args]
        context = _Context(needed)
        with torch._C.DisableTorchFunction():
            seen = grad_mode and any(node.needs_input_grad)
        if any(context.needs_input_grad) != seen:
            raise refusal(
                "an autograd.Function is given an input whose gradient path this call has changed",
                "pass it a view of that tensor, such as x.view_as(x)",
            )
        if not separate:
            return context, args, function.forward(context, *args)
        returned = function.forward(*args)
        function.setup_context(context, args, returned)
        return context, args, returned

    def _result(self, output: Any, dirty: bool) -> Any:
        """Returns an alias, so that autograd changes no history that the model can see."""
        if not isinstance(output, Tensor):
            return output
        if not dirty:
            return output.detach()
        if entry := self._trace.inputs.find(output):
            raise refusal(
                f"an autograd.Function marks '{entry.name}' itself as dirty",
                "pass it a view of that tensor, such as x.view_as(x)",
            )
        return output

    def _record(self, forward: _Forward, node: Any, outputs: Sequence[Any]) -> None:
        function, context, args = forward.function, forward.context, forward.args
        results, tracked, source = forward.results, forward.tracked, forward.source
        trace, graph = self._trace, self._trace.graph
        operands = {
            "outputs": [outputs[i] for i in tracked],
            "dirty": [outputs[i] is results[i] for i in tracked],
        }
        needed = compress(range(len(args)), context.needs_input_grad)
        before = {i: reference(trace.inputs.to_fake(args[i])) for i in needed}
        entry = trace.note("ssmc.function", operands, [results[i] for i in tracked], source)
        saved = [None if t is None else trace.inputs.to_fake(t) for t in context.to_save]
        # A saved output is on the function's own gradient path, which a second derivative follows.
        own = {id(outputs[i]): results[i] for i in tracked}
        self._history.saved_outputs |= {
            (node, i) for i in tracked if any(tensor is outputs[i] for tensor in saved)
        }
        context.saved_tensors = tuple(own.get(id(tensor), tensor) for tensor in saved)

        with torch._C.DisableTorchFunction():
            edges = {i: edge_of(trace.inputs.to_fake(args[i])) for i in before}

        def refuse(reason: str) -> Backward:
            reason = f"{function.__name__}{reason}"
            return unused_results.refused(reason, [*before.values()], [*edges.values()])

        def record(used: Used) -> Backward:
            if self._nesting[function] >= getattr(function, "_ssmc_orders", _MAX_DEPTH):
                return refuse(" is differentiated too many times")
            self._nesting[function] += 1
            try:
                with graph.nested() as nodes, torch.enable_grad(), torch._C._DisableAutocast():
                    cotangents, gradients = self._backward(forward, used)
            finally:
                self._nesting[function] -= 1
            body = {"cotangents": cotangents, "nodes": nodes, "gradients": [*gradients.values()]}
            inputs = [before[i] for i in gradients]
            return Backward(body, inputs, [edges[i] for i in gradients], graph.values_of(body))

        every = frozenset(range(len(tracked)))
        whole = record(every)
        entry["backward"], entry["args"]["inputs"] = whole.description, whole.inputs
        self._history.edges[node] = whole.edges
        # The node must be complete by now, since a checkpoint's second run may stop at a save.
        for tensor in filter(lambda t: t is not None, saved):
            self._hazards.saved(tensor, node._sequence_nr(), source)
        if graph.depth:
            return
        backwards = {}
        if not context.materialize_grads and len(tracked) > 1:
            backwards[every] = whole
            for used in unused_results.used_sets(len(tracked)):
                try:
                    backwards[used] = unused_results.with_unused_paths(
                        record(used), used, whole, entry["results"], graph.values
                    )
                except Exception as error:  # Eager raises only if these results are unused.
                    backwards[used] = refuse(f".backward fails on a cotangent of None: {error}")
        otherwise = refuse(" takes None for unused results, which ssmc cannot give it here")
        sensitive = SensitiveFunction(entry["results"][0], backwards, otherwise)
        self.applied.append(Applied(sensitive, entry, [(node, index) for index in tracked]))

    def _backward(self, forward: _Forward, used: Used) -> tuple[list[str], dict[int, Json]]:
        """Records the backward at once, on what forward has just saved. Returns the cotangents'
        names, and a gradient for each argument that gets one."""
        function, context, args = forward.function, forward.context, forward.args
        results, tracked, source = forward.results, forward.tracked, forward.source
        trace, graph = self._trace, self._trace.graph
        old_storages, old_writes = graph.storages(), self._ops.writes
        self._ops.writes = {}
        given: list[Any] = [None] * len(results)
        for index in tracked:
            with trace.unrecorded():
                like = results[index]
                given[index] = like.new_empty(like.shape, requires_grad=True).clone()
            graph.define(given[index])
        names = [name_of(given[index]) for index in tracked]
        for position, index in enumerate(tracked):
            given[index] = given[index] if position in used else None
        if context.materialize_grads:
            given = [
                torch.zeros_like(y) if g is None and isinstance(y, Tensor) else g
                for g, y in zip(given, results, strict=True)
            ]
        backward = function.backward if function.vjp is Function.vjp else function.vjp
        reached = Snapshot({"backward": backward, "ctx": list(vars(context).values())})
        saved, start = context.saved_tensors, len(graph.nodes)

        def call(body: Any, differentiable: bool) -> Any:
            # Copies cost nothing once compiled, and let backward reuse their memory, as in eager.
            context.saved_tensors, own = pytree.tree_map_only(Tensor, Tensor.clone, (saved, given))
            if graph.depth == 1:
                self._hazards.start_backward()
            boxed = getattr(function, "boxed_grads_call", False)
            with torch.set_grad_enabled(differentiable):
                return body(context, *([own] if boxed else own))

        once = getattr(backward, "__code__", None) is _ONCE
        try:
            returned = call(backward.__wrapped__ if once else backward, not once)
        except RuntimeError:  # It may use what autograd cannot follow, such as `out=`.
            if once or trace.refusal:
                raise
            del graph.nodes[start:]
            once, returned = True, call(backward, False)
        finally:
            context.saved_tensors = saved
            writes, self._ops.writes = self._ops.writes, old_writes
        old_storages |= {entry.storage for entry in trace.inputs.used}
        escaped = [line for storage, line in writes.items() if storage in old_storages]
        if escaped or any(place.changes() for place in reached.places):
            reached.restore()
            raise refusal(
                f"the backward of {function.__name__} changes something besides its gradients",
                "keep backward free of side effects, or apply it outside the compiled model",
                escaped[0] if escaped else source,
            )

        returned = returned if isinstance(returned, tuple) else (returned,)
        if len(returned) < len(args) and any(context.needs_input_grad[len(returned) :]):
            raise RuntimeError(f"{function.__name__}.backward returned too few gradients")
        pairs = enumerate(zip(returned, context.needs_input_grad, strict=False))
        gradients = {
            index: _shaped_like(gradient, args[index])
            for index, (gradient, needed) in pairs
            if needed and gradient is not None and gradient.numel()
        }
        if graph.depth == 1:
            self._hazards.end_backward(old_storages)
            trace.observer.findings.end_backward()
        if once:
            sources = [*(given[tracked[i]] for i in used), *(args[i] for i in gradients)]
            values, inputs = [*gradients.values()], list(map(trace.inputs.to_fake, sources))
            operands = {"outputs": values, "dirty": [False] * len(values), "inputs": inputs}
            reason = f"{function.__name__} has a backward that is not differentiable"
            trace.note("ssmc.function", operands, values, source)["backward"] = {"refusal": reason}
        return names, {index: reference(gradient) for index, gradient in gradients.items()}


def _shaped_like(gradient: Tensor, argument: Tensor) -> Tensor:
    if gradient.is_complex() and not argument.is_complex():
        gradient = gradient.real
    return gradient.sum_to_size(argument.shape).to(argument.dtype).clone()
