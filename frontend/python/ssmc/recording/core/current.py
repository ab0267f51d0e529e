"""Gives the running tracer to the functions that it is built from, which cannot import it."""

from contextlib import AbstractContextManager
from typing import Protocol, cast

from torch import Tensor

from ssmc.recording.core.host_reads import Reads
from ssmc.recording.core.trace import Trace
from ssmc.support.recording_flag import TRACER


class CurrentTracer(AbstractContextManager[object], Protocol):
    """The part of `Tracer` that they use. Entering it switches the function mode on again."""

    trace: Trace
    reads: Reads

    def operand(self, tensor: Tensor) -> Tensor: ...
    def showing_paths(self) -> AbstractContextManager[None]: ...


def current_tracer() -> CurrentTracer:
    return cast(CurrentTracer, TRACER.get())
