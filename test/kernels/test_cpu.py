"""Builds the template tests for the CPU, with the flags of generated kernels, and runs them."""

import os

import pytest
from programs import HERE, SHARED, product_command, run


@pytest.mark.parametrize("source", SHARED, ids=lambda path: path.stem)
def test_template(source, tmp_path):
    # The other tests compile through test/quick-c++, which lowers the optimisation level.
    default = {"SSMC_CXX": ""} if os.environ["SSMC_CXX"].endswith("quick-c++") else {}
    compiler, flags = product_command("--cxx-command", "native", **default)
    program = tmp_path / source.stem
    run([compiler, source, *flags, "-Wall", "-Wextra", "-Werror", "-o", program])
    threaded = run([program], OMP_WAIT_POLICY="passive")
    # The report ends in a hash of all results, which must not depend on the threads granted.
    assert run([program], OMP_THREAD_LIMIT="1").stdout == threaded.stdout


def test_a_bound_on_the_workspace_covers_smaller_problems(tmp_path):
    compiler, flags = product_command("--cxx-command", "native")
    run([compiler, HERE / "support/cpu/workspace.cpp", *flags, "-O0", "-o", tmp_path / "program"])
    run([tmp_path / "program"])
