"""Stand-ins for the CUDA extension and the KeOps kernels of state-spaces/s4, which no graph can
hold. Each is its plain formula, which the compiler raises to a kernel of its own."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ssmc.adapters.libraries.sources import digest


def _cauchy(v: Tensor, z: Tensor, w: Tensor) -> Tensor:
    v, w = (torch.cat([half, half.conj()], -1).unsqueeze(-1) for half in (v, w))
    return (v / (z.unsqueeze(-2) - w)).sum(-2)


def _extension_cauchy(v: Tensor, z: Tensor, w: Tensor) -> Tensor:
    """The extension gives z no gradient."""
    return _cauchy(v, z.detach(), w)


def _powers(x: Tensor, length: int) -> Tensor:
    return torch.exp(x.unsqueeze(-1) * torch.arange(length, device=x.device))


def _vandermonde(v: Tensor, x: Tensor, length: int) -> Tensor:
    return 2 * (v.unsqueeze(-1) * _powers(x, length)).sum(-2).real


def _vandermonde_transpose(u: Tensor, v: Tensor, x: Tensor, length: int) -> Tensor:
    return v * (u.unsqueeze(-2) * _powers(x, length)).sum(-1)


#: Maps the digests of the extension, the standalone s4.py and src/models/functional to formulas.
_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "f56703877431": _extension_cauchy,
    "9e77a80eb468": _vandermonde,
    "cc0165e3f343": _cauchy,
    "788f1eab7918": _vandermonde,
    "913e91d3d549": _vandermonde_transpose,
    "2b8dbec7ec26": _cauchy,
    "fd5a0ab43840": _vandermonde,
    "7d854beb191e": _vandermonde_transpose,
}


def _kernel(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    formula = _FORMULAS.get(digest(original))
    if formula is None:
        return original(*args, **kwargs)
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    # A formula is right only if any further options are left at their defaults.
    if len(given) != len(inspect.signature(formula).parameters):
        return original(*args, **kwargs)
    return formula(*given.values())


_NAMES = ("cauchy_cuda", "cauchy_keops", "log_vandermonde_cuda", "log_vandermonde_keops")
#: These match any module, since users copy s4.py under any name.
REPLACEMENTS = {("*", name): _kernel for name in (*_NAMES, "log_vandermonde_transpose_keops")}
