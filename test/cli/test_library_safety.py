"""A C library gives a right result or a status: on bad values, in any order, on any processor."""

import ctypes
import json
import platform
import shutil
import subprocess

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch.testing import assert_close

import ssmc
from cli import graphs
from cli.command import CONSUMER, EMULATOR, tool

OK, CHECK_FAILED = 0, 5


class Status(ctypes.Structure):
    _fields_ = (("code", ctypes.c_int), ("message", ctypes.c_char_p))


class Library:
    """Calls the library of an exported function, with members that are given by their labels."""

    def __init__(self, cli, target, function, inputs, *options):
        ssmc.export(function, inputs, cli.folder / "model.json")
        options += ("--target", "cuda") if target == "emulated" else ("--arch", "native")
        cli.using(SSMC_NVCC=EMULATOR)("compile", "model.json", "-o", "out", *options)
        self._library = ctypes.CDLL(cli.folder / "out/lib/libmodel.so")
        self._weights = (ctypes.c_void_p * 8)()
        path = bytes(cli.folder / "out/model.safetensors")
        assert self._status("weights_load", path, self._weights).code == OK
        self._memory = torch.zeros(1 << 21, dtype=torch.uint8)
        start = self._memory.data_ptr() + -self._memory.data_ptr() % 256
        self._call = (ctypes.c_size_t * 5)(40, start, start + (1 << 20), 0, 1)

    def _status(self, name, *arguments):
        function = self._library[f"model_{name}"]
        function.restype = Status
        return function(*arguments)

    def __call__(self, name, tensors):
        owner = "forward" if name == "commit" else name
        describe, members = self._library[f"model_{owner}_describe"], []
        describe.restype = ctypes.POINTER(ctypes.c_char_p)
        while member := describe(len(members)):
            tensor = tensors.get(member[0].decode())
            members.append(None if tensor is None else tensor.data_ptr())
        assert self._status(f"{owner}_scratch_bytes", 1, ctypes.byref(ctypes.c_size_t())).code == OK
        arguments = (ctypes.c_void_p * len(members))(*members)
        return self._status(name, self._weights, arguments, self._call)


class Shifted(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, at):
        ctx.save_for_backward(at)
        return x[at]

    @staticmethod
    def backward(ctx, gradient):
        return gradient.new_zeros(3).index_add(0, ctx.saved_tensors[0] + 1, gradient), None


@pytest.mark.parametrize("target", ["cpu", "emulated"])
def test_each_function_returns_its_failed_check(cli, target):
    x, at = torch.ones(3, requires_grad=True), torch.tensor([1])
    library = Library(
        cli, target, lambda x, at: Shifted.apply(x, at) ** 2, (x, at), "--add-double-backward"
    )
    tensors = {"x": x, "at": at, "output": torch.zeros(1)}
    tensors |= {f"cotangent{order}.output": torch.ones(1) for order in ("", 1)}
    tensors |= {f"gradient{order}.x": torch.zeros(3) for order in ("", 1)}
    functions = ("forward", "backward", "gradient_forward")
    assert [library(name, tensors).code for name in functions] == [OK] * 3
    assert tensors["gradient.x"].tolist() == tensors["gradient1.x"].tolist() == [0, 0, 2]

    at[0] = 2
    assert library("forward", tensors).code == OK
    for name in functions[1:]:
        status = library(name, tensors)
        assert status.code == CHECK_FAILED
        assert b"index_add is out of range" in status.message

    at[0] = 3
    for name in ("forward", "gradient_forward"):
        assert b"an index of index is out of range" in library(name, tensors).message
    # A GPU does not wait if the caller can look at the status later.
    tensors["status"] = torch.zeros((), dtype=torch.int64)
    assert library("forward", tensors).code == (CHECK_FAILED if target == "cpu" else OK)
    assert library("commit", tensors).code == CHECK_FAILED


@pytest.mark.parametrize("target", ["cpu", "emulated"])
def test_backward_after_commit_uses_what_forward_saw(cli, target):
    gain = torch.tensor([2.0])

    def step(x, cache, at):
        y = (x * gain * cache).sum()
        gain.mul_(3)
        cache[torch.arange(4), at] = 5.0
        return y

    x, at = torch.ones(8, requires_grad=True), torch.tensor([3, 1000, 3, 0])
    cache = torch.ones(1024, 4, 8).transpose(0, 1)
    library = Library(cli, target, step, (x, cache, at))
    graph = json.loads((cli.folder / "model.json").read_text())
    (name,) = (entry["value"] for entry in graph["inputs"] if "gain" in entry["value"])
    tensors = {"x": x, "cache": cache, "at": at, "output": torch.zeros(())}
    tensors |= {f"update.{name}": torch.zeros(1), "patch.cache": torch.zeros(4, 8)}
    tensors |= {"positions.cache": torch.zeros_like(at), "gradient.x": torch.zeros(8)}
    tensors["cotangent.output"] = torch.ones(())
    expected = cache.clone()
    for gradient in (2 * 4096, 6 * (4096 + 4 * 4)):
        for function in ("forward", "commit", "backward"):
            assert library(function, tensors).code == OK
        assert tensors["gradient.x"].tolist() == [gradient] * 8
    expected[torch.arange(4), at] = 5.0
    assert_close(cache, expected)


def run_on(processor, folder):
    tool("cc", CONSUMER / "generic.c", "-Iout/include", *LINKED, "-o", "app", folder=folder)
    command = ["qemu-x86_64", "-cpu", processor, "app", "out/model.safetensors", "in.safetensors"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


LINKED = ["out/lib/libmodel.a", "-lgomp", "-lstdc++", "-lm"]
needs_qemu = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)


@needs_qemu
def test_a_default_library_runs_on_old_processors(cli, folder):
    def model(x):
        return (x @ x.T).sin().topk(3).values

    torch.manual_seed(0)
    x, cotangent = torch.randn(20, 5, requires_grad=True), torch.randn(20, 3)
    ssmc.export(model, (x,), folder / "model.json")
    cli("compile", "model.json", "-o", "out")
    inputs = {"x": x.detach().numpy(), "cotangent.output": cotangent.numpy()}
    save_file(inputs, folder / "in.safetensors")
    expected = {"output": model(x), "gradient.x": torch.autograd.grad(model(x), x, cotangent)[0]}
    for processor in ("Opteron_G1", "IvyBridge", "Haswell", "Haswell,-xsave"):
        done = run_on(processor, folder)
        assert done.returncode == 0, done.stderr
        for name, tensor in expected.items():
            found = torch.from_numpy(np.fromfile(folder / name, np.float32))
            assert_close(found, tensor.detach().flatten(), rtol=1e-4, atol=1e-4)

    # The linker would keep one copy of any function that two levels define.
    levels = {}
    for member in tool("nm", "--defined-only", folder / "out/lib/libmodel.a").split("\n\n"):
        symbols = [line.split()[1:] for line in member.splitlines() if " " in line]
        level = next(
            (name.partition("extensions")[2] for _, name in symbols if "_extensions" in name), ""
        )
        levels.setdefault(level, set()).update(name for kind, name in symbols if kind in "WVu")
    assert levels.keys() == {"", "_level1", "_level2"}
    data = ("DW.ref", "PackedWeights3tag")
    shared = [name for own in levels.values() for name in own if not any(d in name for d in data)]
    assert len(shared) == len(set(shared))


@needs_qemu
def test_a_library_for_newer_processors_says_what_is_missing(cli, folder):
    cli("compile", "gate.json", "-o", "out", "--name", "model", "--arch", "x86-64-v3")
    inputs = {"x": graphs.numbers(3, 5), "cotangent.output": graphs.numbers(3, 5)}
    save_file(inputs, folder / "in.safetensors")
    assert run_on("Haswell", folder).returncode == 0
    assert "compiled for processors with FMA, which" in run_on("IvyBridge", folder).stderr
