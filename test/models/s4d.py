"""State-space layers, after Gu, Gupta, Goel and Ré, "On the Parameterization and
Initialization of Diagonal State Space Models" (2022).

They are ordinary PyTorch and know nothing of ssmc. Their constructors and results match those of
state-spaces/s4, so that one suite runs on either.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.kernels import DiagonalKernel, LowRankKernel, log_steps


class ChannelDropout(nn.Module):
    """Drops whole rows of a [batch, width, length] tensor."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.keep = 1.0 - rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.keep == 1.0:
            return x
        kept = torch.rand(x.shape[0], x.shape[1], 1, device=x.device) < self.keep
        return x * kept * (1.0 / self.keep)


class S4D(nn.Module):
    """The minimal layer, on [batch, width, length]: zero-order hold and S4D-Lin poles."""

    def __init__(self, d_model: int, d_state: int = 64, dropout: float = 0.0) -> None:
        super().__init__()
        modes = d_state // 2
        self.log_step = nn.Parameter(log_steps(d_model))
        self.log_decay = nn.Parameter(torch.full((d_model, modes), math.log(0.5)))
        self.frequency = nn.Parameter(math.pi * torch.arange(modes).repeat(d_model, 1))
        self.readout = nn.Parameter(torch.randn(d_model, modes, 2) * math.sqrt(0.5))
        self.skip = nn.Parameter(torch.randn(d_model))
        self.dropout = ChannelDropout(dropout)
        self.mix = nn.Sequential(nn.Conv1d(d_model, 2 * d_model, kernel_size=1), nn.GLU(dim=-2))

    def impulse_response(self, length: int) -> Tensor:
        pole = -torch.exp(self.log_decay) + 1j * self.frequency
        rate = pole * torch.exp(self.log_step).unsqueeze(-1)
        residue = torch.view_as_complex(self.readout) * (torch.exp(rate) - 1.0) / pole
        powers = torch.exp(rate.unsqueeze(-1) * torch.arange(length, device=rate.device))
        return 2 * torch.einsum("hn,hnl->hl", residue, powers).real

    def forward(self, u: Tensor) -> tuple[Tensor, None]:
        length = u.size(-1)
        response = torch.fft.rfft(self.impulse_response(length), n=2 * length)
        y = torch.fft.irfft(torch.fft.rfft(u, n=2 * length) * response, n=2 * length)[..., :length]
        y = y + u * self.skip.unsqueeze(-1)
        return self.mix(self.dropout(F.gelu(y))), None


class S4Block(nn.Module):
    """Convolution, skip, GELU and a GLU mixer, on [batch, length, width] unless `transposed`."""

    def __init__(
        self,
        d_model: int,
        *,
        d_state: int = 64,
        l_max: int | None = None,
        channels: int = 1,
        bidirectional: bool = False,
        mode: str = "diag",
        disc: str = "zoh",
        rank: int = 1,
        dropout: float = 0.0,
        transposed: bool = True,
    ) -> None:
        super().__init__()
        self.l_max, self.bidirectional, self.transposed = l_max, bidirectional, transposed
        sizes = d_model, d_state, channels * (1 + bidirectional)
        self.kernel = (
            DiagonalKernel(*sizes, disc) if mode == "diag" else LowRankKernel(*sizes, rank, l_max)
        )
        self.skip = nn.Parameter(torch.randn(channels, d_model))
        self.dropout = nn.Dropout(dropout) if dropout else nn.Identity()
        self.mix = nn.Sequential(nn.Linear(channels * d_model, 2 * d_model), nn.GLU())

    def forward(
        self,
        x: Tensor,
        lengths: Tensor | None = None,
        state: Tensor | None = None,
        rate: float = 1.0,
    ) -> tuple[Tensor, Tensor | None]:
        u = x if self.transposed else x.transpose(-1, -2)
        length = u.size(-1)
        if lengths is not None:
            u = u * (torch.arange(length, device=u.device) < lengths[:, None, None])
        taps = min(length, round(self.l_max / rate) if self.l_max else length)
        responses = self.kernel(taps, rate, state)
        response = responses[-1]
        if self.bidirectional:
            # The half that looks ahead sits at the end, where the circular convolution wraps.
            past, future = response.reshape(2, -1, *response.shape[1:])
            response = F.pad(past, (0, length)) + F.pad(future.flip(-1), (length, 0))
        size = length + taps
        spectrum = torch.einsum(
            "bhl,chl->bchl", torch.fft.rfft(u, n=size), torch.fft.rfft(response, n=size)
        )
        y = torch.fft.irfft(spectrum, n=size)[..., :length]
        y = y + torch.einsum("bhl,ch->bchl", u, self.skip)
        if state is not None:
            y, state = y + responses[:-1], self.kernel.state_after(u, state)
        y = self.dropout(y.flatten(1, 2)).transpose(-1, -2)
        y = self.mix(self.dropout(F.gelu(y)))
        return y.transpose(-1, -2) if self.transposed else y, state

    def setup_step(self) -> None:
        self.kernel.setup_step()

    def default_state(self, batch: int) -> Tensor:
        return self.kernel.default_state(batch)

    def step(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        y, state = self.kernel.step(x, state)
        return self.mix(F.gelu((y + x.unsqueeze(1) * self.skip).flatten(1))), state
