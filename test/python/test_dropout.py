"""Random masks cannot be compared with eager's, so these tests recover them from the results."""

import copy

import pytest
import torch
import torch.nn.functional as F
from models.precision import observe, relative_error
from models.s4d import ChannelDropout
from models.stacks import LongConv
from torch import nn
from torch.testing import assert_close

RATE = 0.25


def assert_rate(kept):
    deviation = (RATE * (1 - RATE) / kept.numel()) ** 0.5
    assert abs(kept.double().mean() - (1 - RATE)) < 5 * deviation


@pytest.mark.parametrize("layer", [nn.Dropout, ChannelDropout])
def test_rate_scale_and_gradient(backend, layer):
    x = (torch.rand(64, 64, 9, device=backend.device) + 1).requires_grad_()
    model = layer(RATE)
    fast = backend.compile(model)
    y = fast(x)
    fast(x)  # A later draw must not change the mask that backward regenerates.
    kept = y != 0
    assert_rate(kept if layer is nn.Dropout else kept[..., 0])
    assert bool((kept == kept[..., :1]).all()) == (layer is ChannelDropout)
    assert_close(y, x * kept / (1 - RATE))
    assert_close(torch.autograd.grad(y.sum(), x)[0], kept / (1 - RATE))
    assert torch.equal(fast.eval()(x), x)


def test_draws_follow_the_seed_and_are_independent(backend):
    fast = backend.compile(lambda x: (F.dropout(x, RATE), F.dropout(x, RATE)))
    x = torch.ones(200, 200, device=backend.device)
    torch.manual_seed(1)  # The first call records too, which must not use up a draw.
    first, second = fast(x), fast(x)
    torch.manual_seed(1)
    assert_close((fast(x), fast(x)), (first, second), rtol=0, atol=0)
    for other in (first[1], second[0]):
        assert_rate(other[first[0] != 0] != 0)


class Mask(nn.Module):
    def __init__(self, kept):
        super().__init__()
        self.kept = kept

    def forward(self, x):
        return x * self.kept / (1 - RATE)


def test_dropout_after_a_convolution(backend):
    model = nn.Sequential(LongConv(13, 1000), nn.Sigmoid(), nn.Dropout(RATE)).to(backend.device)
    x = torch.randn(3, 13, 1000, device=backend.device, requires_grad=True)
    observed = observe(backend.compile(model), model, [x])
    kept = observed["output 0"] != 0
    assert_rate(kept)
    exact = copy.deepcopy(model).double()
    exact[2] = Mask(kept)
    for name, expected in observe(exact, exact, [x.double()]).items():
        assert relative_error(observed[name], expected) < 1e-5, name
