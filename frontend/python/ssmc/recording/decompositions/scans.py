"""The two scans as nodes of a graph. docs/graph-format.md gives their meaning."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ssmc.recording.decompositions.nodes import Op, add_merged, add_node


def state_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which values of `dtype` are summed."""
    return torch.promote_types(dtype, torch.float32)


def repeated(x: Tensor, axis: int, heads: int) -> Tensor:
    """Gives each group along `axis` to as many consecutive heads as makes `heads` in all."""
    groups = x.shape[axis]
    if groups == heads:
        return x
    if not groups or heads % groups:
        raise ValueError(f"{heads} heads or channels cannot be shared among {groups} groups")
    shape = (*x.shape[: axis + 1], heads // groups, *x.shape[axis + 1 :])
    return x.unsqueeze(axis + 1).expand(shape).flatten(axis, axis + 1)


def linear_scan(
    a: Tensor, b: Tensor, dim: int, initial: Tensor | None = None, *, reverse: bool = False
) -> Tensor:
    """Returns every h[t] = a[t] h[t - 1] + b[t] along `dim`, for real or complex tensors.

    `a` and `b` broadcast, and so does `initial`, which lacks `dim` and is zero by default. With
    `reverse`, h[t] follows from h[t + 1]. Where `a` is zero, even a NaN in h is forgotten.
    """
    given = [x for x in (a, b, initial) if x is not None]
    dtype = functools.reduce(torch.promote_types, (x.dtype for x in given))
    if not (dtype.is_floating_point or dtype.is_complex):
        raise TypeError(f"a and b must be floats or complex numbers, not {dtype}")
    a, b = torch.broadcast_tensors(a.to(dtype), b.to(dtype))
    if not -b.dim() <= dim < b.dim():
        raise IndexError(f"dim is {dim}, but a and b have {b.dim()} axes")
    dim %= b.dim()
    shape = b.shape[:dim] + b.shape[dim + 1 :]
    initial = b.new_zeros(shape) if initial is None else initial.to(dtype).expand(shape)
    if not b.numel():
        return a * initial.unsqueeze(dim) + b
    return add_node(_LINEAR_SCAN, a=a, b=b, initial=initial, dim=dim, reverse=reverse)[0]


def matrix_scan(
    dtype: torch.dtype,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    decay: Tensor,
    initial: Tensor | None,
    *,
    erase: Tensor | None = None,
    rates: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns y, in `dtype`, and the last state. The operands have the node's shapes."""
    wide = state_dtype(dtype)
    shape = (*k.shape[:2], k.shape[3], v.shape[3])
    initial = v.new_zeros(shape, dtype=wide) if initial is None else initial.to(wide)
    if not (k.numel() and v.numel()):  # Each operand must still get a gradient.
        operands = (x for x in (q, k, v, decay, erase, rates) if x is not None)
        zero = torch.stack([x[:0].sum().to(wide) for x in operands]).sum()
        return zero.to(dtype).expand(v.shape).clone(), initial + zero
    y, last = add_node(
        _MATRIX_SCAN,
        q=q.to(dtype),
        k=k.to(dtype),
        v=v.to(dtype),
        decay=decay.to(wide),
        initial=initial,
        erase=None if erase is None else erase.to(dtype),
        rates=None if rates is None else rates.to(wide),
    )
    return y, last


def _remembered(decay: Tensor, state: Tensor) -> Tensor:
    """The state, without the infinities and NaNs that a decay of zero forgets."""
    return torch.where((decay == 0) & ~state.isfinite(), 0, state)


def _plain_linear(a: Tensor, b: Tensor, initial: Tensor, dim: int, reverse: bool) -> list[Tensor]:
    order = slice(None, None, -1 if reverse else 1)
    h, states = initial.to(state_dtype(b.dtype)), []
    for factor, term in zip(a.unbind(dim)[order], b.unbind(dim)[order], strict=True):
        h = factor * _remembered(factor, h) + term
        states.append(h)
    return [torch.stack(states[order], dim).to(b.dtype)]


def _batched_linear(dim: int, **args: Any) -> Sequence[Tensor]:
    return add_node(_LINEAR_SCAN, dim=dim + 1, **args)


def _plain_matrix(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    decay: Tensor,
    initial: Tensor,
    erase: Tensor | None,
    rates: Tensor | None,
) -> list[Tensor]:
    state, outputs = initial, []
    for t in range(q.shape[2]):
        if rates is None:
            factor = decay[:, :, t, :, None]
            state = _remembered(factor, state)
        else:
            factor = (decay[:, :, t, None, :] * rates).exp()
        written = v[:, :, t, None, :].to(state.dtype)
        if erase is not None:
            written = written - (erase[:, :, t, :, None] * state).sum(2, keepdim=True)
        state = factor * state + k[:, :, t, :, None] * written
        outputs.append((q[:, :, t, :, None] * state).sum(2))
    return [torch.stack(outputs, 2).to(v.dtype), state]


def _batched_matrix(**args: Any) -> Sequence[Tensor]:
    if args["rates"] is None:
        return add_merged(_MATRIX_SCAN, 0, args)
    # The rates are shared by the batch, so each sample becomes further heads.
    rates = args.pop("rates")
    return add_merged(_MATRIX_SCAN, 1, args, rates=rates.flatten(0, 1))


_LINEAR_SCAN = Op("ssmc.linear_scan", ("b",), _plain_linear, _batched_linear)
_MATRIX_SCAN = Op("ssmc.matrix_scan", ("v", "initial"), _plain_matrix, _batched_matrix)
