"""The kernels that the CUDA target picks by size and by architecture, in the emulator."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from backends import plans
from cli.command import ROOT, Command
from comparing import assert_same, gradients, leaf
from models.emulated import compiling_for_emulator
from torch import nn

import ssmc


def algorithms(fast):
    plan = plans(fast)[-1].description
    return {
        launch["algorithm"]
        for entry in ("forward", "backward")
        for launch in plan[entry]["launches"]
    }


def run(emulated, function, *shapes, indices=()):
    def scenario(call, _):
        leaves = [leaf(*shape) for shape in shapes]
        y = call(*leaves, *(torch.randint(high, size) for high, size in indices))
        return y, gradients(y, leaves)

    return algorithms(assert_same(function, scenario, emulated.compile))


@pytest.mark.parametrize(
    ("k", "dim", "wanted"),
    [(3, 1, {"short_argsort", "short_scatter"}), (200, 0, {"argsort", "scatter"})],
)
def test_topk(emulated, k, dim, wanted):
    assert wanted <= run(emulated, lambda x: x.topk(k, dim).values, (210, 150))


def test_an_embeddings_gradient_sorts_its_indices(emulated):
    found = run(emulated, lambda table, i: F.embedding(i, table), (5, 12), indices=[(5, (3, 90))])
    assert "segment_sum" in found


class Convolutional(nn.Module):
    """Its bias runs along the axis that is not contiguous, and its filter has several taps."""

    def __init__(self):
        super().__init__()
        self.pointwise, self.wide = nn.Conv1d(24, 40, 1), nn.Conv1d(40, 24, 9)

    def forward(self, x):
        return self.wide(self.pointwise(x).relu())


def test_convolutions_under_autocast(emulated):
    fast = emulated.assert_precise(Convolutional(), torch.randn(2, 24, 72), autocast=torch.bfloat16)
    assert "matmul" in algorithms(fast)


def test_check_compiles_for_the_architecture_that_it_is_given(emulated, tmp_path):
    x = torch.randn(24, 24).bfloat16()
    compiling_for_emulator()(ssmc.export)(lambda x: (x @ x).tanh(), (x,), tmp_path / "model.json")
    check = "check", "model.json", "--target=cuda", "--products=fused"
    assert ": ok" in Command(tmp_path, SSMC_EMULATOR_ARCH=75)(*check, "--arch=sm_75")


def test_sm_75_runs_on_plain_kernels():
    """In a process of its own, since the emulator has one device."""
    command = ["env", "SSMC_EMULATOR_ARCH=75", ROOT / "test/mock_gpu/run", sys.executable]
    command += ["-m", "pytest", "-q", f"{ROOT}/test/python/test_device.py", "-k", "each_family"]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stdout
    assert "4 passed" in ended.stdout
