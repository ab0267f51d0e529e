"""The matrix scan's algorithms on tensor cores, against a loop under autocast."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from backends import GPU, plans
from models.precision import Yardstick, observe, relative_error
from test_matrix_scan import loop
from torch import nn

from ssmc.recording.decompositions.scans import matrix_scan

HEADS, KEYS, VALUES = 2, 56, 72
#: Each layer, with the kernel that it should get.
KERNELS = {
    "mamba2": "mlstm_read",
    "retention": "mlstm_read",
    "gla": "tensor_scan",
    "gated_delta": "tensor_scan",
    "kda": "tensor_scan",
}


class Layer(nn.Module):
    """Its features have the dtype of the linear layers' results, as they do in a whole model."""

    def __init__(self, kind, scan, dtype):
        super().__init__()
        self.kind, self.scan, self.dtype = kind, scan, dtype

    def forward(self, q, k, v, log, initial):
        dtype = q.dtype if q.dtype == torch.float64 else self.dtype
        decay = torch.full_like(log, 0.96875) if self.kind == "retention" else log.exp()
        erase = (0.9 * decay * k).to(dtype) if self.kind in ("gated_delta", "kda") else None
        q, k, v = (x.to(dtype).expand(-1, HEADS, -1, -1) for x in (q, k, v))
        return self.scan(dtype, q, k, v, decay, initial, erase=erase)


def operands(kind, length=83):
    """Some decays are exactly 0 or 1."""
    q, k = torch.randn(2, 1, 1 if kind == "mamba2" else HEADS, length, KEYS)
    log = -torch.rand(1, HEADS, length, KEYS if kind in ("gla", "kda") else 1).square() / 4
    log[:, :, 5::11], log[:, 0, 21], log[:, 1, 64, 0] = 0, -math.inf, -math.inf
    v, initial = torch.randn(1, HEADS, length, VALUES), torch.randn(1, HEADS, KEYS, VALUES)
    return [q, F.normalize(k, dim=3), v, log, initial]


def assert_precise(backend, kind, dtype=torch.bfloat16):
    inputs = [x.to(backend.device).requires_grad_() for x in operands(kind)]
    eager = partial(torch.autocast, backend.device, dtype)
    yardstick = Yardstick(Layer(kind, loop, dtype), inputs, eager)
    model = Layer(kind, matrix_scan, dtype)
    fast = backend.compile(model)
    deviations = yardstick.deviations(observe(fast, model, inputs))
    assert [str(deviation) for deviation in deviations if deviation.share > 1] == []
    return fast


@pytest.fixture(params=["emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    return request.getfixturevalue("emulated") if request.param == "emulated" else GPU


@pytest.mark.slow(kind=["retention", "gla", "kda"])
@pytest.mark.parametrize("kind", KERNELS)
def test_precision(backend, kind):
    fast = assert_precise(backend, kind)
    for entry in ("forward", "backward"):
        launches = plans(fast)[-1].description[entry]["launches"]
        assert any(launch["algorithm"].startswith(KERNELS[kind]) for launch in launches)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mamba2", "kda"])
def test_what_is_not_finite_reaches_no_earlier_step(backend, kind):
    fast = backend.compile(Layer(kind, matrix_scan, torch.bfloat16))
    clean = [x.to(backend.device) for x in operands(kind)]
    model = Layer(kind, loop, torch.bfloat16)
    exact = model(*(x.double() for x in clean))[0][:, :, :41]
    with torch.autocast(backend.device, torch.bfloat16):
        bound = 2 * relative_error(model(*clean)[0][:, :, :41], exact)
    for operand in range(4):
        for value in (math.nan, math.inf):
            spoilt = [x.clone() for x in clean]
            spoilt[operand][:, :, 41] = value
            actual = fast(*spoilt)[0]
            assert relative_error(actual[:, :, :41], exact) < bound
            assert not actual[:, :, 41].isfinite().any()
