"""The benchmarks' models."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class S4Stack(nn.Module):
    """Pre-norm residual blocks, on [batch, length, width]."""

    def __init__(
        self, block: Callable[..., nn.Module], width: int, length: int, depth: int = 4
    ) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(depth))
        self.blocks = nn.ModuleList(
            block(width, transposed=False, d_state=64, l_max=length) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        for norm, block in zip(self.norms, self.blocks, strict=True):
            x = x + block(norm(x))[0]
        return x


def causal_convolution(u: Tensor, taps: Tensor) -> Tensor:
    """Along the last axis, in the precision of `taps`: PyTorch has no FFT for bfloat16."""
    length = u.shape[-1]
    spectrum = torch.fft.rfft(u.to(taps.dtype), 2 * length) * torch.fft.rfft(taps, 2 * length)
    y: Tensor = torch.fft.irfft(spectrum, 2 * length)
    return y[..., :length].to(u.dtype)


class LongConv(nn.Module):
    """A learned filter as long as the input, on [batch, width, length]."""

    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        self.taps = nn.Parameter(torch.randn(width, length) / length**0.5)

    def forward(self, u: Tensor) -> Tensor:
        return causal_convolution(u, self.taps)


class GatedConv(nn.Module):
    """A long convolution between two gates and two linears, on [batch, length, width]."""

    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        self.expand = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.conv = LongConv(width, length)

    def forward(self, x: Tensor) -> Tensor:
        before, after, value = self.expand(x).transpose(1, 2).chunk(3, 1)
        y: Tensor = self.mix((after * self.conv(before * value)).transpose(1, 2))
        return y
