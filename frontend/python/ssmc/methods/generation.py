"""Keeps transformers' `generate` from handing the model to `torch.compile`.

It does that unasked on a GPU with a static cache, and each step would then pass by the compiled
module.
"""

import copy
from typing import Any


def without_torch_compile(model: Any, method: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The keywords with which a driver calls the model's method of this name."""
    if method != "generate" or not hasattr(model, "get_compiled_call"):
        return kwargs
    config = kwargs.get("generation_config")
    settings = config or getattr(model, "generation_config", None)
    is_asked = kwargs.get("compile_config") or getattr(settings, "compile_config", None)
    if model.device.type == "cpu" and not is_asked:
        return kwargs
    if config is None:
        return kwargs | {"disable_compile": True}
    config = copy.copy(config)  # Keywords beside a configuration are deprecated.
    config.disable_compile = True
    return kwargs | {"generation_config": config}
