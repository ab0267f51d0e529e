"""The Python objects that a model or its arguments hold: their tensors, and what has changed.

One walk serves three ends. It finds and names the tensors, it gives the key under which a
recording stays valid, and it can undo whatever the model's Python did while it was recorded.
What that Python reads beyond these objects is found by watching it run (outside.py).
"""

import dis
import enum
import functools
import operator
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from itertools import chain
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree as pytree

from ssmc.state.cursors import Cursor, ring_of
from ssmc.state.objects import (
    ARRAYS,
    BY_TEXT,
    BY_VALUE,
    MODULE_HOOKS,
    has_open_attributes,
    is_mutable_class,
    is_plain_tensor,
    is_user_module,
    is_value,
    is_written_in_python,
    slots_of,
)
from ssmc.state.places import (
    Attribute,
    Cell,
    Contents,
    Entry,
    Items,
    Place,
    Single,
    SpecialMethods,
    Table,
    join,
    same,
)
from ssmc.support.walks import nested_codes

#: For each class, the attributes of its instances that a model has been seen to read.
Opened = Mapping[type, Collection[str]]

_MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"training"}
#: Instances of subclasses of these may have attributes too.
_BASES = (int, float, str, tuple, list, dict)
FUNCTION_PARTS = ("__code__", "__defaults__", "__kwdefaults__")


class Key:
    """A long tuple, hashed once."""

    def __init__(self, tokens: Iterable[Hashable]) -> None:
        self._tokens = tuple(tokens)
        self._hash = hash(self._tokens)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Key) or self._hash != other._hash:
            return False
        if self._tokens is not other._tokens:
            if self._tokens != other._tokens:
                return False
            # Equal keys come to share one tuple, which makes the next comparison immediate.
            self._tokens = other._tokens = min(self._tokens, other._tokens, key=id)
        return True


class _Identity:
    """Equal only for one object. It keeps that alive so that its id is not used again, or else
    holds it `weakly` and equals nothing once it has died."""

    __slots__ = ("_hash", "_target")  # With a `__dict__`, walks would enter it.

    def __init__(self, target: object, weakly: bool = False) -> None:
        is_weak = weakly and type(target).__weakrefoffset__
        self._target: Callable[[], object] = weakref.ref(target) if is_weak else lambda: target
        self._hash = id(target)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        target = self._target()
        return isinstance(other, _Identity) and target is not None and target is other._target()


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for each in nested_codes(code) for name in each.co_names))


@functools.lru_cache(maxsize=1024)
def _globals_in(code: CodeType) -> tuple[str, ...]:
    instructions = chain(*map(dis.get_instructions, nested_codes(code)))
    return tuple(dict.fromkeys(i.argval for i in instructions if i.opname.endswith("_GLOBAL")))


class Snapshot:
    """Everything that some named roots hold, as it is now.

    The walk enters modules, containers, closures, the user's own objects, the globals of their
    functions, and the attributes that are `opened`. Any other object is known by its identity.
    """

    _holds_weakly = False

    def __init__(self, roots: Mapping[str, object], opened: Opened | None = None) -> None:
        self.tensors: list[torch.Tensor] = []
        self.tensor_names: list[str] = []
        #: Unlike `tensors`, this also counts sparse, lazy and other tensors that are not plain.
        self.reaches_tensors = False
        self.modules: dict[int, tuple[str, nn.Module]] = {}
        self.places: list[Place] = []
        self.cursors: list[Cursor] = []
        #: Every object that was reached. Snapshots with equal keys list theirs in the same order.
        self.objects: list[object] = []
        #: Maps each object's id to its position in `objects` and its path.
        self.found: dict[int, tuple[int, str]] = {}
        #: Each place, as the id of its holder and its key. A whole container has the key `...`.
        self.sites: set[tuple[int, Hashable]] = set()
        #: By the id of an object's `__dict__`, the object and the names whose values are left out.
        self.left_out: dict[int, tuple[object, Collection[str]]] = {}
        self._opened = opened or {}
        self._tokens: list[Any] = []
        for name, root in roots.items():
            self._tokens.append(name)
            self._visit(root, name)
        self._seal()

    def _seal(self) -> None:
        self.key = Key(self._tokens)
        containers = [place for place in self.places if isinstance(place, Items | Table)]
        self._containers = [place.holder for place in containers]
        self._containers += [vars(p.holder) for p in self.places if isinstance(p, SpecialMethods)]
        self._sizes = list(map(len, self._containers))
        self._views = [view for place in containers if place.saved for view in place.views]
        self._items = list(chain.from_iterable(self._views))
        apart = (Cursor, SpecialMethods)
        singles = [p for p in self.places if isinstance(p, Single) and not isinstance(p, apart)]
        self._readers, self._values = [p.read for p in singles], [p.saved for p in singles]
        self._instances = [each for each in self.objects if is_written_in_python(type(each))]
        self._classes = list(map(type, self._instances))

    def is_current(self) -> bool:
        """Whether every place holds the same objects. It runs on each call, so loops are in C."""
        values, saved = list(map(operator.call, self._readers)), self._values
        return (
            list(map(len, self._containers)) == self._sizes
            and all(map(operator.is_, chain.from_iterable(self._views), self._items))
            and list(map(type, self._instances)) == self._classes
            and (all(map(operator.is_, values, saved)) or all(map(same, values, saved)))
        )

    def restore(self) -> None:
        for place in reversed(self.places):
            if place.changes():
                place.restore()

    def _is_new(self, value: object, path: str) -> bool:
        if id(value) in self.found:
            self._tokens.append(("again", self.found[id(value)][0]))
            return False
        self._list(value, path)
        return True

    def _list(self, value: object, path: str) -> None:
        self.found[id(value)] = (len(self.objects), path)
        self.objects.append(value)

    def _visit(self, value: Any, path: str) -> None:
        if type(value) in weakref.ProxyTypes:  # It would pass for its referent, or raise.
            self._tokens.append(identity := _Identity(value))
            self.found.setdefault(id(value), (len(self.objects), path))
            self.objects.append(identity)
            return
        if isinstance(value, BY_VALUE):
            self._tokens.append((type(value), value))
        elif isinstance(value, BY_TEXT):
            self._tokens.append((type(value), repr(value)))
        elif isinstance(value, tuple | frozenset):
            self._tokens.append(type(value))
            fields = getattr(type(value), "_fields", None) or range(len(value))
            self._visit_each(zip(fields, value, strict=True), path)
        elif isinstance(value, slice):
            self._visit((slice, value.start, value.stop, value.step), path)
        elif self._is_new(value, path):
            self._tokens.append(type(value))
            self._visit_object(value, path)
        is_derived = isinstance(value, _BASES) and is_mutable_class(type(value))
        is_derived = is_derived and hasattr(value, "__dict__")
        if is_derived and not isinstance(value, enum.Enum) and vars(value) is not value:
            self._visit(vars(value), path)

    def _visit_each(self, items: Iterable[tuple[object, object]], path: str) -> None:
        for step, item in items:
            self._tokens.append(step)
            self._visit(item, join(path, step))
        self._tokens.append("end")

    def _visit_object(self, value: Any, path: str) -> None:
        self.reaches_tensors |= isinstance(value, torch.Tensor)
        if is_plain_tensor(value):
            self.tensors.append(value)
            self.tensor_names.append(path)
            self._visit_dict(vars(value), path)
        elif isinstance(value, nn.Module):
            self._visit_module(value, path)
        elif isinstance(value, dict):
            self._visit_dict(value, path)
        elif isinstance(value, list | set | deque):
            self._hold(items := Items(value, path))
            self._visit_each(enumerate(items.saved), path)
        elif isinstance(value, ARRAYS):
            self.places.append(contents := Contents(value, path))
            self._tokens += (np.asarray(value).dtype.str, np.shape(value), contents.bytes)
        elif isinstance(value, MethodType):
            self._visit(value.__self__, path)
            self._visit(value.__func__, path)
        elif isinstance(value, functools.partial):
            self._visit(value.func, path)
            self._visit((value.args, value.keywords), join(path, "arguments"))
        else:
            self._visit_other(value, path)

    def _visit_other(self, value: Any, path: str) -> None:
        if isinstance(value, FunctionType):
            self._visit_function(value)
        elif has_open_attributes(value) or ring_of(value):
            self._visit_attributes(value, path)
        elif type(value) in self._opened:
            self._visit_opened(value, path)
        elif type(value) in pytree.SUPPORTED_NODES:
            leaves, structure = pytree.tree_flatten(value)
            self._tokens.append(str(structure))
            self._visit_each(enumerate(leaves), path)
        else:
            self._visit_opaque(value, path)

    def _visit_opaque(self, value: Any, path: str) -> None:
        self._tokens.append(_Identity(value, self._holds_weakly))
        if isinstance(value, BuiltinFunctionType):  # It may be a method of a list or a generator.
            self._visit(value.__self__, path)

    def _hold(self, place: Items | Table) -> None:
        self.sites.add((id(place.holder), ...))
        self.places.append(place)

    def _visit_dict(self, table: dict[Any, Any], path: str, apart: Collection[str] = ()) -> None:
        """The values under the keys `apart` are places of their own."""
        self._hold(place := Table(table, path, apart))
        self._visit_each(place.saved.items(), path)
        self._visit(tuple(key for key in place.saved if not is_value(key)), path)

    def _visit_place(self, place: Single) -> None:
        if (site := (id(place.holder), place.key)) not in self.sites:
            self.sites.add(site)
            self.places.append(place)
            self._visit(place.saved, place.path)

    def _visit_attributes(self, value: object, path: str) -> None:
        if hasattr(value, "__dict__"):
            self._hold(place := Table(vars(value), path, self._visit_cursors(value, path)))
            self._visit_own(value, place.saved, path)
        for name in slots_of(type(value)) if is_written_in_python(type(value)) else ():
            self._visit_place(Attribute(value, name, join(path, name)))
        if isinstance(call := vars(type(value)).get("__call__"), FunctionType):
            self._visit(call, path)

    def _visit_own(self, owner: object, attributes: Mapping[str, object], path: str) -> None:
        self._visit_each(attributes.items(), path)

    def _visit_opened(self, value: object, path: str) -> None:
        names, slots = self._opened[type(value)], slots_of(type(value))
        if "__dict__" in names:
            self._visit_attributes(value, path)
            return
        for name in sorted(names):
            self._tokens.append(name)
            if name in slots:
                self._visit_place(Attribute(value, name, join(path, name)))
            elif hasattr(value, "__dict__"):
                self._visit_place(Entry(vars(value), name, join(path, name)))

    def _visit_cursors(self, owner: object, path: str) -> Collection[str]:
        """Returns the names of the attributes that are cursors."""
        if not (ring := ring_of(owner)):
            return ()
        for name in ring.cursors:
            cursor = Cursor(vars(owner), name, getattr(owner, ring.memory).device)
            self.cursors.append(cursor)
            self.places.append(cursor)
            self._visit(cursor.tensor, join(path, name))
        return ring.cursors

    def _visit_module(self, module: nn.Module, path: str) -> None:
        # Registered names come first, so that a stray reference cannot displace a state_dict key.
        family = [(n, m) for n, m in module.named_modules(prefix=path) if self._is_unvisited(m)]
        self.modules.update((id(member), (name, member)) for name, member in family)
        for name, member in family:
            if id(member) not in self.found:
                self._list(member, name)
            self._tokens.append(type(member))
            self._visit(member._parameters, name)
            self._visit(member._buffers, name)
        for name, member in family:
            apart = self._visit_cursors(member, name)
            self._hold(Table(vars(member), name, apart))
            skipped = _MODULE_INTERNALS.union(apart)
            self._visit(member._modules, name)
            own = {key: value for key, value in vars(member).items() if key not in skipped}
            self._visit_own(member, own, name)
            for hooks in MODULE_HOOKS:
                visit = self._visit_backward_hooks if "backward" in hooks else self._visit
                visit(getattr(member, hooks), join(name, hooks))

    def _visit_backward_hooks(self, table: dict[int, Any], path: str) -> None:
        """Backward hooks run as Python in each backward, so only their identity is in the key."""
        if self._is_new(table, path):
            self._hold(Table(table, path))
            self._tokens.append(tuple(map(_Identity, table.values())))

    def _is_unvisited(self, module: nn.Module) -> bool:
        return id(module) not in self.modules

    def _visit_function(self, function: FunctionType) -> None:
        """Functions with the same code and equal closures are equal, as a loop's lambdas are."""
        code, table = function.__code__, function.__globals__
        self._tokens += (_Identity(code), _Identity(table))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._visit_place(Cell(cell, name))
        for name in FUNCTION_PARTS:
            self._visit_place(Attribute(function, name, join(code.co_name, name.strip("_"))))
        if is_user_module(str(table.get("__name__"))):
            for name in filter(table.__contains__, _globals_in(code)):
                self._visit_place(Entry(table, name, name))
                self._visit_members(table[name], name, _names_in(code))

    def _visit_members(self, owner: object, path: str, names: Iterable[str]) -> None:
        """Finds the layers that a function reaches through a module or class: `models.encoder`."""
        if isinstance(owner, ModuleType | type):
            for name in names:
                if isinstance(vars(owner).get(name), nn.Module | nn.Parameter):
                    self._visit_place(own_attribute(owner, name, join(path, name)))


class ModelSnapshot(Snapshot):
    """Its key leaves out plain attributes, such as a step count or a log, which matter only where
    they are read. Those of PyTorch's layers stay, since code that is not watched may read them."""

    def _visit_own(self, owner: object, attributes: Mapping[str, object], path: str) -> None:
        names = {name for name, value in attributes.items() if _is_plain_data(value)} - {"training"}
        if not any(map(_is_a_layer_of_torch, type(owner).__mro__)):
            self.left_out[id(vars(owner))] = (owner, names)
            attributes = {**attributes, **dict.fromkeys(names)}
        super()._visit_own(owner, attributes, path)


def _is_plain_data(value: Any, depth: int = 3) -> bool:
    if not depth or type(value) not in (list, deque, dict, defaultdict):
        return is_value(value)
    items = list(value.values() if isinstance(value, dict) else value)
    return all(_is_plain_data(item, depth - 1) for item in items)


def _is_a_layer_of_torch(kind: type) -> bool:
    return kind is not nn.Module and kind.__module__.startswith("torch.")


def own_attribute(owner: object, name: str, path: str) -> Single:
    """The place for a name in the `__dict__` of a class or of any other object."""
    is_class = isinstance(owner, type)
    return Attribute(owner, name, path) if is_class else Entry(vars(owner), name, path)
