"""Finds the symbolic sizes behind a value that depends on no input, as `arange(length).sum()` does.

A host read of such a value has no guard in the graph, so it needs one on each of those sizes.
"""

from collections import defaultdict
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from ssmc.recording.core.sizes import SYMBOLIC

#: If all of an operand's elements are equal, so are these ops' results', whatever its shape is.
_KEEPING = ("all", "any", "amax", "amin", "clone", "_to_copy")
_FILLING = ("zeros", "ones", "full", "new_zeros", "new_ones", "new_full", "zeros_like", "ones_like")


class SizeDependence:
    """Values are known by the numbers of their storages."""

    def __init__(self) -> None:
        self._sizes: dict[int, dict[int, Any]] = defaultdict(dict)
        #: Those whose elements all have one value, which is the same at all sizes.
        self._uniform: set[int] = set()

    def behind(self, storage: int) -> list[Any]:
        return [] if storage in self._uniform else list(self._sizes[storage].values())

    def note(self, op: object, arguments: Any, reads: set[int], makes: set[int]) -> None:
        """`makes` holds what the op makes, views or writes."""
        sizes = {id(x): x for x in pytree.tree_leaves(arguments) if isinstance(x, SYMBOLIC)}
        for storage in reads | makes:
            sizes |= self._sizes[storage]
        self._sizes.update(dict.fromkeys(makes, sizes))
        if isinstance(op, OpOverload) and op.is_view:
            return
        self._uniform -= makes
        if not isinstance(op, OpOverload) or op._schema.is_mutable:
            return
        name, (args, kwargs) = op.overloadpacket.__name__, arguments
        keeps = (name in _KEEPING or torch.Tag.pointwise in op.tags) and reads <= self._uniform
        # A shape is a list, so a size that stands alone is a value.
        has_value = any(isinstance(x, SYMBOLIC) for x in (*args, *kwargs.values()))
        if (keeps or name in _FILLING) and not has_value:
            self._uniform |= makes
