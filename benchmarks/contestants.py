"""Who runs a model: ssmc, PyTorch, and hand-written kernels in a twin of the model.

A kernel's package is imported on demand. If it is not installed, its contestant raises.
"""

import copy
import dataclasses
import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

import torch
from models import recurrent, upstream
from models.stacks import GatedConv, LongConv
from torch import Tensor, nn

import ssmc
from benchmarks import recurrent_peers
from benchmarks.workloads import Workload
from ssmc.nn import functional


@dataclass(frozen=True)
class Contestant:
    make: Callable[[Any], Callable[..., Any]]
    #: For one that needs a GPU, the rows in which it runs.
    rows: tuple[str, ...] | None = None

    def enters(self, workload: Workload) -> bool:
        return self.rows is None or (workload.device == "cuda" and workload.name in self.rows)


def _twin(model: nn.Module) -> nn.Module:
    """A copy that shares the model's parameters."""
    return copy.deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})


def _compiled(model: nn.Module, fuse: bool = True) -> Callable[..., Any]:
    """A single scan is called by its name, as its peer's is."""
    if isinstance(model, recurrent.Kernel):
        functions = functional.chunk_gla, functional.chunk_gated_delta_rule
        return ssmc.compile(lambda *inputs: recurrent.by_functions(*functions, *inputs), fuse=fuse)
    return ssmc.compile(model, fuse=fuse)


def _in_twin(change: Callable[[Any], Callable[..., Any]], *rows: str) -> Contestant:
    return Contestant(lambda model: change(_twin(model)), rows)


def _fused_products(model: nn.Module) -> Callable[..., Any]:
    """ssmc with its own half-precision product. It compiles, and reads this, in its first call."""
    fast, first = ssmc.compile(model), True

    def call(*inputs: Tensor) -> Any:
        nonlocal first
        with mock.patch.dict(os.environ, SSMC_PRODUCTS="fused") if first else nullcontext():
            first = False
            return fast(*inputs)

    return call


def _triton(kernel: str, model: nn.Module) -> Callable[..., Any]:
    twin = _twin(model)
    for module in list(twin.modules()):
        if old := getattr(module, "mlstm_backend", None):
            config = dataclasses.replace(old.config, chunkwise_kernel=f"chunkwise--{kernel}")
            module.mlstm_backend = type(old)(config)
    return torch.compile(twin, dynamic=False)


def _cauchy_extension(model: nn.Module) -> Callable[..., Any]:
    if not upstream.has_extension():
        raise ImportError("SSMC_S4 names no checkout whose extensions/kernels is installed")
    twin = _twin(model)
    for module in twin.modules():
        if hasattr(module, "backend"):
            vars(module)["backend"] = "cuda"
    return twin


def _flash_fft_conv(model: GatedConv | LongConv) -> Callable[..., Any]:
    from flashfftconv import FlashFFTConv

    taps = model.conv.taps if isinstance(model, GatedConv) else model.taps
    size = 1 << (2 * taps.shape[1] - 1).bit_length()
    convolve = FlashFFTConv(size, dtype=torch.bfloat16).to(taps.device)
    if isinstance(model, LongConv):
        return lambda u: convolve(u, taps)

    def gated(x: Tensor) -> Any:
        before, after, value = (part.contiguous() for part in model.expand(x).mT.chunk(3, 1))
        return model.mix(convolve(value, taps, before, after).mT)

    return gated


def _cudnn(model: LongConv) -> Callable[..., Any]:
    from cudnn.ops import fft_causal_conv1d

    return lambda u: fft_causal_conv1d(u, model.taps.to(u.dtype))


#: ssmc's own. Every other contestant is a peer.
OURS = ("ssmc", "fuse=False", "fused-products")
CONTESTANTS = {
    "ssmc": Contestant(_compiled),
    "fuse=False": Contestant(partial(_compiled, fuse=False)),
    "fused-products": Contestant(_fused_products, ("s4d", "gated", "xlstm")),
    "eager": Contestant(lambda model: model),
    "torch.compile": Contestant(partial(torch.compile, dynamic=False)),
    **{
        kernel: Contestant(partial(_triton, kernel), ("xlstm", "mlstm"))
        for kernel in ("triton_limit_chunk", "triton_xl_chunk")
    },
    "cauchy-extension": Contestant(_cauchy_extension, ("dplr",)),
    "FlashFFTConv": Contestant(_flash_fft_conv, ("gated", "conv")),
    "cuDNN": Contestant(_cudnn, ("conv",)),
    "mamba_ssm": _in_twin(partial(recurrent_peers.with_package, "mamba_ssm"), "mamba", "mamba2"),
    "mambapy": _in_twin(recurrent_peers.tree_scan, "mamba"),
    "fla": _in_twin(recurrent_peers.flash_linear_attention, "gdn", "loop", "delta", "gla"),
    "slstm-extension": _in_twin(recurrent_peers.slstm_extension, "slstm"),
}
