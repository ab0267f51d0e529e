"""Random models. SSMC_RANDOM_SEEDS=FIRST:LAST runs other and more of them."""

import os
import subprocess

import pytest
import torch
from random_models import RandomModel

import ssmc
from ssmc.commands import installed

SEEDS = range(*map(int, os.environ.get("SSMC_RANDOM_SEEDS", "0:100").split(":")))
PASSES = ["functionalize", "raise", "differentiate", "lower-complex", "test-launches"]


@pytest.mark.parametrize("seed", SEEDS)
def test_launches_agree_with_the_interpreter(seed, tmp_path):
    model = RandomModel(seed)
    ssmc.export(model, (model.example,), tmp_path / "model.json")
    command = [installed("bin/ssmc-opt"), os.devnull, "-o", os.devnull]
    command += ["--ssm-import=graph=model.json", *(f"--ssm-{name}" for name in PASSES)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]


def results_of(call, model, x):
    outputs = call(x)
    loss = sum((y * torch.arange(y.numel()).to(y).view(y.shape).cos()).sum() for y in outputs)
    inputs = [x, *model.parameters()]
    return outputs, torch.autograd.grad(loss, inputs, materialize_grads=True)


@pytest.mark.parametrize("seed", SEEDS[::50])
def test_compiled_code_agrees_with_eager(backend, seed):
    model = RandomModel(seed).to(backend.device)
    x = model.example.to(backend.device)
    fast = backend.compile(model)
    torch.testing.assert_close(results_of(fast, model, x), results_of(model, model, x))
