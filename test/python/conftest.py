import json
from functools import partial

import pytest
import torch
from backends import CPU, EMULATED, EMULATOR, GPU
from models import s4d, sashimi, upstream
from models.interpreted import interpreted

import ssmc


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _without_tf32(monkeypatch):
    """By default cuDNN may round float32 operands, which the references on the CPU do not."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def interpreter():
    """For tests of the recorder and the passes: launches are simulated, not compiled."""
    with interpreted(simulated=True):
        yield


@pytest.fixture
def unoptimised(monkeypatch):
    """For tiny models with hundreds of kernels, which take far longer to optimise than to run."""
    monkeypatch.setenv("QUICK_CXX_LEVEL", "0")


@pytest.fixture
def emulated(monkeypatch):
    monkeypatch.setenv("SSMC_NVCC", str(EMULATOR))
    return EMULATED


@pytest.fixture(params=["cpu", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    if request.param == "emulated":
        return request.getfixturevalue("emulated")
    return CPU if request.param == "cpu" else GPU


_UPSTREAM = pytest.mark.skipif(not upstream.CHECKOUT, reason="SSMC_S4 names no checkout")


@pytest.fixture(params=["ours", pytest.param("upstream", marks=_UPSTREAM)])
def origin(request):
    return request.param


@pytest.fixture
def s4_block(origin):
    return s4d.S4Block if origin == "ours" else upstream.s4_block()


@pytest.fixture
def make_sashimi(origin):
    if origin == "ours":
        return sashimi.Sashimi
    return partial(upstream.sashimi(), n_layers=1)


@pytest.fixture
def graph_of(tmp_path):
    """Exports a call, and gives its graph."""

    def export(model, *args, **options):
        ssmc.export(model, args, tmp_path / "model.json", **options)
        return json.loads((tmp_path / "model.json").read_text(encoding="utf-8"))

    return export
