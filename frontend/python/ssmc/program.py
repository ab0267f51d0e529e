"""Joins a plan's forward and backward to autograd."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from ssmc import checks
from ssmc.exchanges import Exchanges
from ssmc.keeper import Keeper
from ssmc.plan import Argument, Plan, is_capturing
from ssmc.recording.recording import Slot
from ssmc.transforms.cotangents import one_at_a_time

_READ = ("input", "seed")
_SEED_LIMIT = 2**53


def draw_seed(device: torch.device) -> Tensor:
    return torch.randint(_SEED_LIMIT, (), device=device)


@dataclass(frozen=True)
class Occasion:
    """What a call takes from outside the model. A second run of its forward gets the same."""

    seed: Tensor | None = None
    exchanges: Exchanges | None = None


@dataclass
class Run:
    """One forward pass, of which autograd knows nothing yet."""

    inputs: Mapping[str, Tensor]
    occasion: Occasion
    results: dict[Slot, Tensor]
    tape: Tensor
    #: Its status, if nothing has waited for that.
    pending: checks.PendingStatus | None = None


class Program:
    def __init__(
        self,
        plan_for: Callable[[int], Plan],
        device: torch.device,
        sources: Mapping[Slot, frozenset[str]] | None,
        stateful: bool = False,
        order: int = 0,
    ) -> None:
        """`plan_for` compiles a derivative of the model; this program is that of `order`.

        `sources` gives the results that have a gradient path, and the inputs that it reaches; by
        default, as the plan has them. A `stateful` program would not repeat itself if called again.
        """
        self.plan = plan = plan_for(order)
        self.device = device
        self.stateful = stateful
        self._plan_for = plan_for
        self._order = order
        self.with_gradient = frozenset(a.name for a in plan.backward if a.role == "gradient")
        if sources is None:
            cotangents = (a for a in plan.backward if a.role.endswith("_cotangent"))
            sources = {_slot_of(cotangent): self.with_gradient for cotangent in cotangents}
        self.sources = sources
        # Autograd must not learn of other inputs, or it would walk histories that eager cuts off.
        self.tracked = sorted(frozenset().union(*sources.values()))
        self.draws = any(argument.role == "seed" for argument in plan.forward)
        self.kept = [a for a in plan.forward if a.role == "input" and a.feeds_gradient]

    def run(self, inputs: Mapping[str, Tensor], occasion: Occasion) -> Run:
        """Changes none of the inputs."""
        arguments = []
        results: dict[Slot, Tensor] = {}
        for argument in self.plan.forward:
            if argument.role in _READ:
                arguments.append(
                    inputs[argument.name] if argument.role == "input" else occasion.seed
                )
            else:
                arguments.append(
                    results.setdefault(_slot_of(argument), argument.empty(self.device))
                )
        tape = self.plan.allocate(self.plan.tape_bytes, self.device)
        self.plan.run(False, arguments, tape, occasion.exchanges)
        return Run(inputs, occasion, results, tape)

    def attach(self, run: Run, edges: Mapping[str, Tensor | None]) -> dict[Slot, Tensor]:
        """The results, on their gradient paths. `edges` gives where each input's path ends."""
        if not self.tracked:
            return run.results
        with torch.enable_grad():
            ends = [edges.get(name) for name in self.tracked]
            lasting = [e if e is None or e.is_leaf else _Handle.apply(e) for e in ends]
            tracked = _Node.apply(self, run, lasting, *ends)
        return run.results | dict(zip(self.sources, tracked, strict=True))

    def gradients(
        self,
        values: Callable[[str], Tensor],
        occasion: Occasion,
        cotangents: Mapping[Slot, Tensor | None],
        tape: Tensor,
    ) -> dict[str, Tensor]:
        arguments: list[Tensor | None] = []
        gradients: dict[str, Tensor] = {}
        for argument in self.plan.backward:
            if argument.role == "gradient":
                arguments.append(gradients.setdefault(argument.name, argument.empty(self.device)))
            elif argument.role in _READ:
                arguments.append(
                    occasion.seed
                    if argument.role == "seed"
                    else argument.conform(values(argument.name))
                )
            else:
                arguments.append(self._laid_out(argument, cotangents.get(_slot_of(argument))))
        if gradients:
            self.plan.run(True, arguments, tape, occasion.exchanges)
        return gradients

    def tape_from(self, values: Callable[[str], Tensor], occasion: Occasion) -> Tensor:
        """Runs forward again. What no gradient depends on may hold anything."""
        inputs = {
            a.name: self._laid_out(a, values(a.name) if a.feeds_gradient else None)
            for a in self.plan.forward
            if a.role == "input"
        }
        return self.run(inputs, occasion).tape

    def differentiable_gradients(
        self,
        values: Callable[[str], Tensor],
        occasion: Occasion,
        cotangents: Mapping[Slot, Tensor | None],
        edges: Mapping[str, Tensor | None],
    ) -> dict[str, Tensor]:
        """The same gradients, as the results of the next derivative's forward."""
        if not self.with_gradient:
            return {}
        derived, order = self._derivative, self._order + 1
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
        results = derived.attach(derived.run(inputs, occasion), {**edges, **given})
        return {name.removeprefix(f"gradient{order}."): t for (_, name), t in results.items()}

    @cached_property
    def _derivative(self) -> "Program":
        return Program(self._plan_for, self.device, None, order=self._order + 1)

    def _laid_out(self, argument: Argument, tensor: Tensor | None) -> Tensor:
        return argument.zeros(self.device) if tensor is None else argument.conform(tensor)


def _slot_of(argument: Argument) -> Slot:
    return argument.role.removesuffix("_cotangent"), argument.name


class _Handle(torch.autograd.Function):
    """Stands for a tensor's present history, without its memory, whatever is written later."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        return tensor.new_empty_strided(tensor.shape, (0,) * tensor.dim())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, program: Program, run: Run, edges: Sequence[Tensor | None], *_: Tensor | None
    ) -> tuple[Tensor, ...]:
        held: dict[str, Tensor] = {}
        saved: dict[str, Tensor] = {}
        for argument in program.kept:
            tensor = run.inputs[argument.name]
            group = saved if argument.kind == "input" else held
            group[argument.name] = tensor.clone() if tensor.is_inference() else tensor
        # The keeper checks versions, since it knows which writes were harmless.
        ctx.save_for_backward(run.tape, *(tensor.data for tensor in saved.values()))
        ctx.program, ctx.keeper, ctx.saved_names = program, Keeper(held, saved), list(saved)
        ctx.occasion, ctx.edges = run.occasion, dict(zip(program.tracked, edges, strict=True))
        ctx.pending, ctx.earlier = run.pending, checks.of_this_thread()
        ctx.tape_storage = StorageWeakRef(run.tape.untyped_storage())
        ctx.set_materialize_grads(False)
        return tuple(run.results[slot] for slot in program.sources)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        gradients = one_at_a_time(partial(_Node._backward, ctx), given)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.keeper.release()
        return (None, None, None, *gradients)

    @staticmethod
    def _backward(ctx: Any, given: Sequence[Tensor | None]) -> list[Tensor | None]:
        program: Program = ctx.program
        tape, *rest = ctx.saved_tensors
        unpacked = dict(zip(ctx.saved_names, rest, strict=True))
        cotangents = dict(zip(program.sources, given, strict=True))
        create_graph = torch.is_grad_enabled()
        known: dict[str, Tensor] = {}
        with ExitStack() as loan:

            def value(name: str) -> Tensor:
                if name not in known:
                    known[name] = ctx.keeper.value(
                        name, unpacked.get(name), None if create_graph else loan
                    )
                return known[name]

            if create_graph:
                gradients = program.differentiable_gradients(
                    value, ctx.occasion, cotangents, ctx.edges
                )
            else:
                # A checkpoint's second call has made this tape, from state that has moved on.
                if StorageWeakRef(tape.untyped_storage()) != ctx.tape_storage and (
                    program.stateful or ctx.keeper.has_set_aside()
                ):
                    tape = program.tape_from(value, ctx.occasion)
                gradients = program.gradients(value, ctx.occasion, cotangents, tape)
        if not is_capturing(program.device):
            checks.settle(ctx.earlier)  # Their results may be this call's inputs.
            if ctx.pending:
                ctx.pending.require_passed()

        reached = frozenset().union(
            *(program.sources[s] for s, g in cotangents.items() if g is not None)
        )

        def gradient(name: str) -> Tensor | None:
            edge = ctx.edges[name]
            if name not in reached or edge is None:
                return None
            return (
                gradients[name].to(edge.device) if name in gradients else edge.new_zeros(edge.shape)
            )

        return list(map(gradient, program.tracked))
