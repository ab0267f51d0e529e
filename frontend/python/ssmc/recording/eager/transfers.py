"""The nodes that carry an eager call's tensors out of compiled code and back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from ssmc.recording.core.eager_calls import FIRST_TRANSFER, TensorType, Transfer
from ssmc.recording.core.trace import EXCHANGE
from ssmc.recording.graph import name_of
from ssmc.recording.tracing.tracer import Tracer


def as_real(x: Tensor) -> Tensor:
    """An exchange takes only real numbers."""
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def unpacked(flat: Tensor, likes: Sequence[Tensor]) -> list[Tensor]:
    """Cuts tensors with the types of `likes` out of one buffer."""
    sizes = [like.numel() * (1 + like.is_complex()) for like in likes]
    tensors = []
    for part, like in zip(flat.split_with_sizes(sizes), likes, strict=True):
        part = part.to(like.device, like.dtype.to_real(), copy=True)
        part = torch.view_as_complex(part.view(-1, 2)) if like.is_complex() else part
        tensors.append(part.view(like.shape))
    return tensors


def packed_dtype(tensors: Sequence[Tensor]) -> torch.dtype:
    return reduce(torch.promote_types, (x.dtype.to_real() for x in tensors))


def _exchange(x: Tensor, transfer: Transfer, value: Callable[[], Tensor] | None = None) -> Tensor:
    """`value` gives the result to a host read."""
    tracer = Tracer.current()
    trace, transfers = tracer.trace, tracer.trace.eager.found.transfers
    with trace.unrecorded():
        result = x.new_empty(x.shape)
    if value:
        tracer.reads.evaluator.log(EXCHANGE, value, (), {})
    trace.note(EXCHANGE, {"self": x, "number": FIRST_TRANSFER + len(transfers)}, result)
    transfers.append(transfer)
    if not trace.graph.depth:
        trace.awaited.append(name_of(result))
    return result


def send(call: int, tensors: Sequence[Tensor]) -> None:
    """The function runs when the last of these has arrived."""
    filled = [(index, x) for index, x in enumerate(tensors) if x.numel()]
    for index, x in filled or [(-1, torch.zeros(()))]:
        _exchange(as_real(x.detach()), Transfer(call, "argument", index))


def receive(call: int, index: int, kind: TensorType) -> Tensor:
    log = Tracer.current().trace.eager

    def value() -> Tensor:
        if not log.results or call >= len(log.results.made):
            log.stop()
        return as_real(log.results.made[call].values[index]).contiguous().clone()

    room = torch.empty(kind.shape, dtype=kind.dtype, device=kind.device)
    if not room.numel():
        return room
    result = _exchange(as_real(room), Transfer(call, "result", index), value)
    return torch.view_as_complex(result).clone() if room.is_complex() else result


@dataclass(frozen=True)
class Stage:
    """An eager call's results, or its derivative of some order."""

    call: int
    #: For order 0, the type of each result with a gradient path, by its position.
    results: Sequence[tuple[int, TensorType]]
    #: How many of the operands only give their gradient paths. All the cotangents so far follow.
    paths: int
    order: int = 0
    #: How many of the operands are those of the stage before, and so get a gradient here.
    earlier: int = 0


class EagerFunction(torch.autograd.Function):
    """A derivative gets the cotangents of all orders so far, so it needs no state but the call's.
    One buffer holds those and then its gradients, so that no part can be dropped as unused."""

    #: How many orders of derivative it has. Each is recorded with every call.
    _ssmc_orders = 2

    @staticmethod
    def forward(ctx: Any, stage: Stage, *operands: Tensor) -> tuple[Tensor, ...]:
        ctx.stage, ctx.operands = stage, operands
        if not stage.order:
            return tuple(receive(stage.call, *result) for result in stage.results)
        likes, cotangents = operands[: stage.earlier], operands[stage.paths :]
        dtype = packed_dtype(operands)
        device = next((x.device for x in operands if x.is_cuda), operands[0].device)
        parts = [as_real(x).reshape(-1).to(device, dtype) for x in cotangents]
        size = sum(like.numel() * (1 + like.is_complex()) for like in likes)
        buffer = torch.cat([*parts, parts[0].new_empty(size)])
        buffer = _exchange(buffer, Transfer(stage.call, "derivative", stage.order))
        return tuple(unpacked(buffer.narrow(0, sum(part.numel() for part in parts), size), likes))

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        stage, operands = ctx.stage, ctx.operands
        following = Stage(stage.call, (), stage.paths, stage.order + 1, len(operands))
        return None, *EagerFunction.apply(following, *operands, *cotangents)
