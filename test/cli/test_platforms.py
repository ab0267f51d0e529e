"""The source package, built for other systems and run there against the interpreter."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from models import families
from models.precision import FLOOR
from safetensors.numpy import load_file, save_file

import ssmc
from cli.command import ROOT, Command, tool
from cli.systems import ARM_CLANG, ARM_GCC, CLANG, WINDOWS, arm_blocks
from ssmc.nn import functional

NO_OPENMP = "-DSSMC_OPENMP=OFF"


def write_package(cli, *options):
    """Writes the package of model.json, and in.safetensors with its inputs and cotangents."""
    cli("compile", "model.json", "-o", "out", "--source-only", *options)
    header = (cli.folder / "out/include/model/model.h").read_text()
    inputs, random = load_file(cli.folder / "model.safetensors"), np.random.default_rng(0)
    outputs = cli.results("model.json", "--interpret")
    for name in re.findall(r'loss for the output "(.*?)"', header):
        inputs[f"cotangent.{name}"] = random.standard_normal(outputs[name].shape, np.float32)
    save_file(inputs, cli.folder / "in.safetensors")


def check_results(system, cli):
    expected = cli.results("model.json", "--interpret", "--backward", "--inputs", "in.safetensors")
    system.run(cli.folder, "generic", "out/model.safetensors", "in.safetensors")
    wrong = {}
    for name, reference in expected.items():
        found = np.fromfile(cli.folder / name, reference.dtype).reshape(reference.shape)
        error = np.linalg.norm(found.astype(float) - reference)
        bound = FLOOR * np.linalg.norm(reference) if reference.dtype == np.float32 else 0
        if not error <= bound:
            wrong[name] = error, bound
    assert wrong == {}


def check_files(system, folder):
    saved = folder / "größe 重み"
    saved.mkdir()
    (saved / "replaced ω.safetensors").write_text("older")
    unwritten, unread = system.run(folder, "files").splitlines()
    assert unwritten.startswith("absent/重み.safetensors: error: cannot write the file: No such")
    assert unread.startswith("größe 重み/absent.safetensors: error: cannot read the file: No such")
    assert {path.stem for path in saved.iterdir()} == {"replaced ω", "new ω"}
    for path in saved.iterdir():
        assert path.read_bytes() == (folder / "out/model.safetensors").read_bytes()


def check(system, cli, *options):
    system.build(cli.folder, *options)
    check_results(system, cli)
    check_files(system, cli.folder)
    program = (cli.folder / f"build/generic{system.suffix}").read_bytes()
    assert (b"GOMP_parallel" in program) == (NO_OPENMP not in options)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    torch.manual_seed(0)
    ssmc.export(families.EveryFamily(), (families.example(),), folder / "model.json")
    return folder


@pytest.fixture
def every_family(exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "my modèles")
    return Command(folder, SSMC_CONVOLUTION="chunked")


@pytest.fixture
def small(cli, folder):
    """It has a symbolic size, so it uses the rest of the runtime."""
    torch.manual_seed(0)
    x, rows = torch.randn(3, 37, requires_grad=True), torch.export.Dim("rows", min=2, max=9)
    ssmc.export(torch.nn.PReLU(), (x,), folder / "model.json", dynamic_shapes=({0: rows},))
    return cli


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    """A new Windows installation, which finds MinGW's own DLLs."""
    prefix = tmp_path_factory.mktemp("wine")
    libraries = [
        Path(tool(WINDOWS.cxx, f"-print-file-name={name}").strip()).resolve().parent
        for name in ("libstdc++-6.dll", "libwinpthread-1.dll")
    ]
    variables = {"WINEPREFIX": prefix, "WINEPATH": ";".join(map(str, libraries))}
    # Wine would offer to download .NET and a browser. It names files in the locale's encoding.
    variables |= {"WINEDLLOVERRIDES": "mscoree,mshtml=", "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, os.fspath(value))
        patch.delenv("DISPLAY", raising=False)
        yield
        tool("wineserver", "--wait")
    shutil.rmtree(prefix)


def test_the_model_reaches_every_family(every_family):
    write_package(every_family)
    kernels = "".join(path.read_text() for path in every_family.folder.glob("out/src/kernels/*"))
    # An exchange calls back into Python, so no library has one.
    folders = {path.parent.name for path in ROOT.glob("kernels/*/cpu")} - {"support", "control"}
    assert set(re.findall(r'#include "(\w+)/cpu/', kernels)) == folders


def assert_hot_loops_stay_in_registers(library):
    for function, least in [("::full_tile<", 24), ("::add_weighted<", 24), ("::down<2", 24)]:
        hot = [
            "\n".join(block)
            for name, block in arm_blocks(library)
            if function in name and sum(line.startswith(("fml", "fmul")) for line in block) >= least
        ]
        assert hot, f"{function} has no loop of vector products"
        for text in hot:
            assert not re.search(r"q\d+, \[sp|fmadd|dup", text), text


@pytest.mark.parametrize(
    ("system", "options"), [(ARM_GCC, []), (ARM_CLANG, [NO_OPENMP])], ids=["gcc", "clang"]
)
def test_every_family_on_arm(every_family, system, options):
    write_package(every_family)
    check(system, every_family, *options)
    assert_hot_loops_stay_in_registers(every_family.folder / "build/model/libmodel.so")


@pytest.mark.slow(arch=["portable"])
@pytest.mark.usefixtures("wine")
@pytest.mark.parametrize("arch", ["x86-64-v3", "portable"])
def test_every_family_on_windows(every_family, arch):
    write_package(every_family, "--arch", arch)
    static = [f"-DCMAKE_{kind}_LINKER_FLAGS=-static" for kind in ("EXE", "SHARED")]
    check(WINDOWS, every_family, NO_OPENMP, *static)
    tables = tool("x86_64-w64-mingw32-objdump", "-p", every_family.folder / "build/libmodel.dll")
    assert set(re.findall(r"DLL Name: (.*)", tables)) == {"KERNEL32.dll", "msvcrt.dll"}
    exported = re.findall(r"^\t\[ *\d+\] (\w+)$", tables, re.MULTILINE)
    assert {name.split("_")[0] for name in exported} == {"model", "ssmc"}


@pytest.mark.usefixtures("wine")
def test_the_default_package_on_windows(small):
    write_package(small)
    check(WINDOWS, small)


def test_clang_needs_no_openmp_and_no_installed_library(small):
    write_package(small)
    check(CLANG, small, NO_OPENMP)
    headers = tool("ninja", "-C", small.folder / "build", "-t", "deps")
    assert "out/src/third_party/nlohmann/json.hpp" in headers
    assert "/usr/include/nlohmann" not in headers
    assert str(ROOT / "runtime") not in headers


@pytest.mark.parametrize("system", [ARM_GCC, WINDOWS], ids=["arm", "windows"])
def test_a_stream_equals_the_whole_sequence_and_flushes_denormals(cli, folder, system, request):
    if system is WINDOWS:
        request.getfixturevalue("wine")

    def model(x):
        taps = torch.tensor([[[0.5, -0.25, 1.0]]])
        filtered = torch.conv1d(torch.nn.functional.pad(x, (2, 0))[None], taps)[0]
        return functional.linear_scan(torch.full_like(filtered, 0.5), filtered, 1)

    # In the silence, the state halves with each step.
    torch.manual_seed(0)
    x = torch.cat([torch.randn(1, 100), torch.zeros(1, 200)], 1)
    ssmc.export(model, (x,), folder / "denoiser.json")
    np.savetxt(folder / "in.txt", x[0])
    cli("compile", "denoiser.json", "-o", "out", "--source-only", "--stream", "8")
    system.build(folder, NO_OPENMP, project="stream")
    found = np.array(system.run(folder, "blocks").split(), np.float32)
    (expected,) = cli.results("denoiser.json", "--interpret")["output"]
    assert np.linalg.norm(found - expected) <= FLOOR * np.linalg.norm(expected)
    denormal = (expected != 0) & (abs(expected) < np.finfo(np.float32).tiny / 2)
    assert denormal.any()
    assert not found[denormal].any()
