"""The bytes that the benchmarks' blocks move on a GPU under autocast, and that they stay right."""

import re
from functools import partial

import pytest
import torch
from backends import plans
from cli.command import Command
from models import recurrent, s4d
from models.quantisers import Quantiser
from models.stacks import S4Stack
from torch import nn

import ssmc

BATCH, LENGTH, WIDTH = 4, 2048, 512
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def s4d_stack(depth, width=WIDTH, length=LENGTH):
    return S4Stack(partial(s4d.S4Block, mode="diag"), width, length, depth)


def bytes_for_each_element(model, folder, width=WIDTH, needs_gradient=False):
    x = torch.zeros(BATCH, LENGTH, width, requires_grad=needs_gradient)
    with torch.autocast("cpu", torch.bfloat16):
        ssmc.export(model, (x,), folder / "model.json")
    options = "--target=cuda", "--arch=sm_90a", "--products=hopper"
    report = Command(folder)("explain", "model.json", *options)
    launches = re.findall(r"^ +\d+ .*, ([\d.]+) (.iB)$", report, re.MULTILINE)
    return sum(float(number) * UNITS[unit] for number, unit in launches) / x.numel()


@pytest.mark.parametrize(
    ("stack", "most"), [(s4d_stack, 95), (partial(recurrent.MODELS["mamba"], WIDTH), 285)]
)
def test_one_more_block(stack, most, tmp_path):
    three, four = (bytes_for_each_element(stack(depth), tmp_path) for depth in (3, 4))
    assert most / 2 < four - three <= most


def test_a_residual_quantiser(tmp_path):
    assert 200 < bytes_for_each_element(Quantiser(128), tmp_path, 128, needs_gradient=True) <= 400


def test_an_embeddings_gradient_has_one_table_for_the_whole_batch():
    model = nn.Sequential(nn.Embedding(4096, 64), nn.LayerNorm(64))
    report = ssmc.explain(model, (torch.randint(4096, (32, 8)),))
    number, unit = re.search(r"Backward: .*, ([\d.]+) (.iB) moved", report).groups()
    assert float(number) * UNITS[unit] < 2 * model[0].weight.nbytes


def algorithms(fast, entry):
    return [launch["algorithm"] for launch in plans(fast)[-1].description[entry]["launches"]]


def test_the_stream_between_convolutions_keeps_time_contiguous(emulated):
    x = torch.randn(3, 100, 24)
    fast = emulated.assert_precise(s4d_stack(4, 24, 100), x)
    assert algorithms(fast, "forward").count("reduce_columns") == 3
    assert algorithms(fast, "backward").count("reduce_both") == 4


def test_mambas_step_sizes_stay_in_half_precision(backend):
    model = recurrent.MODELS["mamba"](16, 1)
    backend.assert_precise(model, torch.randn(2, 70, 16), autocast=torch.bfloat16)


def test_batch_norm_follows_its_convolutions_channels(backend):
    layers = [nn.Conv2d(16, 64, 3), nn.BatchNorm2d(64), nn.SiLU(), nn.Conv2d(64, 16, 3)]
    fast = backend.assert_precise(nn.Sequential(*layers), torch.randn(4, 16, 21, 22))
    assert "reduce_rows" not in algorithms(fast, "forward")
