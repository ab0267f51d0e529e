"""`torch.distributions` inside a compiled model, with the functions that it needs."""

import math

import pytest
import torch
from comparing import gradients, leaf, to_second_order
from torch import distributions

import ssmc


def covariance(x):
    return x.outer(x) + x.exp().diag()


FAMILIES = {
    "normal": lambda x: distributions.Normal(x, x.exp()),
    "categorical": lambda x: distributions.Categorical(logits=x),
    "beta": lambda x: distributions.Beta(x.exp(), (-x).exp()),
    "multivariate normal": lambda x: distributions.MultivariateNormal(x, covariance(x)),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_densities_and_divergences(interpreter, name):
    family, x = FAMILIES[name], leaf(3)
    value = family(x).sample()

    def model(x):
        p, q = family(x), family(x / 2)
        return p.log_prob(value) + p.entropy() + distributions.kl_divergence(p, q)

    actual, expected = ((y, gradients(y, x)) for y in (ssmc.compile(model)(x), model(x)))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def test_bad_arguments_raise_as_in_eager(interpreter, monkeypatch):
    # A call of torch.compile, in any test, switches this off for the whole process.
    monkeypatch.setattr(distributions.Distribution, "_validate_args", True)
    fast = ssmc.compile(lambda scale, x: distributions.HalfNormal(scale).log_prob(x))
    good = torch.ones(2)
    fast(good.clone(), good)
    with pytest.raises(ValueError, match="parameter scale"):
        fast(-good, good)
    with pytest.raises(ValueError, match="within the support"):
        fast(good, -good)


def test_counts_have_the_shape_that_new_is_given(interpreter):
    counts = ssmc.compile(lambda x: distributions.Multinomial(7, logits=x).sample())(torch.ones(3))
    assert counts.shape == (3,)
    assert counts.sum() == 7


def test_gamma_draws_and_their_gradients():
    alpha = torch.tensor([[0.05], [0.7], [3], [400]]).repeat(1, 2000).requires_grad_()
    x = ssmc.compile(lambda alpha: distributions.Gamma(alpha, 1.0).rsample())(alpha)
    (slope,) = torch.autograd.grad(x.sum(), alpha)
    alpha, x = alpha.detach().double(), x.detach().double()
    quantiles = torch.special.gammainc(alpha, x).sort().values
    assert (quantiles - torch.linspace(0, 1, 2000)).abs().max() < 0.05
    rise = torch.special.gammainc(alpha + 1e-4, x) - torch.special.gammainc(alpha - 1e-4, x)
    expected = -rise / 2e-4 / distributions.Gamma(alpha, 1.0).log_prob(x).exp()
    torch.testing.assert_close(slope.double(), expected, rtol=1e-3, atol=1e-30)


def test_beta_draws_and_their_gradients():
    a = torch.tensor(2.0, requires_grad=True)
    mean = ssmc.compile(lambda a: distributions.Beta(a, 3.0).rsample((4000,)).mean())(a)
    assert mean.item() == pytest.approx(2 / 5, abs=0.02)
    assert torch.autograd.grad(mean, a)[0].item() == pytest.approx(3 / 25, abs=0.01)


POINTS = [-7.3, -2.5, -0.01, 1e-8, 0.3, 1, 1.46, 2, 7.99, 8, 55.5, 1e9]


@pytest.mark.parametrize(
    ("function", "points", "edges"),
    [
        (torch.lgamma, POINTS, [1, 2, 0, -3, math.inf, -math.inf, math.nan]),
        (torch.digamma, POINTS, [0, -0.0, -3, math.inf, math.nan]),
        (torch.erfinv, [-0.999999, -0.5, 0, 1e-12, 0.2, 0.9], [0, 1, -1, 1.5, math.nan]),
    ],
)
def test_special_functions(interpreter, float64, function, points, edges):
    fast, x, edges = ssmc.compile(function), torch.tensor(points), torch.tensor(edges)
    x.requires_grad_()
    torch.testing.assert_close(fast(x), function(x), rtol=1e-12, atol=1e-14)
    torch.testing.assert_close(to_second_order(fast(x), [x]), to_second_order(function(x), [x]))
    torch.testing.assert_close(fast(edges), function(edges), rtol=0, atol=0, equal_nan=True)


def test_a_matrix_that_is_not_positive_definite_fails_the_call(interpreter):
    with pytest.raises(ssmc.Error, match="not positive-definite"):
        ssmc.compile(torch.linalg.cholesky)(torch.tensor([[1.0, 2], [2, 1]]))
