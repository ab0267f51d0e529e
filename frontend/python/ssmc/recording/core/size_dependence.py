"""Finds the symbolic sizes behind a value that depends on no input, as `arange(length).sum()` does.

A host read of such a value has no guard in the graph, so it needs one on each of those sizes.
It needs none if all sizes give one answer, as when `nn.Transformer` asks if a mask is causal.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from ssmc.recording.core.sizes import SYMBOLIC

#: If all of an operand's elements are equal, so are these ops' results', whatever its shape is.
_REDUCING = ("all", "any", "amax", "amin")
_TURNING = ("t", "transpose", "permute")
_FILLING = ("zeros", "ones", "full", "new_zeros", "new_ones", "new_full", "zeros_like", "ones_like")
#: These are pointwise too, though not every form of them has that tag.
_POINTWISE = ("clone", "_to_copy", "masked_fill")
#: The offsets at which these ops cut right beside the main diagonal.
_BESIDE_DIAGONAL = {"triu": (0, 1), "tril": (-1, 0)}


class SizeDependence:
    """Values are known by the numbers of their storages."""

    def __init__(self) -> None:
        self._sizes: dict[int, dict[int, Any]] = defaultdict(dict)
        #: Those whose elements all have one value, which is the same at all sizes.
        self._uniform: set[int] = set()
        #: Matrices that have one such value below the diagonal, one on it and one above it. Each
        #: has at least two rows and columns, and so holds all three.
        self._triangular: set[int] = set()
        #: Those of which there is a view that may show only a part, or in another order.
        self._viewed: set[int] = set()

    def behind(self, storage: int) -> list[Any]:
        return [] if storage in self._uniform else list(self._sizes[storage].values())

    def note(
        self, op: object, arguments: Any, reads: set[int], makes: set[int], shape: Sequence[Any]
    ) -> None:
        """`makes` holds what the op makes, views or writes, and `shape` is its first result's."""
        sizes = {id(x): x for x in pytree.tree_leaves(arguments) if isinstance(x, SYMBOLIC)}
        for storage in reads | makes:
            sizes |= self._sizes[storage]
        self._sizes.update(dict.fromkeys(makes, sizes))
        if isinstance(op, OpOverload) and op.is_view:
            name = op.overloadpacket.__name__
            if not (name in ("detach", "alias") or (name in _TURNING and len(shape) == 2)):
                self._viewed |= makes
                self._triangular -= makes
            return
        kind = (
            self._kind(op, arguments, reads, makes, shape) if isinstance(op, OpOverload) else None
        )
        self._uniform -= makes
        self._triangular -= makes
        if kind is not None:
            kind |= makes

    def _kind(
        self,
        op: OpOverload,
        arguments: Any,
        reads: set[int],
        makes: set[int],
        shape: Sequence[Any],
    ) -> set[int] | None:
        """The set to which the op's results belong, if any."""
        name, (args, kwargs) = op.overloadpacket.__name__.removesuffix("_"), arguments
        # A shape is a list, so a size that stands alone is a value.
        if any(isinstance(x, SYMBOLIC) for x in (*args, *kwargs.values())):
            return None
        if op._schema.is_mutable:
            if not self._viewed.isdisjoint(makes):
                return None
            reads = reads | makes
        if name in _FILLING:
            return self._uniform
        if not (others := reads - self._uniform) <= self._triangular:
            return None
        if name in _POINTWISE or torch.Tag.pointwise in op.tags:
            return self._triangular if others else self._uniform
        if name in _REDUCING and not (others and shape):
            return self._uniform
        offset = args[1] if args[1:] else kwargs.get("diagonal", 0)
        if name in _BESIDE_DIAGONAL and offset in _BESIDE_DIAGONAL[name]:
            return self._triangular if all(size > 1 for size in shape[-2:]) else None
        return None
