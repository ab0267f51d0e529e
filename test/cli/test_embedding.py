"""A library with state inside an application: threads, failures, real time and sanitizers."""

import ctypes
import re
import sys

import numpy as np
import pytest
import torch
import waves
from comparing import reference
from export_models import Denoiser
from fashion_mnist import DATA
from models import sampler
from models.s4d import S4Block
from models.stacks import S4Stack
from safetensors.torch import load_file

import ssmc
from cli import graphs
from cli.applications import REALTIME, build_with_sanitizers
from cli.command import CONSUMER, EMULATOR, ROOT, tool

CXX = ["c++", "-std=c++20", "-Iout/include", "-o", "app", CONSUMER / "instances.cpp"]


@pytest.fixture
def check_instances(folder):
    """Exports the model, and gives a check of the program built on it."""
    torch.manual_seed(0)
    model, (x, slots, carry) = sampler.Sampler(), sampler.example()
    ssmc.export(model, (x, slots, carry), folder / "model.json")

    def check():
        printed = tool("./app", "out/model.safetensors", "model.safetensors", folder=folder)
        for step in range(4):
            if step == 2:
                state = dict(model.named_buffers()) | {"carry": carry}
                torch.testing.assert_close(load_file(folder / "state.safetensors"), state)
            with reference():
                y = model(x, slots, carry)
        expected = torch.cat([y, *torch.autograd.grad(y.sum(), x)]).detach().flatten()
        np.testing.assert_allclose(np.array(printed.split(), float), expected, 1e-4, 1e-4)

    return check


def test_calls_neither_allocate_nor_lock(cli, folder, check_instances):
    cli("compile", "model.json", "-o", "out")
    tool(*CXX, *REALTIME, "out/lib/libmodel.a", "-lgomp", folder=folder)
    check_instances()


def test_state_on_an_emulated_gpu(cli, folder, check_instances):
    cli.using(SSMC_NVCC=EMULATOR)("compile", "model.json", "-o", "out", "--target", "cuda")
    # The emulator has one device, which takes one thread at a time.
    tool(*CXX, "-DIN_TURN", "-Lout/lib", "-lmodel", "-Wl,-rpath,out/lib", folder=folder)
    check_instances()


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_under_sanitizers(cli, check_instances, sanitizers):
    build_with_sanitizers(cli, "model", CONSUMER / "instances.cpp", sanitizers)
    check_instances()


def test_double_backward_is_an_entry_point(cli, folder):
    cli("compile", "gate.json", "-o", "out", "--add-double-backward")
    library = ctypes.CDLL(folder / "out/lib/libgate.so")
    x = torch.from_numpy(graphs.numbers(3, 5)).requires_grad_()
    gain, shift = torch.from_numpy(graphs.GAIN).requires_grad_(), torch.from_numpy(graphs.SHIFT)
    given = {"x": x, "cotangent1.output": torch.randn(3, 5)}
    given |= {"cotangent.gradient1.x": torch.randn(3, 5), "cotangent.gradient1.mixer.gain": shift}
    memory = torch.empty(2, 1 << 16, dtype=torch.uint8)
    call = (ctypes.c_size_t * 5)(40, memory[0].data_ptr(), memory[1].data_ptr(), 0, 1)

    def pointers(tensors):
        return (ctypes.c_void_p * len(tensors))(*(tensor.data_ptr() for tensor in tensors))

    for name in ("gate_gradient_forward", "gate_gradient_backward"):
        describe, members = library[f"{name}_describe"], []
        describe.restype = ctypes.POINTER(ctypes.c_char_p)
        while tensor := describe(len(members)):
            members.append(given.setdefault(tensor[0].decode(), torch.zeros(3, 5)))
        assert library[f"{name}_scratch_bytes"](1, ctypes.byref(ctypes.c_size_t())) == 0
        assert library[name](pointers([gain, shift]), pointers(members), call) == 0

    y = torch.tanh(x * gain)
    first = torch.autograd.grad(y, (x, gain), given["cotangent1.output"], create_graph=True)
    (second,) = torch.autograd.grad(first, x, (given["cotangent.gradient1.x"], shift))
    torch.testing.assert_close((given["gradient1.x"], given["gradient.x"]), (first[0], second))


def test_forms_that_a_graph_cannot_take(cli, folder):
    graphs.gate(requires_grad=False).write(folder / "frozen.json")
    for arguments, message in [
        (["frozen.json", "--add-double-backward"], "there is no backward"),
        (["gate.json", "--add-stream", "8"], "it has no recurrence, convolution"),
        (["gate.json", "--add-stream", "other.json=8"], "cannot take 'other.json=8'"),
        (["gate.json", "--add-stream", "0"], "cannot take '0'"),
    ]:
        assert message in cli.error("compile", *arguments, "-o", "out")


def test_four_layers_in_every_form_take_under_two_megabytes(cli, folder):
    model = S4Stack(S4Block, width=128, length=1024)
    ssmc.export(model, (torch.randn(8, 1024, 128),), folder / "s4d.json")
    printed = cli("compile", "s4d.json", "-o", "out", "--add-stream", "s4d.json=1")
    assert re.findall(r"(\w+): ", printed) == ["s4d_forward", "s4d_backward", "s4d_stream1_forward"]
    assert (folder / "out/lib/libs4d.so").stat().st_size < 2e6
    assert "torch" not in tool("ldd", folder / "out/lib/libs4d.so")


def test_the_cpp_examples(cli, folder, monkeypatch):
    monkeypatch.setenv("SSMC_CACHE", str(cli.variables["SSMC_CACHE"]))
    tool(sys.executable, ROOT / "examples/export_models.py", folder, "--steps", "0")
    package = "-Dssmc_DIR=" + cli("--cmake-dir").strip()
    tool("cmake", "-G", "Ninja", "-S", ROOT / "examples/cpp", "-B", folder, package)
    tool("cmake", "--build", folder)

    arguments = ["classifier.ssmc/classifier.safetensors", DATA, "100", "trained.safetensors"]
    accuracies = re.findall(r"accuracy ([\d.]+)%", tool("./train", *arguments, folder=folder))
    assert float(accuracies[-1]) > 40
    before, after = (load_file(folder / arguments[i]) for i in (0, 3))
    assert before.keys() == after.keys()
    assert not torch.equal(before["blocks.0.ssm.pitch"], after["blocks.0.ssm.pitch"])

    noisy = waves.read(folder / "noisy.wav")[:5000]
    waves.write(folder / "short.wav", noisy)
    weights = "denoiser.ssmc/denoiser.safetensors"
    printed = tool("./stream", weights, "short.wav", "clean.wav", folder=folder)
    assert re.search(r"real-time factor [\d.]+; worst latency [\d.]+ ms", printed)
    model = Denoiser()
    model.load_state_dict(load_file(folder / weights), strict=False)
    expected = model(waves.read(folder / "short.wav")[None])[0].clamp(-1, 1)
    torch.testing.assert_close(waves.read(folder / "clean.wav"), expected, rtol=0, atol=2e-4)
