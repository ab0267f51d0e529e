"""The functions of ssmc.nn.functional, as they are recorded."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ssmc.recording.mlstm import mlstm_node

State = tuple[Tensor, Tensor, Tensor]


def _summing(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def long_conv(u: Tensor, k: Tensor, offset: int = 0) -> Tensor:
    """y[..., t] = sum over s of u[..., s] k[..., t + offset - s], as long as `u` and of its dtype.

    The other axes broadcast. With an `offset` of zero it is causal.
    """
    length, taps = u.shape[-1], k.shape[-1]
    if not 0 <= offset < taps:
        raise ValueError(f"offset must name one of the {taps} taps, but is {offset}")
    first, second = (torch.fft.rfft(x.to(_summing(u)), length + taps) for x in (u, k))
    y: Tensor = torch.fft.irfft(first * second, length + taps)
    return y[..., offset : offset + length].to(u.dtype)


def diagonal_ssm(u: Tensor, weights: Tensor, rates: Tensor, skip: Tensor | None = None) -> Tensor:
    """y[t] = Re sum_n weights[n] s[t, n] + skip u[t], where s[t] = exp(rates) s[t - 1] + u[t].

    `u` is [..., H, L], `weights` and `rates` are [H, N] and may be complex, and `skip` is [H].
    """
    rates = rates.to(torch.promote_types(rates.dtype, torch.complex64))
    powers = torch.exp(rates.unsqueeze(-1) * torch.arange(u.shape[-1], device=u.device))
    wide = u.to(_summing(u))
    y = long_conv(wide, (weights.unsqueeze(-1) * powers).sum(-2).real)
    return (y if skip is None else y + skip.unsqueeze(-1) * wide).to(u.dtype)


def mlstm(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    i: Tensor,
    f: Tensor,
    state: tuple[Tensor | None, Tensor | None, Tensor | None] | None = None,
    *,
    input_gate: Literal["exp", "sigmoid"] = "exp",
    normalize: bool = True,
    eps: float = 1e-6,
) -> tuple[Tensor, State]:
    """The mLSTM of Beck et al., "xLSTM: Extended Long Short-Term Memory" (2024).

    `q` and `k` are [B, H, S, dk] and `v` is [B, H, S, dv]. `i` and `f`, [B, H, S], are the gates
    before their activations. A state is C [B, H, dk, dv], n [B, H, dk] and m [B, H, 1]; what is
    missing is zero. Returns h, which is like `v`, and the last state, in at least float32.
    """
    if input_gate not in ("exp", "sigmoid"):
        raise ValueError(f"input_gate must be 'exp' or 'sigmoid', not {input_gate!r}")
    if q.dim() != 4 or v.dim() != 4 or not q.numel() or not v.numel():
        raise ValueError(f"q and v need four axes and some elements, not {q.shape} and {v.shape}")
    (batch, heads, length, dk), dv = q.shape, v.shape[-1]
    dtype = torch.promote_types(torch.promote_types(q.dtype, k.dtype), v.dtype)
    if torch.is_autocast_enabled(q.device.type) and dtype != torch.float64:
        dtype = torch.get_autocast_dtype(q.device.type)
    wide = torch.promote_types(dtype, torch.float32)

    def checked(name: str, x: Tensor | None, dtype: torch.dtype, *sizes: int) -> Tensor:
        shape = (batch, heads, *sizes)
        if x is not None and x.shape != shape:
            raise ValueError(f"{name} must be {list(shape)}, not {list(x.shape)}")
        return q.new_zeros(shape, dtype=dtype) if x is None else x.to(dtype)

    c, n, m = state or (None, None, None)
    bounded, i = input_gate == "sigmoid", checked("i", i, torch.float64, length)
    h, c, n, m = mlstm_node(
        q.to(dtype),
        checked("k", k, dtype, length, dk),
        checked("v", v, dtype, length, dv),
        logsigmoid(i) if bounded else i,
        logsigmoid(checked("f", f, torch.float64, length)),
        checked("C", c, wide, dk, dv),
        checked("n", n, wide, dk),
        checked("m", m, torch.float64, 1).squeeze(-1),
        eps=eps,
        bounded=bounded,
        normalized=normalize,
    )
    return h, (c, n, m.to(wide).unsqueeze(-1))
