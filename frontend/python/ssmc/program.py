"""Joins a plan's forward and backward to autograd."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from ssmc.errors import refusal
from ssmc.plan import Plan

#: An argument's role and name.
Slot = tuple[str, str]

_WRITTEN = ("output", "update", "rebind")
_SEED_LIMIT = 2**53


class Program:
    def __init__(self, plan: Plan, device: torch.device, differentiable: Collection[Slot]) -> None:
        """`differentiable` holds the results that eager PyTorch would give a gradient path."""
        self.plan = plan
        self.device = device
        self.written = [(a.role, a.name) for a in plan.forward if a.role in _WRITTEN]
        self.has_path = [slot in differentiable for slot in self.written]
        self.saved = [(a.role, a.name) for a in plan.backward if a.role in ("input", "seed")]
        self._with_gradient = [a.name for a in plan.backward if a.role == "gradient"]

    def __call__(self, inputs: Mapping[str, Tensor]) -> dict[Slot, Tensor]:
        """Every output, update and rebind. Changes none of the inputs."""
        if any(self.has_path):
            # Autograd must not learn of the others, or it would walk histories that eager cuts off.
            tracked = self._with_gradient or inputs
            with torch.enable_grad():
                results = _Node.apply(self, inputs, *(inputs[name] for name in tracked))
            return dict(zip(self.written, results, strict=True))
        return self.forward(inputs)[0]

    def forward(self, inputs: Mapping[str, Tensor]) -> tuple[dict[Slot, Tensor], Tensor]:
        arguments = {}
        for argument in self.plan.forward:
            if argument.role == "input":
                tensor = inputs[argument.name]
            elif argument.role == "seed":
                tensor = torch.randint(_SEED_LIMIT, argument.shape, device=self.device)
            else:
                tensor = argument.empty(self.device)
            arguments[argument.role, argument.name] = tensor
        tape = self.plan.allocate(self.plan.tape_bytes, self.device)
        self.plan.run(False, list(arguments.values()), tape)
        return arguments, tape

    def backward(
        self, saved: Mapping[Slot, Tensor], cotangents: Mapping[Slot, Tensor | None], tape: Tensor
    ) -> list[Tensor]:
        arguments, gradients = [], []
        for argument in self.plan.backward:
            if argument.role == "gradient":
                tensor = argument.empty(self.device)
                gradients.append(tensor)
            else:
                slot = (argument.role.removesuffix("_cotangent"), argument.name)
                given = saved[slot] if slot in saved else cotangents[slot]
                tensor = (
                    argument.empty(self.device).zero_()
                    if given is None
                    else argument.conform(given)
                )
            arguments.append(tensor)
        if gradients:
            self.plan.run(True, arguments, tape)
        return gradients


def _for_saving(tensor: Tensor) -> Tensor:
    """An alias shares the version counter, yet keeps its memory when `tensor.data` is assigned."""
    return tensor.clone() if tensor.is_inference() else tensor.detach()


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, program: Program, inputs: Mapping[str, Tensor], *_: Tensor
    ) -> tuple[Tensor, ...]:
        arguments, tape = program.forward(inputs)
        results = tuple(arguments[slot] for slot in program.written)
        ctx.program = program
        ctx.save_for_backward(tape, *(_for_saving(arguments[slot]) for slot in program.saved))
        ctx.mark_non_differentiable(
            *(r for r, path in zip(results, program.has_path, strict=True) if not path)
        )
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise refusal(
                "create_graph=True needs a second derivative, which a compiled model does not have",
                "take this gradient through the model itself, not through ssmc.compile(model)",
            )
        program: Program = ctx.program
        tape, *saved = ctx.saved_tensors
        gradients = program.backward(
            dict(zip(program.saved, saved, strict=True)),
            dict(zip(program.written, cotangents, strict=True)),
            tape,
        )
        return (None, None, *gradients) if gradients else (None,) * len(ctx.needs_input_grad)
