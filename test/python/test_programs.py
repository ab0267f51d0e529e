"""Random programs against the reference gradient.

SSMC_PROGRAMS=FIRST:LAST:STEP chooses those for the interpreter, and SSMC_COMPILED_PROGRAMS those
that are compiled.
"""

import os

import pytest
import torch
from comparing import reference
from models.interpreted import interpreted
from random_programs import RandomProgram

import ssmc


def seeds(variable, default):
    return range(*map(int, os.environ.get(variable, default).split(":")))


def assert_agrees(seed, wrap):
    program = RandomProgram(seed)
    with reference():
        expected = program.observe(program)
    torch.testing.assert_close(program.observe(wrap(program)), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.slow(seed=range(30, 100))
@pytest.mark.parametrize("seed", seeds("SSMC_PROGRAMS", "0:100"))
def test_interpreted(seed):
    with interpreted(simulated=True):
        assert_agrees(seed, ssmc.compile)


@pytest.mark.slow(seed=[0])
@pytest.mark.parametrize("fuse", [True, False], ids=["fused", "unfused"])
@pytest.mark.parametrize("seed", seeds("SSMC_COMPILED_PROGRAMS", "0:3"))
def test_compiled(seed, fuse):
    assert_agrees(seed, lambda program: ssmc.compile(program, fuse=fuse))


def test_in_emulated_cuda(emulated):
    assert_agrees(0, emulated.compile)
