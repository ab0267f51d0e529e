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


class Known(NamedTuple):
    """A signature, and what `extension.tensors_match` needs to recognise it."""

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


def _known(tensors: Sequence[Tensor], signature: tuple[Any, ...]) -> Known:
    guards = _TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    leaves = [is_leaf if tracked else None for _, _, _, _, tracked, is_leaf, _, _ in signature]
    extents = [_extent(*each[:3]) for each in signature]
    return Known(signature, guards.check, tuple(leaves), tuple(extents))


class Signatures:
    """The latest signatures of tensors that do not overlap. It keeps no tensor alive."""

    def __init__(self) -> None:
        #: The most recent comes first. Threads share this, so it is replaced and never changed.
        self._known: tuple[Known, ...] = ()

    def of(self, tensors: Sequence[Tensor]) -> tuple[Any, ...]:
        """Returns `layout.signature(tensors)`."""
        known = self._recognised(tensors)
        return known.signature if known else self._learn(tensors)

    def known(self, tensors: Sequence[Tensor]) -> Known | None:
        """Returns None if the tensors overlap."""
        self.of(tensors)
        return self._recognised(tensors)

    def _recognised(self, tensors: Sequence[Tensor]) -> Known | None:
        recent = self._known
        for known in recent:
            _, check, leaves, extents = known
            if extension.tensors_match(tensors, check, leaves, extents):
                if known is not recent[0]:
                    self._known = known, *(other for other in recent if other is not known)
                return known
        return None

    def _learn(self, tensors: Sequence[Tensor]) -> tuple[Hashable, ...]:
        signature = layout.signature(tensors)
        if len(signature) == len(tensors):
            known = _known(tensors, signature)
            if extension.tensors_match(tensors, *known[1:]):
                self._known = known, *self._known[: _MAX_KNOWN - 1]
        return signature
