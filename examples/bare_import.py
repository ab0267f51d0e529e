"""Imports single modules of libraries whose trainers no longer install."""

import importlib
import importlib.util
import sys
from types import ModuleType
from unittest import mock


def module_alone(name: str) -> ModuleType:
    """Skips the top package's `__init__`, which is what imports the trainer."""
    package = name.partition(".")[0]
    if package not in sys.modules:
        spec = importlib.util.find_spec(package)
        if spec is None:
            raise ModuleNotFoundError(f"{package} is not installed; tools/setup installs it")
        sys.modules[package] = importlib.util.module_from_spec(spec)
    # SoundStream imports a package that scripts a function, which the latest PyTorch cannot.
    with mock.patch("torch.jit.script", lambda function: function, create=True):
        return importlib.import_module(name)
