"""Each row of the benchmark. Every contestant first makes one call in an item of its own, which
compiles it; then one item checks and times those that got through, with the GPU to itself."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial

from benchmarks import algorithms, contest, fresh, report, targets, waiting
from benchmarks.contestants import CONTESTANTS, OURS
from benchmarks.gpu_check.item import Context, Item, Outcome, Verdict, judged
from benchmarks.workloads import NAMES, RECURRENT, Workload, standard

#: It says nothing about a target, and takes long to compile.
_LEFT_OUT = "fuse=False"
#: Some rows' models need these packages, which have compiled parts.
_NOT_BUNDLED = ("scipy", "transformers")


def _label(workload: Workload) -> str:
    return str(workload).replace(" ", "-")


def _prepared(workload: Workload, context: Context) -> Workload:
    """Gives the row caches of its own, which start empty."""
    os.environ.update(fresh.caches_in(context.folder / _label(workload)))
    return workload.shrunk() if context.small else workload


def _first_call(workload: Workload, contestant: str, context: Context) -> Outcome:
    try:
        call = fresh.first_call(_prepared(workload, context), contestant)
    except ModuleNotFoundError as error:
        if error.name not in _NOT_BUNDLED:
            raise
        return Outcome(Verdict.NOT_RUN, f"it needs {error.name}")
    finding = f"{call.seconds:.1f} s, {call.peak_bytes / 1e6:.0f} MB"
    return Outcome(Verdict.PASSED, finding, asdict(call))


def _time(workload: Workload, names: Sequence[str], context: Context) -> Outcome:
    outcomes = dict(zip(names, context.earlier.values(), strict=True))
    ready = {n: fresh.FirstCall(**o.figures) for n, o in outcomes.items() if o.figures}
    absent = {n: f"not run ({o.finding})" for n, o in outcomes.items() if n not in ready}
    if "ssmc" in absent:
        return Outcome(Verdict.NOT_RUN, "ssmc's first call did not get through")
    rounds = 1 if context.small else 15
    held = contest.finish(_prepared(workload, context), ready, absent, rounds, context.take_gpu)
    print(report.details(held))
    milliseconds = {name: score.seconds * 1e3 for name, score in held.scores.items()}
    figures = {
        "milliseconds": milliseconds,
        "floor_milliseconds": held.floor * 1e3,
        "error_over_bound": {name: score.deviation.share for name, score in held.scores.items()},
        "targets": [asdict(o) | {"verdict": o.verdict} for o in targets.outcomes(held)],
    }
    speed = targets.speed(held)
    finding = ", ".join(f"{name} {time:.2f} ms" for name, time in milliseconds.items())
    if speed.factor:
        over = speed.measure.removeprefix("speed ")
        finding += f"; {speed.factor:.2f}x {over}, target {speed.target:g}x"
    return judged(not held.breach, "; ".join(filter(None, (held.breach, finding))), figures)


def items() -> Iterator[Item]:
    for workload in (w for name in NAMES for w in standard(name, "cuda")):
        names = [n for n, c in CONTESTANTS.items() if c.enters(workload) and n != _LEFT_OUT]
        calls = [f"first-call/{_label(workload)}/{name}" for name in names]
        for name, call in zip(names, calls, strict=True):
            yield Item(call, partial(_first_call, workload, name), 240, is_peer=name not in OURS)
        # The check runs a recurrence in eager, where it may be a Python loop.
        limit = 540 if workload.name in RECURRENT else 240
        yield Item(f"row/{_label(workload)}", partial(_time, workload, names), limit, tuple(calls))


def _algorithms(length: int, modes: int, context: Context) -> Outcome:
    # A paused item may hold the lock of a kernel in the shared cache.
    os.environ.update(fresh.caches_in(context.folder / "algorithms"))
    context.take_gpu()
    sizes = (length // 256, modes, 2) if context.small else (length, modes, 512)
    _, _, chosen, fastest, *times = algorithms.row("cuda", *sizes)
    finding = f"chosen {chosen}, fastest {fastest}; ps an element (estimated): {', '.join(times)}"
    return Outcome(Verdict.PASSED, finding)


def _waiting(context: Context) -> Outcome:
    context.take_gpu()
    del os.environ["SSMC_JOBS"]  # A user's compilers have every core.
    (workload,) = standard("s4d", "cuda")
    header, *rows = waiting.rows(workload.shrunk() if context.small else workload)
    figures = {row[0].strip(): dict(zip(header[1:], row[1:], strict=True)) for row in rows}
    return Outcome(Verdict.PASSED, f"{rows[0][0].strip()}: {rows[0][1]}", figures)


def further_tables() -> Iterator[Item]:
    yield Item("waiting/s4d", _waiting, seconds=480)
    for length in algorithms.LENGTHS:
        for modes in algorithms.MODES:
            yield Item(f"algorithms/L{length}-N{modes}", partial(_algorithms, length, modes), 240)
