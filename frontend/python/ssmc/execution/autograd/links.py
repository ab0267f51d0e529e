"""Gives a call's results the gradient paths to each other that they have in eager.

The call's own autograd node runs last, and usually does all the work in one fused backward. Three
kinds of node surround it. A *link* makes a result that depends on other results, and keeps its
cotangent for the call's node. A *tap* sits on each of those others, and runs once all their users
have cotangents. An *outlet* takes over the edges to inputs that only some results depend on.

A tap does nothing unless its tensor is observed. Then it runs the backward of the graph with cuts
(cuts.py), whose gradients stay valid until a new cotangent arrives or a hook changes one.
"""

import weakref
from collections.abc import Callable, Collection, Mapping, MutableMapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import BackwardHook

from ssmc.execution.autograd.autograd_plan import Backward, Cotangents, Run, placeholder
from ssmc.execution.autograd.forms import Forms, Group
from ssmc.execution.autograd.gradient_observers import Observers
from ssmc.recording.autograd.cuts import control_of, probe_of
from ssmc.recording.autograd.points import HIDDEN, Point, Slot
from ssmc.state.recipes import Filler
from ssmc.support.errors import refusal
from ssmc.support.levels import is_wrapped
from ssmc.support.modes import is_capturing
from ssmc.support.walks import reachable

#: Maps each point to its tap's result, which the nodes with an edge to it keep alive.
_Taps = MutableMapping[Point, Tensor]
#: A dummy result of the call's node. Every link has an edge to it, so that node runs last.
_JOINT = (HIDDEN, "joint")


class _Pass:
    """One run of autograd's engine through one call."""

    def __init__(self, forms: Forms, taps: _Taps) -> None:
        self._forms, self._taps = forms, taps
        self._backward: Backward | None = None
        self._cotangents: dict[Slot, Tensor] = {}
        self._given: dict[Point, Tensor] = {}
        self._used: set[Slot] = set()
        self._reached: set[Point] = set()
        #: The gradient that each tap gave autograd, with a copy that shows if a hook changes it.
        self._handed: dict[Point, tuple[Tensor, Tensor]] = {}
        self._cut: set[Point] = set()
        self._is_observed = False
        self._gradients: dict[str, Tensor] | None = None

    def __call__(self) -> None:
        """Frees the state. The engine holds this callback, so a failed run frees it too."""
        vars(self).clear()

    def arrive(self, slot: Slot, point: Point | None, cotangent: Tensor | None) -> None:
        if cotangent is not None:
            self._used.add(slot)
            parents, known = point.parents if point else [], self._reached
            known.update(reachable(parents, lambda each: [] if each in known else each.parents))
        if point and point in self._handed:
            if self._is_unchanged(cotangent, *self._handed.pop(point)):
                return
            self._cut.add(point)
            self._gradients = None
        if cotangent is not None:
            self._gradients = None
            if point and point.inner:
                self._given[point] = cotangent
            else:
                self._cotangents[slot] = cotangent

    def _is_unchanged(self, cotangent: Tensor | None, handed: Tensor, original: Tensor) -> bool:
        """Compares the values too, since a hook may write through `.data`."""
        return (
            cotangent is handed
            and not (is_capturing(self._forms.device) or is_wrapped(handed))
            and torch.equal(handed, original)
        )

    def gradient_at(self, point: Point, node: Any, like: Tensor) -> Tensor | None:
        """Returns the part of a point's gradient that comes from its uses inside the call."""
        if point not in self._reached:
            return None
        if any(collective.in_backward for collective in self._forms.recording.collectives):
            raise refusal(
                "the gradient of an intermediate tensor is observed, but this compiled model has "
                "a collective in its backward, which other ranks expect exactly once",
                "compile the parts before and after that tensor separately",
            )
        self._is_observed = True
        found = self._run(node).get(probe_of(point))
        gradient = torch.zeros_like(like) if found is None else found.to(like.device)
        if point.slot and not point.is_leaf:
            self._handed[point] = (gradient.clone(), gradient)
            return self._handed[point][0]
        if not point.is_leaf:  # Autograd itself passes a view's gradient on to its base.
            self._cut.add(point)
            self._gradients = None
        return gradient

    def let_out(self, node: Any, names: Sequence[str]) -> list[Tensor | None]:
        """Returns the gradients of some inputs and forgets them, so that autograd need not copy."""
        if not self._used:
            return [None] * len(names)
        gradients = self._run(node)
        assert self._backward
        own = {name: gradients.pop(name) for name in names if name in gradients}
        return self._backward.of_inputs(names, own, self._used)

    def finish(self, node: Any, withheld: Collection[str]) -> list[Tensor | None]:
        tracked = self._forms.first.tracked
        names = [name for name in tracked if name not in withheld]
        gradients = dict(zip(names, self.let_out(node, names), strict=True))
        if self._backward:
            self._backward.finish(self._used)
        self()
        return list(map(gradients.get, tracked))

    def _run(self, node: Any) -> dict[str, Tensor]:
        if self._gradients is not None:
            return self._gradients
        forms = self._forms
        # A later backward through these gradients may be observed, whether or not this one is.
        later = (*self._reached, *self._given) if torch.is_grad_enabled() else ()
        taps = {point: tap for point in later if (tap := self._taps.get(point)) is not None}
        cut = forms.starts_cut or self._is_observed or bool(taps)
        cotangents = dict(self._cotangents)
        for point, given in self._given.items():
            assert point.slot
            cotangents[("output", control_of(point, "port")) if cut else point.slot] = given
        if cut:
            on = torch.ones((), dtype=torch.float32, device=forms.device)
            flags = [control_of(point, "switch") for point in forms.inner if point not in self._cut]
            flags += [control_of(point, "tapped") for point in taps]
            cotangents |= {("output", flag): on for flag in flags}
        self._backward = self._backward or Backward(node)
        compiled = forms.plan_for(cut, self._used)
        edges = {probe_of(point): tap for point, tap in taps.items()}
        self._gradients = self._backward.gradients(compiled, cotangents, edges)
        return self._gradients


class _Passes:
    """The backward passes running through one call. The call's nodes share and own this."""

    def __init__(self, forms: Forms, withheld: Collection[str]) -> None:
        self._forms, self.withheld = forms, withheld
        self.taps: _Taps = weakref.WeakValueDictionary()
        self._running: dict[int, weakref.ref[_Pass]] = {}

    def current(self) -> _Pass:
        task = torch._C._current_graph_task_id()
        if task in self._running and (found := self._running[task]()):
            return found
        found = _Pass(self._forms, self.taps)
        self._running = {key: ref for key, ref in self._running.items() if ref()}
        self._running[task] = weakref.ref(found)
        torch.autograd.Variable._execution_engine.queue_callback(found)
        return found

    def __call__(self, node: Any, cotangents: Cotangents) -> list[Tensor | None]:
        """The backward of the call's own node."""
        running, points = self.current(), self._forms.point_in
        for slot, cotangent in cotangents.items():
            running.arrive(slot, points.get(slot), cotangent)
        return running.finish(node, self.withheld)


class _Link(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, state: tuple[_Passes, Slot, Point | None], value: list[Tensor], *earlier: Tensor
    ) -> Tensor:
        ctx.state, ctx.earlier = state, earlier
        ctx.set_materialize_grads(False)
        return value[0]

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor | None) -> tuple[None, ...]:
        passes, slot, point = ctx.state
        passes.current().arrive(slot, point, cotangent)
        return (None,) * len(ctx.needs_input_grad)


class _Tap(torch.autograd.Function):
    """Adds the call's own part to an intermediate tensor's gradient, if that is observed."""

    @staticmethod
    def forward(
        ctx: Any,
        state: tuple[_Passes, Point, Any, list[Observers]],
        tensor: Tensor,
        *earlier: Tensor,
    ) -> Tensor:
        ctx.state, ctx.device, ctx.earlier = state, tensor.device, earlier
        ctx.set_materialize_grads(False)
        return placeholder(tensor.shape, tensor.dtype, tensor.device)

    @staticmethod
    def backward(ctx: Any, higher: Tensor | None) -> tuple[Tensor | None, ...]:
        """`higher` comes from the backward of a gradient that depends on the tensor."""
        passes, point, node, observers = ctx.state
        own = None
        if point.is_leaf or any(each.exist() for each in observers):
            like = placeholder(point.geometry.shape, point.geometry.dtype, ctx.device)
            own = passes.current().gradient_at(point, node, like)
        total = higher if own is None else own if higher is None else own + higher
        return (None, total, *[None] * (len(ctx.needs_input_grad) - 2))


class _Outlet(torch.autograd.Function):
    """Connects some inputs to just the results that depend on them."""

    @staticmethod
    def forward(
        ctx: Any, state: tuple[_Passes, Any, list[str]], joint: Tensor, *_: Tensor
    ) -> Tensor:
        ctx.state = state
        ctx.set_materialize_grads(False)
        return torch.empty_like(joint)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor | None, ...]:
        passes, node, names = ctx.state
        return (None, None, *passes.current().let_out(node, names))


class Linker:
    """Puts the results of one call on their gradient paths, with their hooks."""

    def __init__(self, forms: Forms, run: Run, fill: Filler, exposed: Sequence[Group]) -> None:
        """`fill` reads its outputs from `run.results`, where this puts the linked tensors."""
        self._forms, self._run, self._fill = forms, run, fill
        self._recording = forms.recording
        self._tensors: dict[Point, Tensor] = {}
        self._taps: dict[Point, Tensor] = {}
        self._exposed = exposed
        self._outlets: dict[Slot, list[Tensor]] = {}
        self._passes = _Passes(forms, {name for _, names in exposed for name in names})
        #: Hooks may refer to any result, so each is registered as a box that is filled in last.
        self._boxes: list[list[Any]] = [[] for _ in self._recording.tensor_hooks]
        self._joint = placeholder((), torch.float32, forms.device)

    def attach(self, edges: Mapping[str, Tensor]) -> dict[Slot, Tensor]:
        """Makes the call's own node, and returns the results that are not points."""
        forms, results = self._forms, self._run.results
        for slot, point in forms.point_in.items():
            if slot[0] == HIDDEN:
                like = point.geometry
                results[slot] = placeholder(like.shape, like.dtype, forms.device)
        results[_JOINT] = self._joint
        if forms.inner or self._recording.sensitive:
            self._run.also_kept = self._recording.written
        direct = [slot for slot in self._recording.sources if self._is_direct(slot)]
        passes = self._passes
        forms.first.attach(self._run, edges, [*direct, _JOINT], passes, passes.withheld)
        self._joint = joint = results.pop(_JOINT)
        with torch.enable_grad():
            for slots, names in self._exposed:
                ends = (edges[name] for name in names)
                outlet = _Outlet.apply((passes, joint.grad_fn, names), joint, *ends)
                for slot in slots:
                    self._outlets.setdefault(slot, []).append(outlet)
            for slot in self._recording.sources if self._exposed else ():
                if slot not in forms.point_in:
                    results[slot] = self._linked(slot, None)
        self._register(on_inputs=True)
        return {slot: tensor for slot, tensor in results.items() if slot not in forms.point_in}

    def _is_direct(self, slot: Slot) -> bool:
        """Whether the call's own node makes this result, rather than a link. With outlets all are
        linked, since an outlet runs before that node but needs every cotangent."""
        point = self._forms.point_in.get(slot)
        return not (self._exposed or (point and (point.parents or point.is_leaf)))

    def _linked(self, slot: Slot, point: Point | None) -> Tensor:
        taps = [self._taps[parent] for parent in point.parents] if point else []
        earlier = (self._joint, *taps, *self._outlets.get(slot, ()))
        linked: Tensor = _Link.apply(
            (self._passes, slot, point), [self._run.results[slot]], *earlier
        )
        return linked

    def link(self, commit: Callable[[Slot, Tensor], Tensor]) -> None:
        """`commit` writes an update, and returns the tensor that it has written to."""
        sides = self._module_sides()
        waiting: list[Point] = []
        with torch.enable_grad():
            for point in self._recording.points:
                self._tensors[point] = self._make(point, commit)
                waiting.append(point)
                members, setup = sides.get(point, ((), None))
                if all(member in self._tensors for member in members if member):
                    if setup:
                        passed = setup(tuple(m and self._tensors[m] for m in members))
                        self._tensors |= {m: y for m, y in zip(members, passed, strict=True) if m}
                    while waiting:
                        self._publish(waiting.pop(0))
        self._register(on_inputs=False)
        for box, hook in zip(self._boxes, self._recording.tensor_hooks, strict=True):
            box.append(self._fill(hook.hook))

    def _make(self, point: Point, commit: Callable[[Slot, Tensor], Tensor]) -> Tensor:
        if point.slot:
            tensor = self._run.results[point.slot]
            if not (point.is_leaf or self._is_direct(point.slot)):
                tensor = self._linked(point.slot, point)
            if point.slot[0] == "update":
                return commit(point.slot, tensor)
            tensor = tensor.cpu() if point.on_host else tensor
        else:
            assert point.view
            parent = next((parent for parent in point.parents if parent.view), None)
            if parent and parent.view:
                tensor = point.view.relative_to(parent.view).of(self._tensors[parent])
            else:
                tensor = point.view.of(self._fill(point.view.base))
        return tensor.requires_grad_() if point.is_leaf else tensor

    def _publish(self, point: Point) -> None:
        tensor = self._tensors[point]
        if point.recipe:
            self._fill.preset(point.recipe, tensor)
        elif point.slot and point.slot[0] == "output":
            self._run.results[point.slot] = tensor
        if point.inner:
            # A write to a view is also one to its base, which the caller may hold.
            base = tensor._base if point.slot and point.slot[0] == "update" else None
            observers = [Observers(t) for t in (tensor, base) if t is not None and t.grad_fn]
            # Whether a view is observed decides what the tap on its base has to give.
            later = [self._taps[parent] for parent in point.parents if point.view]
            state = (self._passes, point, self._joint.grad_fn, observers)
            self._taps[point] = tap = _Tap.apply(state, tensor, self._joint, *later)
            self._passes.taps[point] = tap

    def _module_sides(self) -> dict[Point, tuple[Any, Any]]:
        """Maps each hooked argument or result of a module to its group and its set-up function."""
        sides: dict[Point, tuple[Any, Any]] = {}
        for hooks in self._recording.module_hooks:
            call = BackwardHook(*map(self._fill, hooks.parts))
            if not any(hooks.inputs):
                call.setup_input_hook(tuple(hooks.inputs))
            for members, setup in (
                (hooks.inputs, call.setup_input_hook),
                (hooks.outputs, call.setup_output_hook),
            ):
                sides |= {member: (members, setup) for member in members if member}
        return sides

    def _register(self, on_inputs: bool) -> None:
        tensors: Any = self._fill.tensors if on_inputs else self._tensors
        for box, hook in zip(self._boxes, self._recording.tensor_hooks, strict=True):
            if isinstance(hook.target, int) == on_inputs:
                register = getattr(tensors[hook.target], hook.method)
                handle = register(lambda tensor, box=box: box[0](tensor))
                vars(self._fill(hook.handle)).update(vars(handle))
