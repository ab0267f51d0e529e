"""Attention as one node of a graph. docs/graph-format.md gives its meaning."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ssmc.recording.core.current import current_tracer
from ssmc.recording.decompositions.causal import finite_part, nan_after_failure
from ssmc.recording.decompositions.nodes import Op, add_merged, add_node


def _in_plain_ops(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    keep: Tensor | None,
    scale: float,
    causal: bool,
) -> list[Tensor]:
    """As in PyTorch's fused kernels, later steps have no effect on causal attention. Its expansion
    only adds minus infinity to their scores, which a NaN survives."""
    q, k, v = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (query, key, value))
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    queries, keys = (torch.arange(x.shape[2], device=q.device) for x in (q, k))
    scores = (q * scale) @ k.mT
    if mask is not None:
        scores = scores + (torch.where(mask, 0, -torch.inf) if mask.dtype == torch.bool else mask)
    if causal:
        scores = torch.where(keys <= queries[:, None], scores, -torch.inf)
    weights = torch.ops.aten._safe_softmax(scores, -1)
    weights = weights if keep is None else weights * keep
    if not causal:
        return [(weights @ v).to(query.dtype)]
    clean, finite = finite_part(v)
    nans = nan_after_failure(finite, 2).index_select(2, queries.clamp(max=k.shape[2] - 1))
    return [(weights @ clean + nans).to(query.dtype)]


def _batched(**args: Any) -> list[Tensor]:
    if (mask := args["mask"]) is not None:
        args["mask"] = mask.expand(*args["query"].shape[:2], *mask.shape[2:])
    return list(add_merged(ATTENTION, 0, args))


def _allocate(query: Tensor, value: Tensor, **_: Any) -> list[Tensor]:
    return [query.new_empty(*query.shape[:3], value.shape[3])]


def _in_layout_of(query: Tensor, **args: Any) -> list[Tensor]:
    order = sorted(range(4), key=query.stride, reverse=True)
    (result,) = _in_plain_ops(query, **args)
    return [result.permute(order).contiguous().movedim((0, 1, 2, 3), order)]


ATTENTION = Op("ssmc.attention", ("query",), _in_plain_ops, _batched, _allocate)
_LIKE_QUERY = replace(
    ATTENTION, plain=_in_layout_of, allocate=lambda query, **_: [torch.empty_like(query)]
)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """Takes the arguments of `scaled_dot_product_attention`. Gives None if they are empty, invalid,
    or broadcast the queries."""
    if not _fits(query, key, value, mask, enable_gqa) or (is_causal and mask is not None):
        return None
    op = _LIKE_QUERY if _eager_fuses(query, key, value, mask, dropout_p) else ATTENTION
    shape = query.shape
    scale = 1 / math.sqrt(int(shape[-1])) if scale is None else scale
    if isinstance(scale, torch.SymFloat | torch.SymInt):  # The node would fix it.
        query, scale = query * scale, 1.0
    # The node has one batch axis, and as many heads of values as of keys.
    leading = (1, 1, *shape)[:-2] if query.dim() < 4 else shape[:-2]
    heads = [x.shape[-3] if x.dim() > 2 else 1 for x in (key, value)]
    shared = heads[0] if heads[0] == heads[1] else leading[-1]

    def with_four_axes(x: Tensor, heads: int | None = None) -> Tensor:
        x = x[(None,) * (len(leading) + 2 - x.dim())] if x.dim() < len(leading) + 2 else x
        if heads is not None and x.shape[-3] != heads:
            x = x.repeat_interleave(heads // x.shape[-3], -3)
        if x.dim() > 4 or heads is not None:
            x = x.expand(*leading[:-1], *x.shape[-3:])
        return x.flatten(0, -4)

    query = with_four_axes(query)
    keep = None
    if dropout_p:
        one = query.new_ones((), dtype=torch.promote_types(query.dtype, torch.float32))
        keep = torch.dropout(one.expand(*query.shape[:3], key.shape[-2]), dropout_p, True)
    operands = {
        "query": query,
        "key": with_four_axes(key, shared),
        "value": with_four_axes(value, shared),
        "mask": None if mask is None else with_four_axes(mask),
    }
    with current_tracer():
        (result,) = add_node(op, **operands, keep=keep, scale=scale, causal=bool(is_causal))
    return result if len(shape) == 4 else result.view(*shape[:-1], value.shape[-1])


def _broadcasts_to(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(whole), strict=False)
    return len(shape) <= len(whole) and all(size == other or size == 1 for size, other in pairs)


def _fits(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, grouped: bool) -> bool:
    operands = query, key, value
    if not all(x.is_floating_point() and x.dim() >= 2 + grouped and x.numel() for x in operands):
        return False
    if grouped and any(query.shape[-3] % x.shape[-3] for x in operands):
        return False
    cut = -3 if grouped else -2
    scores = *query.shape[:-1], key.shape[-2]
    return (
        query.shape[-1] == key.shape[-1]
        and key.shape[-2] == value.shape[-2]
        and all(_broadcasts_to(x.shape[:cut], query.shape[:cut]) for x in (key, value))
        and all(x.device == query.device for x in (*operands, query if mask is None else mask))
        and (mask is None or (mask.dim() >= 2 and _broadcasts_to(mask.shape, scores)))
    )


def _eager_fuses(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout_p: float
) -> bool:
    """Whether eager would choose a fused kernel, whose result is laid out as the queries are."""
    if not all(x.dim() == 4 and x.stride(3) == 1 for x in (query, key, value)):
        return False
    if key.shape != value.shape or (key.shape[0], key.shape[3]) != (query.shape[0], query.shape[3]):
        return False
    if not query.is_cpu:
        return query.dtype != torch.float64
    return not dropout_p and (mask is None or (mask.dim() != 3 and not mask.requires_grad))
