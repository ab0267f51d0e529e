"""The functions of mamba_ssm and flash-linear-attention in ssmc.nn.functional, against loops."""

from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from comparing import gradients, leaf
from torch.utils import _pytree as pytree

import ssmc
from ssmc.nn import functional as ours

pytestmark = pytest.mark.usefixtures("interpreter", "float64")

T, H, K, V = 7, 4, 3, 2


def assert_agree(pairs, **inputs):
    """`pairs(**inputs)` gives (call, loop) pairs of functions. All calls are compiled together."""
    tracked = [x for x in inputs.values() if x.requires_grad]
    actual = ssmc.compile(lambda **given: [call() for call, _ in pairs(**given)])(**inputs)
    expected = [loop() for _, loop in pairs(**inputs)]
    torch.testing.assert_close(actual, expected)

    def slopes(results):
        parts = (y for y in pytree.tree_leaves(results) if y is not None)
        return gradients(torch.cat([y.flatten() for y in parts]), tracked)

    torch.testing.assert_close(slopes(actual), slopes(expected))


def attention(q, k, v, g=0.0, beta=None, state=None, scale=K**-0.5, reverse=False):
    """`g` broadcasts to [B, T, H, K]."""
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (q, k))
    decay, outputs = (g + torch.zeros_like(k)).exp(), {}
    state = torch.zeros(len(v), H, K, v.shape[3]) if state is None else state
    for t in range(v.shape[1])[:: -1 if reverse else 1]:
        state, value = decay[:, t, :, :, None] * state, v[:, t]
        if beta is not None:
            value = beta[:, t, :, None] * (value - torch.einsum("bhk,bhkv->bhv", k[:, t], state))
        state = state + k[:, t, :, :, None] * value[:, :, None]
        outputs[t] = scale * torch.einsum("bhk,bhkv->bhv", q[:, t], state)
    return torch.stack([outputs[t] for t in sorted(outputs)], 1), state


def normalized(q, k, v, state=None, z=0, reverse=False):
    y, last = attention(q, k, v, state=state, reverse=reverse)
    sums = z + (k.flip(1).cumsum(1).flip(1) if reverse else k.cumsum(1))
    divisor = (K**-0.5 * q * sums).sum(3, keepdim=True) + 1e-10
    return y / divisor, (last, sums[:, :1] if reverse else sums[:, -1:])


def unit(x):
    return x / (x.square().sum(3, keepdim=True) + 1e-6).sqrt()


def sequences(batch):
    q, k, g = (torch.rand(batch, T, H, K, requires_grad=True) for _ in range(3))
    return {"q": q, "k": k, "v": leaf(batch, T, H, V), "g": g, "beta": leaf(batch, T, H)}


@pytest.mark.slow(form=["fused_recurrent"])
@pytest.mark.parametrize("form", ["chunk", "fused_recurrent"])
def test_flash_linear_attention(form):
    def pairs(q, k, v, g, beta, state):
        def call(name, *args, **options):
            options = {"initial_state": state, "output_final_state": True} | options
            return lambda: getattr(ours, f"{form}_{name}")(q, k, v, *args, **options)

        def loop(*args, **options):
            return lambda: attention(q, k, v, *args, state=state, **options)

        retention = (1 - 2 ** (-5.0 - torch.arange(H))).log()[:, None]
        z = state[:, None, ..., 0].exp()
        return [
            (call("gla", -g, scale=0.3), loop(-g, scale=0.3)),
            (call("simple_gla", -g[..., 0]), loop(-g[..., :1])),
            (call("linear_attn", normalize=False), loop()),
            (
                call("linear_attn", normalize=True, initial_state=(state, z)),
                lambda: normalized(q, k, v, state, z),
            ),
            (call("retention"), loop(retention)),
            (call("delta_rule", beta), loop(0, beta)),
            (call("gated_delta_rule", -g[..., 0], beta=beta), loop(-g[..., :1], beta)),
            (call("kda", -g, beta), loop(-g, beta)),
        ]

    assert_agree(pairs, **sequences(2), state=leaf(2, H, K, V))


def test_the_options_of_the_delta_rules():
    def pairs(q, k, v, g, beta, state, A_log, bias):
        q, k = q[:, :, :2], k[:, :, :2]
        flags = ("use_qk_l2norm_in_kernel", "use_gate_in_kernel", "use_beta_sigmoid_in_kernel")
        options = dict.fromkeys(flags, True) | {"A_log": A_log, "chunk_size": 32}
        rate, shifted = A_log.exp()[:, None], g + bias

        def loop(g, beta, state=None):
            return attention(unit(q), unit(k), v, g, beta, state)

        def transposed():
            y, last = loop(-rate * F.softplus(shifted), 2 * beta.sigmoid(), state.mT)
            return y, last.mT

        return [
            (
                lambda: ours.chunk_kda(
                    *(q, k, v, g, beta, None, state, True),
                    **options | {"dt_bias": bias.flatten(), "allow_neg_eigval": True},
                    state_v_first=True,
                ),
                transposed,
            ),
            (
                lambda: ours.chunk_kda(q, k, v, g, beta, lower_bound=-5, safe_gate=True, **options),
                lambda: (loop(-5 * (rate * g).sigmoid(), beta.sigmoid())[0], None),
            ),
            (
                lambda: ours.chunk_gated_delta_rule(
                    q, k, v, g[..., 0], beta, dt_bias=bias[:, 0], **options
                ),
                lambda: (loop(-rate * F.softplus(shifted[..., :1]), beta.sigmoid())[0], None),
            ),
        ]

    assert_agree(pairs, **sequences(2), state=leaf(2, H, V, K), A_log=leaf(H), bias=leaf(H, K))


def test_packed_sequences():
    bounds = [0, 3, 4, T]

    def apart(loop, *packed, states=()):
        pieces = [
            loop(*(x[:, start:end] for x in packed), *(s[i : i + 1] for s in states))
            for i, (start, end) in enumerate(pairwise(bounds))
        ]
        outputs, lasts = zip(*pieces, strict=True)
        return torch.cat(outputs, 1), pytree.tree_map(lambda *x: torch.cat(x), *lasts)

    def pairs(q, k, v, g, beta, state, cu_seqlens):
        packed, z = {"cu_seqlens": cu_seqlens}, state[:, None, ..., 0].exp()
        return [
            (
                lambda: ours.chunk_kda(q, k, v, -g, beta, **packed)[0],
                lambda: apart(attention, q, k, v, -g, beta)[0],
            ),
            (
                lambda: ours.chunk_kda(q, k, v, -g, beta, None, state, True, **packed),
                lambda: apart(attention, q, k, v, -g, beta, states=[state]),
            ),
            (
                lambda: ours.fused_recurrent_gla(q, k, v, -g, reverse=True, **packed)[0],
                lambda: apart(lambda *x: attention(*x, reverse=True), q, k, v, -g)[0],
            ),
            (
                lambda: ours.fused_recurrent_linear_attn(
                    q, k, v, None, (state, z), True, reverse=True, normalize=True, **packed
                ),
                lambda: apart(lambda *x: normalized(*x, True), q, k, v, states=[state, z]),
            ),
        ]

    assert_agree(pairs, **sequences(1), state=leaf(3, H, K, V), cu_seqlens=torch.tensor(bounds))


def selective(u, delta, A, B, C):
    """`B` and `C` broadcast to [batch, channels, N, length]."""
    h, outputs = 0, []
    B, C = (x.expand(len(u), *A.shape, T) for x in (B, C))
    for t in range(T):
        step = delta[..., t, None]
        h = (step * A).exp() * h + step * B[..., t] * u[..., t, None]
        outputs.append((h * C[..., t]).sum(2).real * (2 if A.is_complex() else 1))
    return torch.stack(outputs, 2), h


def test_selective_scan_fn():
    def pairs(u, delta, A, B, C, D):
        def full():
            step = F.softplus(delta + D[:, None])
            y, h = selective(u, step, A, B.repeat_interleave(2, 1), C[:, None])
            return (y + D[:, None] * u) * F.silu(delta), h

        poles, twice = torch.complex(A, A.cos()), torch.stack([C, C.sin()], 3)
        return [
            (lambda: ours.selective_scan_fn(u, delta, A, B, C, D, delta, D, True, True), full),
            (
                lambda: ours.selective_scan_fn(u, delta, A, A.sin(), C),
                lambda: selective(u, delta, A, A.sin()[..., None], C[:, None])[0],
            ),
            (
                lambda: ours.selective_scan_fn(u, delta, poles, twice.flatten(2), poles),
                lambda: selective(
                    u, delta, poles, torch.view_as_complex(twice)[:, None], poles[..., None]
                )[0],
            ),
        ]

    u, delta, B, C = leaf(2, 4, T), leaf(2, 4, T), leaf(2, 2, K, T), leaf(2, K, T)
    assert_agree(
        pairs, u=u, delta=delta, A=(-torch.rand(4, K)).requires_grad_(), B=B, C=C, D=leaf(4)
    )


def test_mamba_chunk_scan_combined_and_causal_conv1d_fn():
    def pairs(q, k, v, g, beta, state, A, D, seq_idx):
        B, C, x = k[:, :, :2], q[:, :, :2], g.flatten(2).mT
        weight, before = state[0].flatten(0, 1).repeat(1, 2), x[..., :3].cos()

        def full():
            dt = F.softplus(beta + A).clamp(0.2, 1.5)[..., None]
            y, last = attention(C, B, dt * v, dt * A[:, None], state=state, scale=1)
            return (y + D * v) * F.silu(v.cos()), last.mT

        def packed():
            dt = beta.clamp(min=0)[..., None]
            starts = F.pad(seq_idx.diff(), (1, 0))[..., None, None] != 0
            decay = (dt * A[:, None]).masked_fill(starts, -torch.inf)
            return attention(C, B, dt * v, decay, scale=1)[0] + D[:, :1] * v

        def convolved(x, bias=None):
            return F.conv1d(x, weight[:, None], bias, groups=len(weight))

        def convolved_apart():
            own = (seq_idx[:, None] == i for i in range(3))
            return sum(mask * convolved(F.pad(mask * x, (3, 0))) for mask in own)

        options = {"dt_softplus": True, "dt_limit": (0.2, 1.5), "return_final_states": True}
        scan, bias = ours.mamba_chunk_scan_combined, weight[:, 0]
        return [
            (lambda: scan(v, beta, A, B, C, 4, D, v.cos(), A, state.mT, **options), full),
            (lambda: scan(v, beta, A, B, C, 4, D[:, 0], seq_idx=seq_idx), packed),
            (
                lambda: ours.causal_conv1d_fn(x, weight, bias, None, before, True, None, "silu"),
                lambda: (F.silu(convolved(torch.cat([before, x], 2), bias)), x[..., -3:]),
            ),
            (lambda: ours.causal_conv1d_fn(x, weight, seq_idx=seq_idx), convolved_apart),
        ]

    seq_idx = torch.tensor([[0, 0, 0, 1, 2, 2, 2], [0, 0, 0, 0, 0, 1, 1]])
    weights = {"A": (-torch.rand(H)).requires_grad_(), "D": leaf(H, V)}
    assert_agree(pairs, **sequences(2), state=leaf(2, H, K, V), **weights, seq_idx=seq_idx)


def test_called_alone():
    q, k, v, g, beta = sequences(2).values()
    actual = ours.chunk_kda(q, k, v, -g, beta, output_final_state=True)
    torch.testing.assert_close(actual, attention(q, k, v, -g, beta))


def test_what_is_not_supported_is_named():
    q, k, v, g, beta = sequences(2).values()
    with pytest.raises(ssmc.Error, match="argument gv"):
        ours.fused_recurrent_gla(q, k, v, gv=v)
    with pytest.raises(ssmc.Error, match="argument head_first"):
        ours.chunk_delta_rule(q, k, v, beta, head_first=True)
    with pytest.raises(ssmc.Error, match="return_varlen_states"):
        ours.mamba_chunk_scan_combined(v, beta, beta[0, 0], k, q, 4, return_varlen_states=True)
    with pytest.raises(ValueError, match=r"decay for each head must be \[2, 7, 4\]"):
        ours.chunk_gated_delta_rule(q, k, v, g, beta)
    with pytest.raises(TypeError, match="no argument g; its gates are: gk"):
        ours.fused_recurrent_gla(q, k, v, g=g)
    with pytest.raises(ValueError, match=r"D must be \[4\]"):
        ours.mamba_chunk_scan_combined(v, beta, beta[0, 0], k, q, 4, D=v[0, 0].flatten())
    for bounds in ([1, 2, T], [0, 4, 2], [0, 2, T + 1]):
        for wanted in (False, True):
            options = {"cu_seqlens": torch.tensor(bounds), "output_final_state": wanted}
            with pytest.raises(ssmc.Error, match="cu_seqlens must start at 0"):
                ours.chunk_gla(q[:1], k[:1], v[:1], g[:1], **options)
    with pytest.raises(ValueError, match=r"with cu_seqlens, k must be \[1, "):
        ours.chunk_gla(q, k, v, g, cu_seqlens=torch.tensor([0, T]))
