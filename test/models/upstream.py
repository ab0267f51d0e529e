"""The layers of state-spaces/s4, loaded unedited from the checkout that SSMC_S4 names."""

import functools
import importlib.util
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from unittest import mock

from torch import nn

CHECKOUT = os.environ.get("SSMC_S4")


@contextmanager
def _stub(name: str, **members: object) -> Iterator[None]:
    """Stands in for a package of which an upstream file imports a single name."""
    module = ModuleType(name)
    vars(module).update(members)
    saved = sys.modules.get(name)
    sys.modules[name] = module
    try:
        yield
    finally:
        del sys.modules[name]
        if saved:
            sys.modules[name] = saved


def _load(stem: str, folder: str = "s4", name: str = "") -> ModuleType:
    path = Path(CHECKOUT or "", "models", folder, f"{stem}.py")
    spec = importlib.util.spec_from_file_location(name or f"upstream_{stem}", path)
    if not (spec and spec.loader and path.is_file()):
        raise FileNotFoundError(f"SSMC_S4 must name a checkout of state-spaces/s4: no {path}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # It warns that its CUDA extension and KeOps are missing.
    logging.getLogger(spec.name).disabled = True
    spec.loader.exec_module(module)
    return module


@functools.cache
def _s4() -> ModuleType:
    with (
        _stub("pytorch_lightning.utilities", rank_zero_only=lambda function: function),
        mock.patch.object(sys, "path", [*sys.path, CHECKOUT]),  # For its CUDA extension.
    ):
        return _load("s4")


def with_absent_kernels() -> ModuleType:
    """s4.py as it is with its CUDA extension and KeOps, neither of which can be called."""
    sums = [f"{kind}_mult_sym_{way}" for kind in ("cauchy", "vand_log") for way in ("fwd", "bwd")]
    extension = {name: type(name, (), {"__module__": "structured_kernels"}) for name in sums}
    with (
        _stub("pytorch_lightning.utilities", rank_zero_only=lambda function: function),
        _stub("structured_kernels", **extension),
        _stub("pykeops"),
        _stub("pykeops.torch", Genred=type("Genred", (), {"__module__": "pykeops"})),
        mock.patch.object(sys, "path", [*sys.path, CHECKOUT]),
    ):
        module = _load("s4", name="upstream_s4_with_kernels")
    for name in ("extensions.kernels.cauchy", "extensions.kernels.vandermonde"):
        del sys.modules[name]
    return module


def has_extension() -> bool:
    return bool(CHECKOUT and _s4().has_cuda_extension)


def s4_block() -> Callable[..., nn.Module]:
    return functools.partial(_s4().S4Block, mode="diag")


@functools.cache
def s4d() -> Callable[..., nn.Module]:
    with _stub("src.models.nn", DropoutNd=_s4().DropoutNd):
        layer: Callable[..., nn.Module] = _load("s4d").S4D
    return layer


@functools.cache
def sashimi() -> Callable[..., nn.Module]:
    with _stub("models.s4.s4", **{n: getattr(_s4(), n) for n in ("LinearActivation", "S4Block")}):
        model: Callable[..., nn.Module] = _load("sashimi", "sashimi").Sashimi
    return model
