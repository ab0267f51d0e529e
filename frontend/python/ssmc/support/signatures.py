"""Recognises tensors whose signature has been computed before, at a fraction of that cost."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ssmc.support import layout
from ssmc.support.extension import extension

_MAX_KNOWN = 64
# This part of PyTorch's compiler is native, and loaded with PyTorch itself.
_TensorGuards = torch._C._dynamo.guards.TensorGuards


class _Known(NamedTuple):
    signature: tuple[Hashable, ...]
    #: Compares shapes, strides, dtypes, devices and `requires_grad`, and also the dispatch keys,
    #: which hold `is_conj` and `is_neg`.
    check: Callable[..., bool]
    #: `is_leaf` of the tensors that require a gradient. All others are leaves.
    leaves: tuple[bool | None, ...]
    extents: tuple[int, ...]


@functools.lru_cache(maxsize=1024)
def _extent(shape: torch.Size, strides: tuple[int, ...], dtype: torch.dtype) -> int:
    return layout.extent_of(shape, strides, dtype.itemsize) if all(shape) else 0


def _known(tensors: Sequence[Tensor], signature: tuple[Any, ...]) -> _Known:
    guards = _TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    leaves = [is_leaf if tracked else None for _, _, _, _, tracked, is_leaf, _, _ in signature]
    extents = [_extent(*each[:3]) for each in signature]
    return _Known(signature, guards.check, tuple(leaves), tuple(extents))


class Signatures:
    """The latest signatures of tensors that do not overlap. It keeps no tensor alive."""

    def __init__(self) -> None:
        #: The most recent comes first. Threads share this, so it is replaced and never changed.
        self._known: tuple[_Known, ...] = ()

    def of(self, tensors: Sequence[Tensor]) -> tuple[Any, ...]:
        """Returns `layout.signature(tensors)`."""
        recent = self._known
        for known in recent:
            signature, check, leaves, extents = known
            if extension.tensors_match(tensors, check, leaves, extents):
                if known is not recent[0]:
                    self._known = known, *(other for other in recent if other is not known)
                return signature
        signature = layout.signature(tensors)
        if len(signature) == len(tensors):
            known = _known(tensors, signature)
            if extension.tensors_match(tensors, *known[1:]):
                self._known = known, *recent[: _MAX_KNOWN - 1]
        return signature
