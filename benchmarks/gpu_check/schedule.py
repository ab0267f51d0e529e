"""Runs items side by side, in their order, and lets one at a time have the GPU to itself."""

import tempfile
import time
from collections.abc import Generator, Sequence
from pathlib import Path

from benchmarks.gpu_check.item import Item, Outcome, Verdict
from benchmarks.gpu_check.process import ItemProcess, start_server
from benchmarks.gpu_check.results import Result

_LOG_CHARACTERS = 4000


def with_needs(chosen: Sequence[Item], every: Sequence[Item]) -> list[Item]:
    """An item comes after those that it needs, so one backward pass finds them all."""
    names = {item.name for item in chosen}
    for item in reversed(every):
        if item.name in names:
            names.update(item.needs)
    return [item for item in every if item.name in names]


def _result(process: ItemProcess, outcome: Outcome) -> Result:
    if process.item.is_peer and outcome.verdict != Verdict.PASSED:
        outcome = Outcome(Verdict.NOT_RUN, outcome.finding)
    log = ""
    if outcome.verdict != Verdict.PASSED and process.log.exists():
        log = process.log.read_text(encoding="utf-8", errors="replace")[-_LOG_CHARACTERS:]
    return Result(process.item.name, outcome, process.seconds, process.cpu_seconds, log)


def _share_gpu(running: Sequence[ItemProcess]) -> None:
    """Whoever has it is timing, or needs all of its memory. Compilers of test programs go on."""
    holder = next((p for p in running if p.has_gpu), None)
    holder = holder or next((p for p in running if p.wants_gpu), None)
    for process in running:
        process.pause(holder not in (None, process) and process.item.uses_gpu)
    if holder and holder.wants_gpu:
        holder.grant_gpu()


def run(
    items: Sequence[Item], jobs: int, deadline: float, small: bool
) -> Generator[Result, None, None]:
    """Gives each result at once. What has not ended at the deadline is stopped, and gives none."""
    start_server()
    waiting, running, ended = list(items), list[ItemProcess](), dict[str, Outcome]()
    with tempfile.TemporaryDirectory(prefix="ssmc-gpu-check-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        try:
            while (waiting or running) and time.monotonic() < deadline:
                gpu_is_free = not any(process.has_gpu for process in running)
                ready = (
                    item
                    for item in waiting
                    if ended.keys() >= set(item.needs) and (gpu_is_free or not item.uses_gpu)
                )
                item = next(ready, None) if len(running) < jobs else None
                if item:
                    waiting.remove(item)
                    earlier = {need: ended[need] for need in item.needs}
                    log = folder / f"{items.index(item)}.log"
                    running.append(ItemProcess(item, small, folder, earlier, log))
                else:
                    time.sleep(0.05)
                for process in list(running):
                    if outcome := process.poll():
                        running.remove(process)
                        result = _result(process, outcome)
                        ended[result.item] = result.outcome
                        yield result
                _share_gpu(running)
        finally:
            for process in running:
                process.kill()
