"""A NaN or an infinity reaches no result that eager keeps finite."""

import math

import pytest
import torch
import torch.nn.functional as F
from comparing import leaf
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

import ssmc
from ssmc.nn.functional import diagonal_ssm, long_conv


def assert_same_where_finite(actual, expected):
    finite = expected.isfinite()
    assert finite.any()
    assert torch.equal(actual.isfinite(), finite)
    torch.testing.assert_close(actual[finite], expected[finite], rtol=1e-3, atol=1e-4)


def recurrence(u, weights, rates, skip):
    state, outputs = 0, []
    for x in u.unbind(-1):
        state = rates.exp() * state + x[..., None]
        outputs.append((weights * state).sum(-1).real + skip * x)
    return torch.stack(outputs, -1)


def with_gaps(device="cpu"):
    u, weights = torch.randn(3, 3, 100), torch.randn(3, 4, dtype=torch.cfloat) / 4
    u[0, 1, 90], u[1, 2, 40] = math.nan, math.inf
    rates = torch.complex(-torch.rand(3, 4) - 0.1, torch.randn(3, 4))
    return [x.to(device) for x in (u, weights, rates, torch.randn(3))]


@pytest.mark.parametrize("algorithm", ["fft", "chunked"])
def test_a_gap_in_a_diagonal_ssm(backend, algorithm, monkeypatch):
    monkeypatch.setenv("SSMC_CONVOLUTION", algorithm)
    inputs = with_gaps(backend.device)
    fast = backend.compile(lambda *x: diagonal_ssm(*x))
    assert_same_where_finite(fast(*inputs), recurrence(*inputs))


def test_a_gap_in_a_stream():
    u, *system = with_gaps()
    stream, state, blocks = ssmc.stream(diagonal_ssm, (u, *system)), None, []
    for block in u.split(25, -1):
        y, state = stream(block, *system, state=state)
        blocks.append(y)
    assert_same_where_finite(torch.cat(blocks, -1), recurrence(u, *system))


@pytest.mark.parametrize(("taps", "offset"), [(7, 0), (7, 4), (100, 0), (120, 30)])
def test_a_gap_in_a_long_convolution(taps, offset, interpreter):
    u, k = with_gaps()[0], torch.randn(3, taps)
    windows = F.pad(u, (taps - 1 - offset, offset)).unfold(-1, taps, 1)
    fast = ssmc.compile(lambda *x: long_conv(*x, offset))
    assert_same_where_finite(fast(u, k), (windows * k.flip(-1)[:, None]).sum(-1))


def attend(q, k, v, **options):
    return scaled_dot_product_attention(q, k, v, is_causal=True, **options)


def test_causal_attention_ignores_later_steps(backend):
    q, k, v = torch.randn(3, 5, 2, 10, 4, device=backend.device)
    expected = attend(q, k, v)
    k[0, :, 7], k[1, :, 7], k[2, :, 7] = math.nan, math.inf, 3e38
    v[3, :, 7], v[4, :, 7] = math.nan, math.inf
    actual = backend.compile(attend)(q, k, v)
    torch.testing.assert_close(actual[:, :, :7], expected[:, :, :7])
    assert actual[[0, 3], :, 7:].isnan().all()
    assert actual[4, :, 7:].isposinf().all()


@pytest.mark.parametrize(
    ("keys", "heads", "options"), [(6, 4, {}), (3, 4, {"scale": -2}), (9, 2, {"enable_gqa": True})]
)
def test_causal_attention_and_its_gradients(keys, heads, options, interpreter):
    inputs = leaf(2, 4, 6, 5), leaf(2, heads, keys, 5), leaf(2, heads, keys, 3)
    results = [call(*inputs, **options) for call in (ssmc.compile(attend), attend)]
    torch.testing.assert_close(*((y, torch.autograd.grad(y.sin().sum(), inputs)) for y in results))


def test_attention_inside_pytorchs_own_module(interpreter):
    layer, (q, k, v) = nn.MultiheadAttention(8, 2), torch.randn(3, 10, 2, 8)
    mask = nn.Transformer.generate_square_subsequent_mask(10)
    k[7:] = math.nan
    options = {"attn_mask": mask, "is_causal": True, "need_weights": False}
    actual, expected = (call(q, k, v, **options)[0] for call in (ssmc.compile(layer), layer))
    torch.testing.assert_close(actual[:7], expected[:7])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.amax(1),
        lambda x: x.amin(1),
        lambda x: x.max(),
        lambda x: x[2:].min(),
        lambda x: x.norm(math.inf, dim=1),
        lambda x: x**0,
        lambda x: x.logit(1e-3),
        F.hardsigmoid,
        lambda x: F.smooth_l1_loss(x, torch.zeros_like(x)),
        lambda x: F.huber_loss(x, torch.zeros_like(x)),
    ],
)
def test_gradients_at_a_nan(function, interpreter):
    x = torch.tensor([[0.5, math.nan, 2], [math.nan, math.nan, 0], [-1, 0.25, -1]]).requires_grad_()
    results = [call(x) for call in (ssmc.compile(function), function)]
    actual, expected = ((y, torch.autograd.grad(y.sum(), x)) for y in results)
    torch.testing.assert_close(actual, expected, equal_nan=True)
