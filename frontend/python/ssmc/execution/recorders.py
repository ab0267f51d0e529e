"""Makes recorders that know the compiler's ops and apply the registered adapters."""

from typing import Any, NamedTuple

from ssmc.adapters.registry import adapted
from ssmc.execution.native.compiler import importable_ops
from ssmc.execution.sharding import require_unsharded
from ssmc.recording.call import Call, model_state
from ssmc.recording.recorder import Recorder
from ssmc.recording.results.recording import Recording
from ssmc.state.snapshot import Snapshot


class Recorded(NamedTuple):
    recording: Recording
    recorder: Recorder
    #: The snapshot of the model that the recorder had.
    state: Snapshot


def recorder_for(call: Call, state: Snapshot | None = None, **options: Any) -> Recorder:
    """`state` is a current snapshot of the model, if the caller has one."""
    state = state or model_state(call.model)
    require_unsharded(call.model, state)
    return Recorder(call, state, importable_ops(), adapted, **options)
