"""The transforms that are running, and the wrappers that they put around tensors.

Each transform has a level, which is higher the further inside it is. A tensor has at most one
wrapper for each, with the highest outermost.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch._C import _functorch as functorch
from torch._functorch.pyfunctorch import (
    VmapInterpreter,
    retrieve_all_functorch_interpreters,
    temporarily_clear_interpreter_stack,
)
from torch._subclasses.fake_tensor import FakeTensor

from ssmc.support.errors import refusal

#: Ordinary autograd is below every transform.
AUTOGRAD = 0
_Kind = functorch.TransformType


are_active = torch._C._are_functorch_transforms_active


@contextmanager
def switched_off() -> Iterator[None]:
    """Suspends the transforms, and their ban on the saved-tensor hooks that a recording needs."""
    autograd = torch._C._autograd
    ban = autograd._saved_tensors_hooks_get_disabled_error_message()
    autograd._saved_tensors_hooks_enable()
    try:
        with temporarily_clear_interpreter_stack():
            yield
    finally:
        if ban is not None:
            autograd._saved_tensors_hooks_disable(ban)


def layers(tensor: Tensor) -> Iterator[Tensor]:
    """The tensor and all that it wraps, ending with the plain one."""
    yield tensor
    while functorch.is_functorch_wrapped_tensor(tensor):
        tensor = functorch.get_unwrapped(tensor)
        yield tensor


@dataclass(frozen=True)
class Vmap:
    level: int
    size: int
    randomness: str


@dataclass(frozen=True)
class Unwrapped:
    """A plain tensor whose first axes are those of the vmaps that batch it, outermost first."""

    tensor: Tensor
    batched: tuple[bool, ...]
    #: Whether any level needs its gradient, and whether it is a non-leaf at that level.
    tracked: bool
    computed: bool


class Modes(NamedTuple):
    """What a recording must know of the derivatives around its call."""

    #: Whether any transform is in forward mode, and whether gradients are on only for that reason.
    forward: bool
    forces_grad_mode: bool
    #: Whether the innermost transform is a `grad`, so that the model's tensors require a gradient.
    within_grad: bool
    #: Whether the innermost derivative is a `jvp`, so that no computed tensor does.
    within_jvp: bool
    #: How many are taken, each of the next.
    derivatives: int


class Levels:
    def __init__(self) -> None:
        transforms = retrieve_all_functorch_interpreters()
        kinds = [transform.key() for transform in transforms]
        if not {*kinds} <= {_Kind.Vmap, _Kind.Jvp, _Kind.Grad}:
            raise refusal(
                "torch.func.functionalize cannot be used over a compiled model",
                "give it the model itself",
            )
        vmaps = (each for each in transforms if isinstance(each, VmapInterpreter))
        self.vmaps = [Vmap(each.level(), each.batch_size(), each.randomness()) for each in vmaps]
        self.forward_mode = {each.level() for each in transforms if each.key() == _Kind.Jvp}
        #: Forward mode is done by differentiating backward, even under `no_grad`.
        self.grad_mode = torch.is_grad_enabled() or bool(self.forward_mode)
        derivatives = [kind for kind in kinds if kind != _Kind.Vmap]
        self.modes = Modes(
            forward=bool(self.forward_mode),
            forces_grad_mode=self.grad_mode != torch.is_grad_enabled(),
            within_grad=kinds[-1] == _Kind.Grad,
            within_jvp=derivatives[-1:] == [_Kind.Jvp],
            derivatives=len(derivatives),
        )

    def marker(self) -> Tensor:
        """Returns a scalar that every vmap batches. Call this with the transforms switched off."""
        marker = torch.zeros((), device="cpu").expand([vmap.size for vmap in self.vmaps])
        return batched(marker, [vmap.level for vmap in self.vmaps])

    def unwrap(self, tensor: Tensor) -> Unwrapped:
        """Call this with the transforms switched off.

        A tensor that is differentiated inside a vmap gets that vmap's axis, by expansion if need
        be, so that an ordinary gradient by it is one for each sample.
        """
        *wrappers, plain = found = list(layers(tensor))
        axes = {
            functorch.maybe_get_level(wrapper): functorch.maybe_get_bdim(wrapper)
            for wrapper in wrappers
            if functorch.is_batchedtensor(wrapper)
        }
        if not axes.keys() <= {vmap.level for vmap in self.vmaps}:
            # The wrapper is left over from an earlier vmap, and eager could only overwrite it.
            return Unwrapped(plain.detach(), (False,) * len(self.vmaps), False, False)
        tracking = [layer for layer in found if self._tracks(layer)]
        highest = max([AUTOGRAD, *map(functorch.maybe_get_level, tracking)])
        has_axis: list[bool] = []
        # Other threads may use a parameter, so it is detached only if its hooks would run twice.
        if wrappers or (tracking and (not plain.is_leaf or plain._backward_hooks)):
            plain = plain.detach()
        for vmap in self.vmaps:
            front = sum(has_axis)
            if vmap.level in axes:
                plain = plain.movedim(front + axes[vmap.level], front)
            elif vmap.level < highest:
                shape = plain.shape
                plain = plain.unsqueeze(front).expand(*shape[:front], vmap.size, *shape[front:])
            has_axis.append(vmap.level in axes or vmap.level < highest)
        computed = bool(tracking) and not (tracking[0].requires_grad and tracking[0].is_leaf)
        return Unwrapped(plain, tuple(has_axis), bool(tracking), computed)

    def _tracks(self, layer: Tensor) -> bool:
        if functorch.is_batchedtensor(layer) or functorch.unwrap_if_dead(layer) is not layer:
            return False
        if functorch.maybe_get_level(layer) in self.forward_mode:
            return layer.is_floating_point() or layer.is_complex()
        return self.grad_mode and layer.requires_grad


def batched(tensor: Tensor, levels: Iterable[int]) -> Tensor:
    """Gives the tensor's first axes to the vmaps of these levels."""
    for level in levels:
        tensor = functorch._add_batch_dim(tensor, 0, level)
    return tensor


def is_wrapped(tensor: Tensor) -> bool:
    is_legacy_batch = functorch.is_legacy_batchedtensor(tensor)
    return is_legacy_batch or functorch.is_functorch_wrapped_tensor(tensor)


def fake_within(wrapper: Tensor) -> Tensor:
    *_, plain = layers(wrapper)
    if not (isinstance(plain, FakeTensor) or functorch.is_legacy_batchedtensor(plain)):
        raise refusal(
            "the model uses a tensor that a transform of torch.func has left behind or hidden",
            "pass it to the model as an argument, inside the transformed function",
        )
    return plain


def readable(tensor: Tensor) -> Tensor:
    """Removes the wrappers of derivatives for a host read. A batched tensor stays wrapped."""
    return next(t for t in layers(tensor) if not functorch.is_gradtrackingtensor(t))
