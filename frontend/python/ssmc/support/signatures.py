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


def _known(tensors: Sequence[Tensor], first: Sequence[Any], rest: Known | None = None) -> Known:
    """`first` is the signature of the tensors, or of those before the ones that `rest` knows."""
    guards = _TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    leaves = [is_leaf if tracked else None for _, _, _, _, tracked, is_leaf, _, _ in first]
    extents = [_extent(*each[:3]) for each in first]
    signature, _, more_leaves, more_extents = rest or ((), None, (), ())
    return Known(
        (*first, *signature), guards.check, (*leaves, *more_leaves), (*extents, *more_extents)
    )


def _matches(tensors: Sequence[Tensor], known: Known) -> bool:
    return extension.tensors_match(tensors, known.check, known.leaves, known.extents)


class Signatures:
    """The latest signatures of tensors that do not overlap. It keeps no tensor alive."""

    def __init__(self) -> None:
        #: The most recent comes first. Threads share this, so it is replaced and never changed.
        self._known: tuple[Known, ...] = ()
        #: That of the tensors after the changing ones.
        self._steady: Known | None = None

    def of(self, tensors: Sequence[Tensor], changing: int = 0) -> tuple[Any, ...]:
        """Returns `layout.signature(tensors)`. It is quick if only the first `changing` are new."""
        recent = self._known
        if recent and _matches(tensors, recent[0]):
            return recent[0].signature
        first = tuple(layout.properties(tensors[:changing]))
        for known in recent[1:]:
            if known.signature[:changing] == first and _matches(tensors, known):
                self._known = known, *(other for other in recent if other is not known)
                return known.signature
        rest, steady = tensors[changing:], self._steady
        if not (steady and _matches(rest, steady)):
            steady = self._steady = _known(rest, layout.properties(rest))
        if not _matches(tensors, known := _known(tensors, first, steady)):
            return layout.signature(tensors)
        self._known = known, *recent[: _MAX_KNOWN - 1]
        return known.signature

    def known(self, tensors: Sequence[Tensor]) -> Known | None:
        """Returns None if the tensors overlap."""
        self.of(tensors)
        return next((known for known in self._known[:1] if _matches(tensors, known)), None)
