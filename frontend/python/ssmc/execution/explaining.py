"""Records a call, and has the `ssmc` binary report on its graph."""

import json
import os

import torch

from ssmc.execution.export import files
from ssmc.execution.native import compiler
from ssmc.execution.recorders import recorder_for
from ssmc.recording.call import Call
from ssmc.recording.loops.unfolded import with_reasons
from ssmc.support.errors import refusal
from ssmc.support.recording_flag import RECORDING


def explain_call(call: Call, fuse: bool, draw: str | os.PathLike[str] | None, time: bool) -> str:
    with RECORDING:
        recorder = recorder_for(call)
        recording = recorder.record()
    options = compiler.Options(fuse, compiler.architecture(recording.device))
    graph = with_reasons(recording.graph_for_calls(), recording.constants)
    flags = [f"--draw={os.fspath(draw)}"] if draw else []
    with compiler.graph_file(json.dumps(graph)) as path:
        if time:
            if recording.collectives:
                raise refusal(
                    "cannot time a model that has a collective",
                    "time each submodule that has none",
                )
            tensors = recorder.tensors(recording)
            inputs = {name: tensors[index] for name, index in recording.inputs.items()}
            files.write_inputs(path.with_suffix(".safetensors"), inputs | recording.constants)
            flags += ["--time", f"--threads={torch.get_num_threads()}"]
        return compiler.explain_graph(path, options, flags)
