"""Ops that follow from a sort: medians, modes and distinct values."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

#: Rows are ordered by one sort for each column, so longer ones would make too large a graph.
_MAX_COLUMNS = 64


def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    ordered = x.sort(dim=dim, stable=True)
    if x.dim() == 0:
        return tuple(ordered)
    return tuple(t.narrow(dim, k - 1, 1) if keepdim else t.select(dim, k - 1) for t in ordered)


def median(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    """The lower of two middles. The first NaN wins, and NaNs sort last."""
    if x.dim() == 0:
        return kthvalue(x, 1)
    count = (~x.isnan()).sum(dim, keepdim=True)
    places = torch.where(count == x.shape[dim], (count - 1) >> 1, count)
    return _picked(x.sort(dim=dim, stable=True), places, dim, keepdim)


def of_all(along: Callable[..., tuple[Tensor, ...]], x: Tensor) -> Tensor:
    """Unlike a median along an axis, this shares the gradient among ties."""
    value = along(x.detach().reshape(-1), 0)[0]
    if not x.is_floating_point():
        return value
    ties = (x == value) | (x.isnan() & value.isnan())
    # A value that is not finite absorbs its like, whereas its difference from that is NaN.
    terms = torch.where(ties, x - torch.where(value.isfinite(), value, 0), 0)
    return value + terms.sum() / ties.sum()


def _picked(ordered: Any, places: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, ...]:
    picked = (t.gather(dim, places) for t in ordered)
    return tuple(t if keepdim else t.squeeze(dim) for t in picked)


def nanmedian(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    if x.dim() == 0:
        return kthvalue(x, 1)
    count = (~x.isnan()).sum(dim, keepdim=True)
    places = torch.where(count == 0, x.shape[dim] - 1, (count - 1) >> 1)
    return _picked(x.sort(dim=dim, stable=True), places, dim, keepdim)


def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    """The smallest of the most frequent values, and the last place that has it."""
    if x.dim() == 0:
        return kthvalue(x, 1)
    ordered = x.sort(dim=dim, stable=True)
    values = ordered.values.detach().movedim(dim, -1)
    steps = torch.arange(values.shape[-1], device=x.device)
    starts = torch.where(values != values.roll(1, -1), steps, 0).cummax(-1).values
    return _picked(ordered, (steps - starts).argmax(-1, True).movedim(-1, dim), dim, keepdim)


def _runs(rows: Tensor, order: Tensor | None, inverse: bool, counts: bool) -> tuple[Tensor, ...]:
    """The first of each run of equal rows, taken in this order; each row's run; and the runs'
    lengths. The number of runs is a host read."""
    rows = rows.detach() if order is None else rows.detach().index_select(0, order)
    steps = torch.arange(rows.shape[0], device=rows.device)
    differs = (rows != rows.roll(1, 0)).reshape(rows.shape[0], -1).any(1)
    is_first = differs | (steps == 0)
    starts, runs = is_first.nonzero()[:, 0], is_first.cumsum(0) - 1
    lengths = torch.zeros_like(starts).index_add(0, runs, torch.ones_like(runs))
    runs = runs if order is None else torch.empty_like(runs).index_copy(0, order, runs)
    return (
        rows.index_select(0, starts),
        runs if inverse else runs.new_zeros(0),
        lengths if counts else runs.new_zeros(0),
    )


def _of_elements(x: Tensor, order: Tensor | None, inverse: bool, counts: bool) -> Any:
    values, runs, lengths = _runs(x.reshape(-1), order, inverse, counts)
    return values, runs.view(x.shape) if inverse else runs, lengths


def _of_slices(x: Tensor, dim: int, order: Tensor | None) -> Any:
    values, runs, lengths = _runs(x.movedim(dim, 0), order, True, True)
    return values.movedim(0, dim), runs, lengths


def unique(
    x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    order = x.detach().reshape(-1).argsort(stable=True)
    return _of_elements(x, order, return_inverse, return_counts)


def unique_slices(x: Tensor, dim: int, *_: bool, **__: bool) -> Any:
    rows = x.detach().movedim(dim, 0).reshape(x.shape[dim], -1)
    if rows.shape[1] > _MAX_COLUMNS:
        return NotImplemented
    order = torch.arange(rows.shape[0], device=x.device)
    for column in reversed(rows.unbind(1)):
        order = order.gather(0, column.gather(0, order).argsort(stable=True))
    return _of_slices(x, dim, order)


def unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    if dim is None:
        return _of_elements(x, None, return_inverse, return_counts)
    return _of_slices(x, dim, None)
