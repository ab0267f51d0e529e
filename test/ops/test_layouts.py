"""Results have eager's strides, on which `view` and the aliasing of `contiguous` depend."""

import pytest
import torch
from comparing import gradients
from torch import nn
from torch.testing import assert_close

import ssmc

LAYERS = {
    "batch norm": lambda: nn.BatchNorm1d(4),
    "batch norm in eval": lambda: nn.BatchNorm1d(4).eval(),
    "max pool": lambda: nn.MaxPool1d(2),
    "log sigmoid": nn.LogSigmoid,
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_on_a_transposed_input(name):
    layer, x = LAYERS[name](), torch.randn(2, 6, 4, requires_grad=True)

    def model(x):
        y = layer(x.mT)
        return y, y.stride()

    fast = ssmc.compile(model)
    (y, strides), (expected, its_strides) = fast(x), model(x)
    assert strides == its_strides
    assert_close((y, gradients(y, x)), (expected, gradients(expected, x)))
    with torch.no_grad():
        assert_close(fast(x), model(x), check_stride=True)
