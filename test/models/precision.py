"""The precision rule: against float64, at most twice eager's error, or 1e-5 if that is more."""

import copy
import statistics
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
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


def holds_in_the_median(samples: Sequence[Deviation]) -> bool:
    """The rule for one ill-conditioned result, on nine or more inputs. It applies only if eager's
    own error varies by more than the plain rule allows, and no input may be far off."""
    ours, theirs = [s.error for s in samples], [s.eager_error for s in samples]
    return (
        max(theirs) > 2 * min(theirs)
        and all(error <= 10 * max(theirs) for error in ours)
        and statistics.median(ours) <= max(1.25 * statistics.median(theirs), FLOOR)
    )


def _cotangents(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The same each time. Eighths in [-4, 4] are exact in every dtype."""
    device = outputs[0].device if outputs else torch.device("cpu")
    draw = partial(torch.randn, generator=torch.Generator(device).manual_seed(0), device=device)
    return [(draw(y.shape) * 8).round().clamp(-32, 32).div(8).to(y) for y in outputs]


def observe(
    call: Callable[..., Any],
    model: nn.Module,
    inputs: Sequence[Tensor],
    context: Context = nullcontext,
    cotangents_for: Callable[[Sequence[Tensor]], list[Tensor]] = _cotangents,
) -> Observation:
    """The outputs of `call`, and every gradient under cotangents that are the same each time."""
    inputs = [x.detach().requires_grad_(x.requires_grad) for x in inputs]
    with context():
        outputs = [y for y in pytree.tree_leaves(call(*inputs)) if y is not None]
    tracked = [y for y in outputs if y.requires_grad]
    leaves = {f"input {i}": x for i, x in enumerate(inputs) if x.requires_grad}
    leaves |= model.named_parameters()
    gradients = torch.autograd.grad(
        tracked, list(leaves.values()), cotangents_for(tracked), materialize_grads=True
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


class _Widening(TorchFunctionMode):
    """Turns a model's own conversions to single precision into ones to double precision."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        wider = {torch.float32: torch.float64, torch.complex64: torch.complex128}

        def widened(x: object) -> object:
            return wider.get(x, x) if isinstance(x, torch.dtype) else x

        func = Tensor.double if func is Tensor.float else func
        return func(*map(widened, args), **{k: widened(x) for k, x in (kwargs or {}).items()})


def _observe_in_pieces(
    model: nn.Module,
    inputs: Sequence[Tensor],
    whole: Sequence[Tensor],
    pieces: int,
    context: Context,
) -> Observation:
    """In float64, a piece of the batch at a time. `whole` holds the cotangents of all of it."""
    parts = []
    for piece in zip(*(x.chunk(pieces) for x in (*inputs, *whole)), strict=True):
        given = [_widened(x) for x in piece]
        cotangents = partial(lambda own, _: own, given[len(inputs) :])
        parts.append(observe(model, model, given[: len(inputs)], context, cotangents))

    def join(name: str) -> Tensor:
        each = [part.pop(name) for part in parts]
        per_sample = name.startswith(("output ", "gradient of input "))
        return torch.cat(each) if per_sample else torch.stack(each).sum(0)

    return {name: join(name) for name in list(parts[0])}


class Yardstick:
    """A model's float64 results and eager's, against which any number of others can be judged."""

    def __init__(
        self,
        model: nn.Module,
        inputs: Sequence[Tensor],
        context: Context = nullcontext,
        pieces: int = 1,
        widens: bool = False,
    ) -> None:
        """With several `pieces`, which saves memory, the samples of a batch must be independent
        and every output must have a gradient. `widens` is for a model that has complex parameters,
        or converts to float32 itself."""
        wide, own = copy.deepcopy(model).double(), copy.deepcopy(model)  # A call may change it.
        exactly: Context = _Widening if widens else nullcontext
        if widens:
            wide._apply(_widened)
        eager = observe(own, own, inputs, context)
        if pieces == 1:
            self._exact = observe(wide, wide, list(map(_widened, inputs)), exactly)
        else:
            whole = _cotangents([y for name, y in eager.items() if name.startswith("output ")])
            self._exact = _observe_in_pieces(wide, inputs, whole, pieces, exactly)
        self._eager = {name: relative_error(eager[name], self._exact[name]) for name in eager}

    def deviations(self, observation: Observation) -> list[Deviation]:
        return [
            Deviation(name, relative_error(observation[name], exact), self._eager[name])
            for name, exact in self._exact.items()
        ]

    def eagers_worst(self) -> Deviation:
        own = (Deviation(name, error, error) for name, error in self._eager.items())
        return max(own, key=lambda deviation: deviation.share)

    def worst(self, observation: Observation) -> Deviation:
        return max(self.deviations(observation), key=lambda deviation: deviation.share)
