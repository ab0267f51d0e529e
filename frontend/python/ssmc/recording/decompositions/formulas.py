"""The long convolutions and the mLSTM of ssmc.nn.functional, as they are recorded."""

import functools
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from ssmc.recording.decompositions.causal import finite_part, nan_after_failure
from ssmc.recording.decompositions.mlstm import MLSTM
from ssmc.recording.decompositions.nodes import add_node
from ssmc.recording.decompositions.scans import state_dtype
from ssmc.support.modes import autocast_dtype

State = tuple[Tensor, Tensor, Tensor]


def _by_transforms(u: Tensor, k: Tensor, offset: int = 0) -> Tensor:
    length, size = u.shape[-1], u.shape[-1] + k.shape[-1]
    first, second = (torch.fft.rfft(x.to(u.dtype), size) for x in (u, k))
    y: Tensor = torch.fft.irfft(first * second, size)
    return y[..., offset : offset + length]


def long_conv(u: Tensor, k: Tensor, offset: int = 0) -> Tensor:
    """y[..., t] = sum over s of u[..., s] k[..., t + offset - s], as long as `u` and of its dtype.

    The other axes broadcast. With an `offset` of zero it is causal. A sample that is not finite
    makes a NaN of just the outputs whose sums it is in. The taps must be finite.
    """
    length, taps = u.shape[-1], k.shape[-1]
    if not 0 <= offset < taps:
        raise ValueError(f"offset must name one of the {taps} taps, but is {offset}")
    clean, finite = finite_part(u.to(state_dtype(u.dtype)))
    y = _by_transforms(clean, k, offset)
    if offset == 0 and taps >= length:
        return (y + nan_after_failure(finite, -1)).to(u.dtype)
    faults = pad(~finite, (taps - offset, offset)).cumsum(-1)
    return (y + torch.where(faults[..., taps:] == faults[..., :length], 0, torch.nan)).to(u.dtype)


def diagonal_ssm(u: Tensor, weights: Tensor, rates: Tensor, skip: Tensor | None = None) -> Tensor:
    """y[t] = Re sum_n weights[n] s[t, n] + skip u[t], where s[t] = exp(rates) s[t - 1] + u[t].

    `u` is [..., H, L], `weights` and `rates` are [H, N] and may be complex, and `skip` is [H]. From
    a sample that is not finite on, y is NaN.
    """
    rates = rates.to(torch.promote_types(rates.dtype, torch.complex64))
    # The compiler knows an SSM by its sum over modes.
    if weights.shape[-1] == rates.shape[-1] == 1:
        weights, rates = torch.cat([weights / 2] * 2, -1), torch.cat([rates] * 2, -1)
    powers = torch.exp(rates.unsqueeze(-1) * torch.arange(u.shape[-1], device=u.device))
    clean, finite = finite_part(u.to(state_dtype(u.dtype)))
    y = _by_transforms(clean, (weights.unsqueeze(-1) * powers).sum(-2).real)
    y = y if skip is None else y + skip.unsqueeze(-1) * clean
    return (y + nan_after_failure(finite, -1)).to(u.dtype)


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
    if q.dim() != 4 or v.dim() != 4 or not q.shape[3] or not v.shape[3]:
        raise ValueError(f"q and v need four axes and some features, not {q.shape} and {v.shape}")
    dtype, bounded = product_dtype(q, k, v), input_gate == "sigmoid"
    return mlstm_with((q, k, v, i, f), state or (None, None, None), dtype, eps, bounded, normalize)


def product_dtype(*operands: Tensor) -> torch.dtype:
    """Returns the dtype of a matrix product of these, taking autocast into account."""
    dtype = functools.reduce(torch.promote_types, (x.dtype for x in operands))
    return dtype if dtype == torch.float64 else autocast_dtype(operands[0].device.type) or dtype


def require_shape(name: str, x: Tensor, *sizes: int | None) -> torch.Size:
    """Returns the shape of the argument `name`, having checked it. A size of None may be any."""
    pairs = zip(sizes, x.shape, strict=False)
    if x.dim() != len(sizes) or any(size not in (None, actual) for size, actual in pairs):
        wanted = ", ".join("*" if size is None else str(size) for size in sizes)
        raise ValueError(f"{name} must be [{wanted}], not {list(x.shape)}")
    return x.shape


def mlstm_with(
    operands: Sequence[Tensor],
    state: Sequence[Tensor | None],
    dtype: torch.dtype,
    eps: float,
    bounded: bool = False,
    normalized: bool = True,
    detached: bool = False,
) -> tuple[Tensor, State]:
    """`dtype` is that of q, k, v and h. docs/graph-format.md describes the other options."""
    q, k, v, i, f = operands
    (batch, heads, length, dk), dv = q.shape, v.shape[-1]
    wide = state_dtype(dtype)

    def checked(name: str, x: Tensor | None, dtype: torch.dtype, *sizes: int) -> Tensor:
        shape = (batch, heads, *sizes)
        if x is not None:
            require_shape(name, x, *shape)
        return q.new_zeros(shape, dtype=dtype) if x is None else x.to(dtype)

    i = checked("i", i, torch.float64, length)
    sequences = (
        q.to(dtype),
        checked("k", k, dtype, length, dk),
        checked("v", v, dtype, length, dv),
        logsigmoid(i) if bounded else i,
        logsigmoid(checked("f", f, torch.float64, length)),
    )
    c, n, m = state
    first = checked("C", c, wide, dk, dv), checked("n", n, wide, dk)
    m = checked("m", m, torch.float64, 1).squeeze(-1)
    if q.numel():
        options = {"eps": eps, "bounded": bounded, "normalized": normalized, "detached": detached}
        names = ("q", "k", "v", "log_input", "log_forget", "c", "n", "m")
        tensors = dict(zip(names, (*sequences, *first, m), strict=True))
        h, c, n, m = add_node(MLSTM, **tensors, **options)
    else:  # The sequence is empty, but each operand must still get a gradient.
        zero = torch.stack([x.sum().to(wide) for x in sequences]).sum()
        h, c, n, m = (x + zero.to(x.dtype) for x in (sequences[2], *first, m))
    return h, (c, n, m.to(wide).unsqueeze(-1))
