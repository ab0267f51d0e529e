"""An exported S4D layer, through the commands and from C."""

import numpy as np
import pytest
import torch
from models.s4d import S4D, S4Block
from models.stacks import S4Stack
from safetensors.torch import save_file

import ssmc
from cli.command import CONSUMER, tool

WIDTH = 6


@pytest.fixture
def model():
    torch.manual_seed(0)
    return S4D(WIDTH, d_state=8)


def export(model, path, batch=5, length=100):
    u = torch.randn(batch, WIDTH, length, requires_grad=True)
    ssmc.export(model, (u,), path)
    return u


def test_commands_and_library_agree_with_pytorch(cli, folder, model):
    u = export(model, folder / "model.json")
    cotangent = torch.randn_like(u)
    save_file({"u": u, "cotangent.output.0": cotangent}, folder / "in.safetensors")
    output, _ = model.double()(u.double())
    output.backward(cotangent.double())
    expected = {f"gradient.{name}": tensor.grad for name, tensor in model.named_parameters()}
    expected |= {"output.0": output.detach(), "gradient.u": u.grad}

    assert "long_conv" in cli("explain", "model.json")
    assert f"{len(expected)} tensors checked" in cli("check", "model.json")
    results = cli.results("model.json", "--inputs", "in.safetensors", "--backward", "--threads=2")
    assert results.keys() == expected.keys()
    for name, tensor in expected.items():
        assert np.linalg.norm(results[name] - tensor.numpy()) < 1e-5 * tensor.norm(), name

    cli("compile", "model.json", "-o", "out")
    libraries = ["out/lib/libmodel.a", "-lgomp", "-lstdc++", "-lm"]
    tool("cc", CONSUMER / "generic.c", "-Iout/include", *libraries, "-o", "app", folder=folder)
    tool("./app", "out/model.safetensors", "in.safetensors", folder=folder)
    for name, tensor in results.items():
        assert (folder / name).read_bytes() == tensor.tobytes(), name


def test_a_stream_compiles_to_a_library(cli, folder, model):
    export(model, folder / "model.json")
    cli("compile", "model.json", "-o", "out", "--stream", "16")
    u, state = torch.randn(5, WIDTH, 16), torch.zeros(5, WIDTH, 4, dtype=torch.cdouble)
    save_file({"u": u, "stream_state.0": torch.view_as_real(state)}, folder / "in.safetensors")
    results = cli.results("model.json", "--stream", "16", "--inputs", "in.safetensors")
    np.testing.assert_allclose(results["output.0"], model(u)[0].detach(), atol=1e-5)
    assert "stream_state" in (folder / "out/include/model/model.h").read_text()


def test_a_new_batch_or_length_in_a_known_size_class_compiles_nothing(cli, folder, model):
    export(model, folder / "known.json")
    cli.compiled("known.json")
    for batch, length in [(7, 100), (5, 117)]:
        export(model, folder / "new.json", batch, length)
        assert cli.compiled("new.json") == 0


@pytest.mark.slow(arch=["sm_80"])
@pytest.mark.usefixtures("real_nvcc")
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_nvcc_compiles_a_block_under_autocast(cli, folder, arch):
    block = S4Stack(S4Block, width=64, length=4096, depth=1)
    with torch.autocast("cpu", torch.bfloat16):
        ssmc.export(block, (torch.randn(4, 4096, 64, requires_grad=True),), folder / "block.json")
    printed = cli("compile", "block.json", "-o", "out", "--target", "cuda", "--arch", arch)
    assert "block_backward" in printed
    library = (folder / "out/lib/libblock.so").read_bytes()
    for text in [f"-arch {arch} ", "DiagonalConv", "cublasLtMatmul", "DiagonalCorr"]:
        assert text.encode() in library, text
