"""The ops with which a mixture of experts routes its tokens, in plain ops of fixed shapes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad


def histc(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Any:
    """If the bounds are equal, they are taken from the values."""
    if not low <= high:
        return NotImplemented
    values = x.detach().flatten().to(x.dtype if x.is_floating_point() else torch.float64)
    first: Any = low
    last: Any = high
    if low == high:
        first, last = values.min(), values.max()
        torch._assert_async(first.isfinite() & last.isfinite(), "histc's range is not finite")
        first, last = first - (first == last).int(), last + (first == last).int()
    inside = (values >= first) & (values <= last)
    places = torch.where(inside, (values - first) * bins / (last - first), 0).long()
    return x.new_zeros(bins).index_add(0, places.clamp(max=bins - 1), inside.to(x.dtype))


def grouped_mm(
    x: Tensor,
    weights: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Any:
    """Multiplies the rows of `x` up to each of `offs` by the next of the matrices `weights`.

    The groups' sizes depend on values, so each is padded to whole blocks of the mean size. That
    takes at most twice as many blocks as there are groups, and one batched product does them all.
    """
    is_plain = bias is None and out_dtype in (None, x.dtype)
    if offs is None or (x.dim(), weights.dim()) != (2, 3) or not (is_plain and x.numel()):
        return NotImplemented
    rows, groups = x.shape[0], weights.shape[0]
    size, blocks = (rows + groups - 1) // groups, min(2 * groups, rows)

    def up_to(count: int) -> Tensor:
        return torch.arange(count, device=x.device)

    def group_of(items: Tensor, ends: Tensor) -> Tensor:
        return (items[:, None] >= ends[:-1]).sum(1)

    ends = offs.long()
    starts = pad(ends[:-1], (1, 0))
    block_ends = ((ends - starts + size - 1) // size).cumsum(0)
    # How far the padding moves the rows of each group.
    shifts = pad(block_ends[:-1], (1, 0)) * size - starts

    owners = group_of(up_to(blocks), block_ends)
    sources = up_to(blocks * size).view(blocks, size) - shifts[owners, None]
    is_row = sources < ends[owners, None]
    padded = torch.where(is_row[..., None], x[sources.clamp(max=rows - 1)], 0)
    products = torch.bmm(padded, weights[owners]).flatten(0, 1)

    places = up_to(rows) + shifts[group_of(up_to(rows), ends)]
    # Eager leaves the rows after the last group undefined.
    is_used = up_to(rows) < ends[-1]
    return torch.where(is_used[:, None], products[places.clamp(max=blocks * size - 1)], 0)
