"""Lists a snapshot's places in the form in which the extension reads them on every call."""

import gc
import sys
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain
from types import ModuleType
from typing import Any, NamedTuple

from ssmc.state.cursors import Cursor
from ssmc.state.places import MISSING, Attribute, Entry, Items, Place, Single, SpecialMethods, Table

#: Pairs, in one flat tuple.
_Pairs = tuple[Any, ...]


class Sources(NamedTuple):
    """frontend/extension/Places.cpp reads these fields by their positions."""

    #: Each container and its size, and each instance and its class. These must stay as they are.
    sizes: _Pairs
    classes: _Pairs
    #: So must the keys of `dicts`, followed by what `key_views` yield.
    keys: tuple[object, ...]
    dicts: tuple[dict[Any, Any], ...]
    key_views: tuple[Collection[Any], ...]
    #: The values are those of `dicts`, followed by those of the next four fields.
    value_views: tuple[Collection[Any], ...]
    entries: _Pairs
    attributes: _Pairs
    readers: tuple[Callable[[], object], ...]
    #: The value of an entry or an attribute that is absent.
    missing: object


def _flat(parts: Iterable[Iterable[Any]]) -> tuple[Any, ...]:
    return tuple(chain.from_iterable(parts))


def _table_of(place: Single) -> Any:
    """The dict that holds the place's value under its key, if one does."""
    if type(place) is Attribute and isinstance(place.holder, type):
        return gc.get_referents(vars(place.holder))[0]
    return place.holder if type(place) is Entry else None


def _is_whole_dict(place: Items | Table) -> bool:
    """An OrderedDict keeps its order apart from the dict that it is."""
    return isinstance(place, Table) and not (place.apart or isinstance(place.holder, OrderedDict))


def _has_replaceable_dict(owner: object) -> bool:
    kind = type(owner)
    return bool(kind.__dictoffset__) and not issubclass(kind, type | ModuleType)


def watch(
    places: Sequence[Place], instances: Iterable[object], owners: Iterable[object]
) -> tuple[Sources, tuple[object, ...]]:
    """Returns where to read the places, and the values that they hold while they are unchanged.

    Each of `owners` whose `__dict__` has some of the places must keep that very dict.
    """
    sized: list[Any] = []
    dicts: list[Items | Table] = []
    views: list[Items | Table] = []
    entries: list[Single] = []
    attributes: list[Single] = []
    others: list[Single] = []
    for place in places:
        if isinstance(place, Items | Table):
            sized.append(place.holder)
            if place.saved:
                (dicts if _is_whole_dict(place) else views).append(place)
        elif isinstance(place, SpecialMethods):
            sized.append(vars(place.holder))
        elif isinstance(place, Single) and not isinstance(place, Cursor):
            rest = attributes if type(place) is Attribute else others
            (rest if _table_of(place) is None else entries).append(place)
    holders = {id(place.holder) for place in places}
    for owner in {id(each): each for each in owners if _has_replaceable_dict(each)}.values():
        if id((place := Attribute(owner, "__dict__", "")).saved) in holders:
            attributes.append(place)
    sources = Sources(
        sizes=_flat((each, len(each)) for each in sized),
        classes=_flat((each, type(each)) for each in instances),
        keys=_flat(place.live_keys for place in (*dicts, *views)),
        dicts=tuple(place.holder for place in dicts),
        key_views=tuple(place.live_keys for place in views if place.live_keys),
        value_views=tuple(place.live_values for place in views if place.live_values),
        entries=_flat((_table_of(place), place.key) for place in entries),
        attributes=_flat((place.holder, sys.intern(str(place.key))) for place in attributes),
        readers=tuple(place.read for place in others),
        missing=MISSING,
    )
    contents = _flat(place.live_values for place in (*dicts, *views))
    return sources, (*contents, *(place.saved for place in (*entries, *attributes, *others)))
