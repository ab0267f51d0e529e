"""Keeps a NaN or an infinity from reaching earlier steps.

A transform mixes all steps, and a product with a triangular matrix multiplies the later ones by
zero. So such values go round the operation, and are put back into the steps that they do reach.
"""

import math

import torch
from torch import Tensor


def finite_part(x: Tensor) -> tuple[Tensor, Tensor]:
    """`x` with zeros for what is not finite, and where it is finite."""
    finite = x.detach().abs() < torch.inf
    return torch.where(finite, x, 0), finite


def nan_after_failure(holds: Tensor, axis: int) -> Tensor:
    """Returns zero along `axis` up to the first false element of `holds`, and NaN from there.

    It is a running sum, which a stream can carry. Outside streams, the compiler makes it a minimum.
    """
    return torch.where(holds, 0, torch.nan).cumsum(axis)


def can_attend(*operands: Tensor, scale: float | None = None, enable_gqa: bool = False) -> bool:
    """Whether `attend` applies. Empty or invalid operands are left to PyTorch's expansion."""
    query = operands[0]
    return all(
        x.is_floating_point() and x.dim() >= 2 + enable_gqa and x.numel() for x in operands
    ) and not (enable_gqa and any(query.shape[-3] % x.shape[-3] for x in operands))


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Causal attention in which, as in PyTorch's fused kernels, later steps have no effect.

    PyTorch's expansion only adds minus infinity to their scores, which a NaN survives.
    """
    q, k, v = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (query, key, value))
    if enable_gqa:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    queries, keys = (torch.arange(x.shape[-2], device=q.device) for x in (q, k))
    scores = torch.where(keys <= queries[:, None], (q * scale) @ k.mT, -torch.inf)
    weights = torch.dropout(torch.ops.aten._safe_softmax(scores, -1), dropout_p, True)
    clean, finite = finite_part(v)
    nans = nan_after_failure(finite, -2)
    if q.shape[-2] != k.shape[-2]:
        nans = nans.index_select(-2, queries.clamp(max=k.shape[-2] - 1))
    return (weights @ clean + nans).to(query.dtype)
