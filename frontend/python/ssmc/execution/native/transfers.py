"""Copies to the GPU the CPU scalars and indices that eager lets a model mix with GPU tensors."""

import torch
from torch import Tensor

from ssmc.support import layout


def on_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Returns `tensor` on `device` with the same strides, without waiting for the copy."""
    if tensor.device == device:
        return tensor
    tensor = tensor.detach()
    if tensor.dim() == 0:  # As in eager, its value becomes an argument of a kernel.
        return torch.empty((), dtype=tensor.dtype, device=device).fill_(tensor)
    memory = layout.memory_of(tensor)
    # Pinned memory would be read only when the stream gets there, after the caller has moved on.
    memory = memory.clone() if memory.is_pinned() else memory
    return memory.to(device, non_blocking=True).as_strided(tensor.shape, tensor.stride())
