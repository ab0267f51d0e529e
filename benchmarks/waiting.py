"""How long a user waits for ssmc."""

import dataclasses
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import ssmc
from benchmarks import fresh
from benchmarks.timing import seconds
from benchmarks.workloads import DEPTH, Workload
from ssmc.support.installation import installed

_WAITS = (
    "  first call, empty cache",
    "  first call in a new process, warm cache",
    "  a batch that is one larger",
    "  seven eighths of the length",
)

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


def _waits(workload: Workload, depth: int) -> Iterator[str]:
    """The first four of `_WAITS`."""
    with fresh.empty_caches() as cache:
        for _ in ("empty", "warm"):
            yield _with_compiles(
                cache,
                lambda: fresh.in_new_process(fresh.first_call, workload, "ssmc", depth).seconds,
            )
        model = workload.model(depth)
        fast = ssmc.compile(model)
        workload.step(fast, model, workload.inputs())
        for other in (
            dataclasses.replace(workload, batch=workload.batch + 1),
            dataclasses.replace(workload, length=workload.length * 7 // 8),
        ):
            step = partial(workload.step, fast, model, other.inputs())
            yield _with_compiles(cache, partial(seconds, step, workload.device))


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
