"""Loops that are no scans run as launches within one launch, on every backend."""

import pytest
import torch
from backends import CPU, plans
from models.outputs import Outputs
from torch import nn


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


# The LSTM's width fills some vectors and part of another.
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


@pytest.mark.parametrize("layer", [nn.LSTM, pytest.param(nn.GRU, marks=pytest.mark.slow)])
def test_one_sequence(layer, unoptimised):
    CPU.assert_precise(Outputs(layer(1, 45)), torch.randn(11, 1, 1))


class Packed(nn.Module):
    """Keeps its two states in one tensor, and mixes each head by itself."""

    def __init__(self):
        super().__init__()
        self.mix = nn.Parameter(torch.randn(4, 20, 40) / 5)

    def forward(self, x):
        states, outputs = x.new_zeros(2, x.shape[1], 80), []
        for step in x.unbind():
            h, c = states.unbind()
            mixed = torch.einsum("bhi,hio->bho", h.unflatten(1, (4, 20)), self.mix)
            gate, value = (part.flatten(1) for part in mixed.chunk(2, 2))
            c = gate.sigmoid() * c + (value + step).tanh()
            states = torch.stack((torch.layer_norm(c, (80,)), c))
            outputs.append(states[0])
        return torch.stack(outputs)


def test_threads_take_rows_of_their_own(unoptimised):
    before = torch.get_num_threads()
    try:
        for threads in (3, 1):  # Seven sequences do not share out evenly.
            torch.set_num_threads(threads)
            fast = CPU.assert_precise(Packed(), torch.randn(9, 7, 80))
    finally:
        torch.set_num_threads(before)
    for entry in plans(fast)[-1].description["forward"], plans(fast)[-1].description["backward"]:
        assert "run_steps_by_rows" in [launch["algorithm"] for launch in entry["launches"]]


@pytest.mark.slow
def test_one_sequence_under_autocast(backend, unoptimised):
    backend.assert_precise(MODELS["lstm"](), torch.randn(11, 1, 5), autocast=torch.bfloat16)
