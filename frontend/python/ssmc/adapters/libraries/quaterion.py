"""Quaterion's XbmBuffer and TripletLoss, in fixed shapes. The buffer's cursors are tensors here
(cursors.py), and the rows that it holds so far are a pending selection of all its rows."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssmc.adapters.libraries.sources import digest, method_digest
from ssmc.recording.tracing.selections import pending

_GET_DIGEST, _QUEUE_DIGEST = "b96a510114cc", "236b8661bf5e"
_MEMORY_LOSS_DIGEST, _SEMI_HARD_DIGEST = "c5b38391ab97", "f057b9ace6f2"
#: The digests of the distances that treat each pair independently: cosine, dot product, L2 and L1.
_DISTANCES = {"783fa9b231be", "21ba148c3525", "40e80ec26b28", "5d874651359a"}

_Function = Callable[..., Any]


def _get(original: _Function, buffer: Any) -> Any:
    if method_digest(original, buffer) != _GET_DIGEST or not isinstance(buffer._pointer, Tensor):
        return original(buffer)
    rows = torch.arange(len(buffer._targets), device=buffer._targets.device)
    held = buffer._is_full | (rows < buffer._pointer)
    return buffer._embeddings[held], buffer._targets[held]


def _queue(original: _Function, buffer: Any, embeddings: Tensor, targets: Tensor) -> Any:
    size, count, start = buffer._cfg.buffer_size, len(targets), buffer._pointer
    known = method_digest(original, buffer) == _QUEUE_DIGEST
    if not known or not isinstance(start, Tensor) or count > size:
        return original(buffer, embeddings, targets)
    # When a batch wraps, it is its first rows that go to the front.
    rows, end = torch.arange(count, device=start.device), start + count
    excess = (end - size).clamp(min=0)
    places = torch.where(rows < excess, rows, start - excess + rows)
    for memory, values in ((buffer._embeddings, embeddings), (buffer._targets, targets)):
        memory.index_copy_(0, places, values.to(memory))
    buffer._pointer = torch.where(end >= size, excess, end)
    buffer._is_full = buffer._is_full | (end >= size)
    return None


def _hard(loss: Any, distances: Tensor, groups: Tensor, theirs: Tensor, held: Tensor) -> Tensor:
    """Upstream adds a row's largest distance to those of its own group before it takes the least.
    Taking the least of each kind first lets all four extremes come from one search."""
    same, count = groups[:, None] == theirs, len(groups)
    # If the memory's labels equal the batch's, upstream assumes that the memory is the batch.
    ranks = held.cumsum(0) - 1
    twins = (held.sum() == count) & (~held | (theirs == groups[ranks.clamp(0, count - 1)])).all()
    own = torch.where(twins, ranks, -1) == torch.arange(count, device=held.device)[:, None]

    positive = torch.where(held, (same & ~own) * distances, -torch.inf).max(1).values
    largest = torch.where(held, distances, -torch.inf).max(1).values
    other, other_place = torch.where(held & ~same, distances, torch.inf).min(1)
    alike, alike_place = torch.where(held & same, distances, torch.inf).min(1)
    wide = torch.promote_types(distances.dtype, torch.float32)
    positive, other, alike = positive.to(wide), other.to(wide), alike.to(wide) + largest
    first = (other < alike) | ((other == alike) & (other_place < alike_place))
    negative = torch.where(first, other, alike)
    if loss._soft:
        return F.softplus(positive - negative).mean()
    return F.relu((positive - negative) / negative.mean() + loss._margin).mean()


def _semi_hard(margin: float, distances: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """The mean of clamp(p - n + margin, 0, margin) over every positive and every negative pair.

    A term is relu(p + margin - n) - relu(p - n), and the sum of either over n is a running sum of
    the sorted negatives. So this takes a sort, where upstream forms every term.
    """
    d, p, n = distances.flatten().double(), positive.flatten(), negative.flatten()
    # Equal keys keep this order, which gives a term at either of its bounds no gradient.
    keys, order = torch.cat([d + margin, d, d]).sort(stable=True)
    none = torch.zeros_like(p)
    counted = torch.cat([none, n, none])[order]
    signs = torch.cat([p.double(), none.double(), -p.double()])[order]
    gaps = keys * counted.cumsum(0) - torch.where(counted, keys, 0).cumsum(0)
    pairs = p.sum() * n.sum()
    total = torch.where(signs == 0, 0, signs * gaps).sum() / pairs.clamp(min=1)
    return torch.where((pairs > 0) & ~(n & d.isnan()).any(), total, torch.nan).to(distances.dtype)


def _semi_hard_loss(
    original: _Function,
    loss: Any,
    embeddings_a: Tensor,
    groups_a: Tensor,
    embeddings_b: Tensor,
    groups_b: Tensor,
) -> Any:
    known = method_digest(original, loss) == _SEMI_HARD_DIGEST
    if not known or loss._margin <= 0 or not len(groups_b):
        return original(loss, embeddings_a, groups_a, embeddings_b, groups_b)
    same = groups_a[:, None] == groups_b
    distances = loss.distance_metric.distance_matrix(embeddings_a, embeddings_b)
    return _semi_hard(loss._margin, distances, same, ~same)


def _memory_loss(
    original: _Function,
    loss: Any,
    embeddings: Tensor,
    groups: Tensor,
    memory_embeddings: Tensor,
    memory_groups: Tensor,
) -> Any:
    memory, labels = pending(memory_embeddings), pending(memory_groups)
    if (
        not (memory and labels and memory.has_mask_of(labels))
        or method_digest(original, loss) != _MEMORY_LOSS_DIGEST
        or digest(loss.distance_metric.distance_matrix) not in _DISTANCES
        or (loss._mining == "semi_hard" and loss._margin <= 0)
    ):
        return original(loss, embeddings, groups, memory_embeddings, memory_groups)
    if loss._mining == "all":
        return torch.tensor(0, device=embeddings.device)
    held, distances = memory.mask, loss.distance_metric.distance_matrix(embeddings, memory.whole)
    if loss._mining == "hard":
        value = _hard(loss, distances, groups, labels.whole, held)
    else:
        same = groups[:, None] == labels.whole
        value = _semi_hard(loss._margin, distances, same & held, ~same & held)
    return torch.where(held.any(), value, 0)


REPLACEMENTS: dict[tuple[str, str], _Function] = {
    ("quaterion.train.xbm.xbm_buffer", "XbmBuffer.get"): _get,
    ("quaterion.train.xbm.xbm_buffer", "XbmBuffer.queue"): _queue,
    ("quaterion.loss.triplet_loss", "TripletLoss.xbm_loss"): _memory_loss,
    ("quaterion.loss.triplet_loss", "TripletLoss._semi_hard_triplet_loss"): _semi_hard_loss,
}
