"""Finds for how many steps a model's streaming form is the model.

A graph holds one length, so it cannot tell a filter that is as long as the input from one that is
cut at that length. The model is therefore recorded on longer inputs too, which take no memory. A
stream may go as far as those give the very same streaming form.
"""

import bisect
import math
from contextlib import suppress

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ssmc.execution.native import compiler
from ssmc.execution.recorders import recorder_for
from ssmc.execution.variant import fingerprint
from ssmc.recording.call import Call
from ssmc.recording.graph import Json
from ssmc.recording.results.recording import Recording
from ssmc.support.errors import Error

#: The shorter comes first, since a model that loops over its input takes long to record.
_TRIALS = (2**16, 2**24)
#: Half of the elements that the graph format allows a tensor.
_MOST_ELEMENTS = 2**39


def with_stream_limit(graph: Json, call: Call, recording: Recording) -> Json:
    """`graph`, which is of that recording, with its `stream_limit` if it has one."""
    form = _streaming_form(recording)
    limit = _Trials(call, recording, form).limit() if form else None
    return graph if limit is None else graph | {"stream_limit": limit}


def _streaming_form(recording: Recording) -> Json | None:
    """The plan for a single step, or None if the model cannot be streamed."""
    ops = {node["op"].split(".")[1] for node in recording.graph["nodes"]}
    if {"_fft_c2r", "arange"} <= ops:  # Any diagonal SSM has these.
        with suppress(Error):
            return compiler.describe_plan(recording.graph, compiler.Options(True, None, stream=1))
    return None


def _shapes(recording: Recording) -> list[list[int]]:
    return [value["shape"] for value in recording.graph["values"].values()]


def _hollow(like: Tensor, axis: int, length: int) -> Tensor:
    """A dense tensor of that length, laid out as `like` is, on the meta device."""
    shape = [length if each == axis else like.shape[each] for each in range(like.dim())]
    return torch.empty_permuted(shape, like.dim_order(), dtype=like.dtype, device="meta")


class _Trials:
    def __init__(self, call: Call, recording: Recording, form: Json) -> None:
        self._call, self._example = call, recording
        #: Every size that has been seen. The model's own limit, if it has one, is among them.
        self._sizes = {size for shape in _shapes(recording) for size in shape}
        given = call.arguments().tensors
        #: The time axis of each streamed argument, which is the one that a single step shortens.
        self._axes: dict[int, int] = {}
        for argument in form["forward"]["arguments"]:
            index = recording.inputs.get(argument["name"], len(given))
            if argument["role"] == "input" and index < len(given):
                for axis, size in enumerate(given[index].shape):
                    if size != argument["shape"][axis]:
                        self._axes[id(given[index])], self._length = axis, size

    def limit(self) -> int | None:
        if not self._axes:
            return None
        largest = max(map(math.prod, _shapes(self._example)))
        holds, wanted = self._length, self._form_at(self._length)

        def differs(length: int) -> bool:
            return wanted is None or self._form_at(length) != wanted

        for trial in _TRIALS:
            length = min(trial, self._length * _MOST_ELEMENTS // largest)
            if length > holds and differs(length):
                sizes = sorted(size for size in self._sizes if holds < size < length)
                count = bisect.bisect_left(sizes, True, key=differs)
                return sizes[count - 1] if count else holds
            holds = max(holds, length)
        return None

    def _form_at(self, length: int) -> object:
        """All that decides what the stream computes, or None if there is no stream."""

        def stretched(x: Tensor) -> Tensor:
            return _hollow(x, self._axes[id(x)], length) if id(x) in self._axes else x

        model, example = self._call.model, self._example
        args, kwargs = pytree.tree_map_only(Tensor, stretched, (self._call.args, self._call.kwargs))
        call = Call(model, args, kwargs, self._call.modes)
        if any(id(x) in self._axes for x in call.arguments().tensors):
            return None  # It lies in an object of the user's, which cannot be rebuilt.
        reads = example.expected_values()
        try:
            recording = recorder_for(call, fake_device=example.device, known_reads=reads).record()
        except Exception:  # The model's own check of the length, of whatever kind.
            return None
        self._sizes |= {size for shape in _shapes(recording) for size in shape}
        form = _streaming_form(recording)
        constants = {name: fingerprint(value) for name, value in recording.constants.items()}
        return form and (form["forward"], form["kernel_digests"], constants)
