"""Stand-ins for the mLSTM kernels of the packages mlstm_kernels and xlstm.

Only the kernels are replaced, each by an mLSTM with that kernel's dtypes and gradient. The code
that picks one and pads its arguments runs as it is written.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from ssmc.adapters.libraries.sources import arguments_of, digest, method_digest
from ssmc.recording.decompositions.formulas import mlstm_with, product_dtype
from ssmc.support.errors import refusal

_Function = Callable[..., Any]


@dataclass(frozen=True)
class _Kernel:
    form: Literal["chunkwise", "parallel", "step"]
    #: A hand-written backward treats the normaliser as a constant, which changes the gradient.
    gradient: Literal["autograd", "custom", "triton"]
    sigmoid: bool = False


#: All digests are of version 2.0.6 of the two packages.
_KERNELS = {
    "a7960e9c4f88": _Kernel("chunkwise", "autograd"),  # native_autograd
    "f964f90c514a": _Kernel("chunkwise", "custom"),  # native_custbw
    "b0afb6c0a7aa": _Kernel("chunkwise", "triton"),  # triton_limit_chunk
    "302086edcdc3": _Kernel("chunkwise", "triton"),  # triton_xl_chunk
    "5bcce5498409": _Kernel("chunkwise", "triton", sigmoid=True),  # triton_xl_chunk_siging
    "323651e36764": _Kernel("parallel", "autograd"),  # native_autograd
    "80b007f98231": _Kernel("parallel", "custom"),  # native_custbw
    "6ec0e3bf1b20": _Kernel("parallel", "autograd"),  # native_stablef_autograd
    "e14e4aa1ab45": _Kernel("parallel", "custom"),  # native_stablef_custbw
    "5eafce128ae4": _Kernel("parallel", "autograd", sigmoid=True),  # native_siging_autograd
    "e052d09f3a1c": _Kernel("parallel", "custom", sigmoid=True),  # native_siging_custbw
    "1f7862416f84": _Kernel("parallel", "triton"),  # triton_limit_headdim
    "a2aaf1237447": _Kernel("step", "autograd"),  # native
    "670584ea03ee": _Kernel("step", "triton"),  # triton
}
_BACKEND, _CELL, _CELL_KERNEL = "4bf88fd8e983", "28c8aadd1795", "ddd4ee293ef5"
#: The backward of parallel--triton_limit_headdim uses this, whatever its forward did.
_DEFAULT_EPS = 1e-6


class _With:
    """A proxy that overrides some attributes. Unlike a patch, other threads do not see it."""

    def __init__(self, owner: object, **attributes: object) -> None:
        vars(self).update(attributes, _owner=owner)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._owner, name)


def _initial_max(q: Tensor) -> Tensor:
    """Returns the stabiliser m of an empty state. The recurrent form starts at zero instead."""
    return q.new_full((*q.shape[:2], 1), -math.inf)


def _fit(q: Tensor, k: Tensor, v: Tensor, *rest: Tensor | None) -> bool:
    """Whether the sequences, gates and state are of the plain shapes. Upstream broadcasts some."""
    if q.dim() != 4 or v.dim() != 4 or k.shape != q.shape or v.shape[:3] != q.shape[:3]:
        return False
    (_, _, length, dk), dv = q.shape, v.shape[3]
    sizes = [(length,), (length,), (dk, dv), (dk,), (1,)]
    return 0 not in (length, dk, dv) and all(
        x is None or x.shape == (*q.shape[:2], *size) for x, size in zip(rest, sizes, strict=False)
    )


def _dtypes(kernel: _Kernel, given: dict[str, Any]) -> tuple[torch.dtype, torch.dtype, torch.dtype]:
    """Returns the dtypes of the products, of h and of the last state."""
    q, k, v, i, f = (given[name] for name in "qkvif")
    products, state = product_dtype(q, k, v), k.dtype
    on_gpu = q.device.type == "cuda" and torch.is_autocast_enabled("cuda")
    is_cast = on_gpu and products != torch.float64
    if is_cast and kernel.gradient != "autograd":
        products = state = h = given["autocast_kernel_dtype"]
    elif kernel.form == "parallel" or kernel.gradient == "triton":
        h = products
    else:  # The divisor has the dtype of the gates' sums.
        sums = torch.float32 if is_cast else torch.promote_types(i.dtype, f.dtype)
        h = torch.promote_types(products, torch.promote_types(state, sums))
    wide = torch.promote_types(products, torch.float32)
    return products, h, wide if kernel.gradient == "triton" else state


def _sequence(kernel: _Kernel, given: dict[str, Any]) -> Any:
    """Runs a whole sequence, or returns None to leave these arguments to upstream's code."""
    sequences = [given[name] for name in "qkvif"]
    c, n, m = (given[f"{name}_initial"] for name in "cnm")
    wants_state = given["return_last_states"]
    m = m.unsqueeze(-1) if m is not None and m.dim() == 2 else m
    if not _fit(*sequences, c, n, m):
        return None
    if kernel.form == "parallel":
        if wants_state or any(part is not None for part in (c, n, m)):
            return None
        m = _initial_max(given["q"])
        trains = torch.is_grad_enabled() and any(x.requires_grad for x in sequences)
        if trains and kernel.gradient == "triton" and given["eps"] != _DEFAULT_EPS:
            raise refusal(
                "the backward of parallel--triton_limit_headdim ignores eps",
                f"leave eps at {_DEFAULT_EPS}, or name another kernel",
            )
    products, h_dtype, state_dtype = _dtypes(kernel, given)
    normalized = not kernel.sigmoid or given["normalize"]
    detached = kernel.gradient != "autograd"
    first = (c, n, None if kernel.sigmoid else m)
    options = (given["eps"], kernel.sigmoid, normalized, detached)
    h, state = mlstm_with(sequences, first, products, *options)
    last = tuple(part.to(state_dtype) for part in state[: 2 if kernel.sigmoid else 3])
    return (h.to(h_dtype), last) if wants_state else h.to(h_dtype)


def _step(kernel: _Kernel, given: dict[str, Any]) -> Any:
    """Runs one step, or returns None to leave these arguments to upstream's code."""
    q, k, v = (given[name].unsqueeze(-2) for name in "qkv")
    state = [given[name].to(given["dtype_state"]) for name in "cnm"]
    sequences = (q, k, v, given["i"], given["f"])
    if given["kwargs"] or not _fit(*sequences, *state):
        return None
    # The Triton step has no backward at all.
    with torch.set_grad_enabled(torch.is_grad_enabled() and kernel.gradient == "autograd"):
        h, last = mlstm_with(sequences, state, product_dtype(q, k, v), given["eps"])
    return h.squeeze(2).to(q.dtype), tuple(part.to(given["dtype_state"]) for part in last)


def _call(function: _Function, /, *args: Any, **kwargs: Any) -> Any:
    result = None
    if kernel := _KERNELS.get(digest(function)):
        run = _step if kernel.form == "step" else _sequence
        result = run(kernel, arguments_of(function, *args, **kwargs))
    return function(*args, **kwargs) if result is None else result


def _adapted(function: _Function) -> _Function:
    """Adapts a kernel, and any kernels that are nested in its `functools.partial` arguments."""
    if type(function) is not partial:
        return partial(_call, function)
    keywords = {
        name: _adapted(value) if name.startswith("mlstm_") and callable(value) else value
        for name, value in function.keywords.items()
    }
    return partial(_adapted(function.func), *function.args, **keywords)


def _backend(forward: _Function, backend: Any, *args: Any, **kwargs: Any) -> Any:
    if method_digest(forward, backend) == _BACKEND:
        names = ("_train_fn", "_inference_fn")
        backend = _With(backend, **{name: _adapted(getattr(backend, name)) for name in names})
    return forward(backend, *args, **kwargs)


def _is_causal(mask: Tensor | None, length: int) -> bool:
    """Upstream makes its own mask for a sequence that is shorter than the given one."""
    if mask is None or length < mask.shape[-1]:
        return True
    return mask.shape == (length, length) and torch.equal(mask, torch.ones_like(mask).tril())


def _cell_kernel(function: _Function, **given: Any) -> Any:
    q, k, v = (given[name] for name in ("queries", "keys", "values"))
    i, f = (given[f"{gate}gate_preact"].squeeze(-1) for gate in "if")
    if not (_fit(q, k, v, i, f) and _is_causal(given["lower_triangular_matrix"], q.shape[2])):
        return function(**given)
    state = (None, None, _initial_max(q))
    return mlstm_with((q, k, v, i, f), state, product_dtype(q, k, v), _DEFAULT_EPS)[0]


def _cell(forward: _Function, cell: Any, *args: Any, **kwargs: Any) -> Any:
    """The cell stored its kernel when it was made, so replacing the kernel's name misses it."""
    if (method_digest(forward, cell), digest(cell.backend_fn)) == (_CELL, _CELL_KERNEL):
        cell = _With(cell, backend_fn=partial(_cell_kernel, cell.backend_fn))
    return forward(cell, *args, **kwargs)


REPLACEMENTS: dict[tuple[str, str], _Function] = {
    ("mlstm_kernels.torch.backend_module", "mLSTMBackend.forward"): _backend,
    ("xlstm.blocks.mlstm.cell", "mLSTMCell.forward"): _cell,
}
