"""The main functions of flash-linear-attention 0.6, as they are recorded.

Each has that package's arguments in its order, and `Attention` gives their shapes and meanings. A
`fused_recurrent_` function differs from its `chunk_` one only in those arguments.
"""

from dataclasses import fields
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ssmc.recording.decompositions.linear_attention import Attention
from ssmc.recording.decompositions.scans import state_dtype
from ssmc.support.errors import refusal

_Result = tuple[Tensor, Tensor | None]
_LinearResult = tuple[Tensor, Tensor | tuple[Tensor | None, Tensor] | None]

_FIELDS = frozenset(field.name for field in fields(Attention)) - {"dtype"}
_GATES = ("g", "gk", "g_gamma", "beta")
#: These arguments only tune the package's own kernels.
_HINTS = frozenset(
    {"chunk_indices", "chunk_size", "cu_seqlens_cpu", "disable_recompute", "max_num_seqs"}
    | {"safe_gate", "use_graph"}
)


def _merged(given: dict[str, Any]) -> dict[str, Any]:
    """`given` holds a function's arguments, and those that it does not name under "options"."""
    options: dict[str, Any] = given.get("options", {})
    if gate := next((name for name in _GATES if options.get(name) is not None), None):
        own = ", ".join(name for name in _GATES if name in given) or "none"
        raise TypeError(f"this function has no argument {gate}; its gates are: {own}")
    return given | options | {"options": {}}


def _attention(given: dict[str, Any]) -> Attention:
    given = _merged(given)
    if given.pop("transpose_state_layout", False):
        given["state_v_first"] = True
    for name in sorted(given.keys() - _FIELDS - _HINTS - {"options"}):
        if given[name] is not None and given[name] is not False:
            raise refusal(
                f"ssmc.nn.functional does not support flash-linear-attention's argument {name}",
                "leave it out, or write the recurrence as a loop",
            )
    return Attention(**{name: value for name, value in given.items() if name in _FIELDS})


def _linear(given: dict[str, Any]) -> _LinearResult:
    given = dict(given)
    if not given.pop("normalize"):
        return _attention(given).run()
    state = given["initial_state"]
    given["initial_state"], initial_sum = state if isinstance(state, tuple) else (state, None)
    y, last, last_sum = _attention(given).normalized(initial_sum)
    return y, (last, last_sum)


def _retention(given: dict[str, Any]) -> _Result:
    v = given["v"]
    heads = torch.arange(v.shape[2], dtype=state_dtype(v.dtype), device=v.device)
    return _attention(given | {"g_gamma": torch.log1p(-torch.exp2(-5 - heads))}).run()


def _delta_rule(given: dict[str, Any], gate: str = "g") -> _Result:
    """Applies the activations that the package would fuse. The argument `g` becomes `gate`."""
    given = _merged(given)
    names = ("g", "beta", "A_log", "dt_bias", "lower_bound")
    g, beta, A_log, dt_bias, lower_bound = (given.pop(name, None) for name in names)
    v = given["v"]
    wide = state_dtype(v.dtype)
    if given.pop("use_gate_in_kernel", False):
        g = g.to(wide) if dt_bias is None else g.to(wide) + dt_bias.reshape(g.shape[2:])
        rate = 1 if A_log is None else A_log.to(wide).exp().reshape(-1, *[1] * (g.dim() - 3))
        g = -rate * softplus(g) if lower_bound is None else lower_bound * (rate * g).sigmoid()
    beta = v.new_ones(v.shape[:3]) if beta is None else beta
    is_doubled = given.pop("allow_neg_eigval", False)
    if given.pop("use_beta_sigmoid_in_kernel", False):
        beta = beta.to(wide).sigmoid() * (2 if is_doubled else 1)
    elif is_doubled:
        raise ValueError("allow_neg_eigval needs use_beta_sigmoid_in_kernel")
    return _attention(given | {gate: g, "beta": beta}).run()


def chunk_gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    return_intermediate_states: bool = False,
) -> _Result:
    """Gated linear attention: `g` is the logarithm of a decay for each key."""
    return _attention(locals() | {"g": None, "gk": g}).run()


def fused_recurrent_gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    reverse: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    out: Tensor | None = None,
    **options: Any,
) -> _Result:
    """As `chunk_gla`, with `gk` for its `g`."""
    return _attention(locals()).run()


def chunk_simple_gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    g_gamma: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    **options: Any,
) -> _Result:
    """Linear attention with a decay for each head, whose logarithm is `g` or `g_gamma`."""
    return _attention(locals()).run()


def fused_recurrent_simple_gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    g_gamma: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    reverse: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    out: Tensor | None = None,
    **options: Any,
) -> _Result:
    """As `chunk_simple_gla`."""
    return _attention(locals()).run()


def chunk_linear_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    initial_state: Tensor | tuple[Tensor | None, Tensor] | None = None,
    output_final_state: bool = False,
    normalize: bool = True,
    cu_seqlens: Tensor | None = None,
) -> _LinearResult:
    """Linear attention. With `normalize`, a state is a pair: the matrix and the sum of the keys."""
    return _linear(locals())


def fused_recurrent_linear_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    initial_state: Tensor | tuple[Tensor | None, Tensor] | None = None,
    output_final_state: bool = False,
    reverse: bool = False,
    normalize: bool = False,
    cu_seqlens: Tensor | None = None,
    out: Tensor | None = None,
) -> _LinearResult:
    """As `chunk_linear_attn`."""
    return _linear(locals())


def chunk_retention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    **options: Any,
) -> _Result:
    """RetNet: the state of head h decays by 1 - 2^(-5 - h) at each step."""
    return _retention(locals())


def fused_recurrent_retention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    reverse: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    out: Tensor | None = None,
    **options: Any,
) -> _Result:
    """As `chunk_retention`."""
    return _retention(locals())


def chunk_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    **options: Any,
) -> _Result:
    """DeltaNet: the delta rule without a decay."""
    return _delta_rule(locals())


def fused_recurrent_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
) -> _Result:
    """As `chunk_delta_rule`."""
    return _delta_rule(locals())


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    **options: Any,
) -> _Result:
    """Gated DeltaNet: `g` is the logarithm of a decay for each head."""
    return _delta_rule(locals())


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    **options: Any,
) -> _Result:
    """As `chunk_gated_delta_rule`, and `gk` is the logarithm of a further decay for each key."""
    return _delta_rule(locals())


def chunk_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    safe_gate: bool = False,
    lower_bound: float | None = None,
    disable_recompute: bool = False,
    return_intermediate_states: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    **options: Any,
) -> _Result:
    """Kimi delta attention: the delta rule, where `g` is the logarithm of a decay for each key."""
    return _delta_rule(locals(), "gk")


def fused_recurrent_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    lower_bound: float | None = None,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    **options: Any,
) -> _Result:
    """As `chunk_kda`."""
    return _delta_rule(locals(), "gk")
