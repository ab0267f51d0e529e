"""torch.utils.checkpoint as a plain call, whose nodes are marked for the compiler to recompute."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor
from torch.utils.checkpoint import _CachingTorchDispatchMode, noop_context_fn

from ssmc.adapters.libraries.sources import is_unpatched
from ssmc.recording.tracing.tracer import Tracer

_Function = Callable[..., Any]
_OWN_OPTIONS = (
    *("use_reentrant", "preserve_rng_state", "context_fn"),
    *("determinism_check", "debug", "early_stop", "respect_saved_tensors_hooks"),
)


def _plain_call(
    function: _Function, args: Sequence[Any], kwargs: Mapping[str, Any], **options: Any
) -> Any:
    contexts = options.get("context_fn", noop_context_fn)
    forward_context, _ = contexts()
    # A selective checkpoint's context only decides what is saved.
    if isinstance(forward_context, _CachingTorchDispatchMode):
        contexts, forward_context = None, nullcontext()
    # The reentrant form is an autograd.Function, whose only paths are to its arguments.
    is_reentrant = options.get("use_reentrant") is not False
    has_path = not is_reentrant or any(torch.is_tensor(x) and x.requires_grad for x in args)
    early_stop = torch.utils.checkpoint._enable_checkpoint_early_stop
    early_stop = options.get("early_stop", True) if early_stop is None else early_stop
    tracer = Tracer.current()
    checkpoints = tracer.checkpoints
    with (
        forward_context,
        nullcontext() if has_path else torch.no_grad(),
        checkpoints.region(args, bool(early_stop) and not is_reentrant) as region,
        tracer.history.as_one_function()
        if is_reentrant
        else nullcontext(list[Tensor]()) as results,
    ):
        result = function(*args, **kwargs)
        if is_reentrant:  # A selection by a mask is made now, while its operand has its path.
            given = result if isinstance(result, tuple) else (result,)
            results += (tracer.operand(x) for x in given if isinstance(x, Tensor))
    if checkpoints.changes_state(region):
        checkpoints.repeat_in_backward(region, result, function, args, kwargs, contexts)
    return result


def _checkpoint(original: _Function, *args: Any, **kwargs: Any) -> Any:
    """Called without a function, `checkpoint` returns a decorator, which is left alone."""
    if not (args and is_unpatched(original, "checkpoint")):
        return original(*args, **kwargs)
    options = {name: kwargs.pop(name) for name in _OWN_OPTIONS if name in kwargs}
    return _plain_call(args[0], args[1:], kwargs, **options)


def _implementation(original: _Function, *args: Any, **options: Any) -> Any:
    """Recent versions of PyTorch get here from a decorator, or a `partial` of `checkpoint`."""
    function = _plain_call if is_unpatched(original, "_checkpoint_impl") else original
    return function(*args, **options)


def _generator(original: _Function, *args: Any, **kwargs: Any) -> Iterator[None]:
    """Older PyTorch calls this generator, which never sees the results and cannot hook them."""
    checkpoints = Tracer.current().checkpoints
    with checkpoints.region((), stops_early=False) as region:
        yield from original(*args, **kwargs)
    if checkpoints.changes_state(region):
        raise checkpoints.refuse("unless it is called as torch.utils.checkpoint.checkpoint")


REPLACEMENTS: dict[tuple[str, str], _Function] = {
    ("torch.utils.checkpoint", "checkpoint"): _checkpoint,
    ("torch.utils.checkpoint", "_checkpoint_impl"): _implementation,
    ("torch.utils.checkpoint", "_checkpoint_without_reentrant_generator"): _generator,
}
