"""Records the ops that ssmc has beyond ATen's, each as one node of a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch as functorch
from torch._functorch import pyfunctorch
from torch.overrides import handle_torch_function

from ssmc.recording.core.current import current_tracer
from ssmc.recording.core.host_reads import Reads
from ssmc.recording.core.trace import Trace
from ssmc.support import levels


@dataclass(frozen=True)
class Op:
    """docs/graph-format.md gives the meaning of each. The functions take the node's arguments."""

    name: str
    #: For each result, the argument whose shape and dtype it has.
    results_like: tuple[str, ...]
    #: The op in plain ops, for use under a derivative's transform and to guess a host read.
    plain: Callable[..., Sequence[Tensor]]
    #: Adds one node for tensors that all have a further axis in front, as do the results.
    batched: Callable[..., Sequence[Tensor]]
    #: Makes empty results, if those are not simply like arguments.
    allocate: Callable[..., Sequence[Tensor]] | None = None


def add_node(op: Op, /, **args: Any) -> Sequence[Tensor]:
    """Adds a node to the running recording, whose tracer passes this call on to `record`, or to
    `record_wrapped` if a transform has wrapped an operand."""
    results: Sequence[Tensor] = handle_torch_function(add_node, _tensors(args).values(), op, **args)
    return results


def record(trace: Trace, reads: Reads, op: Op, /, **args: Any) -> Sequence[Tensor]:
    operands = _tensors(args).values()
    with trace.unrecorded():
        # These ops make autograd save every operand, and link every result to all of them.
        total = torch.stack([x.sum().real.double() for x in operands]).sum()
        link = torch.stack([(x * total).sum().real.double() for x in operands]).sum()
        if op.allocate:
            results = tuple(x.copy_(link) for x in op.allocate(**args))
        else:
            likes = (args[name] for name in op.results_like)
            results = tuple(link.to(x.dtype).expand(x.shape).clone() for x in likes)
    reads.evaluator.log(op.name, op.plain, (), args)
    trace.note(op.name, args, results)
    return results


def record_wrapped(op: Op, /, **args: Any) -> Sequence[Tensor]:
    """Takes off the innermost transform if it is a vmap. Any other must see plain ops."""
    vmap = pyfunctorch.retrieve_current_functorch_interpreter() if levels.are_active() else None
    if not isinstance(vmap, pyfunctorch.VmapInterpreter):
        return op.plain(**args)
    level, size = vmap.level(), vmap.batch_size()
    unwrapped = {name: functorch._unwrap_batched(x, level) for name, x in _tensors(args).items()}
    with vmap.lower(), current_tracer():
        if all(axis is None for _, axis in unwrapped.values()):
            return add_node(op, **args)
        batches = {
            name: x.expand(size, *x.shape) if axis is None else x.movedim(axis, 0)
            for name, (x, axis) in unwrapped.items()
        }
        results = op.batched(**args | batches)
    return [levels.batched(result, [level]) for result in results]


def add_merged(op: Op, axis: int, args: dict[str, Any], **ready: Tensor) -> Sequence[Tensor]:
    """Adds a node for tensors with a further axis in front, which joins their axis `axis`.

    The arguments in `ready` are passed on as they are."""
    like = args[op.results_like[0]]
    sizes = like.shape[0], like.shape[axis + 1]
    merged = {
        name: x.movedim(0, axis).flatten(axis, axis + 1) for name, x in _tensors(args).items()
    }
    results = add_node(op, **args | merged | ready)
    return [result.unflatten(axis, sizes).movedim(axis, 0) for result in results]


def _tensors(args: dict[str, Any]) -> dict[str, Tensor]:
    return {name: value for name, value in args.items() if isinstance(value, Tensor)}
