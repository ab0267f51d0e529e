"""torch.utils.checkpoint as a plain call. The compiler chooses what to save and to recompute."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch.utils.checkpoint import _CachingTorchDispatchMode, noop_context_fn

from ssmc.adapters.libraries.sources import is_pytorchs

_Function = Callable[..., Any]
_OWN_OPTIONS = (
    *("use_reentrant", "preserve_rng_state", "context_fn"),
    *("determinism_check", "debug", "early_stop"),
)


def _plain_call(function: _Function, *args: Any, **kwargs: Any) -> Any:
    forward_context, _ = kwargs.get("context_fn", noop_context_fn)()
    # A selective checkpoint's context only decides what is saved.
    is_selective = isinstance(forward_context, _CachingTorchDispatchMode)
    # The reentrant form is an autograd.Function, whose only paths are to its arguments.
    has_path = kwargs.get("use_reentrant") is False or any(
        isinstance(x, torch.Tensor) and x.requires_grad for x in args
    )
    with (
        nullcontext() if is_selective else forward_context,
        nullcontext() if has_path else torch.no_grad(),
    ):
        return function(*args, **{k: v for k, v in kwargs.items() if k not in _OWN_OPTIONS})


def _checkpoint(original: _Function, *args: Any, **kwargs: Any) -> Any:
    return (_plain_call if is_pytorchs(original, "checkpoint") else original)(*args, **kwargs)


#: By module and name.
REPLACEMENTS: dict[tuple[str, str], _Function] = {
    ("torch.utils.checkpoint", "checkpoint"): _checkpoint
}
