"""How the command finds nvcc, NVIDIA's libraries and the GPU, and how it batches kernels."""

import json
from pathlib import Path

import pytest

from cli.command import BINARY, EMULATOR, ROOT, script, tool

pytestmark = pytest.mark.usefixtures("cache")
MOCK = ROOT / "test/mock_gpu/run"
CUDA = ["gate.json", "--target", "cuda"]


def libraries(folder):
    return {
        kernel["library"] for kernel in json.loads((folder / "plan.json").read_text())["kernels"]
    }


def test_a_cores_kernels_share_a_library_that_is_mended_when_damaged(cli, folder, cache):
    cli = cli.using(SSMC_NVCC=EMULATOR, SSMC_JOBS=1)
    count = cli.compiled(*CUDA)
    (shared,) = map(Path, libraries(folder))
    assert count > 1
    assert cli.compiled(*CUDA) == 0

    shared.write_bytes(shared.read_bytes()[:1000])
    assert cli.compiled(*CUDA) == count
    next(cache.glob("*.in")).write_text("0" * 48)
    assert cli.compiled(*CUDA) == 1
    assert len(libraries(folder)) == 2
    assert ": ok" in cli("check", *CUDA)


def test_each_core_gets_a_batch(cli, folder):
    assert cli.using(SSMC_NVCC=EMULATOR, SSMC_JOBS=2).compiled(*CUDA) > 1
    assert len(libraries(folder)) == 2
    assert "SSMC_JOBS" in cli.using(SSMC_JOBS="none").error("run", "gate.json")


@pytest.mark.parametrize(
    ("capability", "arch"), [("90", "sm_90a"), ("86", "sm_86"), ("75", "sm_75")]
)
def test_the_default_architecture_is_the_gpus_own(folder, monkeypatch, capability, arch):
    monkeypatch.setenv("SSMC_EMULATOR_ARCH", capability)
    tool(MOCK, BINARY, "compile", *CUDA, "--source-only", "-o", "out", folder=folder)
    assert f"code={arch} " in (folder / "out/src/gate.cu").read_text()


@pytest.mark.parametrize(
    ("given", "arch"),
    [("8.6", "sm_86"), ("9.0", "sm_90a"), ("12.0", "sm_120a"), ("sm_90", "sm_90")],
)
def test_a_compute_capability_names_its_own_architecture(cli, folder, given, arch):
    cli("compile", *CUDA, "--arch", given, "--source-only", "-o", "out")
    assert f"code={arch} " in (folder / "out/src/gate.cu").read_text()


def test_an_nvcc_that_is_newer_than_the_driver_is_passed_over(tmp_path):
    for place, release in (("nvidia/cu13/bin", 14), ("toolkit/bin", 13)):
        (tmp_path / place).mkdir(parents=True)
        script(tmp_path / place / "nvcc", f"echo 'Cuda compilation tools, release {release}.0, V'")
    variables = [
        "-u",
        "SSMC_NVCC",
        f"SSMC_NVIDIA={tmp_path}/nvidia",
        f"PATH={tmp_path}/toolkit/bin",
    ]
    command = tool(MOCK, "env", *variables, BINARY, "--nvcc-command", "sm_80").splitlines()
    assert command[0] == f"{tmp_path}/toolkit/bin/nvcc"


def test_pytorchs_libraries_serve_a_toolkit_that_has_none(cli, tmp_path):
    for part in ("cublas/include", "cublas/lib"):
        (tmp_path / "nvidia" / part).mkdir(parents=True)
    body = """[ "$1" = --version ] && exec echo 'release 12.8, V'
echo 'fatal error: cublasLt.h: No such file or directory'; exit 1"""
    cli = cli.using(SSMC_NVCC=script(tmp_path / "nvcc", body), SSMC_NVIDIA=tmp_path / "nvidia")
    wanted = {f"{tmp_path}/nvidia/cublas/{part}" for part in ("include", "lib")}
    assert {*wanted, "-l:libcublasLt.so.12"} <= set(cli("--nvcc-command", "sm_75").splitlines())
    assert "lacks cublasLt.h; install" in cli.error("compile", *CUDA, "--plan", "plan.json")
