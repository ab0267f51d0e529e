"""Keeps the inputs that a call's gradients depend on as they were, until its backward has run.

A compiled call that is about to overwrite one of them sets the old values aside first. Any other
write makes backward raise, as in eager, where PyTorch's version counter shows it.
"""

import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from ssmc import layout
from ssmc.errors import Error
from ssmc.forks import fork_safe

#: Slices of a tensor: their axis, their positions and their values.
Patch = tuple[int, Tensor, Tensor]

_LIVE: "weakref.WeakSet[Keeper]" = weakref.WeakSet()
_LOCK = fork_safe(threading.Lock())


def _geometry(tensor: Tensor) -> tuple[int, torch.Size, tuple[int, ...], torch.dtype]:
    return int(tensor.storage_offset()), tensor.shape, tensor.stride(), tensor.dtype


def _slices(tensor: Tensor, patch: Patch) -> Patch:
    """What `patch` would replace."""
    axis, positions, _ = patch
    return axis, positions, tensor.index_select(axis, positions)


class _Kept:
    def __init__(self, tensor: Tensor, held: bool) -> None:
        """A tensor that is not `held` goes through autograd's hooks, which may free its memory."""
        self.storage = StorageWeakRef(tensor.untyped_storage())
        self.geometry = _geometry(tensor)
        #: Shares the version counter, and keeps its memory when `tensor.data` is assigned.
        self.alias = tensor.detach()
        if not held:
            self.alias.data = tensor.new_empty(0)
        self.version: int | None = tensor._version
        self.copy: Tensor | None = None
        self.undo: list[Patch] = []

    def is_intact(self) -> bool:
        return self.alias._version == self.version

    def set_aside(self, target: Tensor, replaced: Patch | None) -> None:
        """Call before a write to `target`, which lies in this storage."""
        if not self.is_intact():
            self.version = None
        elif replaced and _geometry(target) == self.geometry and self._has_room_for(replaced):
            self.undo.append(replaced)
        else:
            offset, shape, strides, dtype = self.geometry
            own = target.new_empty(0, dtype=dtype)
            own.set_(target.untyped_storage(), offset, shape, strides)
            if layout.region(own).meets(layout.region(target)):
                self.copy = self.restored(own.clone())

    def _has_room_for(self, patch: Patch) -> bool:
        return sum(p[2].numel() for p in (*self.undo, patch)) < self.geometry[1].numel()

    def restored(self, copy: Tensor) -> Tensor:
        for patch in reversed(self.undo):
            copy.index_copy_(*patch)
        return copy


class Keeper:
    def __init__(self, held: Mapping[str, Tensor], saved: Mapping[str, Tensor]) -> None:
        self._kept = {name: _Kept(tensor, True) for name, tensor in held.items()}
        self._kept |= {name: _Kept(tensor, False) for name, tensor in saved.items()}
        self._by_storage: dict[StorageWeakRef, list[_Kept]] | None = None
        with _LOCK:
            _LIVE.add(self)

    def release(self) -> None:
        self._kept, self._by_storage = {}, {}

    def in_storage(self, storage: StorageWeakRef) -> list[_Kept]:
        if self._by_storage is None:
            self._by_storage = {}
            for kept in self._kept.values():
                self._by_storage.setdefault(kept.storage, []).append(kept)
        return [kept for kept in self._by_storage.get(storage, ()) if kept.copy is None]

    def has_set_aside(self) -> bool:
        return any(kept.copy is not None or kept.undo for kept in self._kept.values())

    def value(self, name: str, unpacked: Tensor | None, loan: ExitStack | None) -> Tensor:
        """The tensor as forward saw it. With a `loan`, which ends with backward, replaced slices
        are put back where they were for that long, so that the whole need not be copied."""
        kept = self._kept[name]
        if kept.copy is not None:
            return kept.copy
        tensor = kept.alias
        if unpacked is not None:
            if StorageWeakRef(unpacked.untyped_storage()) != kept.storage:
                return unpacked  # A hook has kept it elsewhere.
            tensor = kept.alias.detach()
            tensor.data = unpacked
        if not kept.is_intact():
            raise Error(
                f"error: '{name}', which the gradient of a compiled model depends on, has been "
                "modified by an inplace operation\nnote: write to it after backward, or to a clone"
            )
        if kept.undo and loan is None:
            return kept.restored(tensor.clone())
        for patch in reversed(kept.undo):
            assert loan is not None
            loan.callback(tensor.data.index_copy_, *_slices(tensor, patch))
            tensor.data.index_copy_(*patch)
        return tensor


@contextmanager
def overwriting(target: Tensor, patch: Patch | None = None) -> Iterator[None]:
    """Surrounds a compiled call's write to the whole of `target`, or to the slices of `patch`."""
    storage = StorageWeakRef(target.untyped_storage())
    with _LOCK:
        affected = [kept for keeper in _LIVE for kept in keeper.in_storage(storage)]
    if affected:
        with torch.inference_mode(False), torch.no_grad():
            replaced = _slices(target, patch) if patch else None
            for kept in affected:
                kept.set_aside(target, replaced)
    yield
    for kept in affected:
        kept.version = kept.version if kept.version is None else kept.alias._version
