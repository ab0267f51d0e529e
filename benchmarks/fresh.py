"""What can only be measured in a new process: the first call, and peak memory."""

import os
import re
import signal
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar
from unittest import mock

import torch

import ssmc
from benchmarks.contestants import CONTESTANTS
from benchmarks.timing import seconds
from benchmarks.workloads import DEPTH, Workload

Result = TypeVar("Result")


@dataclass(frozen=True)
class FirstCall:
    seconds: float
    #: On a GPU, all of PyTorch's allocations. On the CPU, how far the resident size rose.
    peak_bytes: int


def caches_in(folder: Path) -> dict[str, str]:
    """The variables that put the caches of ssmc and of torch.compile there."""
    names = ("SSMC_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
    return {name: str(folder / name) for name in names}


@contextmanager
def empty_caches() -> Iterator[Path]:
    """Gives ssmc and torch.compile new caches, here and in child processes. Yields ssmc's."""
    with (
        tempfile.TemporaryDirectory(prefix="ssmc-bench-") as folder,
        mock.patch.dict(os.environ, caches_in(Path(folder))),
    ):
        yield Path(os.environ["SSMC_CACHE"])


def in_new_process(function: Callable[..., Result], *args: object) -> Result:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def within(limit: float, function: Callable[..., Result], *args: object) -> Result:
    """As `in_new_process`, but after `limit` seconds it ends that process and the compilers that it
    has started, and raises TimeoutError."""
    with ProcessPoolExecutor(1, get_context("spawn"), initializer=os.setpgrp) as pool:
        group = pool.submit(os.getpgrp).result()
        future = pool.submit(function, *args)
        try:
            return future.result(limit)
        finally:
            if not future.done():
                os.killpg(group, signal.SIGKILL)


def _resident_bytes(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024


def first_call(workload: Workload, contestant: str, depth: int = DEPTH) -> FirstCall:
    model, inputs = workload.model(depth), workload.inputs()
    # Training imports PyTorch's compiler in any case. Only the compilers wait for it here.
    waited = first_optimiser().seconds * (contestant != "eager")
    if workload.device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    resident = _resident_bytes("VmRSS")
    elapsed = waited + seconds(
        lambda: workload.step(CONTESTANTS[contestant].make(model), model, inputs), workload.device
    )
    if workload.device == "cuda":
        return FirstCall(elapsed, torch.cuda.max_memory_allocated())
    return FirstCall(elapsed, _resident_bytes("VmHWM") - resident)


def first_step(workload: Workload, depth: int) -> float:
    """The seconds for ssmc's first step, with whatever it has to import."""
    model, inputs = workload.model(depth), workload.inputs()
    return seconds(lambda: workload.step(ssmc.compile(model), model, inputs), workload.device)


def first_optimiser() -> FirstCall:
    """PyTorch imports its compiler for this, as it does for the recorder's fake tensors."""
    resident = _resident_bytes("VmRSS")
    elapsed = seconds(lambda: torch.optim.SGD([torch.zeros(1)]), "cpu")
    return FirstCall(elapsed, _resident_bytes("VmHWM") - resident)
