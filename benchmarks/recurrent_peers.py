"""The hand-written kernels that compete on the recurrent rows, each within a twin of the model."""

import dataclasses
import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from models import recurrent
from torch import Tensor, nn

#: The functions of transformers' models that call a package's kernel, if they find it on import.
_REPLACEABLE = (
    *("causal_conv1d_fn", "mamba_inner_fn", "mamba_selective_scan", "mamba2_chunk_scan"),
    *("mamba2_split_conv1d_scan_combined", "torch_chunk_gated_delta_rule"),
)


def with_package(package: str, twin: recurrent.Hidden) -> Callable[..., Any]:
    """The model's own module was imported without the packages, so it is imported again."""
    importlib.import_module(package)
    plain = sys.modules[type(twin.model).__module__]
    assert plain.__spec__
    assert plain.__spec__.loader
    again = importlib.util.module_from_spec(plain.__spec__)
    plain.__spec__.loader.exec_module(again)
    kernels = {name: vars(again)[name] for name in _REPLACEABLE if name in vars(again)}

    def call(x: Tensor) -> Any:
        with mock.patch.multiple(plain, **kernels):
            return twin(x)

    return call


def tree_scan(twin: nn.Module) -> nn.Module:
    """transformers' Mamba with the scan of the row `mamba_tree`."""
    importlib.import_module("mambapy")
    for module in twin.modules():
        if hasattr(module, "use_mambapy"):
            vars(module)["use_mambapy"] = True
    return twin


def flash_linear_attention(twin: nn.Module) -> Callable[..., Any]:
    if isinstance(twin, recurrent.Hidden):
        return with_package("fla", twin)
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule
    from fla.ops.gla import chunk_gla

    if isinstance(twin, recurrent.Kernel):
        return partial(recurrent.by_functions, chunk_gla, chunk_gated_delta_rule)

    def forward(layer: recurrent.GatedMemory, x: Tensor) -> Any:
        q, k, v, gate = layer.project(x).unflatten(-1, (4, -1, layer.head)).unbind(2)
        y, _ = chunk_gla(q, k, v, F.logsigmoid(gate) / 8, scale=1.0)
        return layer.out(F.rms_norm(y, (layer.head,)).flatten(2))

    for module in twin.modules():
        if isinstance(module, recurrent.GatedMemory):
            vars(module)["forward"] = partial(forward, module)
    return twin


def slstm_extension(twin: nn.Module) -> nn.Module:
    from xlstm.blocks.slstm.cell import sLSTMCell, sLSTMCell_vanilla

    def forward(plain: Any, fused: Any, *args: Any, **kwargs: Any) -> Any:
        """The two cells lay their weights out differently, and the plain one's get the gradient."""
        recurrent_kernel = plain._recurrent_kernel_int2ext(plain._recurrent_kernel_)
        weights = {
            "_recurrent_kernel_": fused._recurrent_kernel_ext2int(recurrent_kernel),
            "_bias_": fused._bias_ext2int(plain._bias_int2ext(plain._bias_)),
        }
        return torch.func.functional_call(fused, weights, args, kwargs)

    for module in twin.modules():
        if isinstance(module, sLSTMCell_vanilla):
            # The plain cell has written its own layout into the configuration.
            changes = {"backend": "cuda", "internal_input_shape": "SBNGH"}
            fused = sLSTMCell(dataclasses.replace(module.config, **changes)).cuda()
            vars(module)["forward"] = partial(forward, module, fused)
    return twin
