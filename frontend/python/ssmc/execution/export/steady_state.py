"""Finds the state from which every call of a model takes one path, which is what a graph can hold.

A lazy first call, which fills a cache or sets a flag, is run on a copy of the model's tensors.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ssmc.execution.guards import fingerprint
from ssmc.execution.recorders import Recorded, recorder_for
from ssmc.execution.runner import Runner
from ssmc.recording.autograd.checkpoints import cannot_repeat
from ssmc.recording.call import Call, model_state
from ssmc.recording.results.recording import Recording
from ssmc.state.snapshot import Snapshot
from ssmc.support import layout, modes
from ssmc.support.errors import refusal

_MAX_LAZY_CALLS = 4


@dataclass(frozen=True)
class Steady:
    """The first call after set-up, or the very first if the path keeps changing."""

    call: Call
    #: The values of its host reads.
    reads: Sequence[Tensor]
    recording: Recording
    #: The tensors to which the recording's indices refer.
    tensors: Sequence[Tensor]


def recorded_for_export(call: Call, reads: Sequence[Tensor], **options: Any) -> Recorded:
    state = model_state(call.model)
    recorder = recorder_for(call, state, known_reads=reads, **options)
    recording = recorder.record(exporting=True)
    recording.require_no_python("export")
    return Recorded(recording, recorder, state)


def require_steady(recording: Recording) -> None:
    for edit in recording.edits:
        raise refusal(
            f"every call changes '{edit.path}', a Python value that a graph cannot hold",
            "keep changing state in a registered buffer",
            edit.source,
        )
    if recording.checkpoints:
        raise cannot_repeat("in an exported graph", recording.checkpoints[0])


def _record(call: Call, reads: Sequence[Tensor] = ()) -> tuple[Recording, list[Tensor], Snapshot]:
    """Returns a recording, the tensors that its indices refer to, and its outside reads."""
    recording, recorder, _ = recorded_for_export(call, reads)
    return recording, recorder.tensors(recording), recorder.outside


class _DryRun:
    """Calls a model while its objects temporarily hold copies of its tensors."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self._memo: dict[int, Any] = {}
        self._foreign: set[int] = set()
        self._snapshots: list[Snapshot] = []

    def _copy(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self._memo:
            if not layout.is_leaf(tensor):
                self._memo[id(tensor)] = tensor.detach().requires_grad_().clone()
            elif tensor.requires_grad and tensor._base is not None:  # It may have lost its history.
                self._memo[id(tensor)] = copy.deepcopy(tensor.detach(), self._memo).requires_grad_()
        return copy.deepcopy(tensor, self._memo)

    @contextmanager
    def on_copies(self) -> Iterator["_DryRun"]:
        call = self.call
        snapshots = (call.arguments(), model_state(call.model))
        devices = {t.device for snapshot in snapshots for t in snapshot.tensors if t.is_cuda}
        try:
            for snapshot in snapshots:
                self._swap_in_copies(snapshot)
            args, kwargs = pytree.tree_map_only(Tensor, self._fresh, (call.args, call.kwargs))
            self.call = replace(call, args=args, kwargs=kwargs)
            with torch.random.fork_rng(list(devices)):
                yield self
        finally:
            while self._snapshots:
                self._snapshots.pop().restore()

    def _swap_in_copies(self, snapshot: Snapshot) -> None:
        self._snapshots.append(snapshot)
        copies = set(map(id, self._memo.values()))
        self._foreign.update(id(t) for t in snapshot.tensors if id(t) not in copies)
        for place in snapshot.places:
            place.replace_tensors(self._fresh)

    def _fresh(self, tensor: Tensor) -> Tensor:
        return self._copy(tensor) if id(tensor) in self._foreign else tensor

    def advance(self, runner: Runner) -> tuple[Recording, list[Tensor]]:
        """Makes one call, and returns its recording for export and the values of its host reads."""
        recording, tensors, outside = _record(self.call)
        self._swap_in_copies(outside)
        if outside.tensors:
            recording, tensors, _ = _record(self.call)
        for name in {*recording.written, *recording.rebinds}:
            tensor = tensors[recording.inputs[name]]
            if id(tensor) in self._foreign or id(tensor) in map(id, recording.discovered):
                raise refusal(
                    f"export cannot try the model on a copy of '{name}', which it writes to",
                    "make it a buffer, an attribute or an argument",
                    recording.written.get(name),
                )
        with modes.entered(self.call.modes):
            runner(self.call.args, dict(self.call.kwargs))
        return recording, next(reversed(runner.variants)).recording.expected_values()


@contextmanager
def steady_state(call: Call) -> Iterator[Steady]:
    """The model is in that state while the context lasts."""
    first, tensors, _ = _record(call)
    if not first.guards and not first.edits:
        require_steady(first)
        yield Steady(call, (), first, tensors)
        return
    runner = Runner(call.model, fuse=True)
    runner.repeats_draws = False
    paths: list[object] = []
    reads, lazy = [], None
    with _DryRun(call).on_copies() as dry_run:
        while lazy is None and len(paths) < _MAX_LAZY_CALLS + 2:
            recording, values = dry_run.advance(runner)
            edits = bool(recording.edits)
            paths.append((recording.graph["nodes"], list(map(fingerprint, values)), edits))
            reads.append(values)
            if paths[-2:-1] == paths[-1:] and not edits:
                lazy = len(paths) - 2
    with _DryRun(call).on_copies() as dry_run:
        for _ in range(lazy or 0):
            dry_run.advance(runner)
        recording, tensors, _ = _record(dry_run.call, reads[lazy or 0])
        require_steady(recording)
        yield Steady(dry_run.call, reads[lazy or 0], recording, tensors)
