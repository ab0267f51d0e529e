"""Refuses a model's own saved-tensor hooks, since the compiler chooses what is saved."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ssmc.recording.core.current import current_tracer
from ssmc.support.errors import current_source, refusal

#: The hooks of these modules give back the values that they were given.
_LOSSLESS = ("torch.autograd.graph", "torch.utils.checkpoint")


def are_lossless(pack: object, unpack: object) -> bool:
    modules = [getattr(hook, "__module__", None) for hook in (pack, unpack)]
    return all(module in _LOSSLESS for module in modules) or str(modules[1]).startswith("ssmc.")


def enter(original: Callable[[Any], None], hooks: Any) -> None:
    if are_lossless(hooks.pack_hook, hooks.unpack_hook):
        return original(hooks)
    source = current_source()

    def refuse(_: object) -> NoReturn:
        with current_tracer().trace.remembering_refusal():
            raise refusal(
                "a compiled model cannot run its own saved_tensors_hooks, which may change values",
                "leave them out, or use save_on_cpu or a checkpoint",
                source,
            )

    return original(torch.autograd.graph.saved_tensors_hooks(refuse, refuse))
