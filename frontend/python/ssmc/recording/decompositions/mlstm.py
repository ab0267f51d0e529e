"""The mLSTM as one node of a graph. docs/graph-format.md gives its meaning."""

from typing import Any

import torch
from torch import Tensor

from ssmc.recording.decompositions.nodes import Op, add_merged

_SEQUENCES = ("q", "k", "v", "log_input", "log_forget")
_RESULTS_LIKE = ("v", "c", "n", "m")


def _recurrence(
    eps: float, bounded: bool, normalized: bool, detached: bool, **operands: Tensor
) -> list[Tensor]:
    sequences = [operands[name].double() for name in _SEQUENCES]
    c, n, m = (operands[name].double() for name in "cnm")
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
    made = zip((torch.stack(outputs, 2), c, n, m), _RESULTS_LIKE, strict=True)
    return [x.to(operands[like].dtype) for x, like in made]


def _batched(**args: Any) -> list[Tensor]:
    return list(add_merged(MLSTM, 0, args))


MLSTM = Op("ssmc.mlstm", _RESULTS_LIKE, _recurrence, _batched)
