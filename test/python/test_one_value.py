"""A value is the same in every kernel that computes it, and at every place in a loop."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from comparing import leaf

KERNELS = Path(__file__).parents[2] / "kernels"
FUNCTIONS = [
    *("sin", "cos", "tan", "asin", "atan", "sinh", "cosh", "tanh", "asinh", "atanh", "erf", "erfc"),
    *("exp", "exp2", "expm1", "log", "log2", "log1p", "sigmoid"),
]


@pytest.fixture
def users_flags(monkeypatch):
    """The tests' own compiler leaves out the short vector loop that precedes a scalar tail."""
    if Path(os.environ.get("SSMC_CXX", "")).name == "quick-c++":
        monkeypatch.delenv("SSMC_CXX")


def pooled(x, gate, skip):
    return (x * gate + skip).amax(1), x * gate


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_each_maximum_gets_its_gradient(backend, dtype):
    inputs = [leaf(64, 101, dtype=dtype, device=backend.device) for _ in range(3)]

    def observed(call):
        largest, product = call(*inputs)
        return largest, torch.autograd.grad(largest.sum() + product.sum(), inputs[2])

    torch.testing.assert_close(observed(backend.compile(pooled)), observed(pooled), rtol=0, atol=0)


@pytest.mark.usefixtures("users_flags")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_equal_arguments_give_equal_results(backend, dtype):
    def model(x):
        return [*(getattr(x, name)() for name in FUNCTIONS), x**x, x.atan2(1 - x), x.hypot(1 - x)]

    # Rows with gaps between them end in tails of each width.
    x = torch.rand(200, 1, dtype=dtype, device=backend.device).repeat(1, 32)[:, :31]
    results = backend.compile(model)(x)
    torch.testing.assert_close(results, model(x))
    assert [bool((y == y[:, :1]).all()) for y in results] == [True] * len(results)


def test_a_function_of_a_constant_is_that_of_an_equal_tensor(backend):
    numbers = (0.3, 0.7, 1.7, 2.9, 4.1, 5.3)

    def model(x):
        pairs = ((x[i], torch.full_like(x[i], number)) for i, number in enumerate(numbers))
        return torch.stack([f(a) == f(b) for a, b in pairs for f in (torch.tanh, torch.erf)])

    assert backend.compile(model)(torch.tensor(numbers, device=backend.device)).all()


_CPU_SOURCE = """
#include "product/cpu/tile.h"
using V = ssmc::cpu::Vector<float>;
#ifdef PRODUCT
void product(V &sum, float x, V y) { ssmc::cpu::multiply_add(sum, x, y); }
#else
void stage(ssmc::cpu::Run run, float *y, const float *a, const float *b) {
  SSMC_EACH (v, run)
    y[v] = ssmc::add(ssmc::mul(a[v], b[v]), y[v]);
}
#endif
"""


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="it looks for x86 instructions")
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_only_templates_fuse_under_a_compilers_own_defaults(compiler):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")

    def compiled(*flags):
        command = [compiler, "-std=c++20", "-O3", "-march=x86-64-v3", f"-I{KERNELS}", *flags]
        command += ["-S", "-o-", "-xc++", "-"]
        return subprocess.run(
            command, input=_CPU_SOURCE, capture_output=True, text=True, check=False
        )

    assert re.search(r"vfmadd\d+ps", compiled("-DPRODUCT").stdout)
    stage = compiled().stdout
    assert "vmulps" in stage
    assert "vfmadd" not in stage
    assert "need IEEE arithmetic" in compiled("-ffast-math").stderr


_CUDA_SOURCE = """
#include "support/cuda/stage.h"
__global__ void stage(float *y, double *z) {
  y[0] = ssmc::sub(ssmc::add(ssmc::mul(y[1], y[2]), y[3] * y[4]), y[5] * y[6]);
  z[0] = ssmc::add(ssmc::mul(z[1], z[2]), z[3] * z[4]);
  y[7] = ssmc::cuda::unfused(y[8] * y[9]) + y[10];
}
"""


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_nvcc_fuses_nothing_in_a_stage(tmp_path):
    (tmp_path / "stage.cu").write_text(_CUDA_SOURCE, encoding="utf-8")
    command = ["nvcc", "-std=c++20", "--expt-relaxed-constexpr", f"-I{KERNELS}", "-ptx", "stage.cu"]
    subprocess.run(command, cwd=tmp_path, check=True)
    text = (tmp_path / "stage.ptx").read_text(encoding="utf-8")
    assert "fma." not in text
    # The assembler fuses only instructions that name no rounding mode.
    assert len(re.findall(r"\b(?:add|sub)\.rn\.f(?:32|64)", text)) == 4
