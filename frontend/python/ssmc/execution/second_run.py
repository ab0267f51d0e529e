"""The second run of a checkpointed function, which is compiled as a model of its own."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch

from ssmc.recording.autograd.checkpoints import DEVICES
from ssmc.recording.tracing.tracer import Tracer


def run_again(
    function: Callable[..., object],
    args: Sequence[Any],
    kwargs: Mapping[str, object],
    tracked: Sequence[bool],
    contexts: Callable[[], Sequence[AbstractContextManager[object]]] | None,
    casts: Mapping[str, torch.dtype],
    limit: int | None,
) -> None:
    """The arguments that are `tracked` had a gradient path in the first."""
    pairs = zip(args, tracked, strict=True)
    args = [x.detach().requires_grad_().clone() if flag else x for x, flag in pairs]
    with ExitStack() as stack:
        for device in DEVICES:
            if device in casts or torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, casts.get(device), device in casts))
        if contexts:
            stack.enter_context(contexts()[1])
        with Tracer.current().checkpoints.second_run(limit):
            function(*args, **kwargs)
