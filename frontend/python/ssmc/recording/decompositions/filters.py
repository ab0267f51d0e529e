"""The recursion of torchaudio's `lfilter`, which it has only as a kernel of its extension."""

import torch
from torch import Tensor
from torch.nn.functional import pad

#: The op is known by its name, since torchaudio may not be installed.
LFILTER = "torchaudio::_lfilter_core_loop"


def all_pole(x: Tensor, flipped: Tensor, padded: Tensor) -> Tensor:
    """Writes y[t] = x[t] - sum_k a[k] y[t - k] to `padded`, after the earlier outputs there.

    `x` is [B, C, T], and `flipped` is [C, N + 1], from a[N] down to a[0] = 1. The last N outputs
    are a state with a constant transition, whose squares double the steps that each round spans.
    """
    order, length = flipped.shape[1] - 1, x.shape[2]
    if not order:
        return padded.copy_(x)
    shift = torch.eye(order, dtype=torch.float64, device=x.device)[1:]
    power = torch.cat([shift.expand(len(flipped), -1, -1), -flipped[:, None, :-1].double()], 1)

    def advanced(states: Tensor) -> Tensor:
        return (power[:, None] * states[..., None, :]).sum(-1)

    first = advanced(padded[..., None, :order].double())
    states = pad(x.double()[..., None], (order - 1, 0)) + pad(first, (0, 0, 0, length - 1))
    span = 1
    while span < length:
        states = states + pad(advanced(states[..., :-span, :]), (0, 0, span, 0))
        power, span = power @ power, 2 * span
    padded[..., order:].copy_(states[..., -1])
    return padded
