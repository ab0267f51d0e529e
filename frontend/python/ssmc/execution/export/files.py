"""Writes a graph and its inputs as model.json and model.safetensors."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch

from ssmc.execution.export import ownership
from ssmc.recording.core.size_formulas import as_json
from ssmc.recording.graph import Json
from ssmc.support import layout
from ssmc.support.errors import Error
from ssmc.support.interrupts import uninterrupted


def graph_text(graph: Json) -> str:
    """JSON with one value, input or node a line, so that it can be read and compared."""
    return _laid_out(graph, 2, "") + "\n"


def _laid_out(part: Json, depth: int, indent: str) -> str:
    """Gives each item its own line, down to this depth."""
    if not (depth and part and isinstance(part, dict | list)):
        return json.dumps(part, default=as_json)
    inner = indent + "  "
    if isinstance(part, list):
        ends, lines = "[]", [_laid_out(item, depth - 1, inner) for item in part]
    else:
        depths = {key: 3 if key == "alternatives" and depth > 1 else depth - 1 for key in part}
        texts = ((key, _laid_out(item, depths[key], inner)) for key, item in part.items())
        ends, lines = "{}", [f"{json.dumps(key)}: {text}" for key, text in texts]
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{ends[1]}"


def _saved_form(tensor: torch.Tensor) -> torch.Tensor:
    stored = layout.as_stored(tensor.detach())
    copy = stored.to("cpu", copy=True, memory_format=torch.contiguous_format)
    return torch.view_as_real(copy) if copy.is_complex() else copy


def write_inputs(
    path: Path, inputs: Mapping[str, torch.Tensor], metadata: dict[str, str] | None = None
) -> None:
    saved = {name: _saved_form(tensor) for name, tensor in inputs.items()}
    safetensors.torch.save_file(saved, path, metadata)


def write_model(path: Path, described: Json, inputs: Mapping[str, torch.Tensor]) -> None:
    """Writes both files under temporary names first, so that a failure leaves no partial file."""
    weights_path = path.with_suffix(".safetensors")
    if weights_path == path:
        raise Error(f"error: {path} would be both the graph and its weights\nnote: end it in .json")
    try:
        ownership.require_replaceable(path, weights_path)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".ssmc-") as folder:
            graph, weights = Path(folder, "graph"), Path(folder, "weights")
            graph.write_text(graph_text(described), encoding="utf-8")
            write_inputs(weights, inputs, ownership.metadata(path.name, graph))
            ownership.seal(weights)
            weights.chmod(graph.stat().st_mode)
            with uninterrupted():
                graph.replace(path)
                weights.replace(weights_path)
    except (OSError, safetensors.SafetensorError) as error:
        raise Error(f"error: cannot write {path}: {getattr(error, 'strerror', error)}") from error
