"""Checks that a caller's hooks for saved tensors give back what they were given.

Eager passes each saved activation through the hooks. A compiled call saves other values, as bytes
on one tape, so a hook that rounds activations cannot have the effect that it has in eager. To find
such a hook, the call also saves a sample that is like the largest activation of each dtype.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ssmc.support.errors import current_source, refusal
from ssmc.support.modes import is_capturing

#: How many different values a sample has.
_PERIOD = 1021


def samples(shapes: Mapping[torch.dtype, torch.Size], device: torch.device) -> list[Tensor]:
    """Makes tensors whose values use every digit of their dtype, without drawing randomly."""
    values = torch.arange(_PERIOD, dtype=torch.float64, device=device).sin()
    return [
        values.to(dtype).repeat(shape.numel() // _PERIOD + 1)[: shape.numel()].view(shape)
        for dtype, shape in shapes.items()
    ]


def _kind(tensor: object) -> object:
    return (tensor.dtype, tensor.shape, tensor.device) if isinstance(tensor, Tensor) else None


def _checksum(tensor: Tensor) -> Tensor:
    memory = tensor.resolve_conj().resolve_neg().reshape(-1)
    if memory.stride(0) != 1 or memory.storage_offset():  # Words must be dense and aligned.
        memory = memory.clone(memory_format=torch.contiguous_format)
    memory = memory.view(torch.uint8)
    end = len(memory) // 8 * 8
    return memory[end:].sum() + (memory[:end].view(torch.int64).sum() if end else 0)


class RoundTrip:
    """The tensors that one call has handed to the hooks."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._sent = [(_kind(tensor), _checksum(tensor)) for tensor in tensors]
        self._source = current_source()

    def require_intact(self, tensors: Sequence[Tensor]) -> None:
        for (kind, checksum), tensor in zip(self._sent, tensors, strict=True):
            if kind != _kind(tensor) or not (
                is_capturing(tensor.device) or torch.equal(checksum, _checksum(tensor))
            ):
                raise refusal(
                    "a tensor that this compiled call saved has come back changed from "
                    "saved_tensors_hooks, and its gradient cannot be the one that eager gives then",
                    "make the call outside those hooks, or give back each tensor as it was",
                    self._source,
                )
