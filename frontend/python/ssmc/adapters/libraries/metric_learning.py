"""CrossBatchMemory of pytorch-metric-learning, in fixed shapes. Its cursors are tensors here.

Upstream lists the pairs or triplets, whose number changes with every batch. Here each is a place in
a mask. The batch is compared with the old memory and with itself, so the memory is never copied.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssmc.adapters.libraries.sources import digest, method_digest

_PACKAGE = "pytorch_metric_learning"
#: The digests of the objects of version 2.9.0.
_MEMORY, _MULTIPLE_REDUCERS = "d141af657fd8", "94068d5068e7"
_REDUCERS = {"ca664550e151", "97e00e0e3e2c"}
#: The digests of the distances that treat each pair independently: cosine, dot product and Lp.
_DISTANCES = {"8160823e504c", "dc082de945ee"}

#: Maps the name of each part of a loss to its terms, and a mask of the terms that count.
_Terms = dict[str, tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class _Pairs:
    loss: Any
    distances: Tensor
    positive: Tensor
    negative: Tensor

    def margin(self, a: Tensor | float, b: Tensor | float) -> Tensor:
        """How much farther `a` is than `b`, for distances and similarities alike."""
        farther: Tensor = self.loss.distance.margin(a, b)
        return farther

    def suffice(self) -> Tensor:
        """Upstream's loss is zero unless there are two positive pairs or two negative ones."""
        return (self.positive.sum() > 1) | (self.negative.sum() > 1)


def _contrastive(pairs: _Pairs) -> _Terms:
    d, loss, enough = pairs.distances, pairs.loss, pairs.suffice()
    return {
        "pos_loss": (pairs.margin(d, loss.pos_margin).relu(), pairs.positive & enough),
        "neg_loss": (pairs.margin(loss.neg_margin, d).relu(), pairs.negative & enough),
    }


def _triplet(pairs: _Pairs) -> _Terms:
    d, loss = pairs.distances, pairs.loss
    excess = pairs.margin(d[:, :, None], d[:, None]) + loss.margin
    exists = pairs.positive[:, :, None] & pairs.negative[:, None]
    return {"loss": (F.softplus(excess) if loss.smooth_loss else excess.relu(), exists)}


def _log_sum(x: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask, x, -torch.inf).logsumexp(1, keepdim=True)


def _cross_entropy(pairs: _Pairs) -> _Terms:
    logits = pairs.margin(0, pairs.distances) / pairs.loss.temperature
    terms = F.softplus(_log_sum(logits, pairs.negative) - logits)
    # Upstream adds the least normal number to each probability.
    terms = -torch.logaddexp(-terms, terms.new_tensor(torch.finfo(terms.dtype).tiny).log())
    return {"loss": (terms, pairs.positive & pairs.suffice())}


def _multi_similarity(pairs: _Pairs) -> _Terms:
    d, loss = pairs.distances, pairs.loss
    pull = F.softplus(_log_sum(loss.alpha * pairs.margin(d, loss.base), pairs.positive))
    push = F.softplus(_log_sum(loss.beta * pairs.margin(loss.base, d), pairs.negative))
    return {"loss": (pull / loss.alpha + push / loss.beta, pairs.suffice().expand_as(pull))}


#: Maps the digest of each supported loss to its masked form.
_LOSSES: dict[str, Callable[[_Pairs], _Terms]] = {
    "f1c515b96ca4": _contrastive,
    "08b5c65a27d7": _multi_similarity,
    "03ff3c15e4c3": _cross_entropy,
    "bf97d799c071": _triplet,
}


def _reducer_of(loss: Any, name: str) -> Any:
    reducer = loss.reducer
    if digest(reducer) != _MULTIPLE_REDUCERS:
        return reducer
    return dict(reducer.reducers).get(name, reducer.default_reducer)


def _reduced(reducer: Any, terms: Tensor, exists: Tensor, embeddings: Tensor) -> Tensor:
    if getattr(reducer, "low", None) is not None:
        exists = exists & (terms > reducer.low)
    if getattr(reducer, "high", None) is not None:
        exists = exists & (terms < reducer.high)
    mean = torch.where(exists, terms, 0).sum() / exists.sum().clamp(min=1)
    # Upstream's zero is NaN if an embedding is not finite.
    return torch.where(exists.any() | embeddings.isfinite().all(), mean, torch.nan)


def _is_known(original: Callable[..., Tensor], memory: Any) -> bool:
    loss, names = memory.loss, ("loss", "pos_loss", "neg_loss")
    return (
        method_digest(original, memory) == _MEMORY
        and digest(loss) in _LOSSES
        and digest(loss.distance) in _DISTANCES
        and all(digest(_reducer_of(loss, name)) in _REDUCERS for name in names)
    )


def _is_plain(memory: Any, embeddings: Tensor, labels: Tensor) -> bool:
    loss, stored = memory.loss, memory.embedding_memory
    return (
        isinstance(memory.queue_idx, Tensor)
        and not (memory.miner or loss.embedding_regularizer or getattr(loss, "swap", False))
        and not any(getattr(module, "collect_stats", False) for module in memory.modules())
        and memory.memory_size == len(stored)
        and (embeddings.dtype, labels.dtype) == (stored.dtype, memory.label_memory.dtype)
        and embeddings.device == labels.device == stored.device
        and embeddings.shape == (*labels.shape, stored.shape[1])
        and labels.dim() == 1
        and 0 < len(labels) <= len(stored)
    )


def _forward(
    original: Callable[..., Tensor],
    memory: Any,
    embeddings: Tensor,
    labels: Tensor,
    indices_tuple: object = None,
    enqueue_mask: Tensor | None = None,
) -> Tensor:
    listed = indices_tuple is not None or enqueue_mask is not None
    if listed or not _is_known(original, memory) or not _is_plain(memory, embeddings, labels):
        return original(memory, embeddings, labels, indices_tuple, enqueue_mask)

    loss, size, count, start = memory.loss, memory.memory_size, len(labels), memory.queue_idx
    slots, rows = (torch.arange(n, device=labels.device) for n in (size, count))
    stays = (memory.has_been_filled | (slots < start)) & ((slots - start) % size >= count)
    others = (memory.embedding_memory.clone(), embeddings.detach())
    distances = torch.cat([loss.distance(embeddings, other) for other in others], 1)
    same = labels[:, None] == torch.cat([memory.label_memory, labels])
    held = F.pad(stays, (0, count), value=True)
    itself = torch.arange(-size, count, device=labels.device) == rows[:, None]
    pairs = _Pairs(loss, distances, same & held & ~itself, ~same & held)
    terms = _LOSSES[digest(loss)](pairs)

    memory.embedding_memory.index_copy_(0, (start + rows) % size, embeddings.detach())
    memory.label_memory.index_copy_(0, (start + rows) % size, labels)
    memory.has_been_filled = memory.has_been_filled | (start + count >= size)
    memory.queue_idx = (start + count) % size
    parts = [_reduced(_reducer_of(loss, name), *each, embeddings) for name, each in terms.items()]
    return torch.stack(parts).sum()


REPLACEMENTS: dict[tuple[str, str], Callable[..., Any]] = {
    (f"{_PACKAGE}.losses.cross_batch_memory", "CrossBatchMemory.forward"): _forward
}
