"""K-means initialisation and dead-code expiry for vector-quantize-pytorch, in fixed shapes.

Each is a branch, and draws from the distribution that upstream does. Where upstream permutes as
many things as it has counted, here a permutation of the most that there can be is filtered.
"""

import sys
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from types import MethodType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ssmc.adapters.libraries.sources import digest
from ssmc.recording.tracing.tracer import Tracer
from ssmc.support.modes import on_real_tensors

#: Maps the digest of a method and its sampler (plain or distributed) to the library's minor
#: version. Before 1.34, k-means also sets the running averages, and expiry's threshold is absolute.
_INITIALISE = {
    "d3b0bdbdaf8e": 32, "187f3e7e2a1d": 32,
    "23041d4c7d34": 34, "4b541989fdb3": 34,
    "f39decc9fbb6": 34, "6759fe7db0ad": 34,
}  # fmt: skip
_EXPIRE = {
    "85ebe1d985c8": 32, "03ca3fa46779": 32,
    "5c61ff11bd14": 34, "35a37557e30e": 34,
    "f01840075631": 34, "09a11e120a9b": 34,
}  # fmt: skip
#: The digests that `kmeans_all_reduce_fn` may have: the library's noop, or PyTorch's all_reduce.
_ALL_REDUCE = {"e14942ca7158", "b12bba736420"}
#: These codebooks keep the k-means branch in later recordings, so that no new kernel is compiled.
_WITH_BRANCH: "weakref.WeakSet[Any]" = weakref.WeakSet()


def _shuffled_rows(count: int, valid: Tensor | None, device: torch.device) -> Tensor:
    """Returns the indices of the valid rows in random order, followed by the invalid ones."""
    order = torch.randperm(count, device=device)
    if valid is None:
        return order
    return (~valid).argsort(stable=True)[order[(order >= valid.sum()).argsort(stable=True)]]


def _distortion(book: Any) -> Tensor | None:
    """Only a codebook with `dead_code_distance_ratio` tracks its distortion."""
    return getattr(book, "codebook_distortion", None)


def _first_means(data: Tensor, valid: Tensor, size: int) -> Tensor:
    """Samples `size` valid rows: without replacement if there are enough, and otherwise with."""
    count = valid.sum()
    drawn = (torch.rand(size, device=data.device).double() * count).long()
    rows = (~valid).argsort(stable=True)[drawn]
    if len(data) >= size:
        distinct = _shuffled_rows(len(data), valid, data.device)[:size]
        rows = torch.where(count >= size, distinct, rows)
    return data[rows]


def _from_all_ranks(rows: Tensor, valid: Tensor | None, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Samples a row from all ranks for each `wanted` slot, and says whether any rank has rows."""
    device, rank = rows.device, dist.get_rank()
    count = torch.tensor(len(rows), device=device) if valid is None else valid.sum()
    counts = count * (torch.arange(dist.get_world_size(), device=device) == rank)
    draws = torch.rand(len(wanted), device=device)
    dist.all_reduce(counts)
    dist.broadcast(draws, 0)
    picks = (draws.double() * counts.sum()).long() - counts[:rank].sum()
    own = wanted & (picks >= 0) & (picks < count)
    turns = (own.cumsum(0) - 1) % count.clamp(min=1)
    samples = torch.where(own[:, None], rows[_shuffled_rows(len(rows), valid, device)[turns]], 0)
    dist.all_reduce(samples)
    return samples, counts.any()


def _version(known: dict[str, int], original: Callable[..., None], book: Any, sampler: Any) -> int:
    """Returns the library's minor version, or zero if its code is not one that we know."""
    return known.get(digest(MethodType(original, book), sampler), 0)


def initialise(
    original: Callable[..., None], book: Any, data: Tensor, mask: Tensor | None = None
) -> None:
    version = _version(_INITIALISE, original, book, book.sample_fn)
    if not version or digest(book.kmeans_all_reduce_fn) not in _ALL_REDUCE:
        return original(book, data, mask)
    with on_real_tensors():
        done = bool(book.initted) and not (book.training and book in _WITH_BRANCH)
    if done or not data.numel() or not book.kmeans_iters:
        return original(book, data, mask)

    library = sys.modules[original.__module__]
    shared = book.sample_fn is library.sample_vectors_distributed
    _WITH_BRANCH.add(book)
    size, data = book.codebook_size, data.detach()
    only_if = Tracer.current().branches.only_if
    with only_if(~book.initted), ExitStack() as inner, torch.no_grad():
        if shared:
            every = torch.ones(size, dtype=torch.bool, device=data.device)
            means, has_rows = _from_all_ranks(data[0], None if mask is None else mask[0], every)
            means = means[None]
            inner.enter_context(only_if(has_rows))
        elif mask is None:
            means = book.sample_fn(data, size)
        else:
            inner.enter_context(only_if(mask.any()))
            means = torch.stack([_first_means(*h, size) for h in zip(data, mask, strict=True)])
        for _ in range(book.kmeans_iters):
            scores = data @ means.mT if book.use_cosine_sim else -library.cdist(data, means)
            nearest = scores.argmax(-1)
            # One more cluster takes the rows that are masked.
            nearest = nearest if mask is None else torch.where(mask, nearest, size)
            counts = nearest.new_zeros(len(data), size + 1)
            counts = counts.scatter_add(1, nearest, torch.ones_like(nearest))
            sums = data.new_zeros(len(data), size + 1, data.shape[2])
            sums = sums.scatter_add(1, nearest[..., None].expand_as(data), data)
            book.kmeans_all_reduce_fn(counts)
            book.kmeans_all_reduce_fn(sums)
            counts = counts[:, :size, None]
            centres = sums[:, :size] / counts.clamp(min=1)
            centres = library.l2norm(centres) if book.use_cosine_sim else centres
            means = torch.where(counts == 0, means, centres)
        if version < 34:
            book.embed_avg.data.copy_(means * counts)
            book.cluster_size.data.copy_(counts[..., 0])
            book.update_ema()
        else:
            book.embed.data.copy_(means)
        if _distortion(book) is not None:
            book.codebook_distortion.data.zero_()
        book.initted.data.fill_(True)
    return None


def _least_used(dead: Tensor, sizes: Tensor, count: Tensor | int) -> Tensor:
    """Selects at most `count` dead codes, least used first. Ties are broken at random."""
    order = _shuffled_rows(len(dead), dead, dead.device)
    order = order[torch.where(dead, sizes, torch.inf)[order].argsort(stable=True)]
    first = torch.arange(len(dead), device=dead.device) < count
    return dead & torch.zeros_like(dead).index_copy(0, order, first)


def _crowded(book: Any, distortion: Tensor) -> Tensor:
    """Selects the codes whose nearest neighbour is close, relative to the quantisation error."""
    total = distortion.sum(-1, keepdim=True)
    error = total / book.cluster_size.sum(-1, keepdim=True).clamp(min=book.eps)
    itself = torch.eye(book.codebook_size, dtype=torch.bool, device=error.device)
    gaps = torch.cdist(book.embed, book.embed).masked_fill(itself, torch.inf).amin(-1)
    crowded: Tensor = gaps.square() <= book.dead_code_distance_ratio * error
    return crowded


def _replacements(
    rows: Tensor, valid: Tensor | None, dead: Tensor, sizes: Tensor, shared: bool
) -> tuple[Tensor, Tensor]:
    """Returns a new row for each code of one head, and a mask of the codes to replace."""
    if shared:
        fresh, has_rows = _from_all_ranks(rows, valid, dead)
        return fresh, dead & has_rows
    if valid is not None or len(rows) < len(dead):
        dead = _least_used(dead, sizes, len(rows) if valid is None else valid.sum())
    turns = (dead.cumsum(0) - 1).clamp(min=0)
    return rows[_shuffled_rows(len(rows), valid, rows.device)[turns]], dead


def expire(
    original: Callable[..., None], book: Any, batch_samples: Tensor, seq_mask: Tensor | None = None
) -> None:
    version = _version(_EXPIRE, original, book, book.replace_sample_fn)
    if not (version and book.has_dead_code_replacement and book.training and batch_samples.numel()):
        return original(book, batch_samples, seq_mask)

    library = sys.modules[original.__module__]
    shared = book.replace_sample_fn is library.sample_vectors_distributed
    sizes, distortion = book.cluster_size.detach(), _distortion(book)
    mean = sizes.mean(-1, keepdim=True)
    if version < 34:
        dead = sizes < book.threshold_ema_dead_code
        reset, sizes = torch.full_like(mean, book.reset_cluster_size), torch.zeros_like(sizes)
    else:
        dead = sizes < mean * book.dead_code_threshold_ratio
        reset = mean.clamp(min=book.eps) * book.reset_cluster_size_ratio
    with Tracer.current().branches.only_if(dead.any()), torch.no_grad():
        dead = dead if distortion is None else dead & _crowded(book, distortion)
        samples = batch_samples.reshape(len(batch_samples), -1, batch_samples.shape[-1])
        masks = [None] * len(dead) if seq_mask is None else seq_mask
        heads = zip(samples, masks, dead, sizes, strict=False)
        found = [_replacements(*head, shared) for head in heads]
        codes, replaced = map(torch.stack, zip(*found, strict=True))
        codes = (library.l2norm(codes) if book.use_cosine_sim else codes).to(book.embed)
        for state, mask, value in (
            (book.embed, replaced[..., None], codes),
            (book.embed_avg, replaced[..., None], codes * reset[..., None]),
            (book.cluster_size, replaced, reset),
        ):
            state.data.copy_(torch.where(mask, value, state.data))
        if distortion is not None:
            distortion.data.masked_fill_(replaced, 0)
    return None
