"""Seeded samples of PyTorch's OpInfo database. `tools/op-table` runs all of them.

SSMC_OPINFO=all compiles a sample of every entry that has core samples, not of every twelfth.
"""

import os
import random
import re
from pathlib import Path

import pytest
import torch
from models.interpreted import interpreted

from ssmc.execution.native.compiler import importable_ops
from ssmc.recording.decompositions import expand

from . import opinfo

pytestmark = pytest.mark.filterwarnings("ignore")

PAGE = (Path(__file__).parents[2] / "docs" / "ops.md").read_text(encoding="utf-8")
#: The table's rows for core ops: the entry's name, the samples that pass, and all its samples.
CORE = re.findall(r"^\| `(\S+)` \| (\d+) / (\d+) \|", PAGE.partition("\n## Other")[0], re.MULTILINE)
STEP = 1 if os.environ.get("SSMC_OPINFO") == "all" else 12
SHARDS = range(4)


def chosen(rows, dtype=torch.float32):
    """One sample of each row's entry, where this PyTorch has it. Large ones tell more."""
    for name, passed, total in rows:
        op = opinfo.database().get(name)
        if op and op.supports_dtype(dtype, "cpu"):
            found = [sample for sample in opinfo.samples(op, dtype) if sample.is_core]
            weights = [1 + min(sample.size, 50) for sample in found]
            for sample in random.Random(name).choices(found, weights) if found else ():
                yield sample, passed == total


def assert_as_in_the_table(rows):
    faults = []
    for sample, always in chosen(rows):
        verdict, why = opinfo.judge(sample)
        if verdict == opinfo.WRONG or (verdict == opinfo.REFUSED and always):
            faults.append(f"{sample}: {verdict}: {why}")
    assert not faults, "\n".join(faults)


@pytest.mark.slow(shard=[1, 2, 3])
@pytest.mark.parametrize("shard", SHARDS)
def test_interpreted(shard):
    with interpreted():
        assert_as_in_the_table(CORE[shard :: len(SHARDS)])


@pytest.mark.parametrize("shard", SHARDS)
def test_compiled(shard):
    assert_as_in_the_table(CORE[::STEP][shard :: len(SHARDS)])


@pytest.mark.slow(shard=[1, 2, 3])
@pytest.mark.parametrize("shard", SHARDS)
def test_derivatives_against_finite_differences(shard):
    rows = [row for row in CORE[:: min(STEP, 4)] if row[1] == row[2]][shard :: len(SHARDS)]
    errors = {}
    with interpreted():
        for sample, _ in chosen(rows, torch.float64):
            if sample.is_smooth and (found := opinfo.derivative_errors(sample)) is not None:
                errors[str(sample)] = found
    assert len(errors) > len(rows) / 3
    assert {sample: found for sample, found in errors.items() if found} == {}


def test_the_table_has_enough_passes():
    assert sum(int(row[1]) for row in CORE) >= 0.95 * sum(int(row[2]) for row in CORE) > 3000


def test_every_core_op_has_a_way_in():
    def has_way(op):
        known = expand.base_name(str(op)) in importable_ops() or op in opinfo.REWRITTEN
        return known or expand.is_composite(op) or expand.rewrites_of(op)

    # The first is a guard, and the others never reach the dispatcher from Python.
    absent = {op.overloadpacket.__name__ for op in opinfo.core_overloads() if not has_way(op)}
    assert absent <= {
        "_local_scalar_dense",
        "sym_size",
        "sym_stride",
        "sym_numel",
        "sym_storage_offset",
        "sym_is_contiguous",
    }


def test_a_wrong_gradient_is_noticed(monkeypatch):
    sample = opinfo.samples(opinfo.database()["sin"], torch.float64)[0]
    monkeypatch.setattr(
        opinfo.ssmc, "compile", lambda f, **_: lambda x, *a: f(x.detach(), *a) + (x - x.detach())
    )
    assert opinfo.judge(sample)[0] == opinfo.WRONG
    assert opinfo.derivative_errors(sample)
