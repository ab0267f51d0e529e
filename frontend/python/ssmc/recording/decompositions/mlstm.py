"""The mLSTM as one node of a graph. docs/graph-format.md gives its meaning."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function

from ssmc.recording.core.host_reads import Reads
from ssmc.recording.core.trace import Trace

_NODE = "ssmc.mlstm"
_OPERANDS = ("q", "k", "v", "log_input", "log_forget", "c", "n", "m")


def mlstm_node(*operands: Tensor, **options: object) -> tuple[Tensor, ...]:
    """Adds an mLSTM to the running recording, whose tracer passes this call on to `record`."""
    results: tuple[Tensor, ...] = handle_torch_function(mlstm_node, operands, *operands, **options)
    return results


def record(trace: Trace, reads: Reads, *operands: Tensor, **options: Any) -> tuple[Tensor, ...]:
    with trace.unrecorded():
        # These ops make autograd save every operand, and link every result to all of them.
        total = torch.stack([x.sum().double() for x in operands]).sum()
        link = torch.stack([(x * total).sum().double() for x in operands]).sum()
        results = tuple(
            link.expand(x.shape).to(x.dtype).clone() for x in (operands[2], *operands[5:])
        )
    reads.evaluator.log(_NODE, recurrence, operands, options)
    trace.note(_NODE, dict(zip(_OPERANDS, operands, strict=True)) | options, results)
    return results


def recurrence(
    *operands: Tensor, eps: float, bounded: bool, normalized: bool, detached: bool
) -> list[Tensor]:
    """The mLSTM in plain ops, for use under a transform and to guess a host read."""
    *sequences, c, n, m = (x.double() for x in operands)
    held = Tensor.detach if detached else torch.positive
    outputs, n, m = [], held(n), held(m)
    for q, k, v, log_input, log_forget in zip(*(x.unbind(2) for x in sequences), strict=True):
        kept = log_forget + m
        m = torch.zeros_like(m) if bounded else held(torch.maximum(kept, log_input))
        decay, k = (kept - m).exp()[..., None], k * (log_input - m).exp()[..., None]
        c, n = decay[..., None] * c + k[..., None] * v[..., None, :], held(decay * n + k)
        q = q / q.shape[-1] ** 0.5
        divisor = torch.maximum((q * n).sum(-1).abs(), (-m).exp())[..., None] + eps
        outputs.append((q[..., None] * c).sum(-2) / (held(divisor) if normalized else 1))
    if detached:  # The last c is taken to decay by a constant.
        total = sequences[4].nan_to_num(neginf=0).sum(2)
        c = c * (total.detach() - total).exp()[..., None, None]
    made = zip((torch.stack(outputs, 2), c, n, m), (operands[2], *operands[5:]), strict=True)
    return [x.to(like.dtype) for x, like in made]
