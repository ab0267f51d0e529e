"""Records the collectives of torch.distributed as nodes of the graph."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ssmc.adapters.libraries.sources import is_unpatched
from ssmc.recording.core.trace import EXCHANGE, Collective
from ssmc.recording.graph import name_of
from ssmc.recording.tracing.tracer import Tracer

_Function = Callable[..., Any]


class _Finished:
    """What an asynchronous call returns. Compiled code always waits."""

    def wait(self, *_: object, **__: object) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


def _exchanged(x: Tensor, run: Callable[[Tensor], object]) -> Tensor:
    if x.is_complex():
        return torch.view_as_complex(_exchanged(torch.view_as_real(x.resolve_conj()), run))
    if not x.numel():
        return x
    tracer = Tracer.current()
    trace = tracer.trace
    x = trace.inputs.to_fake(x)
    with trace.unrecorded():
        result = x.new_empty(x.shape)
    tracer.reads.evaluator.log(EXCHANGE, lambda own: own.contiguous().clone(), (x,), {})
    trace.note(EXCHANGE, {"self": x, "number": len(trace.collectives)}, result)
    trace.collectives.append(Collective(run, x.shape, x.dtype, bool(trace.graph.depth)))
    if not trace.graph.depth and trace.gate is None:
        trace.awaited.append(name_of(result))
    return result


def _write(target: Tensor, value: Tensor) -> None:
    """Writes a collective's result without autograd seeing it, as in eager."""
    with torch.no_grad():
        target.copy_(value)


def _split(original: _Function, args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any], Any]:
    """The tensors of a call, its other arguments, and what it returns."""
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    tensors = [name for name, value in given.items() if isinstance(value, Tensor | list)]
    work = _Finished() if given.pop("async_op", False) else None
    return [given.pop(name) for name in tensors], given, work


def _in_place(original: _Function, *args: Any, **kwargs: Any) -> Any:
    (tensor,), options, work = _split(original, args, kwargs)
    _write(tensor, _exchanged(tensor, lambda x: original(x, **options)))
    return work


def _gather(original: _Function, *args: Any, **kwargs: Any) -> Any:
    if not is_unpatched(original, getattr(original, "__name__", "")):
        return original(*args, **kwargs)
    (targets, tensor), options, work = _split(original, args, kwargs)
    group = options.get("group")
    # A host read that depends on the result guesses that every rank sends the same values.
    repeated = tensor.expand(dist.get_world_size(group), *tensor.shape)
    parts = _exchanged(repeated, lambda x: dist.all_gather([*x], x[0].clone(), group))
    if isinstance(targets, Tensor):
        _write(targets, parts.reshape(targets.shape))
    else:
        for target, part in zip(targets, parts, strict=True):
            _write(target, part.reshape(target.shape))
    return work


_MODULE = "torch.distributed.distributed_c10d"
REPLACEMENTS: dict[tuple[str, str], _Function] = {
    **{(_MODULE, name): _in_place for name in ("all_reduce", "broadcast")},
    **{(_MODULE, f"all_gather{form}"): _gather for form in ("", "_into_tensor", "_single")},
}
