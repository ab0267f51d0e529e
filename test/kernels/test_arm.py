"""Builds the template tests for aarch64, and runs them under qemu."""

import pytest
from cli.systems import ARM_CLANG, ARM_GCC
from programs import SHARED, product_command, run

COMPILERS = {"gcc": [ARM_GCC.cxx], "clang": [ARM_CLANG.cxx, "--target=aarch64-linux-gnu"]}


@pytest.mark.slow
@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("source", SHARED, ids=lambda path: path.stem)
def test_template(source, compiler, tmp_path):
    _, flags = product_command("--cxx-command", "native")
    portable = [flag for flag in flags if not flag.startswith(("-m", "-fopenmp"))]
    run([*COMPILERS[compiler], source, *portable, "-o", tmp_path / "program"])
    run([*ARM_GCC.emulator, tmp_path / "program"])
