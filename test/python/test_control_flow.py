"""PyTorch's higher-order ops inside a compiled model, against the Python that they stand for."""

import pytest
import torch
from backends import plans
from comparing import gradients, leaf, to_second_order
from torch import nn
from torch._higher_order_ops import associative_scan, map, scan, while_loop
from torch._higher_order_ops.out_dtype import out_dtype
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import ssmc

pytestmark = pytest.mark.usefixtures("interpreter")


def plain_cond(pred, if_true, if_false, operands=()):
    return (if_true if pred else if_false)(*operands)


def assert_like_if(model, inputs, weights=()):
    """`model(cond, x)` gives the same with `torch.cond`, compiled, as with Python's `if`."""
    fast = ssmc.compile(lambda x: model(torch.cond, x))
    for x in inputs:
        leaves = [x.requires_grad_(), *weights]
        actual, expected = (
            (y, gradients(y, leaves, materialize_grads=True))
            for y in (fast(x), model(plain_cond, x))
        )
        torch.testing.assert_close(actual, expected)
    return fast


def test_nested_branches_are_one_recording():
    first, second = nn.Linear(3, 3), nn.Linear(3, 3)

    def model(cond, x):
        def large(y):
            return cond(y[0] > 0, lambda: first(y).tanh(), lambda: second(y) * x)

        return cond(x.abs().max() > 1, large, lambda y: y * first.bias, (x * 2,))

    inputs = torch.tensor([[2.0, 0, 1], [-2, 1, 0], [0.5, 0, 0]])
    fast = assert_like_if(model, inputs, [*first.parameters(), *second.parameters()])
    assert len(plans(fast)) == 1


def test_a_nan_in_the_other_branch_reaches_no_gradient():
    layer = nn.Linear(3, 3)

    def model(cond, x):
        return cond((x > 0).all(), lambda: layer(x.log()).softmax(0), lambda: layer(x))

    assert_like_if(model, [-torch.ones(3), torch.rand(3)], list(layer.parameters()))


def test_an_index_is_checked_only_in_the_branch_that_is_taken():
    def model(cond, x):
        y = cond(x[0] < 9, lambda: x[x[:1].long()] * 2, lambda: x[:1] * 3)
        return y if y.sum() > 0 else -y

    fast = assert_like_if(model, [torch.tensor([12.0, 1]), torch.tensor([1.0, 2])])
    with pytest.raises(ssmc.Error, match="out of range"):
        fast(torch.tensor([5.0, 1]).requires_grad_())


def test_branches_of_different_shapes():
    def model(cond, x):
        return cond(x.sum() > 0, lambda x: x[:2] * 2, lambda x: x.exp(), (x,))

    assert_like_if(model, [torch.ones(3), -torch.ones(3)])


def test_a_branch_that_reads_on_the_host_runs_only_if_it_is_taken():
    def doubled(x):
        while x.sum() < 5:  # It would never end for a negative sum.
            x = x * 2
        return x

    def model(cond, x):
        return cond(x.sum() > 0, doubled, torch.sin, (x,))

    assert_like_if(model, [-torch.ones(2), torch.ones(2)])


def test_what_the_other_branch_uses_after_a_host_read_gets_zeros():
    x, weight = -torch.ones(2).requires_grad_(), leaf(2)

    def model(x):
        return torch.cond(x.sum() > 0, lambda x: x.sum().item() * x * weight, torch.sin, (x,))

    fast = ssmc.compile(model)
    torch.testing.assert_close(torch.autograd.grad(fast(x).sum(), weight)[0], torch.zeros(2))
    torch.testing.assert_close(torch.autograd.grad(fast(-x).sum(), weight)[0], torch.full([2], 2.0))


def test_each_sample_of_a_vmap_takes_its_own_branch():
    fast = ssmc.compile(lambda x: torch.cond(x.sum() > 0, torch.log, torch.cos, (x,)))
    x = torch.tensor([[1.0, 2], [-1, -2]])
    torch.testing.assert_close(torch.vmap(fast)(x), torch.stack([x[0].log(), x[1].cos()]))


def test_a_branch_may_not_write_outside_itself():
    def model(x):
        y = x * 2
        return torch.cond(x.sum() > 0, lambda: y.add_(1) * 2, lambda: y * 3)

    with pytest.raises(ssmc.Error, match=r"from outside it\n.*y\.add_"):
        ssmc.compile(model)(torch.ones(3))


def test_while_loop():
    def model(x):
        return while_loop(
            lambda _, y: y.norm() > 1, lambda n, y: (n + 1, y * x.tanh() / 2), (x[0] * 0, x)
        )

    fast = ssmc.compile(model)
    for size in (0.5, 3.0, 1.5):
        x = y = torch.full((2,), size, requires_grad=True)
        steps = 0
        while y.norm() > 1:
            steps, y = steps + 1, y * x.tanh() / 2
        count, actual = fast(x)
        assert count == steps
        torch.testing.assert_close((actual, gradients(actual, x)), (y, gradients(y, x)))


def running_sum(x):
    last, sums = scan(
        lambda s, row: ({"sum": s["sum"] + row}, s["sum"] + row), {"sum": x[0] * 0}, x
    )
    return sums * last["sum"]


@pytest.mark.parametrize(
    ("model", "plain"),
    [
        (running_sum, lambda x: x.cumsum(0) * x.sum(0)),
        (lambda x: map(lambda row, y: (row.sin() * y,), x, x[0])[0], lambda x: x.sin() * x[0]),
        pytest.param(
            lambda x: associative_scan(torch.mul, x, 1),
            lambda x: x.cumprod(1),
            marks=pytest.mark.skipif(torch.__version__ < "2.16", reason="it may need a GPU"),
        ),
    ],
)
def test_loops(model, plain):
    x = leaf(2, 5)
    actual, expected = (to_second_order(f(x), [x]) for f in (ssmc.compile(model), plain))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def test_flex_attention():
    q, slopes = torch.randn(1, 2, 5, 4), torch.randn(2)
    causal = create_block_mask(lambda b, h, i, j: i >= j, None, None, 5, 5, "cpu")

    def model(q):
        return flex_attention(q, q, q, lambda s, b, h, i, j: s + slopes[h] * (i - j), causal)

    lags = torch.arange(5)[:, None] - torch.arange(5)
    bias = (slopes[:, None, None] * lags).masked_fill(lags < 0, -torch.inf)
    expected = nn.functional.scaled_dot_product_attention(q, q, q, bias)
    torch.testing.assert_close(ssmc.compile(model)(q), expected)


def test_any_other_is_refused_at_its_line():
    def model(x):
        return out_dtype(torch.ops.aten.mm.default, torch.int32, x, x)

    with pytest.raises(ssmc.Error, match=r"op out_dtype cannot.*\n.*return out_dtype"):
        ssmc.compile(model)(torch.ones(2, 2, dtype=torch.int8))


@pytest.mark.parametrize("taken", [lambda x: x[:1] * 2, lambda x: x * x[0].item()])
def test_a_condition_that_is_read_gives_the_other_branch_zeros(taken):
    layer, x = nn.Linear(3, 3), torch.ones(3).requires_grad_()
    y = ssmc.compile(lambda x: torch.cond(x.sum() > 0, taken, lambda x: layer(-x).log(), (x,)))(x)
    own, other = gradients(y, [x, layer.weight])
    torch.testing.assert_close((y, own), (taken(x), *gradients(taken(x), x)))
    assert torch.equal(other, torch.zeros(3, 3))


def test_a_model_can_catch_a_failed_factorisation():
    def model(a):
        for jitter in (0, 3):
            try:
                with torch.enable_grad():
                    return torch.linalg.cholesky(a + jitter * torch.eye(2))
            except torch.linalg.LinAlgError:
                continue
        return a * 0

    fast = ssmc.compile(model)
    for scale in (1.0, -1.0, -5.0, 2.0):
        a = (scale * torch.eye(2)).requires_grad_()
        torch.testing.assert_close(*((y, gradients(y, a)) for y in (fast(a), model(a))))
