"""Watches what eager PyTorch's autograd saves, and finds the writes that would break its backward.

Those are only reported: once writes make new values, compiled backward reads the old ones.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.multiprocessing.reductions import StorageWeakRef

from ssmc import layout
from ssmc.errors import Source, current_source
from ssmc.recording.graph import Json, source_json, storage_of
from ssmc.recording.reliance import covers, unread_saves
from ssmc.recording.trace import Trace


@dataclass(frozen=True)
class _Use:
    tensor: Tensor
    region: layout.Region
    source: Source | None
    #: For a save, the sequence number of the autograd node that holds it.
    node: int = -1
    #: For a save, what autograd holds in place of the tensor.
    token: object = None


@dataclass(frozen=True)
class _Hazard:
    write: Source | None
    save: _Use
    storage: StorageWeakRef
    raises: bool
    next_call: bool = False


class Hazards:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._saves: dict[StorageWeakRef, list[_Use]] = defaultdict(list)
        self._writes: dict[StorageWeakRef, list[_Use]] = defaultdict(list)
        self._found: list[_Hazard] = []
        #: Set around the recorder's own writes, which eager does not make.
        self.muted = False

    def saved(
        self, tensor: Tensor, node: int | None = None, source: Source | None = None
    ) -> object:
        """As a pack hook, this gives autograd, which never runs on the fakes, only a token."""
        token = object()
        if isinstance(tensor, FakeTensor) and not self._trace.graph.depth:
            with self._trace.unrecorded():
                node = torch._C._autograd._get_sequence_nr() - 1 if node is None else node
                use = _Use(tensor, layout.region(tensor), source or current_source(), node, token)
                self._saves[storage_of(tensor)].append(use)
        return token

    def written(self, tensor: Tensor) -> None:
        if not (self._trace.graph.depth or self.muted):
            storage, write = (
                storage_of(tensor),
                _Use(tensor, layout.region(tensor), current_source()),
            )
            self._writes[storage].append(write)
            self._compare(write, storage, next_call=False)

    def rebound(self, tensor: Tensor) -> None:
        """Autograd holds an operand itself, and so follows it to its new `.data`."""
        storage = storage_of(tensor)
        self._found += [
            _Hazard(current_source(), save, storage, raises=False)
            for save in self._saves[storage]
            if save.tensor is tensor
        ]

    def _compare(self, write: _Use, storage: StorageWeakRef, next_call: bool) -> None:
        """Eager raises where the two share a version counter, even if they share no element."""
        saves = self._saves[storage]
        if not saves:
            return
        versions = [save.tensor._version for save in saves]
        with torch.autograd.grad_mode._unsafe_preserve_version_counter(write.tensor):
            torch.autograd.graph.increment_version(write.tensor)
            noticed = [save.tensor._version != v for save, v in zip(saves, versions, strict=True)]
        self._found += [
            _Hazard(write.source, save, storage, raises, next_call)
            for save, raises in zip(saves, noticed, strict=True)
            if raises or save.region.meets(write.region)
        ]

    def mark_unsaved(self, live_nodes: Collection[int], ancestors: Iterable[object]) -> None:
        """Tells the graph of each input that eager's backward would not read, or not all of."""
        if not live_nodes:
            return
        unread = {id(token) for token in unread_saves(ancestors)}
        unsaved = set()
        for entry in self._trace.inputs.used:
            saves = self._saves.get(entry.storage, ())
            read = [s.region for s in saves if s.node in live_nodes and id(s.token) not in unread]
            if not covers(read, entry.region):
                unsaved.add(entry.name)
        for described in self._trace.graph.inputs:
            if described["value"] in unsaved:
                described["saved"] = False

    def report(self, live_nodes: Collection[int]) -> list[Json]:
        """One entry for each pair of lines, leaving out saves that no result's backward reads."""
        inputs = self._trace.inputs.used
        state = {
            e.storage for e in inputs if self._trace.inputs.candidates[e.index].kind != "input"
        }
        for storage in [storage for storage in self._writes if storage in state]:
            for write in self._writes[storage]:
                self._compare(write, storage, next_call=True)
        names = {entry.storage: entry.name for entry in reversed(inputs)}
        entries: dict[object, Json] = {}
        for hazard in self._found:
            if hazard.save.node in live_nodes:
                entry = {
                    "write": source_json(hazard.write),
                    "saved": source_json(hazard.save.source),
                    "tensor": names.get(hazard.storage),
                    "eager_raises": hazard.raises,
                    "next_call": hazard.next_call,
                }
                entries.setdefault((hazard.write, hazard.save.source), entry)
        return list(entries.values())
