"""Determinants, orthogonal factors and exponentials of small matrices, in plain ops on float64."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ssmc.recording.core.current import current_tracer
from ssmc.recording.decompositions.linear_algebra import solve_triangular, wide

#: The number of squarings in an exponential is a multiple of this, so that it seldom changes.
_SQUARINGS = 8
#: Where the norm cannot be read on the host, there are this many.
_MAX_SQUARINGS = 32


def _identity(a: Tensor, rows: int, columns: int) -> Tensor:
    return torch.eye(rows, columns, dtype=a.dtype, device=a.device)


def _to_front(a: Tensor, best: Tensor, axis: int) -> Tensor:
    """Exchanges the first row or column with the `best`."""
    steps = torch.arange(a.shape[axis], device=a.device).view((-1, 1) if axis == -2 else (1, -1))
    order = torch.where(steps == 0, best, torch.where(steps == best, 0, steps))
    return a.gather(axis, order.expand(a.shape))


def _pivots(a: Tensor) -> Tensor:
    """Factors whose product is the determinant. Complete pivoting puts any zeros last, which makes
    the gradient of a singular matrix right."""
    rest, pivots = wide(a), []
    for size in range(a.shape[-1], 1, -1):
        best = rest.detach().abs().flatten(-2).argmax(-1)[..., None, None]
        row, column = best // size, best % size
        rest = _to_front(_to_front(rest, row, -2), column, -1)
        pivot = rest[..., :1, :1]
        pivots.append(torch.where((row == 0) == (column == 0), pivot, -pivot))
        ratios = rest[..., 1:, :1] / torch.where(pivot == 0, 1, pivot)
        rest = rest[..., 1:, 1:] - ratios * rest[..., :1, 1:]
    return torch.cat([*pivots, rest], -1)[..., 0, :]


def _unused_factors(a: Tensor) -> tuple[Tensor, Tensor]:
    """These serve only PyTorch's own backward."""
    return a.new_empty(a.shape), a.new_empty(a.shape[:-1], dtype=torch.int32)


def _product(x: Tensor) -> Tensor:
    return math.prod(x.unbind(-1)[1:], start=x[..., 0]) if x.is_complex() else x.prod(-1)


def det(a: Tensor) -> tuple[Tensor, ...]:
    return _product(_pivots(a)), *_unused_factors(a)


def slogdet(a: Tensor) -> tuple[Tensor, ...]:
    pivots = _pivots(a)
    return _product(pivots.sgn()), pivots.abs().log().sum(-1), *_unused_factors(a)


def householder_product(a: Tensor, tau: Tensor) -> Tensor:
    """The reflections' product is I - V T V^H, with one triangular system for T."""
    (rows, columns), count = a.shape[-2:], tau.shape[-1]
    a, tau = wide(a), wide(tau)[..., None]
    if not count:
        return _identity(a, rows, columns).expand(a.shape)
    v = a[..., :count].tril(-1) + _identity(a, rows, count)
    system, given = tau * (v.mH @ v), tau * v[..., :columns, :].mH
    solved = solve_triangular(system, given, upper=True, unitriangular=True)
    return _identity(a, rows, columns) - v @ solved


def qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Householder's method, with LAPACK's signs."""
    height, count = a.shape[-2], min(a.shape[-2:])
    rest, vectors, taus, rows, flips = wide(a), [], [], [], []
    for k in range(count):
        column = rest[..., :1]
        first, is_zero = column[..., :1, :], (column == 0).all(-2, keepdim=True)
        norm = torch.linalg.vector_norm(torch.where(is_zero, 1, column), 2, -2, keepdim=True)
        length = torch.where(first.real.signbit(), -norm, norm)
        is_first = torch.arange(height - k, device=a.device)[:, None] == 0
        v = torch.where(is_first, 1, column / (first + length))
        tau = torch.where(is_zero, 2, 1 + first / length)
        rest = rest - tau.conj() * v * (v.conj() * rest).sum(-2, keepdim=True)
        # LAPACK skips a column that needs no reflection. Undoing its sign keeps the derivative.
        is_done = (column == 0) | (is_first & column.isreal())
        flips.append(torch.where(is_done.all(-2, keepdim=True), -1, 1))
        vectors.append(pad(v, (0, 0, k, 0)))
        taus.append(tau[..., 0])
        rows.append(pad(rest[..., :1, :], (k, 0)))
        rest = rest[..., 1:, 1:]
    extra = height - count if mode == "complete" else 0
    signs = pad(torch.cat(flips, -2), (0, 0, 0, extra), value=1)
    r = pad(torch.cat(rows, -2), (0, 0, 0, extra)) * signs
    if mode == "r":
        return a.new_empty(0), r
    q = householder_product(pad(torch.cat(vectors, -1), (0, extra)), torch.cat(taus, -1))
    return q * signs.mT, r


def matrix_exp(a: Tensor) -> Tensor:
    """Halves each matrix until its norm is at most 1, sums its Taylor series, and squares that."""
    terms = 20 if a.dtype.to_real() == torch.float64 else 12
    a = wide(a)
    norm = a.detach().abs().sum(-2, keepdim=True).amax(-1, keepdim=True)
    halvings = torch.where(norm.isfinite() & (norm > 1), norm.log2().ceil(), 0)
    x, identity = a * (-halvings).exp2(), _identity(a, *a.shape[-2:])
    square = x @ x
    powers, fourth = (identity, x, square, square @ x), square @ square

    def four_terms(start: int) -> Any:
        return sum(power * (1 / math.factorial(start + k)) for k, power in enumerate(powers))

    total: Tensor = four_terms(terms - 4)
    for start in range(terms - 8, -1, -4):
        total = four_terms(start) + fourth @ total
    for step in range(_squarings(halvings.max())):
        total = total @ torch.where(halvings > step, total, identity)
    return total


def _squarings(most: Tensor) -> int:
    tracer = current_tracer()
    if tracer.trace.is_plain_forward():
        return _SQUARINGS * int((most / _SQUARINGS).ceil().clamp(min=1))
    torch._assert_async(most <= _MAX_SQUARINGS, "matrix_exp is given a norm of over 2^32")
    return _MAX_SQUARINGS
