"""Functions whose native form takes a size's value, written so that the size can stay symbolic."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch.nn import functional


def _max_pool1d(*args: Any, **kwargs: Any) -> Tensor:
    kwargs.pop("return_indices", None)
    values: Tensor = torch.max_pool1d_with_indices(*args, **kwargs)[0]
    # Where no gradient is wanted, eager has a CPU kernel of its own.
    return values.contiguous() if values.is_cpu and not values.requires_grad else values


def _stft(*args: Any, **kwargs: Any) -> Tensor:
    with enable_python_dispatcher():
        return torch.stft(*args, **kwargs)


FORMS: dict[object, Callable[..., Any]] = {
    functional.max_pool1d: _max_pool1d,
    torch.max_pool1d: _max_pool1d,
    torch.stft: _stft,
}
