"""Finds the state from which every call of a model takes one path, which is what a graph can hold.

A lazy first call, which fills a cache or sets a flag, is run on a copy of the model's tensors.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ssmc import compiler, layout
from ssmc.call import Call, model_state
from ssmc.errors import refusal
from ssmc.recording.recorder import Recorder
from ssmc.recording.recording import Recording
from ssmc.runner import Runner
from ssmc.variant import fingerprint

_MOST_LAZY_CALLS = 4


def _record(call: Call, told: Sequence[Tensor] = ()) -> tuple[Recording, list[Tensor]]:
    """A recording, and the tensors that its indices count."""
    state = model_state(call.model)
    recording = Recorder(call, state, compiler.listed_ops(), told=told).record(exporting=True)
    return recording, [*call.arguments().tensors, *state.tensors, *recording.strays]


class _Rehearsal:
    """Calls of a model whose objects hold copies of its tensors, for a while."""

    def __init__(self, original: Call) -> None:
        self._original = original
        self._memo: dict[int, Any] = {}
        self._foreign: set[int] = set()
        self.call = original

    def _copy(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self._memo:
            if not layout.is_leaf(tensor):
                self._memo[id(tensor)] = tensor.detach().requires_grad_().clone()
            elif tensor.requires_grad and tensor._base is not None:  # It may have lost its history.
                self._memo[id(tensor)] = copy.deepcopy(tensor.detach(), self._memo).requires_grad_()
        return copy.deepcopy(tensor, self._memo)

    @contextmanager
    def staged(self) -> Iterator["_Rehearsal"]:
        call = self._original
        snapshots = (call.arguments(), model_state(call.model))
        self._foreign = {id(tensor) for snapshot in snapshots for tensor in snapshot.tensors}
        devices = {t.device for snapshot in snapshots for t in snapshot.tensors if t.is_cuda}
        try:
            for snapshot in snapshots:
                for place in snapshot.places:
                    place.replace_tensors(self._copy)
            args, kwargs = pytree.tree_map_only(Tensor, self._fresh, (call.args, call.kwargs))
            self.call = Call(call.model, args, kwargs)
            with torch.random.fork_rng(list(devices)):
                yield self
        finally:
            for snapshot in snapshots:
                snapshot.restore()

    def _fresh(self, tensor: Tensor) -> Tensor:
        return self._copy(tensor) if id(tensor) in self._foreign else tensor

    def advance(self, runner: Runner) -> tuple[Recording, list[Tensor]]:
        """Makes one call. Gives its recording for export, and the values that it read."""
        recording, tensors = _record(self.call)
        for name in {*recording.written, *recording.rebinds}:
            tensor = tensors[recording.inputs[name]]
            if id(tensor) in self._foreign or any(tensor is stray for stray in recording.strays):
                raise refusal(
                    f"export cannot try the model on a copy of '{name}', which it writes to",
                    "make it a buffer, an attribute or an argument",
                    recording.written.get(name),
                )
        runner(self.call.args, dict(self.call.kwargs))
        return recording, next(reversed(runner.variants)).recording.expected_values()


def steady_recording(call: Call) -> tuple[Recording, list[Tensor]]:
    """If the path never settles, as with a cursor that is read on the host, this is the first."""
    first, tensors = _record(call)
    if not first.guards and not first.edits:
        return first, tensors
    runner = Runner(call.model, fuse=True)
    paths: list[object] = []
    reads, lazy = [], None
    with _Rehearsal(call).staged() as rehearsal:
        while lazy is None and len(paths) < _MOST_LAZY_CALLS + 2:
            recording, values = rehearsal.advance(runner)
            paths.append((recording.graph["nodes"], list(map(fingerprint, values))))
            reads.append(values)
            if paths[-2:-1] == paths[-1:] and not recording.edits:
                lazy = len(paths) - 2
    with _Rehearsal(call).staged() as rehearsal:
        for _ in range(lazy or 0):
            rehearsal.advance(runner)
        recording, tensors = _record(rehearsal.call, reads[lazy or 0])
        if recording.edits:
            edit = recording.edits[0]
            recorder = Recorder(rehearsal.call, model_state(call.model), compiler.listed_ops())
            raise refusal(
                f"every call changes '{edit.path}', a Python value that a graph cannot hold",
                "keep changing state in a registered buffer",
                recorder.line_that_changes(edit.snapshot, edit.place),
            )
        return recording, tensors
