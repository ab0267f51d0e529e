"""Plain-text tables."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from models import upstream

from benchmarks import targets, timing
from benchmarks.contest import Contest
from benchmarks.workloads import Workload


def table(rows: Iterable[Sequence[str]]) -> str:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def machine(device: str) -> str:
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, bfloat16 autocast"
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    vectors, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    return f"{next(iter(names), 'CPU')} with {vectors}, {threads} threads, float32"


def setting(workload: Workload) -> str:
    peak = timing.peak_for(workload)
    return (
        f"{machine(workload.device)}; measured peak {peak}\n"
        f"PyTorch {torch.__version__}; S4Block from {upstream.CHECKOUT or 'test/models'}; "
        "forward and backward"
    )


def _ratio(factor: float) -> str:
    return f"{factor:.2f}x"


def details(contest: Contest) -> str:
    measures = ("ms", "to floor", "peak MB", "first call, s", "error / bound", "turns")
    header = (str(contest.workload), *measures)
    rows = [
        (
            f"  {name}",
            f"{score.seconds * 1e3:.2f}",
            _ratio(score.seconds / contest.floor),
            f"{score.first_call.peak_bytes / 1e6:.0f}",
            f"{score.first_call.seconds:.1f}",
            f"{score.deviation.share:.2f}",
            str(score.turns),
        )
        for name, score in contest.scores.items()
    ]
    notes = [f"  {name}: {reason}" for name, reason in contest.absent.items()]
    if contest.holds_in_the_median:
        deviation = contest.scores["ssmc"].deviation
        notes.append(f"  ssmc: {deviation}; it is ill-conditioned, and holds in the median")
    return "\n".join([table([header, *rows]), *notes])


def summary(contests: Iterable[Contest]) -> str:
    rows = [("", "ratio", "target", "")]
    for contest in contests:
        distance = contest.scores["ssmc"].seconds / contest.floor
        rows.append((f"{contest.workload}: {_ratio(distance)} its floor", "", "", ""))
        rows += [
            (f"  {o.measure}", _ratio(o.factor) if o.factor else "", f"{o.target:g}x", o.verdict)
            for o in targets.outcomes(contest)
        ]
    return table(rows)
