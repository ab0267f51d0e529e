"""Layers that can be streamed, on [batch, WIDTH, time], and random models of them."""

import random
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import ssmc
from models import s4d
from ssmc.nn.functional import linear_scan

WIDTH = 4


class Wrapped(nn.Module):
    """A function of its modules and the signal."""

    def __init__(self, function: Callable[..., Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(*self.parts, x)


def conv(taps: int, **options: int) -> nn.Conv1d:
    return nn.Conv1d(WIDTH, WIDTH, taps, **options)  # type: ignore[arg-type]


def padded(layer: nn.Module, steps: int, mode: str = "constant", value: float = 0) -> nn.Module:
    return Wrapped(lambda layer, x: layer(F.pad(x, (steps, 0), mode, value or None)), layer)


def cropped(layer: nn.Module, steps: int) -> nn.Module:
    return Wrapped(lambda layer, x: layer(x)[..., :-steps], layer)


def residual(*layers: nn.Module) -> nn.Module:
    return Wrapped(lambda inner, x: x + inner(x), nn.Sequential(*layers))


def recurrent(kind: type[nn.Module], depth: int = 1) -> nn.Module:
    return Wrapped(lambda rnn, x: rnn(x.mT)[0].mT, kind(WIDTH, WIDTH, depth, batch_first=True))


class LongFilter(nn.Module):
    def __init__(self, taps: int) -> None:
        super().__init__()
        self.taps = nn.Parameter(torch.randn(WIDTH, taps) / taps**0.5)

    def forward(self, x: Tensor) -> Tensor:
        size = x.shape[-1] + self.taps.shape[-1]
        spectrum = torch.fft.rfft(x, size) * torch.fft.rfft(self.taps, size)
        y: Tensor = torch.fft.irfft(spectrum, size)[..., : x.shape[-1]]
        return y


class Attention(nn.Module):
    """Two heads with rotary positions. `visible` takes the positions of queries and of keys."""

    def __init__(self, visible: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.project, self.visible = nn.Linear(WIDTH, 3 * WIDTH), visible

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.project(x.mT).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        steps = torch.arange(x.shape[-1], device=x.device)
        angle = 0.3 * steps[:, None].to(x.dtype)
        q, k = (
            z * angle.cos() + torch.cat([-z[..., 1:], z[..., :1]], -1) * angle.sin() for z in (q, k)
        )
        y = F.scaled_dot_product_attention(q, k, v, self.visible(steps[:, None], steps))
        return y.transpose(2, 3).flatten(1, 2)


class Loop(nn.Module):
    """A recurrence that is not linear, from a learned state."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.mix = nn.Parameter(torch.randn(WIDTH)), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        h, steps = self.first.expand(len(x), -1), []
        for u in x.unbind(2):
            h = (self.mix(h) + u).tanh()
            steps.append(h)
        return torch.stack(steps, 2)


def gated_scan(x: Tensor) -> Tensor:
    return linear_scan(x.sigmoid(), x.sin(), 2, x.new_ones(x.shape[:2]))


def spectral_gate(x: Tensor) -> Tensor:
    """Overlapping frames, each changed in its spectrum, and added up again."""
    spectra = torch.fft.rfft(F.pad(x, (4, 0)).unfold(2, 8, 4))
    frames = torch.fft.irfft(spectra * spectra.abs().sigmoid()).transpose(2, 3).flatten(1, 2)
    return F.fold(frames, (1, x.shape[-1] + 4), (1, 8), stride=(1, 4))[:, :, 0, 4:]


#: Each keeps the length, if that is a multiple of four. The numbers are its hop and its delay.
LAYERS: dict[str, tuple[Callable[[], nn.Module], int, int]] = {
    "dilated": (lambda: residual(padded(conv(3, dilation=5), 10), nn.Tanh()), 1, 0),
    "cropped": (lambda: cropped(conv(4, padding=6, dilation=2), 6), 1, 0),
    "depthwise": (lambda: cropped(conv(4, padding=3, groups=WIDTH), 3), 1, 0),
    "centred": (lambda: residual(conv(5, padding=2)), 1, 2),
    "filled": (lambda: padded(nn.Sequential(nn.Sigmoid(), conv(3)), 2, value=0.5), 1, 0),
    "reflected": (lambda: padded(conv(4), 3, "reflect"), 1, 3),
    "replicated": (lambda: padded(conv(4), 3, "replicate"), 1, 0),
    "shifted": (lambda: Wrapped(lambda x: x - F.pad(x, (1, -1))), 1, 0),
    "pooled": (lambda: padded(nn.MaxPool1d(3, 1), 2, value=-9), 1, 0),
    "codec": (
        lambda: residual(
            padded(conv(8, stride=4), 4),
            nn.ELU(),
            cropped(nn.ConvTranspose1d(WIDTH, WIDTH, 8, 4), 4),
        ),
        4,
        3,
    ),
    "centred codec": (
        lambda: residual(
            conv(4, stride=2, padding=1), nn.ConvTranspose1d(WIDTH, WIDTH, 4, 2, padding=1)
        ),
        2,
        4,
    ),
    "nearest": (
        lambda: residual(nn.AvgPool1d(2), recurrent(nn.GRU), nn.Upsample(scale_factor=2)),
        2,
        1,
    ),
    "spectral": (lambda: Wrapped(spectral_gate), 4, 7),
    "lstm": (lambda: recurrent(nn.LSTM, 2), 1, 0),
    "rnn": (lambda: recurrent(nn.RNN), 1, 0),
    "loop": (Loop, 1, 0),
    "scan": (lambda: Wrapped(gated_scan), 1, 0),
    "running": (lambda: Wrapped(lambda x: x.cummax(2)[0] - 0.1 * x.logcumsumexp(2)), 1, 0),
    "s4d": (lambda: Wrapped(lambda layer, x: layer(x)[0], s4d.S4D(WIDTH, 4)), 1, 0),
    "long filter": (lambda: LongFilter(150), 1, 0),
    "window": (lambda: Attention(lambda i, j: (j <= i) & (i - j < 7)), 1, 0),
    "band": (lambda: Attention(lambda i, j: (i - j).abs() <= 2), 1, 2),
    "chunks": (lambda: Attention(lambda i, j: (j <= i) & (i // 8 == j // 8)), 1, 0),
}


def random_model(seed: int, depth: int = 4) -> nn.Module:
    """Some of its layers run at half the rate."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    layers = [LAYERS[name][0]() for name in draw.sample(list(LAYERS), depth)]
    if draw.random() < 0.4:
        up = cropped(nn.ConvTranspose1d(WIDTH, WIDTH, 3, 2), 1)
        layers[1:3] = [residual(padded(conv(3, stride=2), 1), *layers[1:3], up)]
    return nn.Sequential(*layers).eval()


class Voice(nn.Module):
    """Has an input with no time axis, a weight norm, and outputs at two rates and with none."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.utils.parametrizations.weight_norm(conv(8, stride=4, padding=2))
        self.middle = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.up = nn.ConvTranspose1d(WIDTH, WIDTH, 4, 4)
        # These are wide enough to be packed, in several chunks, as either operand of a product.
        self.wide = nn.Sequential(nn.Linear(WIDTH, 600), nn.GLU(), nn.Linear(300, WIDTH))
        self.mix = nn.Sequential(nn.Conv1d(WIDTH, 290, 1), nn.Tanh(), nn.Conv1d(290, WIDTH, 1))
        self.tail, self.echo = LongFilter(150), nn.GRU(WIDTH, 3, batch_first=True)

    def forward(self, x: Tensor, gain: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        frames = self.wide(self.middle(self.down(x).mT)[0]).mT.contiguous()
        return gain * self.tail(self.mix(self.up(frames))) + x, frames, self.echo(x.mT)[1]


def export_voice(path: Path) -> Voice:
    torch.manual_seed(0)
    model = Voice().eval().requires_grad_(False)
    ssmc.export(model, (torch.randn(1, WIDTH, 48), torch.ones(1)), path)
    return model
