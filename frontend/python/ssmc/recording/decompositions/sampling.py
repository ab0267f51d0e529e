"""Reads a tensor at computed positions: between the voxels of a volume, or beyond its edges."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor

_NEAREST, _BORDER, _REFLECTION = 1, 1, 2


def _position(coordinate: Tensor, size: int, padding: int, align_corners: bool) -> Tensor:
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    x = (coordinate + 1) * (span / 2) + low
    if padding == _REFLECTION and span:
        distance = (x - low).abs()
        turns = (distance / span).floor()
        extra = distance - turns * span
        x = low + torch.where(turns % 2 == 0, extra, span - extra)
    if padding in (_BORDER, _REFLECTION):  # As in eager, the edge itself has no gradient.
        x = torch.where(x <= 0, 0, torch.where(x >= size - 1, size - 1, x))
    return x


def grid_sampler_3d(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Any:
    if mode > _NEAREST:
        return NotImplemented
    batch, channels, *sizes = x.shape
    dtype = torch.promote_types(x.dtype, torch.float32)
    voxels, points = x.flatten(2).to(dtype), grid.reshape(batch, 1, -1, 3).to(dtype)
    neighbours: list[Sequence[tuple[Tensor, Any]]] = []
    for size, coordinate in zip(sizes, reversed(points.unbind(-1)), strict=True):
        position = _position(coordinate, size, padding, align_corners)
        below = position.floor()
        pairs = [(below, below + 1 - position), (below + 1, position - below)]
        neighbours.append([(position.round(), 1.0)] if mode == _NEAREST else pairs)
    total: Any = 0
    for corner in product(*neighbours):
        index = voxels.new_zeros((), dtype=torch.int64)
        inside, weight = index == 0, voxels.new_ones(())
        for size, (place, share) in zip(sizes, corner, strict=True):
            is_valid = (place >= 0) & (place < size)
            index = index * size + torch.where(is_valid, place, 0).long()
            inside, weight = is_valid & inside, share * weight
        values = voxels.gather(2, index.expand(-1, channels, -1))
        total = total + torch.where(inside, values * weight, 0)
    return total.view(batch, channels, *grid.shape[1:4])


def replication_pad(x: Tensor, padding: Sequence[int]) -> Any:
    """Only where cropping leaves nothing of an axis, so that the result repeats its edge."""
    axes = [(-1 - k, *padding[2 * k : 2 * k + 2]) for k in range(len(padding) // 2)]
    if all(max(-a, 0) + max(-b, 0) < x.shape[axis] for axis, a, b in axes if min(a, b) < 0):
        return NotImplemented
    for axis, before, after in axes:
        places = torch.arange(-before, x.shape[axis] + after, device=x.device)
        x = x.index_select(axis, places.clamp(0, x.shape[axis] - 1))
    return x
