"""Window functions and the frequencies of a transform's bins, computed in float64."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ssmc.recording.decompositions import bessel


def _window(
    shape: Callable[..., Tensor], length: int, periodic: bool = True, *args: float, **options: Any
) -> Tensor:
    """`shape` takes the position in the window, from 0 to 1."""
    steps = torch.arange(length, dtype=torch.float64, device=options.get("device"))
    if length < 2:
        return torch.ones_like(steps)
    return shape(steps / (length if periodic else length - 1), *args)


def _hamming(t: Tensor, alpha: float = 0.54, beta: float = 0.46) -> Tensor:
    return alpha - beta * (2 * math.pi * t).cos()


def _blackman(t: Tensor) -> Tensor:
    return 0.42 - 0.5 * (2 * math.pi * t).cos() + 0.08 * (4 * math.pi * t).cos()


def _bartlett(t: Tensor) -> Tensor:
    return 1 - (2 * t - 1).abs()


def _kaiser(t: Tensor, beta: float = 12) -> Tensor:
    x = abs(beta) * (4 * t * (1 - t)).clamp(min=0).sqrt()
    return bessel.i0e(x) / bessel.i0e(t.new_full((), beta)) * (x - abs(beta)).exp()


hamming, blackman, bartlett, kaiser = (
    partial(_window, shape) for shape in (_hamming, _blackman, _bartlett, _kaiser)
)


def fftfreq(n: int, d: float = 1, **options: Any) -> Tensor:
    bins = torch.arange(n, device=options.get("device"))
    return torch.where(bins < (n + 1) // 2, bins, bins - n).double() / n / d


def rfftfreq(n: int, d: float = 1, **options: Any) -> Tensor:
    return torch.arange(n // 2 + 1, dtype=torch.float64, device=options.get("device")) / n / d
