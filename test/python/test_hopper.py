"""The kernels for sm_90a: their results, and that only a trial or a request brings them in."""

import json
import math
import re

import pytest
import torch
import torch.nn.functional as F
from backends import CPU, plans
from cli.command import Command
from models.emulated import compiling_for_emulator
from test_mlstm import Upstream, flat, operands
from torch import nn

import ssmc
from ssmc.nn import functional


@pytest.fixture
def _hopper(backend, monkeypatch):
    if backend is CPU or (not backend.emulated and torch.cuda.get_device_capability() != (9, 0)):
        pytest.skip("needs sm_90a")
    monkeypatch.setattr("models.emulated.ARCHITECTURE", "sm_90a")
    monkeypatch.setenv("SSMC_PRODUCTS", "hopper")


def templates(fast):
    described = plans(fast)[-1].description
    return {
        step["algorithm"] for way in ("forward", "backward") for step in described[way]["launches"]
    }


class Gated(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, 2 * width)

    def forward(self, x):
        return x + F.glu(self.linear(x))


@pytest.mark.parametrize("products", ["hopper", "hopper-128x256"])
@pytest.mark.usefixtures("_hopper")
def test_a_product_with_its_epilogue(backend, products, monkeypatch):
    monkeypatch.setenv("SSMC_PRODUCTS", products)
    fast = backend.assert_precise(Gated(72), torch.randn(3, 50, 72), autocast=torch.bfloat16)
    assert "hopper_gemm" in templates(fast)


@pytest.mark.slow(dk=[73, 264])
@pytest.mark.parametrize(
    ("dtype", "dk", "dv"),
    [(torch.float16, 24, 136), (torch.bfloat16, 73, 135), (torch.bfloat16, 264, 512)],
    ids=str,
)
@pytest.mark.usefixtures("_hopper")
def test_an_mlstm(backend, dtype, dk, dv):
    """The second cannot use the copy engine."""
    inputs = operands(350, dk, dv, heads=3 if dk < 100 else 2, dtype=torch.float32)
    for index in (0, 1, 6):  # See test_mlstm.test_precision.
        inputs[index] = inputs[index] * 0.5 + 0.5
    inputs[:5] = (x.to(dtype) for x in inputs[:5])
    fast = backend.assert_precise(Upstream(50), *inputs, autocast=dtype)
    assert {"hopper_states", "hopper_read"} <= templates(fast)


@pytest.mark.parametrize("products", ["library", "hopper"])
def test_a_lone_head_is_cut_into_segments(emulated, products, tmp_path, monkeypatch):
    monkeypatch.setattr("models.emulated.ARCHITECTURE", "sm_90a")
    monkeypatch.setenv("SSMC_PRODUCTS", products)
    inputs = operands(600, 24, 136, heads=2, dtype=torch.float32)
    inputs[:2] = (x.abs() for x in inputs[:2])
    fast, results, launches = emulated.compile(flat(functional.mlstm)), [], []
    for name, given in ("all", inputs), ("one", [x[:1, :1].clone() for x in inputs]):
        monkeypatch.setenv("SSMC_EMULATOR_LOG", str(tmp_path / name))
        with emulated.autocast(torch.float16), torch.no_grad():
            results.append([y[0, 0].float() for y in fast(*given)])
        launches.append((tmp_path / name).read_text().count("::States<"))
    torch.testing.assert_close(*results, rtol=2e-3, atol=2e-3)
    assert launches == [2, 4]


@pytest.mark.usefixtures("_hopper")
def test_a_value_that_is_not_finite_reaches_no_earlier_step(backend):
    clean = [x.to(backend.device) for x in operands(150, 24, 72, heads=1, dtype=torch.float32)]
    spoilt = [x.clone() for x in clean]
    spoilt[2][:, 0, 103, 70] = torch.tensor([math.nan, math.inf])
    fast = backend.compile(flat(functional.mlstm))
    with backend.autocast(torch.bfloat16), torch.no_grad():
        actual, expected = fast(*spoilt)[0], fast(*clean)[0]
    torch.testing.assert_close(actual[:, :, :103], expected[:, :, :103], rtol=2e-2, atol=2e-2)
    assert not actual[:, :, 103:, 70].isfinite().any()


def test_only_a_trial_that_finds_them_faster_brings_them_in(emulated, tmp_path):
    def model(x, w):
        y = functional.chunk_simple_gla(x, x, x, -x[..., 0].float().exp())[0]
        return F.glu(y.flatten(2) @ w)

    inputs = torch.randn(4, 4096, 4, 64, requires_grad=True), torch.randn(256, 512)
    with emulated.autocast(torch.bfloat16), compiling_for_emulator():
        ssmc.export(model, inputs, tmp_path / "model.json")

    def explained(arch, seconds):
        times = dict.fromkeys(["library", "chunkwise kernels", "tensor-core tiles"], 1)
        trials = {"faults": {"hopper": ""}, "seconds": times | {"hopper": seconds}}
        names = (
            "product in bfloat16 with a shortest side of about 256",
            "matrix scan in bfloat16 on about 16 heads of 64 x 64, with a decay for each head",
        )
        tuning = {"format": "ssmc-tuning", "version": 1, "target": "cuda"}
        tuning["classes"] = dict.fromkeys(names, trials if seconds else trials | {"seconds": {}})
        (tmp_path / "tuning.json").write_text(json.dumps(tuning))
        options = "--target=cuda", "--arch", arch, "--tuning", "tuning.json"
        return Command(tmp_path)("explain", "model.json", *options)

    faster = explained("sm_90a", 0.5)
    assert "hopper_gemm" in faster
    assert "hopper_read" in faster
    for arch, seconds in ("sm_90a", None), ("sm_90a", 1.1), ("sm_90", 0.5), ("sm_100a", 0.5):
        assert not re.search("hopper_(gemm|read)", explained(arch, seconds))
