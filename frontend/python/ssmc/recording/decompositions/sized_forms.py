"""Functions whose native form takes a size's value, written so that the size can stay symbolic."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch.nn import functional

from ssmc.recording.decompositions import windows

# A user's patch of one of these may have made the very call that is being recorded.
_POOL, _POOL_WITH_INDICES = torch.max_pool1d, torch.max_pool1d_with_indices
_FUNCTIONAL_POOL, _STFT = functional.max_pool1d, torch.stft


def _functional_max_pool1d(*args: Any, **kwargs: Any) -> Any:
    if torch.max_pool1d is not _POOL:
        return _FUNCTIONAL_POOL(*args, **kwargs)
    return _max_pool1d(*args, **kwargs)


def _max_pool1d(*args: Any, **kwargs: Any) -> Tensor:
    kwargs.pop("return_indices", None)
    values: Tensor = _POOL_WITH_INDICES(*args, **kwargs)[0]
    # Where no gradient is wanted, eager has a CPU kernel of its own.
    return values.contiguous() if values.is_cpu and not values.requires_grad else values


def _stft(*args: Any, **kwargs: Any) -> Tensor:
    with enable_python_dispatcher():
        return _STFT(*args, **kwargs)


def _frequencies(
    native: Callable[..., Tensor], form: Callable[..., Tensor], *args: Any, **kwargs: Any
) -> Tensor:
    options = dict(zip(("n", "d"), args, strict=False)) | kwargs
    dtype = options.get("dtype") or torch.get_default_dtype()
    is_plain = options.keys() <= {"n", "d", "dtype", "device"} and dtype.is_floating_point
    has_tensor = any(isinstance(value, Tensor) for value in options.values())
    if not is_plain or has_tensor or options["n"] < 1:
        return native(*args, **kwargs)
    return form(**options).to(dtype)


FORMS: dict[object, Callable[..., Any]] = {
    _FUNCTIONAL_POOL: _functional_max_pool1d,
    _POOL: _max_pool1d,
    _STFT: _stft,
    torch.fft.fftfreq: partial(_frequencies, torch.fft.fftfreq, windows.fftfreq),
    torch.fft.rfftfreq: partial(_frequencies, torch.fft.rfftfreq, windows.rfftfreq),
}
