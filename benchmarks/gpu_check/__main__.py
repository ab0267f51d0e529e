"""Checks and times the CUDA target on a GPU, as a list of independent items, most valuable first.

Each item has its own process and time limit, and is reported as soon as it ends. The exit status is
1 if an item failed, 2 if nothing could be checked, and 3 if time ran out before all had ended.
"""

import argparse
import fnmatch
import math
import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NoReturn

import torch

from benchmarks.gpu_check import catalogue, document, results, schedule
from benchmarks.gpu_check.item import ROOT, Item, Verdict


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/gpu-check", description=__doc__)
    add = parser.add_argument
    add("--minutes", type=float, default=math.inf, metavar="N", help="stop after this long")
    add(
        "--only",
        action="append",
        metavar="PATTERN",
        help="the items whose names contain this, which may have wildcards; may be repeated",
    )
    add("--resume", action="store_true", help="leave out the items that have a result already")
    add(
        "--results",
        type=Path,
        default=ROOT / "out/gpu-check.jsonl",
        metavar="FILE",
        help="the file that each result is added to (out/gpu-check.jsonl)",
    )
    cores = len(os.sched_getaffinity(0))
    add("--jobs", type=int, default=cores, metavar="N", help="items at once (one for each core)")
    add("--small", action="store_true", help="use sizes that the mock GPU can run")
    add("--list", action="store_true", help="only print the items' names")
    add("--document", action="store_true", help="only put the results into docs/gpu-check.md")
    options = parser.parse_args()
    if not (options.jobs > 0 and options.minutes > 0):
        parser.error("--jobs and --minutes must be positive")
    return options


def _stop(message: str) -> NoReturn:
    print(f"gpu-check: {message}", file=sys.stderr)
    sys.exit(2)


def _matching(items: Sequence[Item], patterns: Sequence[str]) -> list[Item]:
    names = set()
    for pattern in patterns:
        pattern_found = fnmatch.filter((item.name for item in items), f"*{pattern}*")
        names.update(pattern_found or _stop(f"no item matches {pattern!r}; --list names them all"))
    return [item for item in items if item.name in names]


def _setting(small: bool) -> dict[str, Any]:
    if not torch.cuda.is_available():
        _stop(
            f"PyTorch {torch.__version__} finds no GPU, so nothing was checked.\n"
            "`test/mock_gpu/run tools/gpu-check --small` runs the check on a mock one."
        )
    return {"device": torch.cuda.get_device_name(), "pytorch": torch.__version__, "small": small}


def _run(
    items: Sequence[Item], options: argparse.Namespace, setting: dict[str, Any], start: float
) -> int:
    counts, deadline = Counter[Verdict](), start + 60 * options.minutes
    # Items run on every core already. A second compiler each shortens the wait for the last ones.
    os.environ.setdefault("SSMC_JOBS", "2")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with closing(schedule.run(items, options.jobs, deadline, options.small)) as ending:
            for result in ending:
                results.append(options.results, [result.record(setting)])
                verdict, finding = result.outcome.verdict, result.outcome.finding
                counts[verdict] += 1
                elapsed = time.monotonic() - start
                print(
                    f"{elapsed:4.0f} s  {verdict:9}  {result.item}  {finding}".rstrip(), flush=True
                )
    except KeyboardInterrupt:
        print("interrupted")
    left = len(items) - counts.total()
    summary = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict)
    print(f"{summary}; results, and the logs of failures, are in {options.results}")
    if left:
        print(f"not ended: {left}; --resume goes on from here")
    return 1 if counts[Verdict.FAILED] or counts[Verdict.TIMED_OUT] else 3 if left else 0


def main() -> int:
    start, options = time.monotonic(), _options()
    every = catalogue.items()
    chosen = _matching(every, options.only) if options.only else every
    try:
        earlier = results.read(options.results)
        if options.document:
            document.update(
                earlier or _stop(f"{options.results} has no results"), [item.name for item in every]
            )
            return 0
        setting = _setting(options.small) if options.resume or not options.list else {}
        if not options.list:
            results.append(options.results, [])
    except (OSError, ValueError) as error:
        _stop(str(error))
    if options.resume:
        done = {record["item"] for record in earlier if setting.items() <= record.items()}
        chosen = [item for item in chosen if item.name not in done]
    items = schedule.with_needs(chosen, every)
    if options.list:
        print(*(item.name for item in items), sep="\n")
        return 0
    print(f"{len(items)} items on {setting['device']}, PyTorch {setting['pytorch']}", flush=True)
    return _run(items, options, setting, start)


if __name__ == "__main__":
    sys.exit(main())
