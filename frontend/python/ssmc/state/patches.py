"""Reads and writes the few slices of a large tensor that a compiled call changes."""

import torch
from torch import Tensor

#: Slices of a tensor: their axis, their positions and their values. If the values have a lower rank
#: than the tensor, the axis is 0 and stands for the tensor's leading axes, in row-major order.
Patch = tuple[int, Tensor, Tensor]


def patch_for(target: Tensor, positions: Tensor, values: Tensor) -> Patch:
    axis = 0
    if values.dim() == target.dim():
        axis = next(i for i, size in enumerate(values.shape) if size != target.shape[i])
    return axis, positions.to(target.device), values.to(target.device)


def replaced_by(tensor: Tensor, patch: Patch) -> Patch:
    """The slices that `patch` would replace."""
    axis, positions, values = patch
    if values.dim() == tensor.dim():
        return axis, positions, tensor.index_select(axis, positions)
    return axis, positions, tensor[_coordinates(tensor, patch)]


def write_patch(tensor: Tensor, patch: Patch) -> None:
    axis, positions, values = patch
    if values.dim() == tensor.dim():
        tensor.index_copy_(axis, positions, values)
    elif tensor.is_contiguous():
        tensor.view(-1, *values.shape[1:]).index_copy_(0, positions, values)
    else:
        tensor.index_put_(_coordinates(tensor, patch), values)


def _coordinates(tensor: Tensor, patch: Patch) -> tuple[Tensor, ...]:
    _, positions, values = patch
    coordinates = []
    for size in reversed(tensor.shape[1 : tensor.dim() - values.dim() + 1]):
        coordinates.append(positions % size)
        positions = torch.div(positions, size, rounding_mode="trunc")
    return (positions, *reversed(coordinates))
