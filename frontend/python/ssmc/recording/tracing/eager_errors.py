"""Gives a model eager's own exception for an op with bad axes, shapes or dtypes,.

Fake tensors raise another type for some of these errors, and miss others. So an op that fails on
them, or looks wrong, is tried on real tensors, whose kernels check their arguments before any work.
"""

import logging
import math
import re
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
from ssmc.support.levels import is_wrapped
from ssmc.support.modes import autocast_dtype, on_real_tensors
from ssmc.support.recording_flag import is_recording

aten = torch.ops.aten
_Named = Mapping[str, Any]
_LIMITS: dict[object, torch.iinfo | torch.finfo] = {
    **{t: torch.iinfo(t) for t in (torch.uint8, torch.int8, torch.int16, torch.int32)},
    **{t: torch.finfo(t) for t in (torch.float16, torch.bfloat16, torch.float32)},
}
#: These ops, like the pointwise ones, stay valid if each size above 2 is made 2.
_OF_ANY_SIZE = {
    *(aten.mean, aten.var, aten.std, aten.var_mean, aten.std_mean, aten.linalg_vector_norm),
    *(aten.argmax, aten.argmin, aten.amax, aten.amin, aten.max, aten.min, aten.sort),
    *(aten._softmax, aten._log_softmax, aten.logcumsumexp, aten.cummax, aten.cummin),
    *(aten.mm, aten.bmm, aten.addmm, aten.baddbmm, aten.dot, aten.mv, aten.addmv),
    *(aten.mse_loss, aten.huber_loss, aten.smooth_l1_loss, aten.binary_cross_entropy),
    *(aten.nll_loss_forward, aten.nll_loss2d_forward, aten.native_batch_norm),
    *(aten.log_sigmoid_forward, aten.hardswish, aten._prelu_kernel),
    *(aten.mode, aten.median, aten.nanmedian),
}
#: These are tried at their own sizes, since other arguments depend on those.
_OF_OWN_SIZE = {
    *(aten.native_layer_norm, aten.native_group_norm, aten.grid_sampler_2d, aten.grid_sampler_3d),
    *(aten.avg_pool2d, aten.avg_pool3d, aten._adaptive_avg_pool2d, aten._adaptive_avg_pool3d),
    *(aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d),
    *(aten._linalg_det, aten._linalg_slogdet, aten._linalg_solve_ex, aten.linalg_inv_ex),
    *(aten.linalg_cholesky_ex, aten.cholesky_solve, aten.linalg_solve_triangular, aten.linalg_qr),
}
_ABOUT_DTYPES = re.compile("type|not implemented for|bool|complex|floating", re.IGNORECASE)
#: The ops and dtypes that eager has been seen to take.
_ACCEPTED: set[tuple[object, ...]] = set()

# A fake tensor would log each such error, though the model may be about to handle it.
logging.getLogger("torch._subclasses.fake_tensor").addFilter(lambda _: not is_recording())


def raise_if_any(
    op: OpOverload,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    stand_in: Callable[[Tensor], Tensor] | None = None,
) -> None:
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
        real = {id(fake): (stand_in or _stand_in)(fake) for fake in operands}
        args, kwargs = schema.map_operands(lambda fake: real[id(fake)], args, kwargs)
        args, kwargs = pytree.tree_map(hint, (args, kwargs)) if sizes else (args, kwargs)
        try:
            op(*args, **{key: value for key, value in kwargs.items() if key != "device"})
        except Exception as error:
            # The model may catch it, and so depends on all these sizes.
            for size in (*sizes, *(size for fake in operands for size in fake.shape)):
                plain(size)
            raise error.with_traceback(None) from None


def raise_if_function_fails(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    """For a function that is recorded in a form of our own, which has raised in other words."""
    tensors = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
    if any(autocast_dtype(x.device.type) or is_wrapped(x) for x in tensors):
        return
    with on_real_tensors(), torch.random.fork_rng([]):
        args, kwargs = pytree.tree_map_only(Tensor, _stand_in, (args, kwargs))
        try:
            function(*args, **kwargs)
        except Exception as error:
            raise error.with_traceback(None) from None


def require_dtypes(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Fake tensors take many dtypes that eager's kernels refuse. So each op is tried once with
    each unusual combination, and on tiny tensors where their sizes cannot matter."""
    may_shrink = torch.Tag.pointwise in op.tags or op.overloadpacket in _OF_ANY_SIZE
    if not (may_shrink or op.overloadpacket in _OF_OWN_SIZE):
        return
    operands = schema.operands(args, kwargs)
    dtypes = tuple(x.dtype for x in operands)
    is_usual = {*dtypes} in ({torch.float32}, {torch.float64}) and "bitwise" not in op.name()
    if is_usual or not operands:
        return
    # A GPU has kernels for more dtypes, and the CPU's say nothing of those.
    on_cpu = all(x.is_cpu for x in operands)
    if not (on_cpu or {torch.float16, torch.bfloat16, torch.complex32}.isdisjoint(dtypes)):
        return
    others = tuple(x if type(x) is torch.dtype else type(x) for x in (*args, *kwargs.values()))
    if (key := (op, dtypes, tuple(not x.dim() for x in operands), others, on_cpu)) in _ACCEPTED:
        return
    try:
        raise_if_any(op, args, kwargs, _tiny if may_shrink else _zeros)
    except Exception as error:
        # Any other error is about these sizes or values, which the call itself does not have.
        if not _ABOUT_DTYPES.search(str(error)):
            return
        if on_cpu or "not implemented for" not in str(error):
            raise
    _ACCEPTED.add(key)


def _tiny(fake: Tensor) -> Tensor:
    return torch.ones([min(hint(size), 2) for size in fake.shape], dtype=fake.dtype, device="cpu")


def _zeros(fake: Tensor) -> Tensor:
    return torch.zeros([*map(hint, fake.shape)], dtype=fake.dtype, device="cpu")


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
    if _dtypes_differ(named):
        return True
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
    **dict.fromkeys((aten.put, aten.put_), lambda named: named["index"].dtype != torch.int64),
    aten.uniform_: lambda named: named["from"] > named["to"],
    aten.addmm: _addend_does_not_fit,
    aten.convolution: _filter_does_not_fit,
    aten.index_select: lambda named: (
        named["index"].dim() > 1 or named["index"].dtype not in (torch.int32, torch.int64)
    ),
}
