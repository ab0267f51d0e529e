"""An op's arguments, as its schema names them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload

from ssmc.recording.trace import tensors_in


def by_name(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        formal.name: args[i] if i < len(args) else kwargs.get(formal.name, _default(formal))
        for i, formal in enumerate(op._schema.arguments)
    }


def _default(formal: torch._C.Argument) -> object:
    """A schema gives these defaults as bare numbers."""
    default, kind = formal.default_value, str(formal.real_type)
    if default is not None and "MemoryFormat" in kind:
        return (torch.contiguous_format, torch.preserve_format)[default]
    if default is not None and "ScalarType" in kind:
        return {4: torch.int64, 6: torch.float32}[default]
    if default is not None and "Layout" in kind:
        return torch.strided
    return default


def written_by(
    op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[torch.Tensor]:
    if not op._schema.is_mutable:
        return []
    named = by_name(op, args, kwargs)
    formals = (f for f in op._schema.arguments if f.alias_info and f.alias_info.is_write)
    return tensors_in([named[formal.name] for formal in formals])
