"""Reads the status of a compiled call, which says whether its checks held, without stalling a GPU.

A call that commits nothing on its status does not wait for it. The status is copied to the host
behind the call's kernels, and looked at once more work is queued: in backward, in a later call or
before an optimiser steps.
"""

import atexit
import ctypes
import functools
import sys
import threading
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ssmc.execution.native.plan import Check
from ssmc.support.errors import Error, OutOfRange
from ssmc.support.forks import fork_safe
from ssmc.support.modes import is_capturing

#: Where the status is among the results of forward.
STATUS = "status", "status"
_LATE = (
    "\nnote: a GPU reports this late: in backward, a later call or an optimiser step. The results "
    "of the call that failed are not valid."
)


def failure(check: Check, note: str = "") -> Error:
    return (OutOfRange if check.bounds else Error)(check.message + note)


def require_zero(status: Tensor | None, checks: Sequence[Check]) -> None:
    """Raises if a check in a custom function's backward has failed.

    It waits even on a GPU, since the gradients are accumulated as soon as they are returned.
    """
    if status is None:
        return
    if is_capturing(status.device):
        torch._assert_async(status == 0, "ssmc: a check of the model's backward has failed")
    elif number := int(status):
        raise failure(checks[number - 1])


class PendingStatus:
    def __init__(self, status: Tensor, checks: Sequence[Check], owner: int) -> None:
        """`owner` identifies the compiled module."""
        self.owner, self.thread = owner, threading.current_thread()
        self._checks = checks
        self._value = torch.empty((), dtype=status.dtype, device="cpu", pin_memory=True)
        self._value.copy_(status, non_blocking=True)
        self._arrival = torch.cuda.current_stream(status.device).record_event()
        with _LOCK:
            _PENDING.append(self)
        _watch_optimisers_and_exit()

    def has_arrived(self) -> bool:
        return bool(self._arrival.query())

    def require_passed(self) -> None:
        """Waits for the call's own kernels, but for none that were queued after them."""
        if not self.has_arrived():
            self._arrival.synchronize()
        with _LOCK:
            if self in _PENDING:
                _PENDING.remove(self)
        if number := int(self._value):
            raise failure(self._checks[number - 1], _LATE)


_PENDING: list[PendingStatus] = []
_LOCK = fork_safe(threading.Lock())


def of_this_thread() -> list[PendingStatus]:
    """Returns the pending statuses of this thread, and of threads that have ended."""
    if not _PENDING:
        return []
    with _LOCK:
        earlier = list(_PENDING)
    return [p for p in earlier if p.thread is threading.current_thread() or not p.thread.is_alive()]


def settle(statuses: Sequence[PendingStatus]) -> None:
    """Raises the first failure among these that has not been raised before."""
    for pending in statuses:
        if pending in _PENDING:
            pending.require_passed()


def _settle_earlier_calls(owner: int, everything: bool) -> None:
    """Raises any failure of this thread's earlier calls. It waits for the calls of `owner`, or for
    all with `everything`, as a call must before it commits state that they may have affected."""
    settle([p for p in of_this_thread() if everything or p.owner == owner or p.has_arrived()])


def outcome(
    status: Tensor | None, checks: Sequence[Check], owner: int, is_on_gpu: bool, waits: bool
) -> tuple[int, PendingStatus | None]:
    """Returns the number of the first failed check, or zero if none is known to have failed, and
    the status if it is left for later. That is on a GPU, unless the call `waits`."""
    if is_on_gpu:
        _settle_earlier_calls(owner, everything=waits)
    if status is None:
        return 0, None
    if is_on_gpu and not waits:
        return 0, PendingStatus(status, checks, owner)
    return int(status), None


@functools.cache
def _watch_optimisers_and_exit() -> None:
    register_optimizer_step_pre_hook(_before_step)
    atexit.register(_at_exit)


def _before_step(*_: object) -> None:
    """Checks calls that have no backward, as a frozen module's, before an optimiser steps."""
    if not torch.compiler.is_compiling() and not torch.cuda.is_current_stream_capturing():
        settle(of_this_thread())


def _at_exit() -> None:
    try:
        settle(list(_PENDING))
    except Error as error:
        print(error, file=sys.stderr)
        # Python ignores errors in atexit. This makes the process exit with 1 after its clean-up.
        libc = ctypes.CDLL(None)
        libc.__cxa_atexit(libc._exit, ctypes.c_void_p(1), None)
