"""The kernels of S4 layers: diagonal, after Gu, Gupta, Goel and Ré (2022) and Gupta, Gu and Berant
(2022), and diagonal plus low rank, after Gu, Goel and Ré (2022).

Of each conjugate pair of modes, one is stored. A state is [batch, width, modes], and complex.
"""

import cmath
import math

import torch
from torch import Tensor, nn


def log_steps(*shape: int) -> Tensor:
    return torch.empty(shape).uniform_(math.log(1e-3), math.log(1e-1))


def _powers(rate: Tensor, length: int) -> Tensor:
    return torch.exp(rate.unsqueeze(-1) * torch.arange(length).to(rate))


def _both(half: Tensor) -> Tensor:
    return torch.cat([half, half.conj()], -1)


class DiagonalKernel(nn.Module):
    """`channels` impulse responses for each feature, from shared S4D-Inv poles."""

    def __init__(self, width: int, state: int, channels: int, disc: str = "zoh") -> None:
        super().__init__()
        if disc not in ("zoh", "bilinear", "dss"):
            raise ValueError(f"unknown discretisation {disc!r}")
        self.disc = disc
        modes = state // 2
        frequency = state / math.pi * (state / (2 * torch.arange(modes) + 1) - 1)
        self.log_step = nn.Parameter(log_steps(width, 1))
        self.log_decay = nn.Parameter(torch.full((width, modes), math.log(0.5)))
        self.frequency = nn.Parameter(frequency.repeat(width, 1))
        self.drive = nn.Parameter(torch.tensor([1.0, 0.0]).repeat(1, width, modes, 1))
        self.readout = nn.Parameter(torch.randn(channels, width, modes, 2) * math.sqrt(0.5))

    def pole(self) -> Tensor:
        return -torch.exp(self.log_decay) - 1j * self.frequency

    def discrete(self, rate: float = 1.0) -> tuple[Tensor, Tensor]:
        """The logarithm of the transition, and the input's weights."""
        step, drive = torch.exp(self.log_step) * rate, torch.view_as_complex(self.drive)
        scaled = step * self.pole()
        if self.disc != "bilinear":
            return scaled, drive * (torch.exp(scaled) - 1.0) / self.pole()
        transition = (1.0 + scaled / 2) / (1.0 - scaled / 2)
        return transition.log(), drive * (1.0 - scaled / 2).reciprocal() * step

    def forward(self, length: int, rate: float = 1.0, state: Tensor | None = None) -> Tensor:
        """[1, channels, width, length], after the response to each row of `state`."""
        exponent, drive = self.discrete(rate)
        if self.disc == "dss":  # A softmax over time, for poles that decay.
            if (self.pole().real > 0).any():
                raise ValueError("a pole grows")
            drive = drive / (torch.exp(exponent * length) - 1.0)
        if state is not None:
            drive = torch.cat([state * torch.exp(exponent), drive])
        residue = drive.unsqueeze(1) * torch.view_as_complex(self.readout)
        return 2 * torch.einsum("...n,...nl->...l", residue, _powers(exponent, length)).real

    def state_after(self, u: Tensor, state: Tensor) -> Tensor:
        exponent, drive = self.discrete()
        powers = _powers(exponent, u.size(-1))
        taken = torch.einsum("...l,...n,...nl->...n", u.flip(-1).to(powers), drive, powers)
        return torch.exp(exponent) ** u.size(-1) * state + taken

    def setup_step(self) -> None:
        exponent, self.step_drive = self.discrete()
        self.transition = torch.exp(exponent)

    def default_state(self, batch: int) -> Tensor:
        return self.pole().new_zeros(batch, *self.log_decay.shape)

    def step(self, u: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        state = self.transition * state + self.step_drive * u.unsqueeze(-1)
        y = torch.einsum("chn,bhn->bch", torch.view_as_complex(self.readout), state)
        return 2 * y.real, state


class LowRankKernel(DiagonalKernel):
    """A = diag(pole) - P P*, under the bilinear transform.

    The spectrum of the first L taps needs C (I - transition^L) in place of C. The first call stores
    that in `readout`, and a longer input doubles L.
    """

    span: Tensor

    def __init__(self, width: int, state: int, channels: int, rank: int, l_max: int | None) -> None:
        super().__init__(width, state, channels)
        self.l_max = l_max
        self.low_rank = nn.Parameter(torch.randn(rank, width, state // 2, 2) * 0.3)
        self.register_buffer("span", torch.tensor(0))
        self.nodes: Tensor | None = None

    def dense(self) -> tuple[Tensor, Tensor]:
        """The transition and the input's weights, over both modes of each pair."""
        p, step = _both(torch.view_as_complex(self.low_rank)), torch.exp(self.log_step)
        a = torch.diag_embed(_both(self.pole())) - torch.einsum("rhm,rhn->hmn", p, p.conj())
        half, identity = a * step.unsqueeze(-1) / 2, torch.eye(a.size(-1)).to(a)
        drive = step * _both(torch.view_as_complex(self.drive))[0]
        both = torch.linalg.solve(
            identity - half, torch.cat([identity + half, drive.unsqueeze(-1)], -1)
        )
        return both[..., :-1], both[..., -1]

    @torch.no_grad()
    def _extend(self, length: int) -> None:
        known = int(self.span.item())
        readout = _both(torch.view_as_complex(self.readout))
        leap = torch.linalg.matrix_power(self.dense()[0], known or length)
        tail = torch.einsum("chm,hmn->chn", readout, leap)
        readout = readout + tail if known else readout - tail
        self.readout.copy_(torch.view_as_real(readout.chunk(2, -1)[0]))
        self.span = self.span + (known or length)

    def _nodes(self, size: int, like: Tensor) -> Tensor:
        if self.nodes is None or len(self.nodes) != size // 2 + 1:
            root = torch.tensor(cmath.exp(-2j * math.pi / size)).to(like)
            self.nodes = root ** torch.arange(size // 2 + 1, device=like.device)
        return self.nodes.to(like)

    def forward(self, length: int, rate: float = 1.0, state: Tensor | None = None) -> Tensor:
        while self.span.item() < round(rate * length):
            self._extend(self.l_max or round(rate * length))
        size = round(self.span.item() / rate)
        step, p = torch.exp(self.log_step) * rate, torch.view_as_complex(self.low_rank)
        drive = torch.view_as_complex(self.drive)
        if state is not None:
            inner = 2 * torch.einsum("rhn,bhn->brh", p.conj(), state).real.to(p)
            moved = self.pole() * state - torch.einsum("brh,rhn->bhn", inner, p)
            drive = torch.cat([state / step + moved / 2, drive])

        nodes = self._nodes(size, p)
        z = 2 * (1 - nodes) / (1 + nodes)
        right = torch.cat([torch.view_as_complex(self.readout), p.conj()])
        numerators = _both(torch.cat([drive, p]).unsqueeze(1) * right * step).unsqueeze(-1)
        sums = (numerators / (z - _both(self.pole() * step).unsqueeze(-1))).sum(-2)
        # Woodbury's identity, one rank at a time.
        for _ in range(len(p)):
            sums = sums[:-1, :-1] - sums[:-1, -1:] * sums[-1:, :-1] / (1 + sums[-1:, -1:])
        taps: Tensor = torch.fft.irfft(sums * 2 / (1 + nodes), n=size)
        return taps[..., :length]

    @torch.no_grad()
    def state_after(self, u: Tensor, state: Tensor) -> Tensor:
        transition, drive = self.dense()
        # Term k is what step k from the end adds; pairs of terms fold into one.
        terms = torch.cat([drive[..., None] * u.flip(-1)[:, :, None], _both(state)[..., None]], -1)
        while terms.size(-1) > 1:
            terms = nn.functional.pad(terms, (0, terms.size(-1) % 2))
            terms, transition = (
                terms[..., ::2] + transition @ terms[..., 1::2],
                transition @ transition,
            )
        return terms[..., 0].chunk(2, -1)[0]

    @torch.no_grad()
    def setup_step(self) -> None:
        self.transition, self.step_drive = self.dense()
        readout = _both(torch.view_as_complex(self.readout)).unsqueeze(-1)
        if span := int(self.span.item()):
            leap = torch.linalg.matrix_power(self.transition, span)
            readout = torch.linalg.solve(torch.eye(leap.size(-1)).to(leap) - leap.mT, readout)
        self.step_readout = readout[..., 0]

    def step(self, u: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        whole = torch.einsum("hmn,bhn->bhm", self.transition, _both(state))
        whole = whole + self.step_drive * u.unsqueeze(-1)
        return torch.einsum("chn,bhn->bch", self.step_readout, whole).real, whole.chunk(2, -1)[0]
