"""The main functions of the packages mamba_ssm and causal_conv1d, as they are recorded."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad, silu, softplus

from ssmc.recording.decompositions.formulas import product_dtype, require_shape
from ssmc.recording.decompositions.scans import linear_scan, matrix_scan, repeated, state_dtype
from ssmc.support.errors import refusal


def _require_optional(**given: tuple[Tensor | None, Sequence[int]]) -> None:
    for name, (x, shape) in given.items():
        if x is not None:
            require_shape(name, x, *shape)


def selective_scan_fn(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Mamba: h[t] = exp(delta[t] A) h[t - 1] + delta[t] B[t] u[t], and y[t] = C[t] . h[t] + D u[t].

    `u`, `delta` and `z` are [batch, channels, length], and `A` is [channels, N]. `B` and `C` are
    [batch, N, length], [batch, groups, N, length] or [channels, N]. With a complex `A`, their
    steps are pairs of real numbers. Returns y silu(z), and if asked the last h.
    """
    batch, channels, length = require_shape("u", u, None, None, None)
    require_shape("delta", delta, *u.shape)
    _, size = require_shape("A", A, channels, None)
    _require_optional(D=(D, [channels]), z=(z, u.shape), delta_bias=(delta_bias, [channels]))
    wide = state_dtype(u.dtype)
    x, step = u.to(wide), delta.to(wide)
    step = step if delta_bias is None else step + delta_bias[:, None]
    step = softplus(step) if delta_softplus else step

    def by_group(name: str, given: Tensor) -> Tensor:
        """Returns [batch, groups, length, N], or what broadcasts to that."""
        if given.dim() == 2:
            require_shape(name, given, channels, size)
            return given[None, :, None]
        given = given.unsqueeze(1) if given.dim() == 3 else given
        require_shape(name, given, batch, None, size, length * (1 + A.is_complex()))
        if not given.shape[1] or channels % given.shape[1]:
            raise ValueError(f"{channels} channels cannot share {name}'s {given.shape[1]} groups")
        if A.is_complex():
            given = torch.complex(*given.to(wide).unflatten(3, (length, 2)).unbind(4))
        return given.mT

    k, q = by_group("B", B), by_group("C", C)
    if A.is_complex() or 2 in (B.dim(), C.dim()):
        k, q = (repeated(each, 1, channels) for each in (k, q))
        states = linear_scan((step[..., None] * A[:, None]).exp(), (step * x)[..., None] * k, 2)
        y = (states * q).sum(3).real * (1 + A.is_complex())
        last = states[:, :, -1] if length else states.sum(2)
    else:
        groups = math.lcm(k.shape[1], q.shape[1])
        k, q = (repeated(each, 1, groups) for each in (k, q))
        v, step = (each.unflatten(1, (groups, -1)).mT for each in (step * x, step))
        y, last = matrix_scan(wide, q, k, v, step, None, rates=A.unflatten(0, (groups, -1)).mT)
        y, last = (each.mT.flatten(1, 2) for each in (y, last))
    y = y if D is None else y + D[:, None] * x
    y = (y if z is None else y * silu(z.to(wide))).to(u.dtype)
    return (y, last) if return_last_state else y


def mamba_chunk_scan_combined(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    return_varlen_states: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Mamba-2, whose decay exp(dt A) is one number for each head and step.

    `x` and `z` are [batch, length, heads, P], `dt` is [batch, length, heads], `B` and `C` are
    [batch, length, groups, N], `D` is [heads] or [heads, P], and a state is [batch, heads, P, N].
    The state is forgotten where `seq_idx`, [batch, length], changes, or starts above zero. The
    compiler chooses its own `chunk_size`, and `cu_seqlens` serves only `return_varlen_states`,
    which is not supported.
    """
    if return_varlen_states:
        raise refusal(
            "mamba_chunk_scan_combined does not support return_varlen_states",
            "call it for each sequence, with return_final_states",
        )
    *_, heads, width = require_shape("x", x, None, None, None, None)
    skip = [heads, width] if D is not None and D.dim() == 2 else [heads]
    _require_optional(D=(D, skip), z=(z, x.shape), dt_bias=(dt_bias, [heads]))
    wide = state_dtype(x.dtype)
    dt = dt.to(wide) if dt_bias is None else dt.to(wide) + dt_bias
    dt = (softplus(dt) if dt_softplus else dt).clamp(*dt_limit)
    y, last = state_space_dual(product_dtype(x, B, C), x, dt, A, B, C, initial_states, seq_idx)
    y = y.to(wide) if D is None else y + D.reshape(heads, -1) * x.to(wide)
    y = (y if z is None else y * silu(z.to(wide))).to(x.dtype).contiguous()
    return (y, last) if return_final_states else y


def state_space_dual(
    dtype: torch.dtype,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    initial: Tensor | None,
    seq_idx: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The scan within `mamba_chunk_scan_combined`, with products in `dtype`."""
    batch, length, heads, width = require_shape("x", x, None, None, None, None)
    require_shape("dt", dt, batch, length, heads)
    require_shape("A", A, heads)
    *_, size = require_shape("B", B, batch, length, None, None)
    require_shape("C", C, *B.shape)
    if initial is not None:
        require_shape("initial_states", initial, batch, heads, width, size)
        initial = initial.mT
    decay = (dt * A).exp()[..., None]
    if seq_idx is not None:
        require_shape("seq_idx", seq_idx, batch, length)
        goes_on = seq_idx == pad(seq_idx, (1, 0))[:, :-1]
        decay = torch.where(goes_on[..., None, None], decay, 0)
    sequences = (repeated(C, 2, heads), repeated(B, 2, heads), x * dt[..., None], decay)
    q, k, v, decay = (each.transpose(1, 2) for each in sequences)
    y, last = matrix_scan(dtype, q, k, v, decay, initial)
    return y.transpose(1, 2), last.mT.contiguous()


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """A short causal convolution of each channel of `x`, which is [batch, channels, length].

    `weight` is [channels, taps], and its last tap meets the present step. A state holds the
    previous taps - 1 inputs. No tap reaches a step whose `seq_idx`, [batch, length], differs.
    """
    if activation not in (None, "silu", "swish"):
        raise ValueError(f"activation must be None, 'silu' or 'swish', not {activation!r}")
    batch, channels, length = require_shape("x", x, None, None, None)
    _, taps = require_shape("weight", weight, channels, None)
    _require_optional(bias=(bias, [channels]))
    if seq_idx is not None:
        require_shape("seq_idx", seq_idx, batch, length)
        if initial_states is not None or return_final_states:
            raise ValueError("with seq_idx, there are no initial or final states")
    if initial_states is None:
        padded = pad(x, (taps - 1, 0))
    else:
        require_shape("initial_states", initial_states, batch, channels, taps - 1)
        padded = torch.cat([initial_states.to(x.dtype), x], 2)

    def term(tap: int) -> Tensor:
        window = padded[..., tap : tap + length].to(state_dtype(x.dtype))
        if seq_idx is not None:
            is_own = seq_idx == pad(seq_idx, (taps - 1, 0))[:, tap : tap + length]
            window = torch.where(is_own[:, None], window, 0)
        return weight[:, tap, None] * window

    y = sum(map(term, range(1, taps)), term(0))
    y = y if bias is None else y + bias[:, None]
    y = (silu(y) if activation else y).to(x.dtype)
    if not return_final_states:
        return y
    last = padded[..., length:]
    return y, last.clone() if final_states_out is None else final_states_out.copy_(last)
