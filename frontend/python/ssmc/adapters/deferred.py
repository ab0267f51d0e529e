"""Adapters for calls such as `Queue.put`, which each compiled call repeats after it has run."""

from collections.abc import Callable
from queue import Queue
from typing import Any

from ssmc.recording.observing.system_calls import unrepeatable
from ssmc.recording.tracing.tracer import Tracer
from ssmc.support.errors import current_source


def _later(original: Callable[..., None], receiver: object, *args: Any, **kwargs: Any) -> None:
    trace = Tracer.current().trace
    if trace.observer.findings.outside.knows(receiver) and not trace.graph.depth:
        trace.deferred.append((original, (receiver, *args), kwargs, current_source()))
    else:
        original(receiver, *args, **kwargs)


def _put(
    original: Callable[..., None],
    queue: Queue[Any],
    item: object,
    block: bool = True,
    timeout: float | None = None,
) -> None:
    if queue.maxsize > 0 and (not block or timeout is not None):
        with Tracer.current().trace.remembering_refusal():
            raise unrepeatable("puts an item in a queue that may be full")
    _later(original, queue, item)


REPLACEMENTS: dict[tuple[str, str], Callable[..., None]] = {
    ("queue", "Queue.put"): _put,
    ("*lightning*.core.module", "LightningModule.log"): _later,
    ("*lightning*.core.module", "LightningModule.log_dict"): _later,
}
