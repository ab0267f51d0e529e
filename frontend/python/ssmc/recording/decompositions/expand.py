"""Rewrites of the ops that the compiler does not know, taken from PyTorch's own tables."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload

from ssmc.recording.graph import storage_of

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def base_name(op: str) -> str:
    """The name under which the compiler lists an op: "aten.add" for "aten.add_.Tensor"."""
    namespace, name, *_ = op.split(".")
    return f"{namespace}.{name if name.endswith('__') else name.removesuffix('_')}"


def is_composite(op: OpOverload) -> bool:
    """Whether autograd expands this op. In inference mode, the recorder has to do that itself."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return has_kernel(op.name(), COMPOSITE) and not has_kernel(op.name(), torch._C.DispatchKey.CPU)


def rewrites_of(op: OpOverload) -> list[Callable[..., Any]]:
    # The table's entries are often written in prims, each of which names its ATen equivalent.
    is_prim = op.namespace == "prims"
    found = getattr(op, "impl_aten", None) if is_prim else decomposition_table.get(op)
    return list(filter(None, (found, _tensor_by_tensor(op), _by_its_plain_form(op))))


def _tensor_by_tensor(op: OpOverload) -> Callable[..., Any] | None:
    """Rewrites a `_foreach_` op as the plain op on each tensor of its lists."""
    name = op.overloadpacket.__name__
    plain = getattr(torch.Tensor, name.removeprefix("_foreach_"), None)
    if plain is None or not name.startswith("_foreach_") or "Tensor" in op._overloadname:
        return None
    formals = [formal.name for formal in op._schema.arguments]

    def rewrite(*args: Any, **kwargs: Any) -> Any:
        if "tensor1" in formals and len(args) == 4:  # addcmul takes its factor by keyword.
            args, kwargs = args[:-1], {"value": args[-1]}

        def at(index: int, value: Any) -> Any:
            return value[index] if isinstance(value, list | tuple) else value

        results = [
            plain(*(at(i, a) for a in args), **{key: at(i, a) for key, a in kwargs.items()})
            for i in range(len(args[0]))
        ]
        return results if op._schema.returns else None

    return rewrite


def _by_its_plain_form(op: OpOverload) -> Callable[..., Any] | None:
    """Rewrites an in-place or `out=` op as the plain op and a copy."""
    plain = getattr(torch.ops.aten, base_name(str(op)).partition(".")[2], None)
    outs = [formal.name for formal in op._schema.arguments if formal.is_out]
    writes_values = op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
    if plain is None or not (writes_values and op._schema.returns):
        return None

    def rewrite(*args: Any, **kwargs: Any) -> Any:
        targets = [kwargs.pop(name) for name in outs] or [args[0]]
        results = plain(*args, **kwargs)
        results = results if isinstance(results, tuple) else (results,)
        if [t.shape for t in targets] != [r.shape for r in results]:
            return NotImplemented
        copies = tuple(map(torch.Tensor.copy_, targets, results))
        return copies if len(copies) > 1 else copies[0]

    return rewrite


def conformed(result: Any, expected: Any, operands: Sequence[torch.Tensor]) -> Any:
    """Gives a rewrite's results the op's own strides and fresh memory, which later ops rely on."""
    taken = set(map(storage_of, operands))

    def conform(value: Any, wanted: Any) -> Any:
        if not isinstance(value, torch.Tensor) or not isinstance(wanted, torch.Tensor):
            return value
        if value.shape != wanted.shape:
            return NotImplemented
        alike = (value.stride(), value.dtype) == (wanted.stride(), wanted.dtype)
        fresh = storage_of(value) not in taken and value.storage_offset() == 0
        taken.add(storage_of(value))
        return value if alike and fresh else _laid_out_as(value, wanted)

    if isinstance(result, tuple | list) and expected is not None:
        results = tuple(map(conform, result, expected))
        if any(r is NotImplemented for r in results):
            return NotImplemented
        return list(results) if isinstance(expected, list) else results
    return conform(result, expected)


def _laid_out_as(value: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """A copy of `value` with the dtype and the order of axes in memory that `expected` has."""
    order = sorted(range(expected.dim()), key=lambda axis: -expected.stride()[axis])
    dense = value.to(expected.dtype).permute(order).clone(memory_format=torch.contiguous_format)
    return dense.permute([order.index(axis) for axis in range(len(order))])
