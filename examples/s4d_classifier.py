"""An S4D sequence classifier in ordinary PyTorch. Nothing here knows of ssmc."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class DiagonalSSM(nn.Module):
    """For each feature, x' = Ax + u and y = 2 Re(Cx) + Du, with a complex diagonal A."""

    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.log_dt = nn.Parameter(torch.linspace(math.log(2e-3), math.log(2e-1), width)[:, None])
        self.log_damping = nn.Parameter(torch.zeros(width, modes) - math.log(2))
        self.pitch = nn.Parameter(math.pi * torch.arange(modes).expand(width, modes))
        self.C = nn.Parameter(torch.randn(width, modes, 2) / math.sqrt(2))
        self.D = nn.Parameter(torch.randn(width, 1))

    def forward(self, u: Tensor) -> Tensor:
        """`u` is [batch, width, length]."""
        length = u.shape[-1]
        A = 1j * self.pitch - self.log_damping.exp()
        dtA = A * self.log_dt.exp()
        weights = torch.view_as_complex(self.C) * (dtA.exp() - 1) / A
        powers = torch.exp(dtA[..., None] * torch.arange(length, device=u.device))
        kernel = 2 * torch.einsum("hn,hnl->hl", weights, powers).real

        size = 2 * length
        y: Tensor = torch.fft.irfft(torch.fft.rfft(u, size) * torch.fft.rfft(kernel, size), size)
        return y[..., :length] + self.D * u


class Block(nn.Module):
    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.ssm = DiagonalSSM(width, modes)
        self.mix = nn.Linear(width, 2 * width)

    def forward(self, x: Tensor) -> Tensor:
        y = F.gelu(self.ssm(self.norm(x).mT)).mT
        return x + F.glu(self.mix(y))


class Classifier(nn.Module):
    """Reads [batch, length] samples, one a step, and gives [batch, classes] logits."""

    def __init__(self, width: int, depth: int, modes: int = 32, classes: int = 10) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.randn(width))
        self.bias = nn.Parameter(torch.randn(width))
        self.blocks = nn.Sequential(*(Block(width, modes) for _ in range(depth)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))

    def forward(self, samples: Tensor) -> Tensor:
        x = samples[..., None] * self.gain + self.bias
        logits: Tensor = self.head(self.blocks(x).mean(1))
        return logits
