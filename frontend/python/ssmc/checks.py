"""Reads the status of a compiled call, which says whether its checks held, without stalling a GPU.

A call that commits nothing on its status does not wait for it. The status is copied to the host
behind the call's kernels, and looked at once more work is queued: in backward, or in a later call.
"""

import atexit
import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from ssmc.errors import Error, OutOfRange
from ssmc.forks import fork_safe
from ssmc.plan import Check

_LATE = (
    "\nnote: a GPU reports this late, in backward or in a later call. The results of the call that "
    "failed are not valid, and no compiled call has changed any state since."
)


def failure(check: Check, note: str = "") -> Error:
    return (OutOfRange if "out of range" in check.message else Error)(check.message + note)


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


class PendingStatus:
    def __init__(self, status: Tensor, checks: Sequence[Check], owner: int) -> None:
        """`owner` identifies the compiled module."""
        self.owner, self.thread = owner, threading.get_ident()
        self._checks = checks
        self._value = torch.empty((), dtype=status.dtype, device="cpu", pin_memory=True)
        self._value.copy_(status, non_blocking=True)
        self._arrival = torch.cuda.current_stream(status.device).record_event()
        with _LOCK:
            _PENDING.append(self)

    def has_arrived(self) -> bool:
        return bool(self._arrival.query())

    def has_passed(self) -> bool:
        return self.has_arrived() and not int(self._value)

    def require_passed(self) -> None:
        """Waits for the call's own kernels, but for none that were queued after them."""
        if not self.has_arrived():
            self._arrival.synchronize()
        self._forget()
        if number := int(self._value):
            raise failure(self._checks[number - 1], _LATE)

    def _forget(self) -> None:
        with _LOCK:
            if self in _PENDING:
                _PENDING.remove(self)


_PENDING: list[PendingStatus] = []
_LOCK = fork_safe(threading.Lock())


def settle_earlier_calls(owner: int, everything: bool) -> None:
    """Raises what this thread's earlier calls have found. It waits for those of `owner`, or for
    `everything`, which a call needs before it commits state that their results may have reached."""
    thread = threading.get_ident()
    with _LOCK:
        earlier = list(_PENDING)
    for pending in earlier:
        if pending.thread != thread:
            if pending.has_passed():
                pending.require_passed()
        elif everything or pending.owner == owner or pending.has_arrived():
            pending.require_passed()


@atexit.register
def _settle_last_calls() -> None:
    for pending in list(_PENDING):
        pending.require_passed()
