"""Long sums, and values near the ends of float32's range."""

import pytest
import torch
import torch.nn.functional as F
from comparing import gradients, to_second_order

import ssmc


def assert_near(actual, expected, rtol=1e-5):
    """Element by element, however small."""
    torch.testing.assert_close(
        actual, expected, rtol=rtol, atol=1e-44, check_dtype=False, check_device=False
    )


def test_counts_above_two_to_the_24():
    def model(labels):
        ones, index = torch.ones(labels.shape), labels.long()
        by_class = F.one_hot(index, 2).float().sum(0), torch.zeros(2).scatter_add(0, index, ones)
        return *(counts[0] for counts in by_class), (labels == 0).float().sum()

    count = 2**24 + 1000
    assert [int(n) for n in ssmc.compile(model)(torch.zeros(count, dtype=torch.uint8))] == [
        count
    ] * 3


def test_long_segments(backend):
    def model(labels, features, table):
        sums = F.one_hot(labels, 2).to(features.dtype).T @ features
        (gradient,) = torch.autograd.grad(F.embedding(labels, table), table, features)
        weighted = torch.bincount(labels, features[:, 0], 2)
        return sums, torch.zeros_like(table).index_add(0, labels, features), gradient, weighted

    count = 8192 if backend.emulated else 1 << 18
    labels, features = torch.zeros(count, dtype=torch.int64), torch.full((count, 2), 1.1)
    inputs = labels, features, torch.zeros(2, 2, requires_grad=True)
    actual = backend.compile(model)(*(x.to(backend.device) for x in inputs))
    assert_near(actual, model(labels, features.double(), inputs[2].double()), rtol=1e-6)


def test_spreads_of_any_size(backend):
    def model(x):
        return x.std(1), x.var(1)

    sizes = torch.tensor([1e-37, 1e-30, 1e-24, 1e-12, 1, 1e12, 1e18, 1e30, 1e36])[:, None]
    x = torch.cat([sizes * (torch.randn(9, 1000) + 3), 1e18 + 1e12 * torch.randn(1, 1000)])
    x = x.to(backend.device).requires_grad_()
    actual, exact = backend.compile(model)(x), model(x.double())
    assert_near(actual, [y.float() for y in exact])
    for ours, theirs in zip(actual, exact, strict=True):
        (found,), (wanted,) = (gradients(y[1:9], x, retain_graph=True) for y in (ours, theirs))
        assert ((found - wanted).abs().amax(1) <= 1e-5 * wanted.abs().amax(1)).all()


def test_products_of_huge_and_tiny_factors(backend):
    def model(x):
        return x.prod(1), x.cumprod(1)[:, 1::2]

    pairs = torch.tensor([1e30, 1e-30]).repeat(32)
    x = torch.stack(
        [pairs, pairs.flip(0), torch.full((64,), 1e30).index_fill(0, torch.tensor(0), 0)]
    )
    x = x.to(backend.device).requires_grad_()
    fast = backend.compile(model)
    (product, running), exact = fast(x), x[:2].double().cumprod(1)[:, 1::2]
    assert_near((product[:2], running[:2]), (exact[:, -1], exact))
    assert product[2] == 0
    for ours, theirs in ((product, exact[:, -1]), (running, exact)):
        found, wanted = (
            torch.autograd.grad(y[:2].sum(), x, retain_graph=True) for y in (ours, theirs)
        )
        assert_near(found, wanted)
    assert_near(fast(pairs.sort().values.expand(3, 64).to(x))[0], exact[0, -1].expand(3))


@pytest.mark.usefixtures("interpreter", "float64")
@pytest.mark.parametrize("length", [2, 7, 131])
def test_scans_to_second_order(length):
    def model(x):
        scans = x.cumprod(1), x.logcumsumexp(1), x.cummin(1).values, x.prod(1, keepdim=True)
        return sum(scans) + (x * (0.6 + 0.8j)).cumprod(1).imag

    def by_steps(x):
        def running(z):
            steps = [z[:, 0]]
            for step in z.unbind(1)[1:]:
                steps.append(steps[-1] * step)
            return torch.stack(steps, 1)

        scans = running(x), x.exp().cumsum(1).log(), x.cummin(1).values, running(x)[:, -1:]
        return sum(scans) + running(x * (0.6 + 0.8j)).imag

    x = 1 + torch.randn(3, length) / 4
    x[1, 1] = x[2, 0] = x[2, -1] = 0
    x.requires_grad_()
    actual, expected = (to_second_order(f(x), x) for f in (ssmc.compile(model), by_steps))
    torch.testing.assert_close(actual, expected)


def test_gradients_at_the_ends_of_a_domain(backend):
    def model(p, q, x):
        return p.logit() + q.logit(0.25) + x.sinc()

    p = torch.tensor([0, 1, 0.5, 1e-30, -1, 2, 0.25, 0.75])
    x = torch.tensor([0, 1e-45, -1e-40, 1e-38, 1e-20, 1e-3, 0.07, 0.09])
    inputs = [t.clone().to(backend.device).requires_grad_() for t in (p, p, x)]
    y = backend.compile(model)(*inputs)
    found, wanted = (torch.autograd.grad(z.sum(), inputs) for z in (y, model(*inputs)))
    torch.testing.assert_close((y, found[:2]), (model(*inputs), wanted[:2]), equal_nan=True)
    (slope,) = torch.autograd.grad(inputs[2].double()[5:].sinc().sum(), inputs[2])
    torch.testing.assert_close(found[2], slope, rtol=1e-5, atol=1e-19)
