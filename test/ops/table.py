"""Runs the float32 samples of OpInfo in the interpreter, and writes docs/ops.md.

Given patterns such as "linalg.*", it runs only those entries, and takes the others from table.json.
"""

import json
import multiprocessing
import os
import sys
import textwrap
import warnings
from collections import Counter
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

import torch
from models.interpreted import interpreted
from tqdm import tqdm

from ssmc.execution.native.compiler import importable_ops

from . import opinfo

#: For each entry: its core samples that pass and that are refused, the same for its other samples,
#: and how many of those that pass have elements to compute.
COUNTS = Path(__file__).with_suffix(".json")
KEYS = [*product((True, False), (opinfo.PASSED, opinfo.REFUSED)), "computed"]

PAGE = """# Supported ops

`tools/op-table` writes this page. It runs every float32 sample of the OpInfo database of PyTorch
{version} through the recorder and the interpreter, and compares values, gradients and mutated
operands with eager's. Random ops are compared in shape and dtype alone. Samples that eager itself
cannot run are left out. A sample that does not pass is refused with an error; none is wrong.
The caller of such an op can [stay in eager](eager.md).

| Samples | Pass | Share |
| --- | --- | --- |
| Of core ATen ops | {core} |
| Of other ops | {other} |

A sample counts as core if its entry is named after an op of PyTorch's core set, or if eager runs it
with such ops alone. [The graph format](graph-format.md#ops) gives the meaning and the limits of the
{listed} ops that a graph can hold. The recorder writes others in terms of those, by PyTorch's own
decompositions or, for these, by its own:

{rewritten}

It also writes the recursion of torchaudio's `lfilter`. The count of `unique` is a
[host read](guards.md#host-reads), and so is the norm in `matrix_exp`, in factors of 256.
Solvers, `det` and `qr` are unrolled over the columns, and so suit small matrices.
Among equal values, `mode` and the medians may give another place than eager's. The gradient of
`det` is exact for a singular matrix, where eager's can be zero. That of `cholesky_inverse` is
eager's only if the triangle that it does not read holds zeros.

## Core ops

{core_rows}

## Other ops

These pass on every sample:

{whole}

These pass in part:

{other_rows}

These pass on no sample that has elements to compute:

{absent}
"""


def survey(name):
    """Counts by (is core, verdict), and a line for each wrong sample."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    counts, wrong = Counter(), []
    with interpreted():
        for sample in opinfo.samples(opinfo.database()[name]):
            verdict, why = opinfo.judge(sample)
            counts[sample.is_core, verdict] += 1
            counts["computed"] += verdict == opinfo.PASSED and sample.size > 1
            wrong += [f"{sample}: {why}"] * (verdict == opinfo.WRONG)
    return name, counts, wrong


def share(counts, core):
    passed = counts[core, opinfo.PASSED]
    return passed, passed + counts[core, opinfo.REFUSED]


def cells(passed, total):
    return f"{passed} / {total} | {100 * passed / total:.1f}%"


def rows(shares):
    lines = [f"| `{name}` | {cells(*counts)} |" for name, counts in shares.items()]
    return "\n".join(
        ["| OpInfo entry | Samples that pass | Share |", "| --- | --- | --- |", *lines]
    )


def paragraph(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), 100)


def counted(patterns):
    """The counts of every entry. Those that match a pattern are run, and stored."""
    known = json.loads(COUNTS.read_text(encoding="utf-8")) if patterns else {}
    every = sorted(opinfo.database())
    if unknown := [p for p in patterns if not any(fnmatchcase(name, p) for name in every)]:
        sys.exit(f"OpInfo has no entry {' or '.join(unknown)}")
    names = [n for n in every if n not in known or any(fnmatchcase(n, p) for p in patterns)]
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        results = list(tqdm(pool.imap_unordered(survey, names), total=len(names), unit="op"))
    if wrong := [line for _, _, lines in results for line in lines]:
        sys.exit("\n".join(["These samples are wrong, so the page is left as it was:", *wrong]))
    known |= {name: [counts[key] for key in KEYS] for name, counts, _ in results}
    lines = (f"{json.dumps(name)}: {known[name]}" for name in every)
    COUNTS.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    return [(name, Counter(dict(zip(KEYS, known[name], strict=True)))) for name in every]


def main():
    results = counted(sys.argv[1:])
    total = sum((counts for _, counts in results), Counter())
    core, other = (
        {n: share(c, kind) for n, c in results if share(c, kind)[1]} for kind in (True, False)
    )
    whole = {name for name, (passed, count) in other.items() if passed == count}
    absent = {n for n, c in results if n in other and n not in whole and not c["computed"]}
    page = PAGE.format(
        version=torch.__version__.partition("+")[0],
        core=cells(*share(total, True)),
        other=cells(*share(total, False)),
        listed=len(importable_ops()),
        rewritten=paragraph({op.overloadpacket.__name__ for op in opinfo.REWRITTEN}),
        core_rows=rows(core),
        whole=paragraph(whole),
        other_rows=rows({n: counts for n, counts in other.items() if n not in whole | absent}),
        absent=paragraph(absent),
    )
    (Path(__file__).parents[2] / "docs" / "ops.md").write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
