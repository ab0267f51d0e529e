"""The matrix scan's kernels in compiled code, against a loop in float64."""

from functools import partial

import pytest
import torch
from backends import CPU, plans
from models.precision import relative_error

from ssmc.recording.decompositions.scans import matrix_scan

MODES = ["head", "key", "rates", "head and erase", "key and erase"]


def loop(_dtype, q, k, v, decay, state, erase=None, rates=None):
    outputs = []
    for t in range(q.shape[2]):
        factor = decay[:, :, t, :, None] if rates is None else (decay[:, :, t, None] * rates).exp()
        written = v[:, :, t, None] - (0 if erase is None else erase[:, :, t, None] @ state)
        state = factor * state + k[:, :, t, :, None] * written
        outputs.append(q[:, :, t, None] @ state)
    return torch.cat(outputs, 2), state


def operands(mode, heads=2, length=37, keys=5, values=19):
    """The heads share q, v has its features far apart, and some decays are exactly 0 or 1."""
    decays = {"head": 1, "key": keys, "rates": values}[mode.split()[0]]
    made = {
        "q": torch.randn(2, 1, length, keys),
        "k": torch.randn(2, heads, length, keys) / keys,
        "v": torch.randn(2, heads, values, length).mT,
        "decay": (1.4 * torch.rand(2, heads, length, decays) - 0.1).clamp(0, 1),
        "initial": torch.randn(2, heads, keys, values),
    }
    if mode == "rates":
        made["rates"] = -3 * torch.rand(heads, keys, values)
    if "erase" in mode:
        made["erase"] = made["k"] * made["decay"]
    return made


def layer(scan, q, k, v, decay, initial, **extra):
    return scan(q.dtype, q.expand_as(k), k, v, decay, initial, **extra)


def observed(call, inputs, **conversion):
    inputs = {name: x.to(**conversion).detach().requires_grad_() for name, x in inputs.items()}
    results = call(**inputs)
    loss = sum((y * torch.arange(y.numel()).cos().view(y.shape).to(y)).sum() for y in results)
    return [x.detach().cpu() for x in (*results, *torch.autograd.grad(loss, list(inputs.values())))]


def assert_like_the_loop(backend, inputs, tolerance):
    fast = backend.compile(partial(layer, matrix_scan))
    actual = observed(fast, inputs, device=backend.device)
    expected = observed(partial(layer, loop), inputs, dtype=torch.float64)
    for name, x, y in zip(["y", "last", *inputs], actual, expected, strict=True):
        assert relative_error(x, y) < tolerance, name
    for entry in ("forward", "backward"):
        launches = plans(fast)[-1].description[entry]["launches"]
        assert sum("matrix_scan" in launch["algorithm"] for launch in launches) == 1


@pytest.mark.slow(mode=["head", "key and erase"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.usefixtures("unoptimised")
def test_kernels(backend, mode):
    assert_like_the_loop(backend, operands(mode), 2e-6)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.usefixtures("interpreter", "float64")
def test_meanings(mode):
    for sizes in [(), (1, 1, 1, 1), (3, 17, 1, 2), (1, 17, 2, 1)]:
        assert_like_the_loop(CPU, operands(mode, *sizes), 1e-12)
