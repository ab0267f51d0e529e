"""Corrects the strides of the results that a fake tensor lays out otherwise than eager does.

They decide whether `view` works, and whether `contiguous` and `reshape` copy.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._prims_common import suggest_memory_format

aten = torch.ops.aten

#: The memory format of each op's first result on the CPU, given its first operand.
_ON_CPU: dict[object, Callable[[Tensor], torch.memory_format]] = {
    aten.native_batch_norm: suggest_memory_format,
    aten._native_batch_norm_legit: suggest_memory_format,
    aten._native_batch_norm_legit_no_training: suggest_memory_format,
    aten.log_sigmoid_forward: lambda _: torch.contiguous_format,
}


def as_in_eager(op: OpOverload, args: Any, result: Any) -> Any:
    """`result` is fresh, and not yet recorded."""
    if (format_for := _ON_CPU.get(op.overloadpacket)) and args[0].is_cpu:
        return torch.empty_like(result[0], memory_format=format_for(args[0])), *result[1:]
    return result
