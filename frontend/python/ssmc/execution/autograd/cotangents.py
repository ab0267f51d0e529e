"""The backward of an ordinary call, on a batch of cotangents.

They come from a vmap around `autograd.grad`, or from `is_grads_batched=True`, which uses PyTorch's
older vmap. Compiled code takes them one at a time.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch as functorch
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter

from ssmc.support import levels
from ssmc.support.errors import refusal

_Tensors = Sequence[Tensor | None]
_Backward = Callable[[_Tensors], _Tensors]
_MAX_OLD_VMAP_DEPTH = 64


def are_plain(cotangents: Iterable[Tensor | None]) -> bool:
    return not levels.are_active() and _old_batch_among(cotangents) is None


def _old_batch_among(cotangents: Iterable[Tensor | None]) -> Tensor | None:
    for cotangent in cotangents:
        if cotangent is not None and functorch.is_legacy_batchedtensor(cotangent):
            return cotangent
    return None


def one_at_a_time(backward: _Backward, cotangents: _Tensors) -> _Tensors:
    """Calls `backward`, which takes only plain tensors, for each sample of any batch."""
    if levels.are_active():
        return _under_transform(backward, cotangents)
    if (batched := _old_batch_among(cotangents)) is not None:
        return _under_old_vmap(backward, cotangents, batched)
    return backward(cotangents)


def _under_transform(backward: _Backward, cotangents: _Tensors) -> _Tensors:
    transform: Any = retrieve_current_functorch_interpreter()
    if transform.key() != functorch.TransformType.Vmap:
        raise refusal(
            "only vmap can transform the backward of a compiled call that was made outside it",
            "make the call inside the transformed function",
        )
    level = transform.level()
    pairs = [(t, None) if t is None else functorch._unwrap_batched(t, level) for t in cotangents]
    with transform.lower():
        size = transform.batch_size()
        samples = ([sample_of(t, axis, index) for t, axis in pairs] for index in range(size))
        stacked = stack_samples([one_at_a_time(backward, sample) for sample in samples])
    return [t if t is None else functorch._add_batch_dim(t, 0, level) for t in stacked]


def _under_old_vmap(backward: _Backward, cotangents: _Tensors, batched: Tensor) -> _Tensors:
    # This vmap has no way to ask for a level, so try each: an absent one gives size zero.
    depths = range(_MAX_OLD_VMAP_DEPTH)
    sizes = ((level, len(torch._remove_batch_dim(batched, level, 0, 0))) for level in depths)
    level, size = next((level, size) for level, size in sizes if size)
    whole = [t if t is None else torch._remove_batch_dim(t, level, size, 0) for t in cotangents]
    samples = ([sample_of(t, 0, index) for t in whole] for index in range(size))
    stacked = stack_samples([one_at_a_time(backward, sample) for sample in samples])
    return [t if t is None else torch._add_batch_dim(t, 0, level) for t in stacked]


def sample_of(batch: Tensor | None, axis: int | None, index: int) -> Tensor | None:
    return batch if batch is None or axis is None else batch.select(axis, index)


def stack_samples(samples: Sequence[_Tensors]) -> _Tensors:
    columns: Any = zip(*samples, strict=True)
    return [None if column[0] is None else torch.stack(column) for column in columns]
