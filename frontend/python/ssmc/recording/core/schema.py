"""An op's arguments, as its schema names them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch._ops import OpOverload


def operands(args: Iterable[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    """Returns an op's tensors. They are at most one list deep, so this avoids slow pytrees."""
    return [
        element
        for value in (*args, *kwargs.values())
        for element in (value if isinstance(value, (list, tuple)) else (value,))
        if isinstance(element, torch.Tensor)
    ]


def map_operands(
    function: Callable[[torch.Tensor], object], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    def mapped(value: Any) -> object:
        if type(value) in (list, tuple):
            return type(value)(map(mapped, value))
        return function(value) if isinstance(value, torch.Tensor) else value

    return tuple(map(mapped, args)), {name: mapped(value) for name, value in kwargs.items()}


def by_name(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    defaults = _defaults(op)
    return {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}


@cache
def _defaults(op: OpOverload) -> dict[str, object]:
    return {formal.name: _default(formal) for formal in op._schema.arguments}


def _default(formal: torch._C.Argument) -> object:
    """Returns an argument's default. The schema gives enums as bare numbers."""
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
    return operands([named[formal.name] for formal in formals], {})
