"""The special functions of probability and statistics, in plain ops on float64."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from ssmc.recording.core.current import current_tracer

#: The Bernoulli numbers B2, B4 and so on, by index. From `_LARGE` on they give 15 digits.
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730}
_BERNOULLI |= {14: 7 / 6, 16: -3617 / 510}
_LARGE = 8
#: More than 95% of proposals are accepted, so fewer than one draw in 10^10 has none.
_PROPOSALS = 8


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """c0 + c1 x + c2 x^2 and so on."""
    return reduce(lambda total, c: total * x + c, reversed(coefficients), torch.zeros_like(x))


def _series(z: Tensor, coefficients: Sequence[float]) -> Tensor:
    """c0 + c1 / z^2 + c2 / z^4 and so on."""
    return polynomial(z.reciprocal().square(), coefficients)


def _parts(x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`x` reflected if it is negative, whether that is small, a large argument for the series, and
    the angle of the reflection."""
    x = x.double()
    positive = torch.where(x < 0, 1 - x, x)
    small = positive < _LARGE
    large = torch.where(small, positive + _LARGE, positive)
    return positive, small, large, math.pi * (x - x.round())


def _over_steps(x: Tensor, combine: Any, term: Callable[[Tensor], Tensor]) -> Tensor:
    return reduce(combine, (term(x + step) for step in range(1, _LARGE)), term(x))


def lgamma(x: Tensor) -> Tensor:
    positive, small, z, angle = _parts(x)
    tail = _series(z, [b / (n * (n - 1)) for n, b in _BERNOULLI.items()]) / z
    y = (z - 0.5) * z.log() - z + math.log(2 * math.pi) / 2 + tail
    y = torch.where(small, y - _over_steps(positive, torch.mul, lambda t: t).log(), y)
    y = torch.where((x == 1) | (x == 2), y - y.detach(), y)
    y = torch.where(x < 0, math.log(math.pi) - angle.sin().abs().log() - y, y)
    return torch.where(x.isinf() | (x == 0), math.inf, y)


def digamma(x: Tensor) -> Tensor:
    positive, small, z, angle = _parts(x)
    y = z.log() - 0.5 / z - _series(z, [b / n for n, b in _BERNOULLI.items()]) / z / z
    y = torch.where(small, y - _over_steps(positive, torch.add, torch.reciprocal), y)
    reflected = torch.where(angle == 0, math.nan, y - math.pi * angle.cos() / angle.sin())
    return torch.where(x < 0, reflected, y)


def polygamma(order: int, x: Tensor) -> Any:
    if order != 1:
        return digamma(x) if order == 0 else NotImplemented
    positive, small, z, angle = _parts(x)
    y = (_series(z, [1, *_BERNOULLI.values()]) + 0.5 / z) / z
    y = torch.where(small, y + _over_steps(positive, torch.add, lambda t: t**-2), y)
    return torch.where(x < 0, (math.pi / angle.sin()).square() - y, y)


def _rough_erfinv(logarithm: Tensor) -> Tensor:
    """Winitzki's approximation of |erfinv(y)|, from log(1 - y^2)."""
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    return ((middle.square() - logarithm / 0.147).sqrt() - middle).clamp(min=0).sqrt()


def erfinv(y: Tensor) -> Tensor:
    """Steps of Halley's method refine a rough value, and also give the derivatives."""
    sign = torch.where(y < 0, -1, 1)
    size = y.double() * sign
    x = _rough_erfinv((-size.detach().square()).log1p())
    for _ in range(3):
        error = torch.where(size < 0.5, x.erf() - size, (1 - size) - x.erfc())
        x = x - error / (2 / math.sqrt(math.pi) * (-x * x).exp() + x * error)
    return sign * torch.where(size == 1, 1 / (1 - size), x)


def ndtri(p: Tensor) -> Tensor:
    """Newton's method on log erfc, which stays nearly straight far into the tail."""
    is_wide, p = p.dtype == torch.float64, p.double()
    tail = 2 * torch.where(p < 0.5, p, 1 - p)
    target = torch.where(tail == 0, 1, tail).log()
    x = _rough_erfinv((target + (2 - tail).log()).detach())
    for _ in range(4):
        # Only a float64 can be so small that erfc itself would lose digits.
        logarithm = erfcx(x).log() - x * x if is_wide else x.erfc().log()
        x = x + (logarithm - target) * (logarithm + x * x).exp() * (math.sqrt(math.pi) / 2)
    infinite = torch.where(tail == 0, tail, 1).reciprocal().abs()
    return torch.where(p < 0.5, -1, 1) * torch.where(tail == 0, infinite, x * math.sqrt(2))


def erfcx(x: Tensor) -> Tensor:
    """From 12 on, the asymptotic series gives 15 digits."""
    x = x.double()
    near, far = torch.where(x > 12, 0, x), torch.where(x > 12, x, 12)
    coefficients = [math.prod(0.5 - j for j in range(1, k + 1)) for k in range(12)]
    tail = _series(far, coefficients) / (far * math.sqrt(math.pi))
    return torch.where(x > 12, tail, (near * near).exp() * near.erfc())


def log_ndtr(x: Tensor) -> Tensor:
    t = x.double() * math.sqrt(0.5)
    low, high = torch.where(x < -1, t, -1), torch.where(x < -1, 0, t)
    return torch.where(x < -1, (erfcx(-low) / 2).log() - low * low, (high.erfc() / -2).log1p())


def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    """Scales by one power of two after another, since a logarithm would round."""
    steps = [512, 512, 256] if x.dtype == torch.float64 else []
    mantissa, exponent = x.double(), torch.zeros_like(x, dtype=torch.int32)
    is_scaled = x.isfinite() & (x != 0)
    for step in (*steps, 128, 64, 32, 16, 8, 4, 2, 1):
        size = mantissa.detach().abs()
        down, up = is_scaled & (size >= 2.0**step), is_scaled & (size < 2.0**-step)
        factor = torch.where(down, 2.0**-step, torch.where(up, 2.0**step, torch.ones_like(size)))
        mantissa, exponent = mantissa * factor, exponent + (down.int() - up.int()) * step
    down = is_scaled & (mantissa.abs() >= 1)
    return torch.where(down, mantissa / 2, mantissa), exponent + down


def standard_gamma(concentration: Tensor, generator: object = None) -> Any:
    """Marsaglia and Tsang's method, with the implicit gradient that eager approximates."""
    if generator is not None:
        return NotImplemented
    alpha = concentration.detach().double()
    d = torch.where(alpha < 1, alpha + 1, alpha) - 1 / 3
    x = d
    for _ in range(_PROPOSALS):
        normal, uniform = torch.randn_like(d), 1 - torch.rand_like(d)
        v = (1 + normal / (9 * d).sqrt()) ** 3
        accepted = (v > 0) & (uniform.log() < normal.square() / 2 + d * (1 - v + v.log()))
        x = torch.where(accepted, d * v, x)
    x = torch.where(alpha < 1, x * (1 - torch.rand_like(d)) ** (1 / alpha), x)
    x = x.clamp(min=torch.finfo(concentration.dtype).tiny)
    with current_tracer().showing_paths():
        has_path = concentration.requires_grad and torch.is_grad_enabled()
    if has_path:
        # This adds zero with the right derivative. The midpoint rule gives the second one too.
        step = concentration.double() - alpha
        x = x + step * gamma_slope(alpha + step / 2, x + step / 2 * gamma_slope(alpha, x))
    return x.to(concentration.dtype)


def gamma_slope(alpha: Tensor, x: Tensor) -> Tensor:
    """How a draw `x` moves with `alpha` while its quantile stays the same.

    That is x times the integral of (log x + s - digamma(alpha)) exp(alpha s - x expm1(s)) from
    s = 0 to either infinity. It takes the side that falls away, by a double exponential rule.
    """
    alpha, x, spacing = alpha.double()[..., None], x.double()[..., None], 0.25
    t = torch.arange(-14, 40, device=x.device, dtype=torch.float64) * spacing
    side = torch.where(x < alpha + 1, -1, 1)
    s = side * (t - (-t).exp()).exp() / ((alpha - x).abs() + x.sqrt()).detach()
    exponent = alpha * s - x * s.clamp(max=50).expm1()
    terms = (x.log() + s - digamma(alpha)) * exponent.exp() * s * (1 + (-t).exp())
    return (x * terms).sum(-1) * spacing


def dirichlet(_: object, concentration: Tensor) -> Tensor:
    """Replaces the `autograd.Function` that draws from Dirichlet and beta distributions."""
    draws = torch._standard_gamma(concentration.double())
    limits = torch.finfo(concentration.dtype)
    shares = (draws / draws.sum(-1, keepdim=True)).to(concentration.dtype)
    return shares.clamp(limits.tiny, 1 - limits.eps / 2)
