"""Stand-ins for the chunked scans of transformers: Mamba-2, the gated delta rule and KDA.

Many of its models hold a copy of one of these functions, so each is known by its digest and not by
its module. A stand-in has its original's dtypes, which include a state in float32.
"""

from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ssmc.adapters.libraries.definitions import definition_of
from ssmc.adapters.libraries.sources import arguments_of, digest, has_hooks
from ssmc.recording.decompositions.formulas import product_dtype
from ssmc.recording.decompositions.linear_attention import Attention
from ssmc.recording.decompositions.mamba import state_space_dual

_Function = Callable[..., Any]


def _mamba2(given: dict[str, Any]) -> Any:
    x, dt, bias, skip = (given[name] for name in ("hidden_states", "dt", "dt_bias", "D"))
    dt = dt if bias is None else dt + bias.to(dt.dtype)
    dt = (softplus(dt) if given["dt_softplus"] else dt).clamp(*given["dt_limit"])
    x, dt, A, B, C = map(_float, (x, dt, given["A"], given["B"], given["C"]))
    dtype = product_dtype(x)
    y, last = state_space_dual(dtype, x, dt, A, B, C, _float(given["initial_states"]))
    y = (y.float() if skip is None else y.float() + skip[..., None] * x).contiguous()
    return (y, last.to(dtype)) if given["return_final_states"] else y


def _delta_rule(gate: str, is_chunked: bool, given: dict[str, Any]) -> Any:
    """Autocast does not touch the recurrent forms, which have no matrix product."""
    q, k, v = (_float(given[name]) for name in ("query", "key", "value"))
    y, last = Attention(
        *(q, k, v),
        beta=_float(given["beta"]),
        initial_state=_float(given["initial_state"]),
        output_final_state=given["output_final_state"],
        use_qk_l2norm_in_kernel=given["use_qk_l2norm_in_kernel"],
        dtype=product_dtype(q) if is_chunked else torch.float32,
        **{gate: _float(given["g"])},
    ).run()
    return y.to(given["query"].dtype), last


def _float(x: Tensor | None) -> Any:
    """Always copies, since upstream's backward may not read an input that ours does."""
    return None if x is None else x.to(torch.float32, copy=True)


#: All digests are of version 5.27.1.
_FORMULAS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "ddceb951d084": _mamba2,
    "1d63a08b1c90": partial(_delta_rule, "g", True),
    "ff79716f0e8e": partial(_delta_rule, "g", False),
    "44a563f41c6c": partial(_delta_rule, "gk", True),
    "0ba44521bf86": partial(_delta_rule, "gk", False),
}
#: The wrappers that choose between a function and a kernel for it, with their name for the former.
_WRAPPERS = {
    "e0ec73737bfe": "func",  # It is a module, from version 0.19.3 of the package kernels.
    "5e9dd8805101": "torch_function",
}
#: The kernels have these arguments. The plain functions refuse or ignore them.
_FOR_KERNELS = ("cu_seqlens", "seq_idx")


def _plain(function: _Function) -> _Function:
    """Returns the plain function within transformers' wrappers, since no graph can hold a kernel
    of another package. Any other function is returned as it is."""
    is_module = isinstance(function, nn.Module) and not has_hooks(function)
    wrapper: Any = getattr(type(function), "forward", None) if is_module else function
    definition = definition_of(wrapper.__code__) if isinstance(wrapper, FunctionType) else None
    if definition and (name := _WRAPPERS.get(definition.digest[:12])):
        # `inspect` is not watched, and a recording that misses this read cannot be stored.
        cell = wrapper.__closure__[wrapper.__code__.co_freevars.index(name)]
        return _plain(cell.cell_contents)
    return function


def _call_plain(function: _Function, /, *args: Any, **kwargs: Any) -> Any:
    is_packed = any(kwargs.get(name) is not None for name in _FOR_KERNELS)
    return (function if is_packed else _plain(function))(*args, **kwargs)


def _scan(function: _Function, /, *args: Any, **kwargs: Any) -> Any:
    plain = _plain(function)
    formula = _FORMULAS.get(digest(plain))
    if formula and all(kwargs.get(name) is None for name in _FOR_KERNELS):
        try:
            return formula(arguments_of(plain, *args, **kwargs))
        except ValueError:  # Upstream may broadcast these shapes, or has an error of its own.
            pass
    return _call_plain(function, *args, **kwargs)


_SCANS = (
    *("mamba2_chunk_scan", "torch_chunk_gated_delta_rule", "torch_recurrent_gated_delta_rule"),
    *("chunk_kimi_delta_attention", "recurrent_kimi_delta_attention"),
)
#: These are compiled as they are written, even where a package with their kernel is installed.
_OTHERS = (
    *("causal_conv1d_fn", "causal_conv1d_update", "mamba_inner_fn", "mamba_selective_scan"),
    *("mamba_selective_state_update", "mamba2_selective_state_update"),
    "mamba2_split_conv1d_scan_combined",
)
REPLACEMENTS: dict[tuple[str, str], _Function] = {
    **{("*", name): _scan for name in _SCANS},
    **{("transformers.models.*", name): _call_plain for name in _OTHERS},
}
