"""ssmc compiles PyTorch sequence models to fused CUDA and CPU code, forward and backward."""

import importlib
from typing import TYPE_CHECKING

from ssmc.support.errors import Error, RecordingWarning
from ssmc.support.garbage import uncollected as _uncollected

__all__ = [
    "Adapter",
    "Error",
    "RecordingWarning",
    "compile",
    "compile_blocks",
    "eager",
    "explain",
    "export",
    "nn",
    "register_adapter",
    "stats",
    "stream",
]

if TYPE_CHECKING:
    from ssmc import nn
    from ssmc.adapters.registry import Adapter, register_adapter
    from ssmc.api import compile, compile_blocks, eager, explain, export, stats, stream
else:

    def __getattr__(name: str) -> object:
        # The `ssmc` command starts in this package too, and must not wait for PyTorch to load.
        if name in __all__:
            # This comes with any name, or a model's first use of it would change the package.
            with _uncollected():
                nn = importlib.import_module("ssmc.nn")
            module = "ssmc.adapters.registry" if "adapter" in name.lower() else "ssmc.api"
            return nn if name == "nn" else getattr(importlib.import_module(module), name)
        raise AttributeError(f"module 'ssmc' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
