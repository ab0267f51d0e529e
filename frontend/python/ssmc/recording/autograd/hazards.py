"""Watches what eager PyTorch's autograd saves, and finds the writes that would break its backward.

Those are only reported: once writes make new values, compiled backward reads the old ones. But a
write is refused if a custom backward reads the tensor without having saved it, since that may well
be meant to see the new values.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.multiprocessing.reductions import StorageWeakRef

from ssmc.recording.autograd.reliance import covers, unread_saves
from ssmc.recording.core.sizes import hint
from ssmc.recording.core.trace import Trace
from ssmc.recording.graph import Json, source_json, storage_of
from ssmc.state.late_reads import LateTensor, changed
from ssmc.state.recipes import Computed, Given
from ssmc.support import layout
from ssmc.support.errors import Source, current_source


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
    def __init__(self, trace: Trace, on_save: Callable[[], None]) -> None:
        self._trace, self._on_save = trace, on_save
        self._saves: dict[StorageWeakRef, list[_Use]] = defaultdict(list)
        self._writes: dict[StorageWeakRef, list[_Use]] = defaultdict(list)
        self._found: list[_Hazard] = []
        #: The unsaved tensors that finished custom backwards have read, and then the running one.
        self._late: dict[StorageWeakRef, list[_Use]] = defaultdict(list)
        self._reading: list[_Use] = []
        #: Set around the recorder's own writes, which eager does not make.
        self.muted = False

    def saved(
        self, tensor: Tensor, node: int | None = None, source: Source | None = None
    ) -> object:
        """The pack hook. It returns only a token, since backward never runs on the fakes."""
        token = object()
        if isinstance(tensor, FakeTensor) and not self._trace.graph.depth:
            with self._trace.unrecorded():
                node = torch._C._autograd._get_sequence_nr() - 1 if node is None else node
                use = _Use(tensor, layout.region(tensor), source or current_source(), node, token)
                self._saves[storage_of(tensor)].append(use)
            self._on_save()
        return token

    def start_backward(self) -> None:
        self._reading.clear()

    def read_in_backward(self, op: OpOverload, operands: Iterable[Tensor]) -> None:
        name = op.overloadpacket.__name__
        if not (op.is_view or name.endswith("_like") or name.startswith("new_")):
            source = current_source()
            self._reading += [_Use(t, layout.region(t), source) for t in operands]

    def end_backward(self, earlier: Collection[StorageWeakRef]) -> None:
        """Keeps the backward's reads of `earlier`, the storages that existed before it ran."""
        for read in self._reading:
            if (storage := storage_of(read.tensor)) in earlier:
                self._late[storage].append(read)

    def late_tensors(self, results: Mapping[str, Tensor]) -> list[LateTensor]:
        """The tensors through which the caller could change what a custom backward reads."""
        held: list[tuple[Given | Computed, StorageWeakRef]] = [
            *((Given(entry.index), storage_of(entry.fake)) for entry in self._trace.inputs.used),
            *((Computed(name), storage_of(fake)) for name, fake in results.items()),
        ]
        return [LateTensor(t, self._late[s][0].source) for t, s in held if s in self._late]

    def written(self, tensor: Tensor) -> None:
        if not (self._trace.graph.depth or self.muted):
            storage = storage_of(tensor)
            write = _Use(tensor, layout.region(tensor), current_source())
            for read in self._late.get(storage, ()):
                if read.region.meets(write.region):
                    raise changed(tensor, read.source)
            self._writes[storage].append(write)
            self._compare(write, storage, next_call=False)

    def rebound(self, tensor: Tensor) -> None:
        """Notes an assignment of `.data`. Eager's backward would then read the new memory."""
        storage = storage_of(tensor)
        if storage in self._late:
            raise changed(tensor, self._late[storage][0].source)
        self._found += [
            _Hazard(current_source(), save, storage, raises=False)
            for save in self._saves[storage]
            if save.tensor is tensor
        ]

    def _compare(self, write: _Use, storage: StorageWeakRef, next_call: bool) -> None:
        """Finds the saves that a write affects. Eager raises if they share a version counter."""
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

    def largest_saves(self, live_nodes: Collection[int]) -> dict[torch.dtype, torch.Size]:
        """The shape of the largest real or complex tensor of each dtype that eager would save."""
        saved = (s.tensor for saves in self._saves.values() for s in saves if s.node in live_nodes)
        inexact = [tensor for tensor in saved if tensor.is_floating_point() or tensor.is_complex()]
        return {
            tensor.dtype: tensor.shape for tensor in sorted(inexact, key=lambda t: hint(t.numel()))
        }

    def mark_unsaved(self, live_nodes: Collection[int], ancestors: Iterable[object]) -> None:
        """Marks as unsaved each input that eager's backward would not read in full."""
        if not live_nodes:
            return
        unread = {id(token) for token in unread_saves(ancestors)}
        described = {each["value"]: each for each in self._trace.graph.inputs}
        for entry in self._trace.inputs.used:
            saves = self._saves.get(entry.storage, ())
            read = [s.region for s in saves if s.node in live_nodes and id(s.token) not in unread]
            if not covers(read, entry.region):
                described[entry.name]["saved"] = False

    def report(self, live_nodes: Collection[int]) -> list[Json]:
        """One entry for each pair of lines, leaving out saves that no result's backward reads."""
        inputs = self._trace.inputs.used
        state = {entry.storage for entry in inputs if entry.is_state}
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
