"""Ops that the recorder writes in plain ones, where OpInfo's samples do not reach: far tails,
singular matrices, ties and large norms. They run in float64, against eager."""

import math

import pytest
import torch
import torch.nn.functional as F
from models.interpreted import interpreted
from torch import nn, special
from torch.nn.utils import parametrizations
from torch.testing import assert_close

import ssmc


@pytest.fixture(autouse=True)
def _in_float64():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    with interpreted():
        yield
    torch.set_default_dtype(torch.float32)


def assert_as_eager(function, *inputs, rtol=1e-9, atol=0.0):
    """`function` gives a list of tensors. Each of `inputs` is given a gradient."""
    found = []
    for each in (ssmc.compile(function), function):
        leaves = [x.clone().requires_grad_() for x in inputs]
        results = each(*leaves)
        tracked = [y for y in results if y.requires_grad]
        given = [torch.arange(1, y.numel() + 1).cos().view(y.shape).to(y.dtype) for y in tracked]
        found.append((results, torch.autograd.grad(tracked, leaves, given) if leaves else ()))
    assert_close(*found, rtol=rtol, atol=atol, equal_nan=True)


def test_special_functions_into_their_tails():
    sizes = torch.tensor([1e-9, 1e-3, 0.7, 1.2, 5, 11.9, 12.1, 17.9, 18.1, 25, 300])
    x = torch.cat([-sizes, sizes])
    p = torch.tensor([1e-300, 1e-30, 1e-3, 0.3, 0.5001, 0.9, 1 - 1e-12])
    functions = (special.i0, special.i1, special.i0e, special.i1e, special.log_ndtr, special.erfcx)
    assert_as_eager(
        lambda p, *xs: [special.ndtri(p), *(f(x) for f, x in zip(functions, xs, strict=True))],
        p,
        *[x] * 5,
        x[x > -26],
        rtol=1e-8,
    )


def test_special_functions_at_their_ends():
    x = torch.tensor([0, -0.0, 1, -1, math.inf, -math.inf, math.nan, 5e-324, 1e308, 0.75])
    functions = (special.ndtri, special.log_ndtr, special.erfcx, special.i0e, special.i1e)
    assert_as_eager(lambda: [*(f(x) for f in functions), *x.frexp()], atol=1e-150)


def test_windows_and_frequencies():
    def windows():
        kinds = (torch.hamming_window, torch.blackman_window, torch.bartlett_window)
        return [
            *(kind(*args) for kind in kinds for args in ((8,), (7, False), (1,))),
            torch.hamming_window(6, False, 0.6, 0.3),
            torch.kaiser_window(9),
            torch.kaiser_window(8, False, 25.0),
            *(f(n, 0.1) for f in (torch.fft.fftfreq, torch.fft.rfftfreq) for n in (6, 7)),
        ]

    assert_as_eager(windows, atol=1e-15)


def test_the_determinant_of_a_singular_matrix():
    a = torch.tensor([[0, 1, 2], [0, 3, 5], [0, 4, 1.0]])
    x = torch.stack([a, a.T, torch.randn(3, 3)]).requires_grad_()
    det, (sign, logarithm) = ssmc.compile(lambda x: (x.det(), x.detach().slogdet()))(x)
    assert_close((det, sign, logarithm), (x.det(), *x.slogdet()))
    cofactors = torch.linalg.cross(x.roll(-1, 1), x.roll(-2, 1))
    assert_close(torch.autograd.grad(det.sum(), x)[0], cofactors)


def test_qr_where_a_column_needs_no_reflection():
    assert_as_eager(
        lambda *matrices: [factor for a in matrices for factor in torch.linalg.qr(a)],
        *(torch.randn(3, 3).triu(), torch.randn(4, 2), torch.randn(2, 3)),
        atol=1e-12,
    )


def test_matrix_exponentials_of_any_norm():
    a = torch.randn(3, 3)
    batch = torch.stack([0 * a, 1e-3 * a, a, 900 * (a - a.T), a - 60 * torch.eye(3)])
    assert_as_eager(lambda x: [torch.linalg.matrix_exp(x)], batch, rtol=1e-8, atol=1e-40)
    with torch.no_grad():
        assert_close(ssmc.compile(torch.vmap(torch.matrix_exp))(batch), batch.matrix_exp())


def test_linear_systems():
    def solutions(a, b):
        factor = torch.linalg.cholesky(a @ a.mT + torch.eye(3))
        return [torch.cholesky_solve(b, factor), torch.cholesky_inverse(factor), factor.logdet()]

    assert_as_eager(solutions, torch.randn(2, 3, 3), torch.randn(3, 2), atol=1e-12)


def test_distinct_values_follow_each_call():
    def distinct(x):
        rows = x.unique(dim=0, return_inverse=True, return_counts=True)
        return x.unique(return_inverse=True), x.unique_consecutive(return_counts=True), rows

    fast = ssmc.compile(distinct)
    for rows in ([[3, 3], [1, 2], [3, 3]], [[2, 2], [1, 0], [2, 2]], [[7, 7]] * 3):
        assert_close(fast(torch.tensor(rows)), distinct(torch.tensor(rows)))


def test_ties_and_nans_in_order_statistics():
    x = torch.tensor([[2, 1, 2, 1, 5], [math.nan, 4, 3, math.nan, 4]])
    assert_as_eager(lambda x: [*x[0].mode(), *x.nanmedian(1), x.nanmedian()], x)
    assert_as_eager(lambda: [x[0].histc(3), x[0, :1].histc(4), torch.searchsorted(x[0, 3:], 1.5)])


def test_medians_that_are_not_finite():
    x = torch.tensor([[1, math.nan, 3, math.nan], [math.inf, 0, math.inf, math.inf]])
    assert_as_eager(lambda x: [*x[0].median(0), x.median(), x[1].median()], x)
    assert_as_eager(lambda x: [x.nanmedian()], x[0, 1::2])


def test_the_slope_of_ndtri_at_its_poles():
    assert_as_eager(lambda p: [special.ndtri(p)], torch.tensor([0, 1.0]))


def test_factors_of_complex_matrices():
    def factors(a, b):
        positive = a @ a.mH + torch.eye(3)
        triangles = (torch.linalg.cholesky(positive, upper=upper) for upper in (False, True))
        return [*triangles, *torch.linalg.qr(a), *torch.linalg.qr(b)]

    a, b = torch.randn(2, 3, 3, dtype=torch.complex128)
    assert_as_eager(factors, a, b.triu()[:, :2], atol=1e-12)


def test_sampling_a_volume():
    def samples(x, grid):
        paddings = (("zeros", False), ("border", True), ("reflection", False))
        return [F.grid_sample(x, grid, "bilinear", *options) for options in paddings]

    assert_as_eager(samples, torch.randn(1, 2, 2, 3, 4), torch.randn(1, 2, 2, 2, 3), atol=1e-12)


def test_replicate_padding_that_crops_everything():
    amounts = ((-4, 3), (5, -6), (-3, 2), (-1, 2))
    assert_as_eager(lambda x: [F.pad(x, pad, "replicate") for pad in amounts], torch.randn(2, 3))


def test_rrelu_keeps_its_slopes_for_backward():
    x = torch.linspace(-1, 1, 40).requires_grad_()
    y = ssmc.compile(nn.RReLU(0.1, 0.3))(x)
    (slopes,) = torch.autograd.grad(y.sum(), x)
    assert_close(y, slopes * x)
    assert slopes[20:].eq(1).all()
    assert 0.1 <= slopes[:20].min() < 0.2 < slopes[:20].max() <= 0.3


def test_parametrizations():
    def layers():
        torch.manual_seed(0)
        return nn.Sequential(
            parametrizations.weight_norm(nn.Linear(3, 3)),
            parametrizations.spectral_norm(nn.Linear(3, 3)),
            parametrizations.orthogonal(nn.Linear(3, 3)),
            parametrizations.orthogonal(nn.Linear(3, 3), orthogonal_map="cayley"),
            parametrizations.orthogonal(nn.Linear(3, 2)),
        )

    model, twin, x = layers(), layers(), torch.randn(2, 3)
    ssmc.compile(model)(x).square().sum().backward()
    twin(x).square().sum().backward()
    assert_close(model.state_dict(), twin.state_dict())
    assert_close(*([p.grad for p in each.parameters()] for each in (model, twin)))


def test_the_recursion_of_torchaudios_lfilter():
    def loop(x, flipped, padded):
        for t in range(x.shape[2]):
            padded[..., t + 2] = x[..., t] - (padded[..., t : t + 2] * flipped[:, :2]).sum(-1)
        return padded

    x, padded = torch.randn(2, 2, 21), torch.randn(2, 2, 23)
    flipped = torch.tensor([[0.9, -1.8, 1], [-0.2, 0.5, 1]])
    with torch.library._scoped_library("torchaudio", "FRAGMENT") as library:
        if not hasattr(torch.ops.torchaudio, "_lfilter_core_loop"):
            library.define("_lfilter_core_loop(Tensor x, Tensor a, Tensor(a!) y) -> Tensor(a!)")
        fast = ssmc.compile(lambda *args: torch.ops.torchaudio._lfilter_core_loop(*args))
        assert_close(fast(x, flipped, padded.clone()), loop(x, flipped, padded))
