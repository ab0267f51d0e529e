"""Random models. SSMC_RANDOM_SEEDS=FIRST:LAST runs other and more of them."""

import os
import subprocess

import pytest
import torch
from models.interpreted import interpreted
from random_models import RandomComparisons, RandomModel

import ssmc
from ssmc.support.installation import installed

SEEDS = range(*map(int, os.environ.get("SSMC_RANDOM_SEEDS", "0:100").split(":")))
PASSES = ["functionalize", "raise", "differentiate", "lower-complex", "test-launches"]


@pytest.mark.slow(seed=range(60, 100))
@pytest.mark.parametrize("seed", SEEDS)
def test_launches_agree_with_the_interpreter(seed, tmp_path):
    model = RandomModel(seed)
    ssmc.export(model, (model.example,), tmp_path / "model.json")
    command = [installed("bin/ssmc-opt"), os.devnull, "-o", os.devnull]
    command += ["--ssm-import=graph=model.json", *(f"--ssm-{name}" for name in PASSES)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]


def results_of(call, model, x, meanwhile=lambda: None):
    outputs = call(x)
    loss = sum((y * torch.arange(y.numel()).to(y).view(y.shape).cos()).sum() for y in outputs)
    inputs = [x, *model.parameters()]
    meanwhile()
    return outputs, torch.autograd.grad(loss, inputs, materialize_grads=True)


@pytest.mark.parametrize("seed", SEEDS[::50])
def test_compiled_code_agrees_with_eager(backend, seed):
    model = RandomModel(seed).to(backend.device)
    x = model.example.to(backend.device)
    fast = backend.compile(model)
    torch.testing.assert_close(results_of(fast, model, x), results_of(model, model, x))


@pytest.mark.parametrize("seed", SEEDS[::-100])
def test_a_maximum_is_one_of_its_elements(backend, seed):
    model = RandomComparisons(seed).to(backend.device)
    found, _ = backend.compile(model)(model.model.example.to(backend.device))
    shares = torch.autograd.grad(sum(each[0].sum() for each in found), list(model.probes))
    for (largest, at_index, kept), share, (_, axis, *_) in zip(
        found, shares, model.picks, strict=True
    ):
        assert torch.equal(at_index, largest)
        assert torch.equal(kept.amax(axis, keepdim=True), largest)
        chosen = kept == largest
        torch.testing.assert_close(share, chosen / chosen.sum(axis, keepdim=True))


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_outside_writes_that_eager_survives(seed):
    model = RandomModel(seed)
    x = model.example

    def gradients(call, written):
        before = [tensor.detach().clone() for tensor in written]
        _, found = results_of(call, model, x, lambda: [t.data.normal_() for t in written])
        for tensor, values in zip(written, before, strict=True):
            tensor.data.copy_(values)
        return found

    expected = gradients(model, [])
    harmless = [
        tensor
        for tensor in (x, *model.parameters())
        if all(map(torch.equal, gradients(model, [tensor]), expected))
    ]
    with interpreted():
        torch.testing.assert_close(gradients(ssmc.compile(model), harmless), expected)
