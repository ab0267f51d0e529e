"""Every op that the importer knows, against eager PyTorch."""

import json
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from models.emulated import EmulatedModule

import ssmc
from ssmc.execution.native.compiler import importable_ops
from ssmc.recording.decompositions.expand import base_name

from . import indexed, pointwise, products, reductions, views
from .harness import differences, operands, together
from .test_random import draws

FAMILIES = {
    name.lower(): samples
    for module in (indexed, pointwise, products, reductions, views)
    for name, samples in vars(module).items()
    if name.isupper() and isinstance(samples, list)
}

# What a GPU records, each with its equal on the CPU.
GPU_FORMS = {
    lambda cube, gain, bias, mean, variance: torch.ops.aten.cudnn_batch_norm(
        cube, gain, bias, mean, variance, True, 0.3, 1e-5
    )[0]: lambda cube, gain, bias, mean, variance: F.batch_norm(
        cube, mean, variance, gain, bias, True, 0.3
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_values_and_gradients(family):
    found = differences(FAMILIES[family])
    assert not found, "\n".join(found)


@pytest.mark.parametrize("family", ["gathers", "scatters", "orders"])
def test_in_emulated_cuda(family, monkeypatch):
    monkeypatch.setenv("SSMC_NVCC", str(Path(__file__).parents[1] / "emulator" / "nvcc"))
    found = differences(FAMILIES[family], module=EmulatedModule)
    assert not found, "\n".join(found)


def test_gpu_forms():
    assert differences(list(GPU_FORMS), list(GPU_FORMS.values())) == []


def test_a_difference_is_noticed():
    (found,) = differences([lambda x: x * 2], [lambda x: x + x.detach()])
    assert "gradients[0]" in found


def test_every_op_has_a_sample(tmp_path):
    nodes = []
    for samples in (*FAMILIES.values(), [*GPU_FORMS, draws]):
        ssmc.export(together(samples), (list(map(operands, samples)),), tmp_path / "all.json")
        nodes += json.loads((tmp_path / "all.json").read_text(encoding="utf-8"))["nodes"]
    # Only adapters, loops and handlers record these, which test/python covers.
    adapted = {"ssmc.attention", "ssmc.exchange", "ssmc.gate", "ssmc.mlstm"}
    adapted |= {"ssmc.linear_scan", "ssmc.loop", "ssmc.matrix_scan"}
    assert {base_name(node["op"]) for node in nodes} == importable_ops() - adapted


def test_every_op_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "graph-format.md").read_text(encoding="utf-8")
    cells = re.findall(r"^\| (`.*?) \|", page.partition("\n## Ops\n")[2], re.MULTILINE)
    names = re.findall(r"`([\w.]+)`", " ".join(cells))
    assert sorted(name if "." in name else f"aten.{name}" for name in names) == sorted(
        importable_ops()
    )
