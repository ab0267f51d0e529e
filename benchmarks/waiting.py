"""How long a user waits for ssmc, apart from the very first call."""

import dataclasses
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import ssmc
from benchmarks import fresh
from benchmarks.timing import seconds
from benchmarks.workloads import DEPTH, Workload
from ssmc.commands import installed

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


def waits(workload: Workload, cache: Path) -> Iterator[tuple[str, str]]:
    """Pairs of a wait and its length. `cache` must hold the workload's kernels already."""
    warm = fresh.in_new_process(fresh.first_call, workload, "ssmc")
    yield "first call in a new process, warm cache", f"{warm.seconds:.2f} s"
    shared = fresh.in_new_process(fresh.first_optimiser)
    yield (
        "of that, imports that torch.optim makes too",
        f"{shared.seconds:.2f} s, {shared.peak_bytes / 1e6:.0f} MB",
    )

    model = workload.model()
    fast = ssmc.compile(model)
    workload.step(fast, model, workload.inputs())
    for what, other in (
        ("batch size", dataclasses.replace(workload, batch=workload.batch + 1)),
        ("length", dataclasses.replace(workload, length=workload.length * 7 // 8)),
    ):
        before = set(cache.rglob("*.so"))
        elapsed = seconds(partial(workload.step, fast, model, other.inputs()), workload.device)
        compiled = len(set(cache.rglob("*.so")) - before)
        yield f"a new {what} ({other})", f"{elapsed:.2f} s, {compiled} kernels compiled"

    small, large = _passes(workload, DEPTH), _passes(workload, 10 * DEPTH)
    growth = f"{large[0] / small[0]:.1f}x the time, {large[1] / small[1]:.1f}x the memory"
    yield f"passes on {10 * DEPTH} layers against {DEPTH}", f"{large[0]:.2f} s, {growth}"
