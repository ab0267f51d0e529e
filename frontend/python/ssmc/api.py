"""The public functions."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ssmc.adapters.eager import eager as eager
from ssmc.blocks import Classes, blocks_of, compile_in_place, keep_inputs_dense
from ssmc.execution.explaining import explain_call
from ssmc.execution.export import files
from ssmc.execution.export.graphs import graph_to_export
from ssmc.execution.stats import Stats
from ssmc.execution.streaming import Stream
from ssmc.module import CompiledModule, compiled_call_of, uncompiled
from ssmc.recording.call import Call, Model
from ssmc.support import modes
from ssmc.support.errors import refusal
from ssmc.support.recording_flag import RECORDING


def compile(model: Model, *, fuse: bool = True) -> torch.nn.Module:
    """Returns a module that computes what `model` does, forward and backward, in generated code.

    `model` is a module, a bound method or a function. The result shares its parameters, buffers
    and `state_dict` keys. Each new kind of call is recorded and compiled when it first happens,
    for the device that its tensors are on. `fuse=False` turns every fusion off.
    """
    return CompiledModule(_callable(model), fuse)


def compile_blocks(
    model: torch.nn.Module, classes: Classes | None = None, *, fuse: bool = True
) -> list[torch.nn.Module]:
    """Compiles the `forward` of each repeated block of `model` in place, and returns the blocks.

    The rest of the model stays eager, and so do the hooks of the blocks, so FSDP can shard them.
    The blocks are the outermost instances of `classes`. By default they are the members of a
    `ModuleList`, and those of a `Sequential` or `ModuleDict` whose class is repeated.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"expected a module, not {type(model).__name__}")
    if not (blocks := blocks_of(model, classes)):
        kind = "repeated blocks" if classes is None else "submodules of these classes"
        raise refusal(
            f"{model.__class__.__name__} has no {kind}",
            "name the class of its blocks, as in compile_blocks(model, Block)",
        )
    for block in blocks:
        compile_in_place(block, fuse)
    keep_inputs_dense(model)
    return blocks


def export(
    model: Model,
    args: Sequence[Any],
    path: str | os.PathLike[str],
    *,
    kwargs: Mapping[str, Any] | None = None,
    method: str | None = None,
    dynamic_shapes: Any = None,
) -> None:
    """Writes the graph of `model(*args, **kwargs)` to `path`, for the `ssmc` command.

    The weights, state and example inputs go beside it, in a file that ends in .safetensors.
    `method` names a method of the model to record instead of the model's own call. If the first
    calls set something up, they are made on a copy, and the files hold the state after them.

    `dynamic_shapes` leaves sizes to each call of the graph, as it does for `torch.export`:

        export(model, (x,), "model.json", dynamic_shapes={"x": {0: Dim("batch", max=64)}})
    """
    with RECORDING, _call(model, args, kwargs, method) as call:
        files.write_model(Path(path), *graph_to_export(call, dynamic_shapes))


def explain(
    model: Model,
    args: Sequence[Any],
    *,
    kwargs: Mapping[str, Any] | None = None,
    method: str | None = None,
    fuse: bool = True,
    draw: str | os.PathLike[str] | None = None,
    time: bool = False,
) -> str:
    """Reports how `model(*args, **kwargs)` compiles: hazards, fusions, kernels and memory.

    `draw` names a .svg, .png, .pdf or .dot file, for the graph before and after fusion.
    `time` also compiles and runs the call, on copies of its tensors. It adds the time of each
    source line, and what would make the slowest ones faster.
    """
    with _call(model, args, kwargs, method) as call:
        return explain_call(call, fuse, draw, time)


def stream(
    model: Model,
    args: Sequence[Any],
    *,
    kwargs: Mapping[str, Any] | None = None,
    method: str | None = None,
) -> Stream:
    """Derives a streaming form from `model(*args, **kwargs)`, a call on a whole sequence.

    The model may look ahead only by a fixed number of steps. Blocks may have any length, and give
    what the whole would, `stream.delay` steps late:

        y, state = stream(x[:, :100])
        y, state = stream(x[:, 100:164], state=state)
    """
    with _call(model, args, kwargs, method) as call:
        return Stream(call)


def stats(compiled: torch.nn.Module) -> Stats:
    """Tells how often a compiled module has been recorded and compiled, for how long, and why.

    Printing the result gives a line for each time. It also takes a block from `compile_blocks`.
    """
    if (call := compiled_call_of(compiled)) is None:
        raise TypeError(f"expected what ssmc.compile returns, not {type(compiled).__name__}")
    return call._ssmc_runner.log.stats()


def _callable(model: Model) -> Model:
    if not callable(model):
        raise TypeError(f"expected a module, a method or a function, not {type(model).__name__}")
    return uncompiled(model)


@contextmanager
def _call(
    model: Model, args: Sequence[Any], kwargs: Mapping[str, Any] | None, method: str | None
) -> Iterator[Call]:
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, as in (x,), not {type(args).__name__}")
    target = getattr(uncompiled(model), method) if method else model
    with modes.of_caller() as active:
        yield Call(_callable(target), args, kwargs or {}, active)
