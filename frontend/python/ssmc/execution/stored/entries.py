"""Turns a recording into bytes and back.

An entry starts with the recording's outside reads, in order, each followed by the digest of all
that has been read up to there. Loading repeats the reads, and stops at the first that differs. So
it never follows an address, or calls a cached function, that a new recording would not have.
"""

import enum
import functools
import io
import pickle
import types
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ssmc.execution.stored.descriptions import NotPortable
from ssmc.execution.stored.directory import Directory
from ssmc.recording.observing.comparisons import Comparisons
from ssmc.recording.results.recording import Recording
from ssmc.state.keys import Key
from ssmc.state.objects import is_value
from ssmc.state.outside import Outside, Read
from ssmc.state.places import Answer, Attribute, Cell, Entry, Single, SpecialMethods, Variable
from ssmc.state.recipes import Constant
from ssmc.state.snapshot import Snapshot

#: The snapshots of the arguments and of the model.
Inner = tuple[Snapshot | None, Snapshot]

_PLAIN = (str, int, float, bool, bytes, tuple, type(None))
_IMMUTABLE = (torch.Size, slice, types.EllipsisType, np.dtype)
#: Instances of these are pickled by their content, as are those of ssmc's own classes.
_BY_CONTENT = (
    *(*_IMMUTABLE, dict, list, set, frozenset, tuple, functools.partial, enum.Enum),
    *(types.MethodWrapperType, types.GetSetDescriptorType, pytree.TreeSpec),
)
_DIGEST_BYTES = 12


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, directory: Directory) -> None:
        super().__init__(file)
        self._directory = directory

    def persistent_id(self, value: object) -> object:
        kind = type(value)
        if kind in _PLAIN:
            return None
        if (address := self._directory.address_of(value)) is not None:
            return address
        if is_value(value) or issubclass(kind, _BY_CONTENT) or kind.__module__.startswith("ssmc."):
            return None
        raise NotPortable(f"holds or reads {_named(value)}, which has no lasting name")

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Single):
            self._require_address(value.holder)
            return type(value), _arguments_of(value)
        if isinstance(value, pytree.TreeSpec) and not value.is_leaf():
            return _registered_spec, (value.type, value.context, value.children())
        if isinstance(value, Constant) and not isinstance(value.value, _IMMUTABLE):
            self._require_address(value.value)
        return NotImplemented

    def _require_address(self, value: object) -> None:
        """A copy would not do for an object that is read or returned by its identity."""
        if not is_value(value) and self._directory.address_of(value) is None:
            raise NotPortable(f"reads or returns {_named(value)}, which has no lasting name")


def _named(value: object) -> str:
    return str(getattr(value, "__qualname__", f"a {type(value).__name__}"))


def _registered_spec(kind: Any, context: object, children: list[Any]) -> pytree.TreeSpec:
    if kind not in pytree.SUPPORTED_NODES:
        raise NotPortable(f"returns {_named(kind)}, which is not yet a node of PyTorch's pytrees")
    return pytree.TreeSpec(kind, context, children)


def _arguments_of(place: Single) -> tuple[object, ...]:
    """Those of its constructor."""
    if isinstance(place, SpecialMethods | Variable):
        return (place.holder,)
    if isinstance(place, Cell):
        return place.holder, place.path
    if isinstance(place, Entry | Attribute):
        return place.holder, place.key, place.path
    assert isinstance(place, Answer)
    return place.holder, place.key, place.read, place.path


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, directory: Directory) -> None:
        super().__init__(file)
        self._directory = directory

    def persistent_load(self, address: Any) -> object:
        return self._directory.at(address)


def _added(read: Read, outside: Outside, directory: Directory) -> bytes:
    outside.add(*read)
    directory.take_in(outside)
    return directory.digest()[:_DIGEST_BYTES]


def to_bytes(
    recording: Recording, reads: list[Read], signature: Hashable, inner: Inner, directory: Directory
) -> bytes:
    """`directory` has taken in `inner`, and is used up."""
    if recording.discovered:
        raise NotPortable("uses a tensor that belongs to no object that it reads")
    if recording.collectives or recording.tensor_hooks or recording.module_hooks:
        raise NotPortable("has a collective or a gradient hook")
    if recording.eager:
        raise NotPortable("calls a function that stays in eager")
    file, outside = io.BytesIO(), Outside(inner)
    writer = _Writer(file, directory)
    writer.dump(len(reads))
    for place, owner in reads:
        writer.dump(owner)
        directory.note_owner(owner)
        writer.dump(place)
        writer.dump(_added((place.as_it_is_now(), owner), outside, directory))
    if outside.finished().key != recording.outside:
        raise NotPortable("reads something that has changed since")
    # These are large and hold only data, so they bypass the checks on each object.
    data = {name: getattr(recording, name) for name in ("graph", "graph_for_cuts", "constants")}
    rest = replace(recording, graph=None, graph_for_cuts=None, constants={})
    rest = replace(rest, outside=Key((), ()), comparisons=Comparisons())
    writer.dump((rest, signature, pickle.dumps(data)))
    return file.getvalue()


def from_bytes(entry: bytes, inner: Inner, directory: Directory) -> tuple[Recording, Outside, Any]:
    """Returns the recording, its outside and its signature, or raises `NotPortable`."""
    reader, outside = _Reader(io.BytesIO(entry), directory), Outside(inner)
    for _ in range(reader.load()):
        directory.note_owner(owner := reader.load())
        place = reader.load()
        if _added((place, owner), outside, directory) != reader.load():
            raise NotPortable(f"reads '{place.path}', which differs")
    rest, signature, data = reader.load()
    with torch.inference_mode(False):
        recording = replace(rest, outside=outside.finished().key, **pickle.loads(data))
    return recording, outside, signature
