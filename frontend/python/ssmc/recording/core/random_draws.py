"""Random draws from a generator that the model seeds, restores or owns.

Compiled code draws from one number a call, which knows nothing of a generator's state. These are
therefore made by PyTorch itself while the model is recorded, and enter the graph as constants.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ssmc.recording.core import schema
from ssmc.recording.core.host_reads import Reads
from ssmc.recording.core.trace import Trace
from ssmc.support.modes import on_real_tensors

aten = torch.ops.aten
#: These ops use their first tensor, if they take any, only for its shape and dtype.
_SHAPED = {
    *(aten.rand, aten.randn, aten.randint, aten.randperm),
    *(aten.rand_like, aten.randn_like, aten.randint_like),
    *(aten.uniform_, aten.normal_, aten.bernoulli_, aten.exponential_, aten.random_),
    *(aten.cauchy_, aten.geometric_, aten.log_normal_),
}
#: These ops read the values of their tensors, and have no gradient.
_FROM_VALUES = {aten.bernoulli, aten.multinomial, aten.poisson, aten.binomial}


def drawn_on_host(
    trace: Trace, reads: Reads, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """The result of a random op, or NotImplemented where compiled code is to draw it."""
    calls = trace.observer.calls
    if not calls.controls_torch_rng and kwargs.get("generator") is None:
        trace.has_drawn = True
        return NotImplemented
    packet = op.overloadpacket
    if packet is aten.native_dropout and args[2] is not False:
        kept = torch.empty_like(args[0], dtype=torch.bool).bernoulli_(1 - args[1])
        return args[0] * kept * (1 / (1 - args[1]) if args[1] < 1 else 0), kept
    if packet is aten.normal and (given := schema.operands(args, {})) and "out" not in kwargs:
        like = torch.broadcast_tensors(*given)[0]
        named = schema.by_name(op, args, kwargs)
        noise = like.new_empty(like.shape).normal_(generator=kwargs.get("generator"))
        return (noise * named["std"] + named["mean"]).detach()
    if "out" in kwargs or packet not in {*_SHAPED, *_FROM_VALUES, aten.normal}:
        return NotImplemented

    first = args[0] if args and isinstance(args[0], Tensor) else None
    device, real_device = kwargs.get("device") or (first is not None and first.device), None
    options = dict(kwargs)
    if device:
        real_device = trace.inputs.real_device(torch.device(device))
        options |= {"device": real_device} if kwargs.get("device") else {}
    if first is not None and packet in _SHAPED:
        shape, strides, dtype = first.shape, first.stride(), first.dtype
        with on_real_tensors():
            blank = torch.empty_strided(shape, strides, dtype=dtype, device=real_device)
        value = reads.call(lambda *rest: calls.draw(op, blank, *rest, **options), *args[1:])
    else:
        value = reads.call(lambda *all: calls.draw(op, *all, **options), *args)
    constant = trace.inputs.add_constant(value, device or None)
    if first is not None and op._schema.is_mutable:
        return first.copy_(constant)
    return constant.new_empty_strided(value.shape, value.stride()).copy_(constant)
