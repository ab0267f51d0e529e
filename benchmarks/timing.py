"""Clocks, and the machine's measured limits."""

import functools
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

import ssmc
from benchmarks.workloads import Workload


def seconds(run: Callable[[], object], device: str) -> float:
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    run()
    wait()
    return time.perf_counter() - start


def medians(
    runs: Mapping[str, Callable[[], object]],
    device: str,
    rounds: int,
    fewer: Mapping[str, int] | None = None,
) -> dict[str, float]:
    """Contestants take turns, so that a change in the machine's load falls on them all. Those in
    `fewer` are so slow that they get only that many turns, and no warm-up."""
    fewer = fewer or {}
    for name in [*runs] * 2:
        if name not in fewer:
            runs[name]()
    times: dict[str, list[float]] = {name: [] for name in runs}
    for turn in range(rounds):
        for name, run in runs.items():
            if turn < fewer.get(name, rounds):
                times[name].append(seconds(run, device))
    return {name: statistics.median(times[name]) for name in runs}


@dataclass(frozen=True)
class Peak:
    operations_per_second: float
    bytes_per_second: float

    def floor(self, operations: float, traffic: float) -> float:
        return max(operations / self.operations_per_second, traffic / self.bytes_per_second)

    def __str__(self) -> str:
        flops, bandwidth = self.operations_per_second / 1e9, self.bytes_per_second / 1e9
        return f"{flops:,.0f} GFLOP/s, {bandwidth:,.0f} GB/s"


def peak_for(workload: Workload) -> Peak:
    side = 128 if workload.small else 8192 if workload.device == "cuda" else 1536
    return _peak(workload.device, workload.dtype, side, 2**20 if workload.small else 2**28)


@functools.cache
def _peak(device: str, dtype: torch.dtype, side: int, size: int) -> Peak:
    """The best that PyTorch or ssmc reaches on a large product, and PyTorch on a large copy."""
    a, b, product = torch.randn(3, side, side, device=device, dtype=dtype)
    source, target = torch.ones(2, size, device=device, dtype=torch.uint8)

    def best(run: Callable[[], object]) -> float:
        return min(seconds(run, device) for _ in range(8))

    ours = ssmc.compile(lambda a, b: a @ b)
    return Peak(
        2 * side**3 / min(best(lambda: torch.mm(a, b, out=product)), best(lambda: ours(a, b))),
        2 * len(source) / best(lambda: target.copy_(source)),
    )
