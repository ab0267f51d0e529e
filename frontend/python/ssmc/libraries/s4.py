"""Stand-ins for the CUDA extension and the KeOps kernels of state-spaces/s4, which no graph can
hold. Each is its plain formula, which the compiler raises to a kernel of its own."""

from collections.abc import Callable

import torch
from torch import Tensor


def _cauchy(_: object, v: Tensor, z: Tensor, w: Tensor) -> Tensor:
    v, w = (torch.cat([half, half.conj()], -1).unsqueeze(-1) for half in (v, w))
    return (v / (z.unsqueeze(-2) - w)).sum(-2)


def _powers(x: Tensor, length: int) -> Tensor:
    return torch.exp(x.unsqueeze(-1) * torch.arange(length, device=x.device))


def _vandermonde(_: object, v: Tensor, x: Tensor, length: int) -> Tensor:
    return 2 * (v.unsqueeze(-1) * _powers(x, length)).sum(-2).real


def _vandermonde_transpose(_: object, u: Tensor, v: Tensor, x: Tensor, length: int) -> Tensor:
    return v * (u.unsqueeze(-2) * _powers(x, length)).sum(-1)


#: By their names in s4.py, which users copy under any module name.
REPLACEMENTS: dict[str, Callable[..., Tensor]] = {
    "cauchy_cuda": _cauchy,
    "cauchy_keops": _cauchy,
    "log_vandermonde_cuda": _vandermonde,
    "log_vandermonde_keops": _vandermonde,
    "log_vandermonde_transpose_keops": _vandermonde_transpose,
}
