"""Plain-text tables."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from models import upstream

from benchmarks import timing
from benchmarks.contest import Contest
from benchmarks.workloads import PEERS, Workload


def table(rows: Iterable[Sequence[str]]) -> str:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def setting(workload: Workload) -> str:
    if workload.device == "cuda":
        machine = f"{torch.cuda.get_device_name()}, bfloat16 autocast"
    else:
        names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        machine = f"{next(iter(names), 'CPU')}, {torch.get_num_threads()} threads, float32"
    return (
        f"{machine}; measured peak {timing.peak(workload.device, workload.dtype)}\n"
        f"PyTorch {torch.__version__}; S4Block from {upstream.CHECKOUT or 'test/models'}; "
        "forward and backward"
    )


def _ratio(gain: float | None) -> str:
    return f"{gain:.2f}x" if gain else "not run"


def details(contest: Contest) -> str:
    header = (str(contest.workload), "ms", "to floor", "peak MB", "first call, s", "error / bound")
    rows = [
        (
            f"  {name}",
            f"{score.seconds * 1e3:.2f}",
            _ratio(score.seconds / contest.floor),
            f"{score.first_call.peak_bytes / 1e6:.0f}",
            f"{score.first_call.seconds:.1f}",
            f"{score.deviation.share:.2f}",
        )
        for name, score in contest.scores.items()
    ]
    notes = [f"  {name}: not run ({reason})" for name, reason in contest.absent.items()]
    return "\n".join([table([header, *rows]), *notes])


def summary(contests: Iterable[Contest]) -> str:
    header = ("", "ssmc, ms", "over fastest peer", "over fuse=False", "floor, ms")
    rows = [
        (
            str(contest.workload),
            f"{contest.scores['ssmc'].seconds * 1e3:.2f}",
            _ratio(contest.gain_over(*PEERS)),
            _ratio(contest.gain_over("fuse=False")),
            f"{contest.floor * 1e3:.2f}",
        )
        for contest in contests
    ]
    return table([header, *rows])
