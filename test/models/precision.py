"""The precision rule: against float64, at most twice eager's error, or 1e-5 if that is more."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

FLOOR = 1e-5

Context = Callable[[], AbstractContextManager[Any]]
Observation = dict[str, Tensor]


@dataclass(frozen=True)
class Deviation:
    """The relative L2 errors of one output or gradient."""

    name: str
    error: float
    eager_error: float

    @property
    def bound(self) -> float:
        return max(2 * self.eager_error, FLOOR)

    @property
    def share(self) -> float:
        """How much of its bound the error takes. A NaN takes all there is."""
        return self.error / self.bound if self.error >= 0 else float("inf")

    def __str__(self) -> str:
        return f"{self.name}: error {self.error:.2e}, eager's {self.eager_error:.2e}"


def observe(
    call: Callable[..., Any],
    model: nn.Module,
    inputs: Sequence[Tensor],
    context: Context = nullcontext,
) -> Observation:
    """The outputs of `call`, and every gradient under cotangents that are the same each time."""
    inputs = [x.detach().requires_grad_(x.requires_grad) for x in inputs]
    with context():
        outputs = [y for y in pytree.tree_leaves(call(*inputs)) if y is not None]
    generator = torch.Generator().manual_seed(0)
    tracked = [y for y in outputs if y.requires_grad]
    # Eighths in [-4, 4] are exact in every dtype.
    cotangents = [
        (torch.randn(y.shape, generator=generator) * 8).round().clamp(-32, 32).div(8).to(y)
        for y in tracked
    ]
    leaves = {f"input {i}": x for i, x in enumerate(inputs) if x.requires_grad}
    leaves |= model.named_parameters()
    gradients = torch.autograd.grad(
        tracked, list(leaves.values()), cotangents, materialize_grads=True
    )
    found = {f"output {i}": y.detach() for i, y in enumerate(outputs)}
    return found | {f"gradient of {name}": g for name, g in zip(leaves, gradients, strict=True)}


def relative_error(actual: Tensor, exact: Tensor) -> float:
    if actual.shape != exact.shape:
        raise ValueError(f"expected shape {exact.shape}, got {actual.shape}")
    return float((actual.to(exact) - exact).norm() / exact.norm().clamp(min=1e-300))


def _widened(x: Tensor) -> Tensor:
    inexact = x.is_floating_point() or x.is_complex()
    return x.to(torch.promote_types(x.dtype, torch.float64)) if inexact else x


class Yardstick:
    """A model's float64 results and eager's, against which any number of others can be judged."""

    def __init__(
        self, model: nn.Module, inputs: Sequence[Tensor], context: Context = nullcontext
    ) -> None:
        wide = copy.deepcopy(model).double()
        self._exact = observe(wide, wide, list(map(_widened, inputs)))
        own = copy.deepcopy(model)  # A first call may change it.
        eager = observe(own, own, inputs, context)
        self._eager = {name: relative_error(eager[name], self._exact[name]) for name in eager}

    def deviations(self, observation: Observation) -> list[Deviation]:
        return [
            Deviation(name, relative_error(observation[name], exact), self._eager[name])
            for name, exact in self._exact.items()
        ]

    def worst(self, observation: Observation) -> Deviation:
        return max(self.deviations(observation), key=lambda deviation: deviation.share)
