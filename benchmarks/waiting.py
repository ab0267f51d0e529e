"""How long a user waits for ssmc."""

import dataclasses
import random
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

import ssmc
from benchmarks import fresh
from benchmarks.timing import seconds
from benchmarks.workloads import DEPTH, Workload
from ssmc.support.installation import installed

_WAITS = (
    "  first call, empty cache",
    "  first call in a new process, warm cache",
    "  a later call",
    "  a new batch size, over a repeated one",
    "  a new length, over a repeated one",
    "  a new Python float, over a repeated one",
)
#: The number, the batch sizes and the lengths of the batches of random size, and their width.
_RANDOM_BATCHES, _RANDOM_WIDTH = (120, (2, 8), (200, 1500)), 64

# A child's peak memory starts from its parent's, so a small process has to be the parent.
_MEASURE = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], {}, file_actions=quiet), 0)
print(time.perf_counter() - start, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def _passes(workload: Workload, depth: int) -> tuple[float, float]:
    """The seconds and the kibibytes that the passes take, without compiling any kernel."""
    with tempfile.TemporaryDirectory() as folder:
        graph = Path(folder, "model.json")
        with workload.autocast():
            ssmc.export(workload.model(depth), workload.inputs(), graph)
        explain = [str(installed("bin/ssmc")), "explain", str(graph), "--target", workload.device]
        command = [sys.executable, "-S", "-c", _MEASURE, *explain]
        runs = [subprocess.check_output(command).split() for _ in range(3)]
    return min((float(elapsed), float(memory)) for elapsed, memory in runs)


def _with_compiles(cache: Path, wait: Callable[[], float]) -> str:
    def sources() -> set[Path]:
        return {*cache.glob("*.cpp"), *cache.glob("*.cu")}

    before = sources()
    elapsed = wait()
    return f"{elapsed:.2f} s, {len(sources() - before)} kernels compiled"


def _extra(calls: Sequence[Callable[[], None]], device: str) -> str:
    """How much longer the last few calls take than their repeats. The others warm up."""
    extras = [seconds(call, device) - seconds(call, device) for call in calls]
    return f"{statistics.median(extras[-3:]) * 1e3:.0f} ms"


def _waits(workload: Workload, depth: int) -> Iterator[str]:
    """Each of `_WAITS`."""
    with fresh.empty_caches() as cache:
        for _ in ("empty", "warm"):
            first = partial(fresh.in_new_process, fresh.first_step, workload, depth)
            yield _with_compiles(cache, first)
        model, device = workload.model(depth), workload.device
        fast = ssmc.compile(model)
        step = partial(workload.step, fast, model, workload.inputs())
        yield f"{min(seconds(step, device) for _ in range(3)):.2f} s"
        # Small batches, so that the steps' own noise does not hide the waits.
        batches = [dataclasses.replace(workload, batch=batch) for batch in range(2, 8)]
        lengths = [dataclasses.replace(batches[0], length=workload.length - n) for n in range(1, 7)]
        for others in (batches, lengths):
            steps = [partial(other.step, fast, model, other.inputs()) for other in others]
            yield _extra(steps, device)
        scaled, (x,) = ssmc.compile(lambda x, scale: model(x) * scale), batches[0].inputs()
        calls = (partial(scaled, scale=1 + n / 7) for n in range(6))
        yield _extra([partial(workload.step, call, model, [x]) for call in calls], device)


def _random_batches(workload: Workload, contestant: str) -> float:
    """The seconds for steps on batches of random sizes, with all waiting."""
    count, batches, lengths = _RANDOM_BATCHES
    workload = dataclasses.replace(workload, width=_RANDOM_WIDTH, length=lengths[1])
    model, draw, total = workload.model(), random.Random(0), 0.0
    call = ssmc.compile(model) if contestant == "ssmc" else model
    for _ in range(count):
        batch, length = draw.randint(*batches), draw.randint(*lengths)
        inputs = dataclasses.replace(workload, batch=batch, length=length).inputs()
        total += seconds(partial(workload.step, call, model, inputs), workload.device)
    return total


def _call_cost(layers: int, device: str) -> str:
    """The best time of a forward pass that does next to no work."""
    stack = nn.Sequential(*(nn.Linear(8, 8) for _ in range(layers))).to(device)
    model, x = stack[0] if layers == 1 else stack, torch.randn(4, 8, device=device)

    def microseconds(call: Callable[[Tensor], object]) -> float:
        return min(timeit.repeat(partial(call, x), number=200, repeat=25)) / 200 * 1e6

    return f"{microseconds(ssmc.compile(model)):.0f} µs, eager {microseconds(model):.0f} µs"


def rows(workload: Workload) -> Iterator[Sequence[str]]:
    """A table of each wait, on the standard model and on one that is ten times as deep."""
    depths = DEPTH, 10 * DEPTH
    yield f"waiting, {workload}", *(f"{depth} layers" for depth in depths)
    yield from zip(_WAITS, *(list(_waits(workload, depth)) for depth in depths), strict=True)
    small, large = (_passes(workload, depth) for depth in depths)
    growth = f"{large[0] / small[0]:.1f}x the time, {large[1] / small[1]:.1f}x the memory"
    yield "  the passes alone", f"{small[0]:.3f} s", f"{large[0]:.3f} s: {growth}"
    shared = fresh.in_new_process(fresh.first_optimiser)
    cost = f"{shared.seconds:.2f} s, {shared.peak_bytes / 1e6:.0f} MB"
    yield "  a first call's imports that torch.optim makes too", cost, cost
    if workload.small:
        return
    with fresh.empty_caches():
        ours, eager = (
            fresh.in_new_process(_random_batches, workload, c) for c in ("ssmc", "eager")
        )
    times = f"{ours:.1f} s, eager {eager:.1f} s: {eager / ours:.2f}x"
    yield f"  {_RANDOM_BATCHES[0]} batches of random size, empty cache", times, ""
    yield (
        "  a call of Linear(8, 8), and of eight",
        *(_call_cost(n, workload.device) for n in (1, 8)),
    )
