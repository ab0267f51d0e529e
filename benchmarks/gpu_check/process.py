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
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.gpu_check.item import Context, Item, Outcome, Verdict

# Each process is forked from a server that has made the slow imports. None of them starts CUDA,
# which does not survive a fork.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["torch", "torch._dynamo", "ssmc", "pytest"])
_WANTS_GPU = "wants the GPU"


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
        self.outcome: Outcome | None = None
        #: For how long it has run, and how much processor time it reported at its end.
        self.seconds = self.cpu_seconds = 0.0
        self.wants_gpu = self.has_gpu = False
        self._paused = False
        self.connection, theirs = _FORKS.Pipe()
        self._process = _FORKS.Process(
            target=_work, args=(item, small, folder, earlier, log, theirs)
        )
        self._process.start()
        theirs.close()
        self._group: int | None = None
        self._last_poll = time.monotonic()

    def poll(self) -> None:
        """Sets `outcome` once the item has ended, one way or another."""
        before, self._last_poll = self._last_poll, time.monotonic()
        if not (self._paused or self.wants_gpu):
            self.seconds += self._last_poll - before
        while self.outcome is None and self.connection.poll():
            self._receive()
        if self.outcome is None and self._process.exitcode is not None:
            # A program that it started may still hold the pipe open.
            self._receive() if self.connection.poll() else self._note_crash()
        if self.outcome is None and self.seconds > self.item.seconds:
            self.outcome = Outcome(Verdict.TIMED_OUT, f"not finished in {self.item.seconds:g} s")
        if self.outcome is not None:
            self.kill()

    def _receive(self) -> None:
        try:
            message = self.connection.recv()
        except EOFError:
            self._process.join(5)
            return self._note_crash()
        if isinstance(message, int):
            self._group = message
        elif message == _WANTS_GPU:
            self.wants_gpu = True
        else:
            self.outcome, self.cpu_seconds = message
        return None

    def _note_crash(self) -> None:
        code = self._process.exitcode or 0
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        self.outcome = Outcome(Verdict.FAILED, f"its process ended early: {cause}")

    def grant_gpu(self) -> None:
        self.wants_gpu, self.has_gpu = False, True
        self.pause(False)
        with contextlib.suppress(BrokenPipeError):  # The next poll finds that it has died.
            self.connection.send(None)

    def pause(self, paused: bool) -> None:
        if paused != self._paused and self._group:
            self._paused = paused
            self._signal(signal.SIGSTOP if paused else signal.SIGCONT)

    def kill(self) -> None:
        self._process.kill()
        self._signal(signal.SIGKILL)
        # A process that is stuck in the driver cannot die, and must not hold up the others.
        self._process.join(5)

    def _signal(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._group or self._process.pid, number)  # type: ignore[arg-type]
