"""Joins a plan's forward and backward to autograd."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, is_grad_enabled
from torch.multiprocessing.reductions import StorageWeakRef

from ssmc.execution.autograd.cotangents import are_plain, one_at_a_time
from ssmc.execution.autograd.gradient_observers import hooks_of
from ssmc.execution.autograd.round_trip import RoundTrip, samples
from ssmc.execution.autograd.saved_results import SavedResults, SecondRuns
from ssmc.execution.native import checks
from ssmc.execution.native.exchanges import Exchanges
from ssmc.execution.native.plan import Argument, Plan
from ssmc.recording.autograd.saved_tensor_hooks import are_lossless
from ssmc.recording.results.recording import Recording, Slot
from ssmc.state.saved_inputs import SavedInputs
from ssmc.support.errors import Error
from ssmc.support.levels import is_wrapped
from ssmc.support.modes import is_capturing
from ssmc.support.picking import picker

_SEED_LIMIT = 2**53
_saving_hooks = torch._C._autograd._top_saved_tensors_default_hooks
_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph

Cotangents = Mapping[Slot, Tensor | None]
#: A function that replaces a call's ordinary backward. It gets the call's autograd node.
Route = Callable[[Any, Cotangents], list[Tensor | None]]
#: Gives an input of a call, by name, as forward saw it.
Values = Callable[[str], Tensor]


def placeholder(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Makes a tensor with one element of memory, to stand for a node of autograd's graph."""
    return torch.empty_strided(shape, (0,) * len(shape), dtype=dtype, device=device)


def draw_seed(device: torch.device) -> Tensor:
    return torch.randint(_SEED_LIMIT, (), device=device)


@dataclass(slots=True)
class CallContext:
    """A call's seed and collectives. They are kept so that forward can be repeated exactly."""

    seed: Tensor | None = None
    exchanges: Exchanges | None = None
    #: The inputs that each result depends on, if the call's draws have skipped some.
    sources: Mapping[Slot, frozenset[str]] | None = None


@dataclass(slots=True)
class Run:
    """The results of one forward pass, before they are attached to autograd."""

    inputs: Mapping[str, Tensor]
    context: CallContext
    results: dict[Slot, Tensor]
    tape: Tensor
    #: The status of the checks, if the call did not wait for it.
    pending: checks.PendingStatus | None = None
    #: Raises if something that a custom backward reads has changed since forward.
    before_backward: Callable[[], None] | None = None
    #: Inputs that are about to be overwritten, and that a plan compiled later may need.
    also_kept: Collection[str] = ()
    saved_results: SavedResults | None = None
    second_runs: SecondRuns | None = None


class AutogradPlan:
    def __init__(
        self,
        plan_for: Callable[[int], Plan],
        recording: Recording,
        fixed: Mapping[str, Tensor],
        order: int = 0,
    ) -> None:
        """`plan_for(n)` compiles the model's nth derivative, and this runs that of `order`. `fixed`
        holds the inputs that are the same for every call."""
        self.plan = plan = plan_for(order)
        self.device, self.fixed = recording.device, fixed
        self._plan_for, self._recording, self.order = plan_for, recording, order
        self.with_gradient = frozenset(a.name for a in plan.backward if a.role == "gradient")
        self.sources, self.parts = recording.sources, recording.parts
        self.stateful, self.activations = recording.is_stateful(), recording.activations
        if order:  # The recording describes only the model itself, so the plan decides.
            cotangents = (a for a in plan.backward if a.role.endswith("_cotangent"))
            self.sources = {_slot_of(cotangent): self.with_gradient for cotangent in cotangents}
            self.parts, self.stateful, self.activations = [], False, {}
        # Autograd must not learn of other inputs, or it would walk histories that eager cuts off.
        self.tracked = sorted(frozenset().union(*self.sources.values()))
        self.draws = any(argument.role == "seed" for argument in plan.forward)
        self.kept = [a for a in plan.forward if a.role == "input" and a.feeds_gradient]
        self.kept_positions = {argument.name: index for index, argument in enumerate(self.kept)}
        #: The inputs of forward, and its other arguments, each with its position and slot.
        self.given = [a.name for a in plan.forward if a.role == "input"]
        self._made = [
            (position, (a.role, a.name), None if a.role == "seed" else a.allocator(self.device))
            for position, a in enumerate(plan.forward)
            if a.role != "input"
        ]
        self._given_among = picker(self.given)
        #: Calls that save nothing share one tape.
        self.empty_tape = None
        if not plan.tape_bytes:
            with torch.inference_mode(False):
                self.empty_tape = plan.allocate(0, self.device)

    def run(
        self, inputs: Mapping[str, Tensor], context: CallContext, tape: Tensor | None = None
    ) -> Run:
        """Runs forward, which changes none of the inputs."""
        return Run(inputs, context, *self.launch(self._given_among(inputs), context, tape))

    def launch(
        self, given: Sequence[Tensor], context: CallContext, tape: Tensor | None = None
    ) -> tuple[dict[Slot, Tensor], Tensor]:
        """As `run`, for the inputs that `self.given` names. Returns the results and the tape."""
        plan, results = self.plan, {}
        arguments: list[Tensor | None] = [*given]
        for position, slot, allocate in self._made:
            if allocate:
                results[slot] = result = allocate()
            arguments.insert(position, result if allocate else context.seed)
        if tape is None and (tape := self.empty_tape) is None:
            tape = plan.allocate(plan.tape_bytes, self.device)
        plan.run(False, arguments, tape, context.exchanges)
        return results, tape

    def attach(
        self,
        run: Run,
        edges: Mapping[str, Tensor | None],
        slots: Collection[Slot] | None = None,
        route: Route | None = None,
        withheld: Collection[str] = (),
    ) -> dict[Slot, Tensor]:
        """Attaches the run's results in `slots` (by default, all) to autograd. Returns its results.

        `edges` gives the tensor that gets each input's gradient. `withheld` inputs get no edge.
        """
        slots = self.sources if slots is None else slots
        if not slots:
            return run.results
        inputs, positions = run.inputs, self.kept_positions
        if run.also_kept:
            others = (name for name in run.also_kept if not inputs[name].is_inference())
            positions = {name: i for i, name in enumerate(dict.fromkeys((*positions, *others)))}
        saved = SavedInputs(positions, [*map(inputs.__getitem__, positions)])
        if route:  # A plan that is compiled later may need more inputs.
            saved.watch(inputs)
        call = SavedCall(self, slots, saved, run.context, run.pending)
        call.route, call.before_backward = route, run.before_backward
        call.saved_results, call.second_runs = run.saved_results, run.second_runs
        call.join(run.results, run.tape, [*map(edges.get, self.tracked)], False, withheld)
        return run.results

    def gradients(
        self, values: Values, context: CallContext, cotangents: Cotangents, tape: Tensor
    ) -> dict[str, Tensor]:
        arguments: list[Tensor | None] = []
        gradients: dict[str, Tensor] = {}
        status = None
        for argument, allocate in self._backward_arguments:
            if argument.role == "gradient":
                arguments.append(gradients.setdefault(argument.name, allocate()))
            elif argument.role == "status":
                arguments.append(status := allocate())
            elif argument.role == "input":
                arguments.append(argument.conform(values(argument.name)))
            elif argument.role == "seed":
                arguments.append(context.seed)
            else:
                arguments.append(self._laid_out(argument, cotangents.get(_slot_of(argument))))
        if gradients:
            self.plan.run(True, arguments, tape, context.exchanges)
            checks.require_zero(status, self.plan.checks)
        return gradients

    @cached_property
    def _backward_arguments(self) -> list[tuple[Argument, Callable[[], Tensor]]]:
        return [(argument, argument.allocator(self.device)) for argument in self.plan.backward]

    def tape_from(self, values: Values, context: CallContext, tape: Tensor | None = None) -> Tensor:
        """Runs forward again for its tape, with zeros for inputs that no gradient depends on."""
        inputs = {
            a.name: self._laid_out(a, values(a.name) if a.feeds_gradient else None)
            for a in self.plan.forward
            if a.role == "input"
        }
        return self.run(inputs, context, tape).tape

    def require_same_tape(self, values: Values, context: CallContext, tape: Tensor) -> None:
        """Checks that a call's inputs still give what its forward saved.

        A higher derivative or another form of the graph computes forward again, even from inputs
        that eager does not save, and a write through NumPy or `.data` advances no version counter.
        A copy or a checksum of each input would tax every call for what few need. So the check is
        made only then, against the tape.
        """
        read = {a.name for a in self.plan.backward if a.role == "input"}
        unread = [a.name for a in self.kept if a.name not in read]
        if not unread or not tape.numel() or is_capturing(tape.device):
            return
        with torch.no_grad():
            # Forward leaves some bytes unwritten, and needs the memory aligned.
            again = self.plan.allocate(tape.numel(), tape.device).copy_(tape)
            self.tape_from(values, context, again)
        if not torch.equal(again, tape):
            names = ", ".join(map(repr, unread[:4])) + (" and others" if unread[4:] else "")
            raise Error(
                f"error: an input of a compiled model, among {names}, has been modified since "
                "forward, and this backward has to compute from it again\n"
                "note: write to it after backward, or to a clone, and keep the number of threads"
            )

    def differentiable_gradients(
        self, values: Values, call: "SavedCall", cotangents: Cotangents, edges: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Computes the gradients as the forward of the next derivative, for `create_graph`."""
        if not self.with_gradient:
            return {}
        derived, order = self._derivative, self.order + 1
        given = {
            f"cotangent{order}.{'update.' if role == 'update' else ''}{name}": cotangent
            for (role, name), cotangent in cotangents.items()
        }
        own = {argument.name for argument in self.kept}
        with torch.no_grad():
            inputs = {
                a.name: self._laid_out(a, values(a.name) if a.name in own else given.get(a.name))
                for a in derived.plan.forward
                if a.role == "input"
            }
        run = derived.run(inputs, call.context)
        status = run.results.pop(("status", f"status.gradient{order}"), None)
        checks.require_zero(status, derived.plan.checks)
        if call.saved_results:
            used = {slot for slot, cotangent in cotangents.items() if cotangent is not None}
            known = used if used <= self.sources.keys() else None
            run.before_backward = call.saved_results.check_for(known)
        if call.second_runs:
            run.second_runs = call.second_runs.for_gradients()
        results = derived.attach(run, {**call.edges(), **edges, **given})
        return {name.removeprefix(f"gradient{order}."): t for (_, name), t in results.items()}

    @cached_property
    def _derivative(self) -> "AutogradPlan":
        return AutogradPlan(self._plan_for, self._recording, {}, self.order + 1)

    def without_path(self, used: Collection[Slot]) -> Collection[str]:
        """In a second derivative, the inputs that eager's would not reach from these gradients."""
        if self.order != 1:
            return ()
        names = (name.removeprefix("gradient1.") for _, name in used)
        return self._recording.second_order.unreached(names)

    def _laid_out(self, argument: Argument, tensor: Tensor | None) -> Tensor:
        return argument.zeros(self.device) if tensor is None else argument.conform(tensor)


def _slot_of(argument: Argument) -> Slot:
    return argument.role.removesuffix("_cotangent"), argument.name


class _Handle(torch.autograd.Function):
    """Keeps a tensor's current gradient path, but not its memory, across later writes."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        return placeholder(tensor.shape, tensor.dtype, tensor.device)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


class _Hooked(NamedTuple):
    """What a call has saved under `saved_tensors_hooks`."""

    #: The inputs that follow the tape among the saved tensors.
    names: Sequence[str]
    tape_storage: StorageWeakRef
    round_trip: RoundTrip | None


class SavedCall:
    """What a call's node keeps for backward, besides its saved tensors. It holds no result."""

    route: Route | None = None
    before_backward: Callable[[], None] | None = None
    saved_results: SavedResults | None = None
    second_runs: SecondRuns | None = None
    hooked: _Hooked | None = None
    #: The groups of results that have had no backward yet, and the saved tensors that they need.
    parts: Sequence[frozenset[Slot]] | None = None
    kept_for_parts: Sequence[Tensor] | None = None

    def __init__(
        self,
        compiled: AutogradPlan,
        slots: Collection[Slot],
        inputs: SavedInputs,
        context: CallContext,
        pending: checks.PendingStatus | None,
    ) -> None:
        self.compiled, self.slots, self.inputs = compiled, slots, inputs
        self.context, self.pending, self.earlier = context, pending, checks.of_this_thread()

    def join(
        self,
        results: dict[Slot, Tensor],
        tape: Tensor,
        ends: Sequence[Tensor | None],
        are_leaves: bool,
        withheld: Collection[str] = (),
    ) -> None:
        """Makes the node, and replaces its `results`. `ends` are those of the tracked inputs, which
        the caller may know to be leaves."""
        if not is_grad_enabled():
            with torch.enable_grad():
                return self.join(results, tape, ends, are_leaves, withheld)
        self._ends = ends if are_leaves else [*map(_lasting, ends)]
        if withheld or not ends:
            ends = [
                None if name in withheld else end
                for name, end in zip(self.compiled.tracked, ends, strict=True)
            ]
            # The results require a gradient even if no input's path ends here.
            ends.append(torch.empty(0, requires_grad=True))
        if hooks := _saving_hooks(False):
            saved = self._for_hooks(tape, are_lossless(*hooks))
        else:
            saved = () if tape is self.compiled.empty_tape else (tape,)
        if len(self.slots) == 1:
            (slot,) = self.slots
            results[slot] = _Node.apply((self, saved, results[slot]), *ends)
            return None
        tracked = _Node.apply((self, saved, tuple(map(results.get, self.slots))), *ends)
        results.update(zip(self.slots, tracked, strict=True))
        for tensor in () if self.compiled.order else tracked:
            hooks_of(tensor)
        return None

    def edges(self) -> dict[str, Tensor | None]:
        """For each tracked input, a tensor with the gradient path that it had in the call."""
        return dict(zip(self.compiled.tracked, self._ends, strict=True))

    def _for_hooks(self, tape: Tensor, are_lossless: bool) -> tuple[Tensor, ...]:
        """The hooks get the tape and the call's arguments, but not the model's own tensors."""
        compiled, round_trip = self.compiled, None
        names = [argument.name for argument in compiled.kept if argument.kind == "input"]
        tensors = [tape, *map(self.inputs.hand_over, names)]
        if not are_lossless:
            tensors += samples(compiled.activations, compiled.device)
            round_trip = RoundTrip(tensors)
        self.hooked = _Hooked(names, StorageWeakRef(tape.untyped_storage()), round_trip)
        return tuple(tensors)


def _lasting(end: Tensor | None) -> Tensor | None:
    return end if end is None or end.is_leaf else _Handle.apply(end)


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state: tuple[SavedCall, object, Any], *_: Tensor | None) -> Any:
        # These two assignments are all that `save_for_backward` and `set_materialize_grads` do.
        ctx.call, ctx.to_save, results = state
        ctx.materialize_grads = False
        return results

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        call: SavedCall = ctx.call
        gradients = (call.route or _plain_backward)(ctx, dict(zip(call.slots, given, strict=True)))
        if not (call.kept_for_parts or _keeps_graph()):
            call.inputs.release()
            if call.context.exchanges and not call.route:
                call.context = CallContext()  # It holds what eager functions have saved.
        return (None, *gradients, None)


def _plain_backward(node: Any, cotangents: Cotangents) -> list[Tensor | None]:
    backward, call = Backward(node), node.call
    used = [slot for slot, cotangent in cotangents.items() if cotangent is not None]
    gradients = backward.gradients(call.compiled, cotangents, {})
    backward.finish(used)
    return backward.of_inputs(call.compiled.tracked, gradients, used)


def _is_zero(gradient: Tensor | None) -> bool:
    """False where that cannot be read on the host."""
    return gradient is None or not (
        is_wrapped(gradient) or is_capturing(gradient.device) or gradient.any()
    )


class Backward:
    """What a call's node has saved, for one run of autograd's engine."""

    def __init__(self, node: Any) -> None:
        self._call = call = cast(SavedCall, node.call)
        if call.before_backward:
            call.before_backward()
        # Even where nothing was saved, this raises once the graph has been freed.
        saved = call.kept_for_parts or node.saved_tensors or (call.compiled.empty_tape,)
        self._saved = tape, *rest = cast("Sequence[Tensor]", saved)
        self._unpacked: dict[str, Tensor] = {}
        is_stale = False
        if hooked := call.hooked:
            if hooked.round_trip:
                hooked.round_trip.require_intact(self._saved)
            self._unpacked = dict(zip(hooked.names, rest, strict=False))
            # A checkpoint has recomputed this tape, but from state that has changed since forward.
            is_stale = StorageWeakRef(tape.untyped_storage()) != hooked.tape_storage and (
                call.compiled.stateful or call.inputs.has_set_aside()
            )
        self._tapes: dict[AutogradPlan, Tensor] = {} if is_stale else {call.compiled: tape}
        #: The call's tape, until `require_same_tape` has checked the inputs against it.
        self._unchecked: Tensor | None = None if is_stale else tape

    def gradients(
        self, compiled: AutogradPlan, cotangents: Cotangents, edges: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Runs `compiled`, one of the recording's plans. `edges` is for its extra inputs."""
        if are_plain(cotangents.values()):
            return self._gradients(compiled, cotangents, edges)
        names = sorted(compiled.with_gradient)

        def of_one(given: Sequence[Tensor | None]) -> list[Tensor | None]:
            found = self._gradients(compiled, dict(zip(cotangents, given, strict=True)), edges)
            return list(map(found.get, names))

        pairs = zip(names, one_at_a_time(of_one, list(cotangents.values())), strict=True)
        return {name: gradient for name, gradient in pairs if gradient is not None}

    def _gradients(
        self, compiled: AutogradPlan, cotangents: Cotangents, edges: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        call, create_graph = self._call, is_grad_enabled()
        known = dict(compiled.fixed)
        with ExitStack() as cleanup:

            def value(name: str) -> Tensor:
                if name not in known:
                    known[name] = call.inputs.value(
                        name, self._unpacked.get(name), None if create_graph else cleanup
                    )
                return known[name]

            if self._unchecked is not None and (create_graph or compiled is not call.compiled):
                call.compiled.require_same_tape(value, call.context, self._unchecked)
                self._unchecked = None
            if create_graph:
                gradients = compiled.differentiable_gradients(value, call, cotangents, edges)
            else:
                if compiled not in self._tapes:
                    self._tapes[compiled] = compiled.tape_from(value, call.context)
                tape = self._tapes[compiled]
                gradients = compiled.gradients(value, call.context, cotangents, tape)
        if not is_capturing(compiled.device):
            checks.settle(call.earlier)  # Earlier calls may have made this call's inputs.
            if call.pending:
                call.pending.require_passed()
        return gradients

    def finish(self, used: Collection[Slot]) -> None:
        """Keeps the saved tensors that autograd is about to free, if other results need them."""
        call = self._call
        if call.second_runs:
            call.second_runs.run(used)
        parts = call.compiled.parts if call.parts is None else call.parts
        if parts and not _keeps_graph():
            call.parts = [part for part in parts if part.isdisjoint(used)]
            call.kept_for_parts = self._saved if call.parts else None

    def of_inputs(
        self, names: Sequence[str], gradients: Mapping[str, Tensor], used: Collection[Slot]
    ) -> list[Tensor | None]:
        """Returns autograd's gradients for `names`, if the `used` results had cotangents."""
        compiled = self._call.compiled
        sources = (None if compiled.order else self._call.context.sources) or compiled.sources
        paths = [sources[slot] for slot in used]
        reached = paths[0] if len(paths) == 1 else frozenset().union(*paths)
        if unreached := compiled.without_path(used):
            # Only zeros are dropped, so that a mistake about a path cannot lose a gradient.
            reached -= {name for name in unreached if _is_zero(gradients.get(name))}
        edges = self._call.edges()

        def gradient(name: str) -> Tensor | None:
            if name not in reached or (edge := edges[name]) is None:
                return None
            if (found := gradients.get(name)) is not None:
                return found if found.device == edge.device else found.to(edge.device)
            return None if name in compiled.with_gradient else edge.new_zeros(edge.shape)

        return list(map(gradient, names))
