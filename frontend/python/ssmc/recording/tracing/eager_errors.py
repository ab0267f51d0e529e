"""Gives a model eager's own exception for an op with bad axes or shapes, so that it can catch it.

Fake tensors raise another type for some of these errors, and miss others. So an op that fails on
them, or looks wrong, is tried on real tensors, whose kernels check their arguments before any work.
"""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._prims_common import is_expandable_to
from torch.utils import _pytree as pytree

from ssmc.recording.core import schema
from ssmc.recording.core.sizes import SYMBOLIC, hint, plain
from ssmc.support import layout
from ssmc.support.modes import on_real_tensors
from ssmc.support.recording_flag import is_recording

aten = torch.ops.aten
_Named = Mapping[str, Any]
_LIMITS: dict[object, torch.iinfo | torch.finfo] = {
    **{t: torch.iinfo(t) for t in (torch.uint8, torch.int8, torch.int16, torch.int32)},
    **{t: torch.finfo(t) for t in (torch.float16, torch.bfloat16, torch.float32)},
}

# A fake tensor would log each such error, though the model may be about to handle it.
logging.getLogger("torch._subclasses.fake_tensor").addFilter(lambda _: not is_recording())


def raise_if_any(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    operands = schema.operands(args, kwargs)
    has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key
    if op.namespace != "aten" or not has_kernel(op.name(), "CPU"):
        return
    if torch.Tag.nondeterministic_seeded in op.tags:
        if "generator" not in schema.by_name(op, args, kwargs):
            return
        kwargs = {**kwargs, "generator": torch.Generator()}
    sizes = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, SYMBOLIC)]
    with on_real_tensors():
        real = {id(fake): _stand_in(fake) for fake in operands}
        args, kwargs = schema.map_operands(lambda fake: real[id(fake)], args, kwargs)
        args, kwargs = pytree.tree_map(hint, (args, kwargs)) if sizes else (args, kwargs)
        try:
            op(*args, **{key: value for key, value in kwargs.items() if key != "device"})
        except Exception as error:
            # The model may catch it, and so depends on all these sizes.
            for size in (*sizes, *(size for fake in operands for size in fake.shape)):
                plain(size)
            raise error.with_traceback(None) from None


def _stand_in(fake: Tensor) -> Tensor:
    """Makes a real operand. Integers are zero, which is a valid index; floats are uninitialised."""
    make = torch.empty if fake.is_floating_point() or fake.is_complex() else torch.zeros
    memory = make(hint(layout.extent(fake)) // fake.element_size(), dtype=fake.dtype, device="cpu")
    return memory.as_strided([*map(hint, fake.shape)], [*map(hint, fake.stride())])


def looks_wrong(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether to try the op on real tensors. A false alarm only makes recording slower."""
    if _number_does_not_fit(args, kwargs):
        return True
    check = _EXTRA_CHECKS.get(op.overloadpacket)
    if not (check or _axis_names(op)):
        return False
    named, operands = schema.by_name(op, args, kwargs), schema.operands(args, kwargs)
    rank = max(operands[0].dim(), 1) if operands else 0
    for name in _axis_names(op):
        axes = named[name] if isinstance(named[name], list | tuple) else [named[name]]
        axes = [axis for axis in axes if axis is not None]
        is_outside = not all(-rank <= axis < rank for axis in axes)
        if rank and (is_outside or len({axis % rank for axis in axes}) < len(axes)):
            return True
    return bool(check and check(named))


def _number_does_not_fit(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Eager refuses to fill a narrow tensor with such a number, though it will add one."""
    dtype = kwargs.get("dtype") or (args[0].dtype if args and isinstance(args[0], Tensor) else None)
    if dtype not in _LIMITS:
        return False
    lowest, highest = _LIMITS[dtype].min, _LIMITS[dtype].max
    given = (*args, *kwargs.values())
    numbers = [x for x in given if type(x) in (int, float) and math.isfinite(x)]
    numbers += (x for x in given if type(x) is torch.SymInt and highest < 2**16)
    return not all(lowest <= number <= highest for number in numbers)


@cache
def _axis_names(op: OpOverload) -> list[str]:
    if op.is_view or op.overloadpacket is aten.stack:  # Fakes check these, which may add an axis.
        return []
    return [formal.name for formal in op._schema.arguments if formal.name in ("dim", "dims")]


def _slices_differ(named: _Named) -> bool:
    x, index, source = named["self"], named["index"], named["source"]
    shape = list(x.shape)
    if shape:
        shape[named["dim"]] = index.numel()
    return bool(index.dim() > 1 or shape != list(source.shape) or x.dtype != source.dtype)


def _values_do_not_fit(named: _Named) -> bool:
    indices, values = named["indices"], named["values"]
    if values.numel() == 1 or any(i is not None and i.dtype.itemsize == 1 for i in indices):
        return False  # What a mask selects is known only once it has been counted.
    return not is_expandable_to(values.shape, aten.index(named["self"], indices).shape)


def _dtypes_differ(named: _Named) -> bool:
    return len({value.dtype for value in named.values() if isinstance(value, Tensor)}) > 1


def _addend_does_not_fit(named: _Named) -> bool:
    product = (*named["mat1"].shape[:1], *named["mat2"].shape[1:])
    return _dtypes_differ(named) or not is_expandable_to(named["self"].shape, product)


def _filter_does_not_fit(named: _Named) -> bool:
    x, weight, bias, groups = (named[name] for name in ("input", "weight", "bias", "groups"))
    if x.dim() != weight.dim() or x.dim() < 3 or _dtypes_differ(named):
        return True
    channels = (weight.shape[1] * groups, weight.shape[0])
    taken, given = reversed(channels) if named["transposed"] else channels
    return bool(x.shape[1] != taken or (bias is not None and bias.shape != (given,)))


#: Tests for the invalid calls that fake tensors accept.
_EXTRA_CHECKS: dict[object, Callable[[_Named], bool]] = {
    **dict.fromkeys((aten.index_add, aten.index_copy, aten.index_reduce), _slices_differ),
    **dict.fromkeys((aten.index_add_, aten.index_copy_, aten.index_reduce_), _slices_differ),
    **dict.fromkeys((aten.index_put, aten.index_put_), _values_do_not_fit),
    **dict.fromkeys((aten.mm, aten.mv, aten.addmv, aten.complex), _dtypes_differ),
    aten.uniform_: lambda named: named["from"] > named["to"],
    aten.addmm: _addend_does_not_fit,
    aten.convolution: _filter_does_not_fit,
    aten.index_select: lambda named: named["index"].dim() > 1,
}
