"""One small model with every kind of thing that a graph can hold."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.stacks import causal_convolution

WIDTH, LENGTH, SLOTS = 4, 12, 4096


class _Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return -gradient


class Sampler(nn.Module):
    """Its state is a buffer with gaps, a patched one, a rebound one, and the argument `carry`."""

    level: Tensor
    bank: Tensor
    calls: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.taps = nn.Parameter(torch.randn(WIDTH, LENGTH))
        self.spectrum = nn.Parameter(torch.randn(LENGTH // 2 + 1, dtype=torch.cfloat))
        self.register_buffer("level", torch.ones(LENGTH, 2 * WIDTH)[:, ::2].T)
        self.register_buffer("bank", torch.zeros(SLOTS, WIDTH))
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, x: Tensor, slots: Tensor, carry: Tensor) -> Tensor:
        if x.abs().max() > 100:
            x = x / 100
        y = causal_convolution(x * self.level, self.taps).tanh()
        y = torch.fft.irfft(torch.fft.rfft(y) * self.spectrum) + _Reversed.apply(x)
        y = F.silu(y + self.bank[slots].sum(0)[:, None] + carry * torch.tensor([0.5]))
        with torch.no_grad():
            self.level.lerp_(x, 0.1)
            self.bank[slots] = y[:, :2].T.tanh()
            self.calls.data = self.calls + 1
            carry.copy_(y.tanh())
        return y


def example() -> tuple[Tensor, Tensor, Tensor]:
    x = torch.randn(WIDTH, LENGTH, requires_grad=True)
    return x, torch.tensor([7, 2]), torch.zeros(WIDTH, LENGTH)
