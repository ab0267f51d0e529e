"""Reads, suspends and restores PyTorch's thread-local modes and settings."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, get_autocast_dtype, is_autocast_enabled
from torch._C import _len_torch_dispatch_stack, _len_torch_function_stack
from torch.overrides import TorchFunctionMode, _pop_mode, _push_mode
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode_stack
from torch.utils.checkpoint import _CachedTorchDispatchMode, _CachingTorchDispatchMode

from ssmc.support.errors import refusal
from ssmc.support.walks import stack_from

#: To compare a device with this is much quicker than to ask for its type.
CPU = torch.device("cpu")
#: A selective checkpoint only decides what is saved.
_HARMLESS = (_CachingTorchDispatchMode, _CachedTorchDispatchMode)
_SUMMARIES = frozenset(
    f"{package}.utilities.model_summary.model_summary"
    for package in ("lightning.pytorch", "pytorch_lightning")
)


def any_active() -> bool:
    return _len_torch_function_stack() + _len_torch_dispatch_stack() > 0


def is_summarising() -> bool:
    """Whether Lightning is counting the ops of a model's example call, for its table of layers."""
    callers = (str(frame.f_globals.get("__name__")) for frame in stack_from(sys._getframe(1)))
    return _len_torch_dispatch_stack() > 0 and not _SUMMARIES.isdisjoint(callers)


@contextmanager
def entered(modes: Sequence[TorchFunctionMode]) -> Iterator[None]:
    """Puts modes back that were `lifted`, without running their `__enter__` again."""
    for mode in modes:
        _push_mode(mode)
    try:
        yield
    finally:
        for _ in modes:
            _pop_mode()


@contextmanager
def lifted() -> Iterator[list[TorchFunctionMode]]:
    """Removes the function modes, except the default device, and gives them outermost first."""
    modes = [_pop_mode() for _ in range(_len_torch_function_stack())][::-1]
    try:
        with entered([mode for mode in modes if isinstance(mode, DeviceContext)]):
            yield [mode for mode in modes if not isinstance(mode, DeviceContext)]
    finally:
        for mode in modes:
            _push_mode(mode)


@contextmanager
def of_caller() -> Iterator[list[TorchFunctionMode]]:
    """Removes and gives the caller's function modes, which are recorded with the model. A dispatch
    mode is refused, since it would have to see each op of backward too."""
    for mode in _get_current_dispatch_mode_stack():
        if not isinstance(mode, _HARMLESS):
            raise refusal(
                f"{type(mode).__name__} is a TorchDispatchMode, and would see no compiled op",
                "call the model itself under it, or write it as a TorchFunctionMode",
            )
    with lifted() as modes:
        yield modes


@contextmanager
def on_real_tensors() -> Iterator[None]:
    with (
        torch._C.DisableTorchFunction(),
        _disable_current_modes(),
        torch._C._DisableAutocast(),
        torch.no_grad(),
    ):
        yield


@contextmanager
def outside_recording() -> Iterator[None]:
    """Runs the model's code on real tensors, for results that outlive the call, such as imports."""
    keeping = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
    with _disable_current_modes(), lifted(), torch._C._EnableTorchFunction(), keeping:
        yield


def autocast_dtype(device_type: str) -> torch.dtype | None:
    return get_autocast_dtype(device_type) if is_autocast_enabled(device_type) else None


def uses_tf32() -> bool:
    return bool(torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32")


def convolves_in_tf32() -> bool:
    """cuDNN has a switch of its own, which is on by default."""
    return bool(torch._C._get_fp32_precision_getter("cuda", "conv") == "tf32")


def default_device() -> str:
    """`torch.get_default_device` is slow, and needed only under the mode that sets one."""
    has_modes = _len_torch_function_stack()
    return str(torch.get_default_device()) if has_modes else torch._C._get_default_device()


def is_capturing(device: torch.device) -> bool:
    return device != CPU and device.type == "cuda" and torch.cuda.is_current_stream_capturing()
