"""Each function joins the graph of a compiled model. Called by itself, it is compiled alone."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from ssmc.api import compile
from ssmc.recording.decompositions import fla, formulas, mamba, scans
from ssmc.support.recording_flag import is_recording

__all__ = [
    "causal_conv1d_fn",
    "chunk_delta_rule",
    "chunk_gated_delta_rule",
    "chunk_gla",
    "chunk_kda",
    "chunk_linear_attn",
    "chunk_retention",
    "chunk_simple_gla",
    "diagonal_ssm",
    "fused_recurrent_delta_rule",
    "fused_recurrent_gated_delta_rule",
    "fused_recurrent_gla",
    "fused_recurrent_kda",
    "fused_recurrent_linear_attn",
    "fused_recurrent_retention",
    "fused_recurrent_simple_gla",
    "linear_scan",
    "long_conv",
    "mamba_chunk_scan_combined",
    "mlstm",
    "selective_scan_fn",
]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _compiled(formula: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    alone: Callable[_Arguments, _Result] = compile(formula)

    @functools.wraps(formula)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return (formula if is_recording() else alone)(*args, **kwargs)

    return call


diagonal_ssm = _compiled(formulas.diagonal_ssm)
linear_scan = _compiled(scans.linear_scan)
long_conv = _compiled(formulas.long_conv)
mlstm = _compiled(formulas.mlstm)

causal_conv1d_fn = _compiled(mamba.causal_conv1d_fn)
mamba_chunk_scan_combined = _compiled(mamba.mamba_chunk_scan_combined)
selective_scan_fn = _compiled(mamba.selective_scan_fn)

chunk_delta_rule = _compiled(fla.chunk_delta_rule)
chunk_gated_delta_rule = _compiled(fla.chunk_gated_delta_rule)
chunk_gla = _compiled(fla.chunk_gla)
chunk_kda = _compiled(fla.chunk_kda)
chunk_linear_attn = _compiled(fla.chunk_linear_attn)
chunk_retention = _compiled(fla.chunk_retention)
chunk_simple_gla = _compiled(fla.chunk_simple_gla)
fused_recurrent_delta_rule = _compiled(fla.fused_recurrent_delta_rule)
fused_recurrent_gated_delta_rule = _compiled(fla.fused_recurrent_gated_delta_rule)
fused_recurrent_gla = _compiled(fla.fused_recurrent_gla)
fused_recurrent_kda = _compiled(fla.fused_recurrent_kda)
fused_recurrent_linear_attn = _compiled(fla.fused_recurrent_linear_attn)
fused_recurrent_retention = _compiled(fla.fused_recurrent_retention)
fused_recurrent_simple_gla = _compiled(fla.fused_recurrent_simple_gla)
