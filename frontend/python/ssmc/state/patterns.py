"""Tells, without a walk, whether a call's arguments would give the key of an earlier snapshot.

The snapshot's places are written out as one straight function. For `f(x, {"step": 3})` it has:

    [v1, v2] = args
    if type(v1) is not c1: return None
    ...
    if [*c3(v2)] != c4: return None
    [v4] = c5(v2)
    if type(v4) is not c6: return None

It holds no tensor and no container of the arguments, so it keeps no cache of a model alive.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from ssmc.state.keys import Identity
from ssmc.state.objects import (
    BY_TEXT,
    BY_VALUE,
    has_open_attributes,
    is_dense_and_unwrapped,
    is_number,
    is_plain_tensor,
    is_value,
)
from ssmc.state.places import MISSING, Attribute, Entry, Items, Place, Table, built_in_class
from ssmc.state.snapshot import Opened, Snapshot
from ssmc.state.spots import Spot

#: The tensors, numbers and objects that a snapshot would list, and the ids of those objects and of
#: their dicts of attributes.
Match = tuple[list[Tensor], list[Any], list[object], set[int]]

#: Python would take seconds to compile the function for a longer key.
_MAX_TOKENS = 100_000
_CONTAINERS = (dict, list, deque, set)


class NoPattern(Exception):
    """The arguments hold a module, a function, an array or something else that needs the walk."""


class Pattern:
    def __init__(
        self, snapshot: Snapshot, args: Sequence[Any], kwargs: Mapping[str, Any], opened: Opened
    ) -> None:
        """`snapshot` is that of these arguments, and of no function mode."""
        # A keyword can hide another of the snapshot's roots, if it is not an identifier.
        if len(snapshot.tokens) > _MAX_TOKENS or not all(map(str.isidentifier, kwargs)):
            raise NoPattern
        writer = _Writer(snapshot, opened)
        writer.roots(len(args), list(kwargs))
        self._places = [writer.place(place) for place in snapshot.places]
        self.key = snapshot.key
        self.match: Callable[[Sequence[Any], Mapping[str, Any]], Match | None] = writer.function()

    def place_among(self, objects: Sequence[object], number: int) -> Place:
        """Makes one of the places of the arguments whose match has these objects."""
        owner, is_attribute, make = self._places[number]
        return make(vars(objects[owner]) if is_attribute else objects[owner])


def _address(holder: object, key: Hashable) -> Hashable:
    """Equal for spots that stand for the same number."""
    return _address(holder.holder, holder.key) if isinstance(holder, Spot) else id(holder), key


class _Writer:
    def __init__(self, snapshot: Snapshot, opened: Opened) -> None:
        self._snapshot, self._opened = snapshot, opened
        self._lines: list[str] = []
        self._constants: dict[str, object] = {}
        self._count = 0
        self._opaque = {id(t.target()) for t in snapshot.tokens if type(t) is Identity}
        #: The variable of each object and dict of attributes, by id, and of each number.
        self._variables: dict[int, str] = {}
        self._numbers = dict.fromkeys((_address(s.holder, s.key) for s in snapshot.spots), "")
        #: By the id of a dict of attributes, its owner's position among the objects.
        self._owners: dict[int, int] = {}

    def roots(self, count: int, keywords: list[str]) -> None:
        roots = self._snapshot.roots
        self._fail_if(f"len(args) != {count} or [*kwargs] != {self._constant(keywords)}")
        for source, names in (("args", map(str, range(count))), ("kwargs.values()", keywords)):
            self._each(source, [(name, roots[name]) for name in names], roots)

    def place(self, place: Place) -> tuple[int, bool, Callable[[Any], Place]]:
        """Returns the position of its object, whether it is in that one's dict, and its maker."""
        if not (holder := self._variables.get(id(place.holder))):
            raise NoPattern
        make: Callable[[Any], Place]
        if type(place) is Table and not place.apart:
            self._table(holder, place)
            make = partial(Table, path=place.path)
        elif type(place) is Items:
            self._items(holder, place)
            make = partial(Items, path=place.path)
        elif type(place) is Entry:
            source = f"dict.get({holder}, {self._constant(place.key)}, MISSING)"
            self._value(self._bound(source), place.saved, place, None)
            make = partial(Entry, key=place.key, path=place.path)
        elif type(place) is Attribute:
            source = f"getattr({holder}, {self._constant(place.key)}, MISSING)"
            self._value(self._bound(source), place.saved, place, None)
            make = partial(Attribute, name=str(place.key), path=place.path)
        else:
            raise NoPattern
        if id(place.holder) in self._owners:
            return self._owners[id(place.holder)], True, make
        return self._snapshot.found[id(place.holder)][0], False, make

    def function(self) -> Any:
        snapshot, variables = self._snapshot, self._variables
        if not (all(self._numbers.values()) and all(id(o) in variables for o in snapshot.objects)):
            raise NoPattern
        tensors, objects = (
            _listed(variables[id(each)] for each in part)
            for part in (snapshot.tensors, snapshot.objects)
        )
        self._lines.append(f"ids = {{*map(id, {_listed(variables.values())})}}")
        self._fail_if(f"len(ids) != {len(variables)}")
        self._lines.append(f"return {tensors}, {_listed(self._numbers.values())}, {objects}, ids")
        # Unpacking fails for another length, and iterating if another thread changes a container.
        text = "".join(f"  {line}\n" for line in self._lines)
        text = f"def match(args, kwargs):\n try:\n{text} except (RuntimeError, ValueError): pass"
        scope = self._constants | {"MISSING": MISSING, "is_number": is_number}
        scope["is_dense_and_unwrapped"] = is_dense_and_unwrapped
        exec(compile(text, "<pattern of arguments>", "exec"), scope)
        return scope.pop("match")

    def _table(self, holder: str, place: Table) -> None:
        kind, keys = built_in_class(place.holder), list(place.saved)
        if not all(map(is_value, keys)):
            raise NoPattern
        self._fail_if(f"[*{self._constant(kind.keys)}({holder})] != {self._constant(keys)}")
        if keys:
            values = f"{self._constant(kind.values)}({holder})"
            self._each(values, list(place.saved.items()), place.holder)

    def _items(self, holder: str, place: Items) -> None:
        kind = built_in_class(place.holder)
        items = f"{self._constant(kind.__iter__)}({holder})"
        if kind is deque:
            self._fail_if(f"{holder}.maxlen != {place.holder.maxlen}")
        if kind is set and not all(type(item) is str for item in place.saved):
            raise NoPattern
        self._each(items, list(enumerate(place.saved)), place.holder)

    def _each(self, source: str, items: Sequence[tuple[Any, object]], holder: object) -> None:
        names = [self._new() for _ in items]
        self._lines.append(f"{_listed(names)} = {source}")
        for name, (key, item) in zip(names, items, strict=True):
            self._value(name, item, holder, key)

    def _value(self, name: str, value: Any, holder: object, key: Hashable) -> None:
        """Checks the variable `name`, which held `value` at the spot with this holder and key."""
        kind = type(value)
        if id(value) in self._variables:
            self._fail_if(f"{name} is not {self._variables[id(value)]}")
        elif value is None or kind is bool:
            self._fail_if(f"{name} is not {value}")
        elif id(value) in self._opaque:
            self._variables[id(value)] = name
            self._fail_if(f"{name} is not {self._constant(value)}")
        else:
            self._fail_if(f"type({name}) is not {self._constant(kind)}")
            self._of_known_type(name, value, holder, key)
            self._attributes(name, value)

    def _of_known_type(self, name: str, value: Any, holder: object, key: Hashable) -> None:
        if (address := _address(holder, key)) in self._numbers:
            self._numbers[address] = name
            if type(value) is not int:
                self._fail_if(f"not is_number({name})")
        elif isinstance(value, BY_VALUE):
            self._fail_if(f"{name} != {self._constant(value)}")
        elif isinstance(value, BY_TEXT):
            self._fail_if(f"repr({name}) != {self._constant(repr(value))}")
        elif isinstance(value, tuple):
            self._each(name, list(enumerate(value)), Spot(holder, key, ""))
        elif is_plain_tensor(value):
            self._variables[id(value)] = name
            self._fail_if(f"not is_dense_and_unwrapped({name})")
        elif id(value) in self._snapshot.found and self._has_only_places(value):
            self._variables[id(value)] = name
        else:
            raise NoPattern

    def _has_only_places(self, value: object) -> bool:
        """Whether its class and its places are all that a snapshot notes of it."""
        is_instance = has_open_attributes(value) or type(value) in self._opened
        return isinstance(value, _CONTAINERS) or (is_instance and not isinstance(value, nn.Module))

    def _attributes(self, name: str, value: object) -> None:
        found, table = self._snapshot.found, getattr(value, "__dict__", None)
        if id(table) in found:
            self._value(self._bound(f"{name}.__dict__"), table, None, None)
        elif table is not None and id(value) in found:
            if id(table) in self._variables:  # Two objects share it.
                raise NoPattern
            self._variables[id(table)] = self._bound(f"{name}.__dict__")
            self._owners[id(table)] = found[id(value)][0]

    def _bound(self, source: str) -> str:
        self._lines.append(f"{(name := self._new())} = {source}")
        return name

    def _new(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def _constant(self, value: object) -> str:
        self._constants[name := f"c{len(self._constants)}"] = value
        return name

    def _fail_if(self, condition: str) -> None:
        self._lines.append(f"if {condition}: return None")


def _listed(names: Iterable[str]) -> str:
    return f"[{', '.join(names)}]"
