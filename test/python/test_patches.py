"""A few writes to a large tensor, however they are spelt, move only what they write."""

import pytest
import torch
from backends import plans
from comparing import leaf, reference
from torch.testing import assert_close

import ssmc

SHAPE = (4, 2, 1024, 8)


def through_a_flat_view(cache, at, new):
    cache.view(-1)[at * 7] = new[:, 0, 0]


def own_positions(cache, at, new):
    cache[torch.arange(4), :, at] = new
    return cache[torch.arange(4), :, at.roll(1)]


def through_slices(cache, at, new):
    cache[1, :, 5] = new[0]
    cache[2, 1][at] = new[:, 1]
    cache.transpose(0, 2)[7, 0].mul_(2)
    return cache[2, 1, 2:5] * 2


def scattered(cache, at, new):
    cache[:, 0].scatter_(1, at[:, None, None].expand(4, 1, 8), new[:, :1])


def accumulated(cache, at, new):
    cache.index_put_((at % 2, at % 2, at), new[:, 0], accumulate=True)
    cache[0, 0].scatter_add_(0, at[:, None].expand(4, 8), new[:, 1])


def reduced(cache, at, new):
    cache.view(-1, 8).index_reduce_(0, at, new[:, 0], "amax")
    cache.view(-1).scatter_reduce_(0, at, new[:, 1, 0], "mean", include_self=False)


def assert_patched(fast):
    (plan,) = plans(fast)
    assert [a.role for a in plan.forward if a.name == "cache"] == ["input", "patch", "positions"]


@pytest.mark.usefixtures("interpreter")
@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize(
    "write", [through_a_flat_view, own_positions, through_slices, scattered, accumulated, reduced]
)
def test_a_few_writes_are_a_patch(write):
    cache, at, new = torch.randn(SHAPE), torch.tensor([3, 1000, 3, 0]), torch.randn(4, 2, 8)
    fast, expected = ssmc.compile(write), cache.clone()
    assert_close((fast(cache, at, new), cache), (write(expected, at, new), expected))
    assert_patched(fast)


@pytest.mark.parametrize("count", [8, 300])
def test_the_cost_does_not_follow_the_size_of_the_cache(count):
    def step(cache, at, new):
        cache.view(-1).index_put_((at,), new, accumulate=True)
        return cache.view(-1)[at[:4] + 1]

    cache = torch.randn(64, 1 << 15)
    at, new = torch.randint(count // 2, (count,)) * 4097, torch.randn(count)
    at[1] = at[0] + 1
    fast, expected = ssmc.compile(step), cache.clone()
    assert_close((fast(cache, at, new), cache), (step(expected, at, new), expected))
    assert_patched(fast)
    assert plans(fast)[0].description["forward"]["scratch_bytes"] < cache.nbytes / 100


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_an_earlier_call_gets_its_gradient_from_the_rows_that_it_saw(dtype):
    def step(cache, at, x):
        y = (cache * x).real.sum()
        cache[torch.arange(4), at] = x.detach().to(dtype)
        return y

    def scenario(call):
        torch.manual_seed(0)
        cache, x = torch.randn(1024, 4, 8, dtype=dtype).transpose(0, 1), leaf(8)
        losses = [call(cache, torch.tensor([3, 1000, 3, i]), x * i) for i in (1, 2)]
        return torch.autograd.grad(sum(losses), x), cache

    with reference():
        expected = scenario(step)
    fast = ssmc.compile(step)
    assert_close(scenario(fast), expected, rtol=1e-4, atol=1e-3)
    assert_patched(fast)
