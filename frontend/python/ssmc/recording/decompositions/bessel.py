"""The modified Bessel functions I0 and I1, in plain ops on float64."""

import math
from itertools import accumulate
from operator import mul

import torch
from torch import Tensor

from ssmc.recording.decompositions.special import polynomial

#: Below this the power series gives 15 digits with its terms, and above it the asymptotic one does.
_LARGE = 18
_POWER_TERMS, _ASYMPTOTIC_TERMS = 34, 22


def _parts(order: int, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Whether `x` is small; the function there; and elsewhere, the function times exp(-|x|)."""
    small = x.abs() < _LARGE
    near, far = torch.where(small, x, 0), torch.where(small, _LARGE, x)
    ratios = (1 / (4 * k * (k + order)) for k in range(1, _POWER_TERMS))
    series = polynomial(near * near, [*accumulate(ratios, mul, initial=1.0)])
    ratios = (((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, _ASYMPTOTIC_TERMS))
    tail = polynomial(1 / far.abs(), [*accumulate(ratios, mul, initial=1.0)])
    tail = tail / (2 * math.pi * far.abs()).sqrt()
    return (small, series * near / 2, tail * far.sign()) if order else (small, series, tail)


def _plain(order: int, x: Tensor) -> Tensor:
    small, near, far = _parts(order, x := x.double())
    return torch.where(small, near, far * x.abs().exp())


def _scaled(order: int, x: Tensor) -> Tensor:
    small, near, far = _parts(order, x := x.double())
    return torch.where(small, near * (-x.abs()).exp(), far)


def i0(x: Tensor) -> Tensor:
    return _plain(0, x)


def i1(x: Tensor) -> Tensor:
    return _plain(1, x)


def i0e(x: Tensor) -> Tensor:
    return _scaled(0, x)


def i1e(x: Tensor) -> Tensor:
    return _scaled(1, x)
