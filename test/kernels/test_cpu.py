"""Builds the template tests for the CPU, with the flags of generated kernels, and runs them."""

import os

import pytest
from programs import KERNELS, SHARED, run

COMPILER = os.environ.get("SSMC_CXX", "c++")
FLAGS = [
    *("-std=c++20", "-O3", "-march=native", "-fopenmp"),
    *("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"),
    *(["-mprefer-vector-width=512"] if os.uname().machine == "x86_64" else []),
    *("-Wall", "-Wextra", "-Werror", f"-I{KERNELS}"),
]


@pytest.mark.parametrize("source", SHARED, ids=lambda path: path.stem)
def test_template(source, tmp_path):
    program = tmp_path / source.stem
    run([COMPILER, *FLAGS, source, "-o", program, "-lm"])
    threaded = run([program], OMP_WAIT_POLICY="passive")
    # The report ends in a hash of all results, which must not depend on the threads granted.
    assert run([program], OMP_THREAD_LIMIT="1").stdout == threaded.stdout
