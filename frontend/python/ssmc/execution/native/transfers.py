"""Brings to a GPU the CPU tensors that eager lets a model mix with its own: scalars and indices."""

import torch
from torch import Tensor

from ssmc.support import layout


def on_device(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor` or a copy with its strides, for which the host does not wait."""
    if tensor.device == device:
        return tensor
    tensor = tensor.detach()
    if tensor.dim() == 0:  # As in eager, its value becomes an argument of a kernel.
        return torch.empty((), dtype=tensor.dtype, device=device).fill_(tensor)
    memory = tensor.as_strided((layout.extent(tensor) // tensor.element_size(),), (1,))
    # Pinned memory would be read only when the stream gets there, after the caller has moved on.
    memory = memory.clone() if memory.is_pinned() else memory
    return memory.to(device, non_blocking=True).as_strided(tensor.shape, tensor.stride())
