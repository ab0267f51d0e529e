"""Norms and pooling at the edges: far from zero, with NaNs, and on integers."""

import math

import pytest
import torch
import torch.nn.functional as F
from cli.command import Command
from torch import nn

import ssmc


def test_batch_norm_far_from_zero(backend):
    backend.assert_precise(nn.BatchNorm2d(5), torch.randn(4, 5, 30, 30) + 1000)


def test_check_accepts_a_gradient_that_cancels(tmp_path):
    model = nn.Sequential(nn.Conv1d(2, 2, 1), nn.InstanceNorm1d(2))
    ssmc.export(model, (torch.randn(2, 2, 12),), tmp_path / "model.json")
    for seed in range(8):
        assert ": ok" in Command(tmp_path)("check", "model.json", f"--seed={seed}")


def test_average_pooling_of_integers():
    def pooled(x):
        ways = {}, {"divisor_override": 4}, {"count_include_pad": False}, {"ceil_mode": True}
        return [F.avg_pool2d(x, 3, 2, 1, **way) for way in ways]

    x = torch.randint(-50, 50, (2, 3, 8, 7))
    torch.testing.assert_close(ssmc.compile(pooled)(x), pooled(x))


@pytest.mark.parametrize("kernel", [(1, 4), 3, 4])
def test_max_pooling_takes_a_windows_last_nan(kernel):
    def pooled(x):
        return F.max_pool2d(x, kernel, 2, return_indices=True)

    x = torch.randn(2, 3, 9, 10)
    x[x > 0.7], x[x < -1] = math.nan, -math.inf
    assert torch.equal(ssmc.compile(pooled)(x)[1], pooled(x)[1])
