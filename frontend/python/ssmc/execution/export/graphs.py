"""Gives the graph that `ssmc.export` writes, and the values of its inputs."""

from typing import Any

from torch import Tensor

from ssmc.execution.export.alternatives import Alternatives
from ssmc.execution.export.dynamic_shapes import declared_by
from ssmc.execution.export.merging import merged
from ssmc.execution.export.steady_state import steady_state
from ssmc.execution.stream_limit import with_stream_limit
from ssmc.recording.call import Call
from ssmc.recording.graph import Json
from ssmc.recording.loops.unfolded import with_reasons


def graph_to_export(call: Call, dynamic_shapes: Any) -> tuple[Json, dict[str, Tensor]]:
    declared = declared_by(dynamic_shapes, call)
    with steady_state(call) as steady:
        recording = steady.recording
        graph = with_reasons(recording.graph, recording.constants)
        inputs = {name: steady.tensors[index] for name, index in recording.inputs.items()}
        inputs |= recording.constants
        if alternatives := Alternatives(steady, declared) if declared.sizes else None:
            alternatives.complete()
        if alternatives and alternatives.declared.sizes:
            general, inputs = merged(alternatives.found, alternatives.declared)
            graph = general | {key: graph[key] for key in ("unfolded",) if key in graph}
    return with_stream_limit(graph, call, recording), inputs
