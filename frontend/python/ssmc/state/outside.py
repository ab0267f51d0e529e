"""What a recording read beyond the objects that its model and arguments hold."""

import copy
import os
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

from torch import Tensor, nn

from ssmc.state.keys import Key
from ssmc.state.places import Attribute, Entry, Place, Single
from ssmc.state.snapshot import Snapshot
from ssmc.support.recording_flag import RECORDING

#: A place that was read, and the object whose part it is.
Read = tuple[Single, object]
ENVIRONMENT = vars(os.environ)["_data"]


def is_namespace(value: object) -> bool:
    """Whether this is a dict of modules, or of global or environment variables, of which a model
    reads only few."""
    if value is sys.modules or value is ENVIRONMENT:
        return True
    return type(value) is dict and ("__builtins__" in value or "__spec__" in value)


class Outside(Snapshot):
    """A snapshot whose roots are places, in the order in which they were first read.

    It enters modules and containers, which code written in C reads unseen. Any other object is
    known by its identity, and each attribute that was read from it is a root of its own.
    """

    # A recording keeps its key, which must not keep a weakly held object alive.
    _holds_weakly = True

    def __init__(self, inner: Sequence[Snapshot | None], reads: Iterable[Read] = ()) -> None:
        """`inner` holds the snapshots of the arguments and the model, whose objects are skipped."""
        self._inner = {which: each for which, each in enumerate(inner) if each}
        self.reads: list[Read] = []
        #: The arguments' objects that it has met, by their positions, and the arguments' key.
        self._met: dict[int, object] = {}
        self._met_among: Key | None = None
        #: Whether it has reached an object by a weak reference alone.
        self.follows_weak_reference = False
        self._entries: dict[int, set[Any]] = defaultdict(set)
        super().__init__({})
        for place, owner in reads:
            self.add(_in_present_dict(place, owner).as_it_is_now(), owner)

    def finished(self) -> "Outside":
        """Makes the key, and lets go of the arguments."""
        self._seal()
        self._inner = {}
        return self

    def serves(self, key: Key | None, objects: Sequence[object], ids: Iterable[int]) -> bool:
        """Whether it shares with arguments of this key and these objects, which have these ids,
        just what it shared with its own."""
        if self._met and not (
            key == self._met_among and all(objects[at] is met for at, met in self._met.items())
        ):
            return False
        return self.found.keys().isdisjoint(ids)

    def knows(self, value: object) -> bool:
        """Whether any of the call's snapshots has reached this object, so that it is not new."""
        return id(value) in self.found or any(id(value) in s.found for s in self._inner.values())

    def is_argument(self, value: object) -> bool:
        return 0 in self._inner and id(value) in self._inner[0].found

    def path_of(self, value: object) -> str:
        snapshots = (self, *self._inner.values())
        return next((s.found[id(value)][1] for s in snapshots if id(value) in s.found), "")

    def all_objects(self) -> list[object]:
        """Returns the objects of all the call's snapshots."""
        return [value for each in (*self._inner.values(), self) for value in each.objects]

    def places_in(self, holders: Collection[int]) -> list[Place]:
        """The places, in any of the call's snapshots, of the objects that have these ids."""
        snapshots = (self, *self._inner.values()) if holders else ()
        return [place for each in snapshots for place in each.places if id(place.holder) in holders]

    def covers(self, holder: object, key: Hashable) -> bool:
        sites = ((id(holder), key), (id(holder), ...))
        return not self.sites.isdisjoint(sites) or any(
            not each.sites.isdisjoint(sites)
            and key not in each.left_out.get(id(holder), (0, ()))[1]
            for each in self._inner.values()
        )

    def owner_of(self, table: object) -> object:
        """Returns the model's object that has this `__dict__`, if the key omits some entries."""
        omitting = (each.left_out for each in self._inner.values() if id(table) in each.left_out)
        return next((left_out[id(table)][0] for left_out in omitting), None)

    def add(self, place: Single, owner: object) -> None:
        if type(place) is Entry:
            place.is_attribute = place.holder is getattr(owner, "__dict__", None)
        self.reads.append((place, owner))
        # The owner's position is in the key, since an equal object in its place has other places.
        self.tokens.append(self._position_of(owner))
        if not self.covers(place.holder, place.key):
            if isinstance(place, Entry):
                self._entries[id(place.holder)].add(place.key)
            if isinstance(place.read, weakref.ref) and place.saved is not None:
                self.follows_weak_reference |= not self.knows(place.saved)
            self._visit_place(place)

    def _owners(self) -> Iterable[object]:
        return *self.objects, *(owner for place, owner in self.reads if type(place) is Entry)

    def _position_of(self, value: object) -> Hashable:
        for which, snapshot in self._inner.items():
            if id(value) in snapshot.found:
                position = snapshot.found[id(value)][0]
                if which == 0:
                    self._met[position], self._met_among = value, snapshot.key
                return which, position
        return self.found[id(value)][0] if id(value) in self.found else None

    def _is_new(self, value: object, path: str) -> bool:
        # The call's signature already says which tensors are the same object.
        if isinstance(value, Tensor) or not self.knows(value):
            return super()._is_new(value, path)
        self.tokens.append(("again", self._position_of(value)))
        return False

    def _is_unvisited(self, module: nn.Module) -> bool:
        return all(id(module) not in each.modules for each in (self, *self._inner.values()))

    def _visit_object(self, value: Any, path: str) -> None:
        if is_namespace(value):
            self._visit_opaque(value, path)
        else:
            super()._visit_object(value, path)

    def _visit_dict(self, table: dict[Any, Any], path: str, apart: Collection[str] = ()) -> None:
        super()._visit_dict(table, path, frozenset(self._entries.get(id(table), ())))

    def _visit_cursors(self, owner: object, path: str) -> Collection[str]:
        """Finds no cursors, since they must be known before the model runs."""
        return ()

    def _visit_other(self, value: Any, path: str) -> None:
        self._visit_opaque(value, path)
        if isinstance(value, property):
            self._visit((value.fget, value.fset, value.fdel), path)
        elif isinstance(value, staticmethod | classmethod):
            self._visit(value.__func__, path)
        elif isinstance(value, FunctionType):
            self._visit(vars(value).get("__wrapped__"), path)


def _in_present_dict(place: Single, owner: object) -> Single:
    """An object's whole `__dict__` may have been replaced."""
    if type(place) is Entry and place.is_attribute and place.holder is not vars(owner):
        return Entry(vars(owner), place.key, place.path)
    return place


def _weakly(place: Single, owner: object) -> Callable[[], Read | None]:
    """Gives the read for as long as its owner lives, and holds neither that nor the value."""
    is_entry = type(place) is Entry and place.is_attribute
    if (is_entry or type(place) is Attribute) and type(owner).__weakrefoffset__:
        return partial(_read_of, weakref.ref(owner), is_entry, str(place.key), place.path)
    emptied = copy.copy(place)
    emptied.saved = None
    return lambda: (emptied, owner)


def _read_of(reference: weakref.ref[object], is_entry: bool, name: str, path: str) -> Read | None:
    if (owner := reference()) is None:
        return None
    return (Entry(vars(owner), name, path) if is_entry else Attribute(owner, name, path)), owner


class OutsideReads:
    """The places outside that some recordings have read. It gives their snapshot for each call."""

    def __init__(self, outside: Outside, state: Snapshot) -> None:
        self._latest: tuple[Outside, weakref.ref[Snapshot]] | None = None
        #: A snapshot keeps its objects alive. So if some are weakly held, each call takes its own.
        self._weak_reads: list[Callable[[], Read | None]] = []
        if outside.follows_weak_reference:
            self._weak_reads = [_weakly(*read) for read in outside.reads]
        else:
            self._latest = outside, weakref.ref(state)

    @staticmethod
    def identity(outside: Outside) -> Hashable:
        """Returns a key that is equal for the same places, for as long as those are alive."""
        if outside.follows_weak_reference:
            return object()
        return tuple((id(place.holder), place.key) for place, _ in outside.reads)

    def snapshot(self, arguments: Snapshot | None, state: Snapshot) -> tuple[Outside, list[Any]]:
        """Returns a snapshot that is current but for its numbers, and those."""
        if self._latest is None:
            with RECORDING:
                reads = filter(None, [find() for find in self._weak_reads])
                outside = Outside((arguments, state), reads).finished()
            return outside, outside.numbers
        outside, its_state = self._latest
        given: Any = None, (), ()
        if arguments:
            given = arguments.key, arguments.objects, arguments.object_ids()
        if (
            its_state() is state
            and outside.serves(*given)
            and (numbers := outside.current_numbers()) is not None
        ):
            return outside, numbers
        with RECORDING:
            outside = Outside((arguments, state), outside.reads).finished()
        self._latest = outside, weakref.ref(state)
        return outside, outside.numbers
