"""Keeps the inputs that a call's gradients depend on as they were, until its backward has run.

A compiled call that is about to overwrite one of them sets the old values aside first. Any other
write makes backward raise, as in eager, where PyTorch's version counter shows it.

A write looks only at what is kept of its own storage, and each entry leaves that list once it is
set aside. So a call costs the same however many backwards are pending.
"""

import copy
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import starmap

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from ssmc.state.patches import Patch, replaced_by, write_patch
from ssmc.support import layout
from ssmc.support.errors import Error
from ssmc.support.extension import extension
from ssmc.support.forks import fork_safe

#: Up to this many pending calls are searched one by one, which is cheaper than indexing them.
_FEW = 16
#: Calls add to this without the lock, so it is read only through a copy.
_RECENT: "set[weakref.ref[SavedInputs]]" = set()
_forget = _RECENT.discard
_BY_STORAGE: "weakref.WeakValueDictionary[StorageWeakRef, weakref.WeakSet[_Kept]]"
_BY_STORAGE = weakref.WeakValueDictionary()
_LOCK = fork_safe(threading.RLock())


def _geometry(tensor: Tensor) -> tuple[int, torch.Size, tuple[int, ...], torch.dtype]:
    return int(tensor.storage_offset()), tensor.shape, tensor.stride(), tensor.dtype


class _Kept:
    def __init__(self, alias: Tensor, version: int) -> None:
        #: Shares the version counter, and keeps its memory when the tensor's `.data` is assigned.
        self.alias = alias
        self.version: int | None = version
        self.copy: Tensor | None = None
        #: The slices that a write replaced, and the entry that tracks the tensor after that write.
        self.undo: tuple[Patch, _Kept] | None = None
        #: How many elements are in the patches that lead to this entry.
        self.logged = 0
        #: How many writes to other parts of its storage it has seen.
        self.nearby_writes = 0
        #: A copy of this entry's values, which an older entry may take and roll back further.
        self.rolled_back: Tensor | None = None
        self._index: weakref.WeakSet[_Kept] | None = None

    @cached_property
    def storage(self) -> StorageWeakRef:
        return StorageWeakRef(self.alias.untyped_storage())

    @cached_property
    def geometry(self) -> tuple[int, torch.Size, tuple[int, ...], torch.dtype]:
        return _geometry(self.alias)

    def hand_over(self) -> Tensor:
        """Lets go of the memory, and returns the tensor with a version counter of its own."""
        tensor = self.alias.data
        self.storage, self.geometry = StorageWeakRef(tensor.untyped_storage()), _geometry(tensor)
        self.alias.data = tensor.new_empty(0)
        return tensor

    def is_intact(self) -> bool:
        return self.alias._version == self.version

    def is_in_place(self) -> bool:
        return self.copy is None and self.undo is None and self.version is not None

    def add_to_index(self) -> None:
        """Each entry holds its storage's set, so the set lives as long as any of them."""
        self._index = _BY_STORAGE.setdefault(self.storage, weakref.WeakSet())
        self._index.add(self)

    def remove_from_index(self) -> None:
        if self._index is not None:
            self._index.discard(self)

    def has_room_for(self, patch: Patch) -> bool:
        return self.logged + patch[2].numel() < self.geometry[1].numel()

    def within(self, tensor: Tensor) -> Tensor:
        """Returns the elements at this entry's position in the storage of `tensor`."""
        offset, shape, strides, dtype = self.geometry
        own = tensor.new_empty(0, dtype=dtype)
        return own.set_(tensor.untyped_storage(), offset, shape, strides)

    def later_patches(self) -> tuple[list[Patch], "_Kept"]:
        """Returns the patches that undo later writes, newest first, and their starting entry."""
        patches, kept = [], self
        while kept.undo and kept.rolled_back is None:
            patch, kept = kept.undo
            patches.append(patch)
        return patches[::-1], kept


class SavedInputs:
    """Most calls see no write before their backward, and need only an alias and a version of each
    input. The entries are made from those when they are first needed."""

    _entries: dict[str, _Kept] | None = None
    _watched: Mapping[str, tuple[Tensor, int]] = {}
    _by_storage: dict[StorageWeakRef, list[_Kept]] | None = None

    def __init__(self, positions: Mapping[str, int], tensors: Sequence[Tensor]) -> None:
        """`positions` names the `tensors`, in their order."""
        self._positions, self._aliases = positions, extension.aliases(tensors)
        _RECENT.add(weakref.ref(self, _forget))

    @property
    def _kept(self) -> dict[str, _Kept]:
        if self._entries is None:
            with _LOCK:
                if self._entries is None:
                    entries = starmap(_Kept, self._aliases)
                    self._entries = dict(zip(self._positions, entries, strict=True))
        return self._entries

    def hand_over(self, name: str) -> Tensor:
        """Returns an input for autograd's hooks, which may then free its memory. Autograd's own
        check of the version does not apply to it, since this class allows the safe writes."""
        return self._kept[name].hand_over()

    def watch(self, inputs: Mapping[str, Tensor]) -> None:
        """Holds inputs that backward is unlikely to need, without copying them before a write."""
        self._watched = {
            name: (tensor.detach(), tensor._version)
            for name, tensor in inputs.items()
            if name not in self._positions and not tensor.is_inference()
        }

    def release(self) -> None:
        _forget(weakref.ref(self))
        with _LOCK:
            self._entries, self._watched, self._by_storage = {}, {}, {}
            self._positions, self._aliases = {}, []

    def add_to_index(self) -> None:
        for kept in filter(_Kept.is_in_place, self._kept.values()):
            kept.add_to_index()

    def in_storage(self, storage: StorageWeakRef) -> list[_Kept]:
        if self._by_storage is None:
            self._by_storage = {}
            for kept in self._kept.values():
                self._by_storage.setdefault(kept.storage, []).append(kept)
        return [kept for kept in self._by_storage.get(storage, ()) if kept.is_in_place()]

    def has_set_aside(self) -> bool:
        entries = self._entries or {}
        return any(kept.copy is not None or kept.undo for kept in entries.values())

    def value(self, name: str, unpacked: Tensor | None, cleanup: ExitStack | None) -> Tensor:
        """Returns the tensor as forward saw it. With a `cleanup`, which is closed after backward,
        old slices are put back in place until then, so that the whole need not be copied."""
        position = self._positions.get(name)
        tensor: Tensor | None
        if position is None or self._entries is None:
            if position is None:
                tensor, version = self._watched.get(name, (None, 0))
            else:
                tensor, version = self._aliases[position]
            if tensor is None or tensor._version != version:
                raise _modified(name)
            return tensor
        kept = self._entries[name]
        if kept.copy is not None:
            return kept.copy
        patches, latest = kept.later_patches()
        tensor = latest.copy if latest.rolled_back is None else latest.rolled_back
        if tensor is None:
            tensor = kept.alias
            if unpacked is not None:
                if StorageWeakRef(unpacked.untyped_storage()) != kept.storage:
                    return unpacked  # A hook has kept it elsewhere.
                tensor = kept.alias.detach()
                tensor.data = unpacked
            if not latest.is_intact():
                raise _modified(name)
        if kept.undo is None:
            return tensor
        if cleanup is None:
            return _patched(tensor.detach().clone(), patches)
        if len(patches) > _FEW or latest.rolled_back is not None or latest.copy is not None:
            # Backward goes from the last call to the first, so each undoes only its own patches.
            tensor = tensor.detach().clone() if latest.rolled_back is None else tensor
            latest.rolled_back = None
            kept.undo[1].rolled_back = _patched(tensor, patches[:-1])
            patches = patches[-1:]
        for patch in patches:
            cleanup.callback(_patched, tensor.data, [replaced_by(tensor, patch)])
            _patched(tensor.data, [patch])
        return tensor


def _patched(tensor: Tensor, patches: Iterable[Patch]) -> Tensor:
    for patch in patches:
        write_patch(tensor, patch)
    return tensor


def _modified(name: str) -> Error:
    return Error(
        f"error: '{name}', which the gradient of a compiled model depends on, has been "
        "modified by an inplace operation\nnote: write to it after backward, or to a clone"
    )


def _in_storage(storage: StorageWeakRef) -> list[_Kept]:
    with _LOCK:
        references = _RECENT.copy()
        calls = [saved for reference in references if (saved := reference())]
        if len(calls) > _FEW:
            _RECENT.difference_update(references)
            while calls:
                calls.pop().add_to_index()
        recent = (kept for saved in calls for kept in saved.in_storage(storage))
        return [*recent, *_BY_STORAGE.get(storage, ())]


def _set_aside(affected: list[_Kept], target: Tensor, replaced: Patch | None) -> list[_Kept]:
    """Copies what the write would destroy. Returns the entries that need only `replaced`."""
    copies: dict[object, Tensor] = {}
    patched = []
    for kept in affected:
        if not kept.is_intact():
            kept.version = None
        elif replaced and _geometry(target) == kept.geometry and kept.has_room_for(replaced):
            patched.append(kept)
        elif kept.geometry in copies:
            kept.copy = copies[kept.geometry]
        else:
            own, kept.nearby_writes = kept.within(target), kept.nearby_writes + 1
            is_slow_to_check = min(kept.nearby_writes, len(affected)) > _FEW
            if is_slow_to_check or layout.region(own).meets(layout.region(target)):
                kept.copy = copies[kept.geometry] = own.clone()
    return patched


def _link_successors(patched: list[_Kept], replaced: Patch) -> None:
    """After a write, gives each entry its patch and an entry for the tensor's new version."""
    successors: dict[object, _Kept] = {}
    for kept in patched:
        counter = id(kept) if kept.is_intact() else None
        if counter not in successors:
            successors[counter] = successor = copy.copy(kept)
            successor.version = kept.alias._version
            successor.add_to_index()
        successor = successors[counter]
        successor.logged = max(successor.logged, kept.logged + replaced[2].numel())
        kept.undo = (replaced, successor)


def are_any_saved() -> bool:
    """Whether a backward is pending. If not, a write needs no `overwriting`."""
    return bool(_RECENT or _BY_STORAGE)


@contextmanager
def overwriting(target: Tensor, patch: Patch | None = None) -> Iterator[None]:
    """Surrounds a compiled call's write to the whole of `target`, or to the slices of `patch`."""
    if not (affected := _in_storage(StorageWeakRef(target.untyped_storage()))):
        yield
        return
    with torch.inference_mode(False), torch.no_grad():
        replaced = replaced_by(target, patch) if patch else None
        patched = _set_aside(affected, target, replaced)
    yield
    with _LOCK:
        if replaced:
            _link_successors(patched, replaced)
        for kept in affected:
            if kept.is_in_place():
                kept.version = kept.alias._version
            else:
                kept.remove_from_index()
