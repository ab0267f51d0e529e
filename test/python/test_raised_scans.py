"""However a recurrence is spelled, it reaches its scan, and keeps eager's values and gradients."""

import pytest
import torch
import torch.nn.functional as F
from comparing import gradients, leaf, to_second_order

import ssmc
from ssmc.nn.functional import linear_scan

pytestmark = pytest.mark.usefixtures("interpreter", "float64")

B, T, H, K, V = 2, 11, 3, 4, 5
KEEP = (torch.arange(B * T).view(B, T) % 4 != 1)[:, :, None, None, None]


def outer(k, v):
    return k[..., :, None] * v[..., None, :]


def read(q, state):
    return (q[..., None] * state).sum(-2)


# Each step takes the state [B, H, K, V], one step of q, k, v, a gate for each key and a mask, and
# rates [H, K, V]. It gives the next state and an output.


def gla(s, q, k, v, g, _keep, _rates):
    s = g[..., None] * s + outer(k, v)
    return s, torch.einsum("bhk,bhkv->bhv", q / K**0.5, s)


def retention_by_matmul(s, q, k, v, _g, _keep, _rates):
    s = 0.9 * s + k.unsqueeze(-1) @ v.unsqueeze(-2) / 2
    return s, (q.unsqueeze(-2) @ s).squeeze(-2)


def shared_keys(s, q, k, v, g, _keep, rates):
    dt = g[..., :1, None].expand(B, H, K, V)
    s = (dt * -rates[:, :1, :1].exp()).exp() * s + dt * outer(k[:, :1], v)
    return s, torch.einsum("bk,bhkv->bhv", q[:, 0], s)


def masked(s, q, k, v, g, keep, _rates):
    s = torch.where(keep, g[..., None] * s + outer(k, v), s)
    return s, read(q, s)


def mamba_with_resets(s, q, k, v, _g, keep, rates):
    dt = F.softplus(v.flip(-1))
    s = (dt[..., None, :] * -rates.exp()).exp() * s.masked_fill(~keep, 0) + outer(k, dt * v)
    return s, read(q, s)


def gated_delta(s, q, k, v, g, _keep, _rates):
    k, s = F.normalize(k, dim=-1), s * g[..., :1, None]
    s = s + outer(k, (v - read(k, s)) * g[..., 1:2])
    return s, read(q, s)


def kda_with_resets(s, q, k, v, g, keep, _rates):
    k, s = k / K, s * g[..., None] * keep
    error = v - torch.einsum("bhk,bhkv->bhv", k, s)
    s = s + torch.einsum("bhk,bhv->bhkv", g[..., :1] * k, error)
    return s, torch.einsum("bhk,bhkv->bhv", q, s)


def delta_by_matmul(s, q, k, v, g, _keep, _rates):
    k = k.unsqueeze(-1) / K
    s = s + g[..., :1, None] * k @ (v.unsqueeze(-2) - k.mT @ s)
    return s, (q.unsqueeze(-2) @ s).squeeze(-2)


def rwkv6(s, q, k, v, g, _keep, rates):
    written = outer(k, v)
    return g[..., None] * s + written, read(q, s + rates[..., :1] * written)


def rwkv7(s, q, k, v, g, _keep, _rates):
    unit = F.normalize(k.cos(), dim=-1)
    s = s * g[..., None] + outer(unit * g, read(-unit, s)) + outer(k, v)
    return s, read(q, s)


def interpolated(s, q, k, v, g, _keep, _rates):
    s = torch.lerp(s, outer(k, v), g[..., None])
    return s, read(q, s)


def read_twice(s, q, k, v, g, _keep, _rates):
    s = g[..., :1, None] * s + outer(k, v)
    return s, read(q, s) * read(g, s)


STEPS = [
    *(gla, retention_by_matmul, shared_keys, masked, mamba_with_resets, gated_delta),
    *(kda_with_resets, delta_by_matmul, rwkv6, rwkv7, interpolated, read_twice),
]


def looped(step, reverse):
    def model(state, q, k, v, g, rates, keep):
        outputs, gate = [], g.sigmoid()
        for t in range(T)[:: -1 if reverse else 1]:
            state, y = step(state, q[:, t], k[:, t], v[:, t], gate[:, t], keep[:, t], rates)
            outputs.append(y)
        return torch.cat([torch.stack(outputs).flatten(), state.flatten()])

    return model


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.__name__)
def test_a_loop_becomes_a_matrix_scan(step):
    model = looped(step, reverse=STEPS.index(step) % 2 == 1)
    inputs = leaf(B, H, K, V), *(leaf(B, T, H, size) for size in (K, K, V, K)), leaf(H, K, V)
    report = ssmc.explain(model, (*inputs, KEEP))
    assert "matrix_scan" in report
    assert "linear_scan" not in report
    assert "step by step" not in report
    actual, expected = ssmc.compile(model)(*inputs, KEEP), model(*inputs, KEEP)
    torch.testing.assert_close(actual, expected)
    found, wanted = (gradients(y, inputs, allow_unused=True) for y in (actual, expected))
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize("step", STEPS[:2])
def test_a_loop_without_gradients_becomes_one_too(step):
    model = torch.no_grad(looped(step, reverse=False))
    inputs = leaf(B, H, K, V), *(leaf(B, T, H, size) for size in (K, K, V, K)), leaf(H, K, V)
    assert "matrix_scan" in ssmc.explain(model, (*inputs, KEEP))
    actual = ssmc.compile(model)(*inputs, KEEP)
    assert not actual.requires_grad
    torch.testing.assert_close(actual, model(*inputs, KEEP))


def test_explain_names_the_line_that_keeps_a_state_expanded():
    def model(q, k, v):
        return read(q, linear_scan(k.new_tensor(0.5), outer(k, v), 0).tanh())

    report = ssmc.explain(model, (leaf(T, K), leaf(T, K), leaf(T, V)))
    line = model.__code__.co_firstlineno + 1
    assert f"stores every state, because tanh at {__file__}:{line} changes the states" in report


def log_space(x, gate, first):
    """minGRU, as its paper writes it."""
    log_x = torch.where(x >= 0, (F.relu(x) + 0.5).log(), -F.softplus(-x))
    sums = F.pad((-F.softplus(gate, threshold=1)).cumsum(1), (0, 0, 1, 0))
    terms = torch.cat([first, F.logsigmoid(gate) + log_x], 1)
    return (sums + (terms - sums).logcumsumexp(1)).exp()[:, 1:]


def test_the_closed_form_becomes_a_linear_scan():
    inputs = leaf(B, T, V), leaf(B, T, V), leaf(B, 1, V)
    report = ssmc.explain(log_space, inputs)
    assert "linear_scan" in report
    assert not any(op in report for op in ("cumsum,", "logcumsumexp runs", "log_sigmoid"))
    results = ssmc.compile(log_space)(*inputs), log_space(*inputs)
    torch.testing.assert_close(*(to_second_order(y, inputs) for y in results))


def test_logcumsumexp_keeps_what_is_not_finite_from_other_steps():
    inf, nan = torch.inf, torch.nan
    x = torch.tensor([[-inf, -inf, -900, 3], [1, 2, inf, 0], [900, -inf, nan, 1]]).requires_grad_()
    y = ssmc.compile(lambda x: x.logcumsumexp(1))(x)
    torch.testing.assert_close(y, x.logcumsumexp(1), equal_nan=True)
    (found,) = torch.autograd.grad(y[0, 2] + y[1, 1] + y[2, 1], x)
    share = torch.tensor(1.0).sigmoid()
    wanted = torch.tensor([[0, 0, 1, 0], [1 - share, share, 0, 0], [1, 0, 0, 0]])
    torch.testing.assert_close(found, wanted)
