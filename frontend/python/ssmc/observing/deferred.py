"""Calls that hand a value to the rest of the program. Each compiled call makes them at its end."""

from collections.abc import Callable
from typing import Any

from ssmc.errors import current_source
from ssmc.recording.flag import current_tracer


def _later(original: Callable[..., None], receiver: object, *args: Any, **kwargs: Any) -> None:
    trace = current_tracer().trace
    if trace.observer.findings.outside.knows(receiver) and not trace.graph.depth:
        trace.deferred.append((original, (receiver, *args), kwargs, current_source()))
    else:
        original(receiver, *args, **kwargs)


#: By module and name.
REPLACEMENTS = {
    ("queue", "Queue.put"): _later,
    ("*lightning*.core.module", "LightningModule.log"): _later,
    ("*lightning*.core.module", "LightningModule.log_dict"): _later,
}
