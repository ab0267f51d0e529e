"""Loops that are no scans run as launches within one launch, on every backend."""

import pytest
import torch
from backends import plans
from torch import nn


class Outputs(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)[0]


class Oscillator(nn.Module):
    """Has a complex state, and runs backwards."""

    def __init__(self):
        super().__init__()
        self.turn = nn.Parameter(torch.randn(5))

    def forward(self, x):
        z, outputs = torch.zeros_like(x[0], dtype=x.dtype.to_complex()), []
        for step in reversed(x.unbind()):
            z = (z * torch.exp(1j * self.turn) + step) / (1 + z.real.square())
            outputs.append(z.imag)
        return torch.stack(outputs)


# The LSTM's width fills one register tile and part of another.
MODELS = {
    "lstm": lambda: Outputs(nn.LSTM(5, 37)),
    "gru": lambda: Outputs(nn.GRU(5, 3, bidirectional=True)),
    "oscillator": Oscillator,
}


@pytest.mark.slow(name=["gru", "oscillator"])
@pytest.mark.parametrize("name", MODELS)
def test_precision(backend, unoptimised, name):
    fast = backend.assert_precise(MODELS[name](), torch.randn(11, 3, 5))
    for entry in ("forward", "backward"):
        assert len(plans(fast)[-1].description[entry]["launches"]) < 40


@pytest.mark.slow
def test_one_sequence_under_autocast(backend, unoptimised):
    backend.assert_precise(MODELS["lstm"](), torch.randn(11, 1, 5), autocast=torch.bfloat16)
