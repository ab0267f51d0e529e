"""Runs the template tests in the emulator, and checks the hot kernels' registers."""

import re
import shutil

import pytest
from programs import HERE, SHARED, product_command, run

EMULATOR = HERE.parent / "emulator"
NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
#: The programs whose kernels must have no bank conflicts.
CONFLICT_FREE = {"mma_gemm"}


needs_nvcc = pytest.mark.skipif(not NVCC, reason="needs the CUDA toolkit's nvcc")
each_program = pytest.mark.parametrize(
    "source", [*SHARED, *sorted(HERE.glob("*/cuda/*.cpp"))], ids=lambda path: path.stem
)


def product_flags(nvcc, arch):
    return product_command("--nvcc-command", arch, SSMC_NVCC=str(nvcc))[1]


def build(nvcc, arch, source, folder, *flags):
    program = folder / source.stem
    options = ["-DSSMC_TARGET=cuda", *flags, "-x", "cu", source, "-o", program]
    run([nvcc, *options, *product_flags(nvcc, arch)])
    return program


def build_emulated(source, folder):
    warnings = "-Wall,-Wextra,-Werror,-Wno-unknown-pragmas"
    return build(EMULATOR / "nvcc", "sm_90a", source, folder, "-Xcompiler", warnings)


@each_program
def test_in_the_emulator(source, tmp_path):
    program = build_emulated(source, tmp_path)
    # The number of multiprocessors decides how work is split. An H100 has 132.
    run([program], SSMC_EMULATOR_SMS="132")
    banks = {"SSMC_EMULATOR_BANKS": "1"} if source.stem in CONFLICT_FREE else {}
    run([program], SSMC_EMULATOR_SMS="1", **banks)


def test_the_emulator_catches_mistakes(tmp_path):
    run([build_emulated(EMULATOR / "faults.cpp", tmp_path)])


@needs_nvcc
def test_the_harness_builds_for_a_gpu(tmp_path):
    assert build(NVCC, "sm_75", HERE / "shape/transpose.cpp", tmp_path).exists()


@pytest.mark.slow(arch=["80"])
@needs_nvcc
@pytest.mark.parametrize(
    ("source", "arch"),
    [
        pytest.param(source, arch, id=f"{source.stem}-{arch}")
        for source in sorted(HERE.glob("hot/*.cu"))
        for arch in (["90a"] if source.stem == "hopper" else ["80", "90a"])
    ],
)
def test_hot_kernels_do_not_spill(source, arch, tmp_path):
    flags = product_flags(NVCC, f"sm_{arch}")
    # A cubin holds one architecture and is not linked, so the options end after the first -gencode.
    options = [*flags[: flags.index("-gencode") + 2], "-Werror", "all-warnings"]
    command = [NVCC, *options, "-Xptxas", "-v", "-cubin", source, "-o", tmp_path / "cubin"]
    report = run(command).stderr
    print(report)
    assert "Performance Loss" not in report
    spills = dict(re.findall(r"properties for (\S+)\n.* (\d+) bytes spill stores", report))
    assert len(spills) >= source.read_text().count("SSMC_INSTANTIATE")
    assert {kernel: size for kernel, size in spills.items() if size != "0"} == {}
