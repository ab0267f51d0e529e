"""Writes a recording as model.json and model.safetensors."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch

from ssmc.execution.export import ownership
from ssmc.recording.graph import Json
from ssmc.recording.loops.unfolded import with_reasons
from ssmc.recording.results.recording import Recording
from ssmc.support import layout
from ssmc.support.errors import Error
from ssmc.support.interrupts import uninterrupted


def graph_text(graph: Json) -> str:
    """JSON with one value, input or node a line, so that it can be read and compared."""

    def member(value: Json) -> str:
        if isinstance(value, dict) and value:
            lines = [f"{json.dumps(key)}: {json.dumps(item)}" for key, item in value.items()]
            return "{\n    " + ",\n    ".join(lines) + "\n  }"
        if isinstance(value, list) and value:
            return "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
        return json.dumps(value)

    members = ",\n".join(f'  "{key}": {member(value)}' for key, value in graph.items())
    return "{\n" + members + "\n}\n"


def _saved_form(tensor: torch.Tensor) -> torch.Tensor:
    stored = layout.as_stored(tensor.detach())
    copy = stored.to("cpu", copy=True, memory_format=torch.contiguous_format)
    return torch.view_as_real(copy) if copy.is_complex() else copy


def write_model(path: Path, recording: Recording, tensors: Sequence[torch.Tensor]) -> None:
    """Writes both files under temporary names first, so that a failure leaves no partial file."""
    weights_path = path.with_suffix(".safetensors")
    if weights_path == path:
        raise Error(f"error: {path} would be both the graph and its weights\nnote: end it in .json")
    inputs = {name: tensors[index] for name, index in recording.inputs.items()}
    try:
        ownership.require_replaceable(path, weights_path)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".ssmc-") as folder:
            graph, weights = Path(folder, "graph"), Path(folder, "weights")
            text = graph_text(with_reasons(recording.graph, recording.constants))
            graph.write_text(text, encoding="utf-8")
            metadata = ownership.metadata(path.name, graph)
            saved = {name: _saved_form(t) for name, t in (inputs | recording.constants).items()}
            safetensors.torch.save_file(saved, weights, metadata)
            ownership.seal(weights)
            weights.chmod(graph.stat().st_mode)
            with uninterrupted():
                graph.replace(path)
                weights.replace(weights_path)
    except (OSError, safetensors.SafetensorError) as error:
        raise Error(f"error: cannot write {path}: {getattr(error, 'strerror', error)}") from error
