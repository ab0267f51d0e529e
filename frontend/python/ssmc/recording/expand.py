"""Rewrites of the ops that the compiler does not know, taken from PyTorch's own tables."""

from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def base_name(op: str) -> str:
    """The name under which the compiler lists an op: "aten.add" for "aten.add_.Tensor"."""
    namespace, name, *_ = op.split(".")
    return f"{namespace}.{name if name.endswith('__') else name.removesuffix('_')}"


def is_composite(op: OpOverload) -> bool:
    """Whether autograd would have expanded this op, had inference mode not switched it off."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return has_kernel(op.name(), COMPOSITE) and not has_kernel(op.name(), torch._C.DispatchKey.CPU)


def decomposition(op: OpOverload) -> Callable[..., Any] | None:
    # The table's entries are often written in prims, each of which names its ATen equivalent.
    rewrite: Callable[..., Any] | None = (
        getattr(op, "impl_aten", None) if op.namespace == "prims" else decomposition_table.get(op)
    )
    return rewrite


def laid_out_as(value: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """A copy of `value` with the dtype and the order of axes in memory that `expected` has."""
    order = sorted(range(expected.dim()), key=lambda axis: -expected.stride()[axis])
    dense = value.to(expected.dtype).permute(order).clone(memory_format=torch.contiguous_format)
    return dense.permute([order.index(axis) for axis in range(len(order))])
