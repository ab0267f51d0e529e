"""Runs one item in a process of its own, so that a crash or a hang costs only that item."""

import contextlib
import multiprocessing
import os
import resource
import signal
import sys
import time
import traceback
from collections.abc import Mapping
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.gpu_check.item import Context, Item, Outcome, Verdict

# Each process is forked from a server that has made the slow imports. None of them starts CUDA,
# which does not survive a fork.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["torch", "torch._dynamo", "ssmc", "pytest"])
_WANTS_GPU = "wants the GPU"
_SECONDS_TO_EXIT = 10


def start_server() -> None:
    """It ignores Ctrl-C, which would otherwise break off its imports noisily."""
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    forkserver.ensure_running()
    signal.signal(signal.SIGINT, handler)


def _work(
    item: Item,
    small: bool,
    folder: Path,
    earlier: Mapping[str, Outcome],
    log: Path,
    parent: Connection,
) -> None:
    os.setsid()  # So that a signal reaches the programs that it starts too.
    parent.send(os.getpid())
    with log.open("wb") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    # Kernels that one item has compiled serve the others.
    os.environ.setdefault("SSMC_CACHE", str(folder / "kernels"))
    if not item.uses_gpu:
        os.nice(10)  # It goes on while others are being timed.

    def take_gpu() -> None:
        parent.send(_WANTS_GPU)
        parent.recv()

    try:
        outcome = item.work(Context(small, folder, earlier, take_gpu))
    except Exception as error:
        traceback.print_exc()
        outcome = Outcome(Verdict.FAILED, f"{type(error).__name__}: {error}".splitlines()[0])
    sys.stdout.flush()
    sys.stderr.flush()
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    parent.send((outcome, sum(usage.ru_utime + usage.ru_stime for usage in usages)))


class ItemProcess:
    def __init__(
        self, item: Item, small: bool, folder: Path, earlier: Mapping[str, Outcome], log: Path
    ) -> None:
        self.item, self.log = item, log
        self._outcome: Outcome | None = None
        self._limit = item.seconds
        #: For how long it has run, and how much processor time it reported at its end.
        self.seconds = self.cpu_seconds = 0.0
        self.wants_gpu = self.has_gpu = False
        self._paused = False
        self._connection, theirs = _FORKS.Pipe()
        self._process = _FORKS.Process(
            target=_work, args=(item, small, folder, earlier, log, theirs)
        )
        self._process.start()
        theirs.close()
        self._group: int | None = None
        self._last_poll = time.monotonic()

    def poll(self) -> Outcome | None:
        """Its outcome, once it has ended one way or another. This never blocks."""
        before, self._last_poll = self._last_poll, time.monotonic()
        if not (self._paused or self.wants_gpu):
            self.seconds += self._last_poll - before
        code = self._process.exitcode
        with contextlib.suppress(EOFError, ConnectionError):
            while self._connection.poll():
                self._take(self._connection.recv())
        if code is None and self.seconds < self._limit:
            return None
        self.kill()
        if code is None:
            return self._outcome or Outcome(Verdict.TIMED_OUT, f"not finished in {self._limit:g} s")
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return self._outcome or Outcome(Verdict.FAILED, f"its process ended early: {cause}")

    def _take(self, message: Any) -> None:
        if isinstance(message, int):
            self._group = message
        elif message == _WANTS_GPU:
            self.wants_gpu = True
        else:
            self._outcome, self.cpu_seconds = message
            self._limit = self.seconds + _SECONDS_TO_EXIT

    def grant_gpu(self) -> None:
        self.wants_gpu, self.has_gpu = False, True
        self.pause(False)
        with contextlib.suppress(BrokenPipeError):  # The next poll finds that it has died.
            self._connection.send(None)

    def pause(self, paused: bool) -> None:
        if paused != self._paused and self._group:
            self._paused = paused
            self._signal(signal.SIGSTOP if paused else signal.SIGCONT)

    def kill(self) -> None:
        """Also whatever it has started. It does not wait: one stuck in the driver cannot die."""
        self._process.kill()
        self._signal(signal.SIGKILL)

    def _signal(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._group or self._process.pid, number)  # type: ignore[arg-type]
