"""Small linear systems and distances, which PyTorch has only as kernels, in plain ops."""

import math
from typing import Any

import torch
from torch import Tensor

from ssmc.recording.core.current import current_tracer
from ssmc.recording.observing.exception_handlers import model_may_catch
from ssmc.support.errors import KEEP_IN_EAGER, refusal


def _eliminate(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Solves a x = b by Gauss and Jordan's method with partial pivoting, unrolled over the columns.

    Also gives LAPACK's `info`: the number of the first pivot that is zero, or else zero.
    """
    size, batch = a.shape[-1], torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rest = wide(torch.cat([m.expand(*batch, -1, -1) for m in (a, b)], -1))
    rows = torch.arange(size, device=a.device)[:, None]
    info = a.new_zeros((*batch, 1, 1), dtype=torch.int32)
    for k in range(size):
        best = torch.where(rows >= k, rest[..., :1].abs(), -1).argmax(-2, keepdim=True)
        order = torch.where(rows == k, best, torch.where(rows == best, k, rows))
        rest = rest.gather(-2, order.expand(rest.shape))
        column, rest = rest[..., :1], rest[..., 1:]
        pivot = column[..., k : k + 1, :]
        info = torch.where((info == 0) & (pivot == 0), k + 1, info)
        row = rest[..., k : k + 1, :] / pivot
        rest = torch.where(rows == k, row, rest - column * row)
    return rest.to(a.dtype), info[..., 0, 0]


def check_errors(info: Tensor, api_name: str, *, is_matrix: bool) -> None:
    tracer = current_tracer()
    # A host read lets the model catch eager's exception.
    if tracer.trace.is_plain_forward() and model_may_catch():
        check = torch.ops.aten._linalg_check_errors.default
        tracer.reads.call(check, info, api_name, is_matrix=is_matrix)
        return
    fault = "matrix that is not positive-definite" if "cholesky" in api_name else "singular matrix"
    torch._assert_async((info == 0).all(), f"{api_name} is given a {fault}")


def solve(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    """The factors, which serve only PyTorch's own backward, are left empty."""
    vectors = b.dim() == 1 or b.shape == a.shape[:-1]
    b = b.unsqueeze(-1) if vectors else b
    x, info = _eliminate(a, b) if left else _eliminate(a.mT, b.mT)
    x = x if left else x.mT
    if check_errors:
        torch._assert_async((info == 0).all(), "linalg.solve_ex is given a singular matrix")
    for axis in range(-info.dim(), 0):  # `info` repeats along the axes where `a` was broadcast.
        info = info.narrow(axis, 0, a.shape[axis - 2] if 2 - axis <= a.dim() else 1)
    info = info.reshape(a.shape[:-2])
    pivots = a.new_empty(a.shape[:-1], dtype=torch.int32)
    return x.squeeze(-1) if vectors else x, a.new_empty(a.shape), pivots, info


def inverse(a: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    identity = torch.eye(a.shape[-1], dtype=a.dtype, device=a.device).expand(a.shape)
    x, _, _, info = solve(a, identity, check_errors=check_errors)
    return x, info


def wide(a: Tensor) -> Tensor:
    return a.to(torch.complex128 if a.is_complex() else torch.float64)


def _path(a: Tensor) -> Tensor:
    """Zeros with the gradient path of `a`."""
    return torch.where(a.isfinite(), a - a.detach(), 0)


def _substitute(lower: Tensor, b: Tensor, unit: bool) -> list[Tensor]:
    """Solves `lower` x = b for the rows of x. Halving the system puts most work in products."""
    half = lower.shape[-1] // 2
    if not half:
        return [b if unit else b / lower]
    first = _substitute(lower[..., :half, :half], b[..., :half, :], unit)
    rest = b[..., half:, :] - lower[..., half:, :half] @ torch.cat(first, -2)
    return first + _substitute(lower[..., half:, half:], rest, unit)


def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if not left:
        return solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    if upper:
        flipped = a.flip(-2, -1), b.flip(-2)
        return solve_triangular(*flipped, upper=False, unitriangular=unitriangular).flip(-2)
    b = b.expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), -1, -1)
    return torch.cat(_substitute(wide(a), wide(b), unitriangular), -2)


def cholesky(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    """Column by column. As in eager, it reads one triangle but has a symmetric gradient."""
    a = wide(a.mT if upper else a)
    path = _path(a)
    rest = a.detach() + (path + path.mH) / 2
    if a.is_complex():  # LAPACK takes the diagonal to be real.
        rest = torch.where(
            torch.eye(a.shape[-1], dtype=torch.bool, device=a.device), rest.real, rest
        )
    columns, info = [], a.new_zeros(a.shape[:-2], dtype=torch.int32)
    for k in range(a.shape[-1]):
        info = torch.where((info == 0) & ~(rest[..., 0, 0].real > 0), k + 1, info)
        column = rest[..., :1] / rest[..., :1, :1].real.sqrt()
        columns.append(torch.nn.functional.pad(column, (0, 0, k, 0)))
        if k + 1 < a.shape[-1]:
            rest = rest[..., 1:, 1:] - column[..., 1:, :] * column[..., 1:, :].mH
    if check_errors:
        torch._assert_async((info == 0).all(), "a matrix for cholesky_ex is not positive-definite")
    factor = torch.cat(columns, -1)
    return factor.mT if upper else factor, info


def triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    system = a.mT if transpose else a
    x = solve_triangular(system, b, upper=upper != transpose, unitriangular=unitriangular)
    return x, a.expand(*x.shape[:-2], -1, -1)


def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = factor.mH if upper else factor
    return solve_triangular(lower.mH, solve_triangular(lower, b, upper=False), upper=True)


def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    """As in eager, it reads one triangle but gives the other a gradient too."""
    lower = wide(factor.mH if upper else factor)
    x = cholesky_solve(torch.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device), lower)
    path = _path(lower).triu(1) @ lower.tril().mH
    return x - x @ (path + path.mH) @ x


def require_no_gradient(a: Tensor) -> None:
    if a.requires_grad and torch.is_grad_enabled():
        raise refusal(
            "linalg.eig is solved on the host, once for each matrix, so it has no gradient",
            f"call it under torch.no_grad(), or {KEEP_IN_EAGER}",
        )


def _distances(difference: Tensor, p: float) -> Tensor:
    if p != math.inf:
        norms: Tensor = torch.linalg.vector_norm(difference, p, -1)
        return norms
    # Unlike in a norm, each of several largest differences gets the whole gradient.
    sizes = difference.abs()
    largest = sizes.detach().amax(-1, keepdim=True)
    path = torch.where(sizes == largest, sizes - sizes.detach(), 0).sum(-1)
    return largest[..., 0] + path.nan_to_num()


def cdist(a: Tensor, b: Tensor, p: float, compute_mode: int | None) -> Tensor:
    return _distances(a.unsqueeze(-2) - b.unsqueeze(-3), p)


def euclidean_dist(a: Tensor, b: Tensor) -> Tensor:
    """Computes all distances with one product. The gradient at a distance of zero is zero."""
    squares = a.square().sum(-1, keepdim=True) + b.square().sum(-1).unsqueeze(-2) - 2 * (a @ b.mT)
    return torch.where(squares <= 0, 0, squares.sqrt())


def pdist(x: Tensor, p: float = 2) -> Tensor:
    above = torch.ones(len(x), len(x), dtype=torch.bool, device=x.device).triu(1)
    first, second = torch.nonzero_static(above, size=math.comb(len(x), 2)).unbind(1)
    return _distances(x[first] - x[second], p)
