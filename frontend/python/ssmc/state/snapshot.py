"""The Python objects that a model or its arguments hold: their tensors, and what has changed.

One walk serves three ends. It finds and names the tensors, it gives the key under which a
recording stays valid, and it can undo whatever the model's Python did while it was recorded.
What that Python reads beyond these objects is found by watching it run (outside.py).
"""

import dis
import enum
import functools
import gc
import weakref
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterable, Mapping, Sized
from itertools import chain
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree as pytree

from ssmc.state.cursors import Cursor, ring_of
from ssmc.state.keys import Identity, Key, StringSet
from ssmc.state.objects import (
    ARRAYS,
    BY_TEXT,
    BY_VALUE,
    EAGER_MARK,
    MODULE_HOOKS,
    UNWATCHED_PACKAGES,
    has_open_attributes,
    is_mutable_class,
    is_number,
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
    Table,
    join,
    same,
)
from ssmc.state.spots import Spot
from ssmc.state.symbols import is_symbol
from ssmc.state.watch import watch
from ssmc.support.extension import extension
from ssmc.support.walks import nested_codes

#: For each class, the attributes of its instances that a model has been seen to read.
Opened = Mapping[type, Collection[str]]
#: Attributes, each as the id of its object's `__dict__` and its name.
Sites = frozenset[tuple[int, Hashable]]

_MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"training"}
#: Instances of subclasses of these may have attributes too.
_BASES = (int, float, str, tuple, list, dict)
FUNCTION_PARTS = ("__code__", "__defaults__", "__kwdefaults__")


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
    #: The containers that are left out although they hold more than plain data.
    logs: Sites = frozenset()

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
        #: The ints and floats that could be replaced, and where they are. The key has their types.
        self.numbers: list[Any] = []
        self.spots: list[Spot] = []
        #: The attributes that could be `logs` but were walked, with their lengths.
        self._lengths: list[tuple[dict[str, Any], str, int]] = []
        self.roots = dict(roots)
        self.tokens: list[Any] = []
        self._starts: list[tuple[int, str]] = []
        self._opened = opened or {}
        for name, root in roots.items():
            self.tokens.append(name)
            self._visit(root, name, self.roots, name)
        self._seal()

    def _seal(self) -> None:
        #: Equal for snapshots that differ at most in their `numbers` and their tensors.
        self.key = Key(self.tokens, self._starts)
        instances = [each for each in self.objects if is_written_in_python(type(each))]
        self._sources, values = watch(self.places, instances, self._owners())
        #: What the places held when they were last compared, and the numbers among that.
        self._seen = values, self.numbers

    def _owners(self) -> Iterable[object]:
        """The objects whose attributes may be among the places."""
        return self.objects

    def current_numbers(self) -> list[Any] | None:
        """Returns what the spots hold now, or None if anything but a number has changed."""
        before, numbers = self._seen
        changes = extension.changed_values(self._sources, before)
        if not changes:
            return None if changes is None else numbers
        now, has_new_numbers = list(before), False
        for position, new in changes:
            old, now[position] = before[position], new
            if not _is_same_value(old, new):
                if not (type(old) is type(new) and is_number(old) and is_number(new)):
                    return None
                has_new_numbers = True
        if has_new_numbers:
            try:
                numbers = list(map(Spot.read, self.spots))
            except (LookupError, TypeError):  # Another thread has changed a holder meanwhile.
                return None
        self._seen = tuple(now), numbers
        return numbers

    def grown(self) -> Sites:
        """The attributes that could be `logs`, and that have become longer since the walk."""
        return frozenset(
            (id(table), name)
            for table, name, length in self._lengths
            if _is_log(value := table.get(name)) and len(value) > length
        )

    def object_ids(self) -> Iterable[int]:
        return self.found

    def complete(self) -> None:
        """Takes any part of the snapshot that has been put off."""

    def assign(self, place: int, content: object) -> None:
        self.places[place].assign(content)

    def restore(self) -> None:
        for place in reversed(self.places):
            if place.changes():
                place.restore()

    def _is_new(self, value: object, path: str) -> bool:
        if id(value) in self.found:
            self.tokens.append(("again", self.found[id(value)][0]))
            return False
        self._list(value, path)
        return True

    def _list(self, value: object, path: str) -> None:
        self.found[id(value)] = (len(self.objects), path)
        self.objects.append(value)

    def _visit(self, value: Any, path: str, holder: object = None, key: object = None) -> None:
        """With a `holder`, the value can be replaced: the two are those of its `Spot`."""
        self._starts.append((len(self.tokens), path))
        if type(value) in weakref.ProxyTypes:  # It would pass for its referent, or raise.
            self.tokens.append(identity := Identity(value))
            self.found.setdefault(id(value), (len(self.objects), path))
            self.objects.append(identity)
            return
        if is_symbol(value) or (holder is not None and is_number(value)):
            self.tokens.append(value.__class__)
            self.numbers.append(value)
            self.spots.append(Spot(holder, key, path))
            return
        if isinstance(value, BY_VALUE):
            self.tokens.append((type(value), value))
        elif isinstance(value, BY_TEXT):
            self.tokens.append((type(value), repr(value)))
        elif isinstance(value, frozenset):
            self.tokens.append(type(value))
            self._visit_set(list(value), path)
        elif isinstance(value, tuple):
            self._visit_tuple(value, Spot(holder, key, path))
        elif isinstance(value, slice):
            self._visit((slice, value.start, value.stop, value.step), path)
        elif self._is_new(value, path):
            self.tokens.append(type(value))
            self._visit_object(value, path)
        is_derived = isinstance(value, _BASES) and is_mutable_class(type(value))
        is_derived = is_derived and hasattr(value, "__dict__")
        if is_derived and not isinstance(value, enum.Enum) and vars(value) is not value:
            self._visit(vars(value), path)

    def _visit_each(
        self, items: Iterable[tuple[object, object]], path: str, holder: object = None
    ) -> None:
        for step, item in items:
            self.tokens.append(step)
            self._visit(item, join(path, step), holder, step)
        self.tokens.append("end")

    def _visit_tuple(self, items: tuple[object, ...], spot: Spot) -> None:
        kind, fields = type(items), getattr(type(items), "_fields", None)
        can_be_rebuilt = kind is tuple or (hasattr(kind, "_make") and not kind.__dictoffset__)
        holder = spot if can_be_rebuilt and spot.holder is not None else None
        self.tokens.append(kind)
        for index, (step, item) in enumerate(zip(fields or range(len(items)), items, strict=True)):
            self.tokens.append(step)
            self._visit(item, join(spot.path, step), holder, index)
        self.tokens.append("end")

    def _visit_set(self, items: list[Any], path: str) -> None:
        if all(type(item) is str for item in items):
            self.tokens.append(StringSet(items))
        elif all(isinstance(item, type) for item in items):  # Their order is that of their ids.
            self.tokens.append(StringSet(map(repr, items)))
            self._visit_each(enumerate(sorted(items, key=repr)), path)
        else:
            self._visit_each(enumerate(items), path)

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
            if isinstance(value, defaultdict):
                name = "default_factory"
                self._visit_place(Attribute(value, name, join(path, name)))
        elif isinstance(value, set):
            self._hold(items := Items(value, path))
            self._visit_set(items.saved, path)
        elif isinstance(value, list | deque):
            self._hold(items := Items(value, path))
            self.tokens.append(value.maxlen if isinstance(value, deque) else None)
            self._visit_each(enumerate(items.saved), path, value)
        elif isinstance(value, ARRAYS):
            self.places.append(contents := Contents(value, path))
            self.tokens += (np.asarray(value).dtype, np.shape(value), contents.bytes)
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
            self.tokens.append(str(structure))
            self._visit_each(enumerate(leaves), path)
        else:
            self._visit_opaque(value, path)

    def _visit_opaque(self, value: Any, path: str) -> None:
        self.tokens.append(Identity(value, self._holds_weakly))
        if isinstance(value, BuiltinFunctionType):  # It may be a method of a list or a generator.
            self._visit(value.__self__, path)
        elif isinstance(value, MappingProxyType):
            self._visit(gc.get_referents(value)[0], path)

    def _hold(self, place: Items | Table) -> None:
        self.sites.add((id(place.holder), ...))
        self.places.append(place)

    def _visit_dict(self, table: dict[Any, Any], path: str, apart: Collection[str] = ()) -> None:
        """The values under the keys `apart` are places of their own."""
        self._hold(place := Table(table, path, apart))
        self._visit_each(place.saved.items(), path, table)
        self._visit(tuple(key for key in place.saved if not is_value(key)), path)

    def _visit_place(self, place: Single) -> None:
        if (site := (id(place.holder), place.key)) not in self.sites:
            self.sites.add(site)
            self.places.append(place)
            self._visit(place.saved, place.path, place)

    def _visit_attributes(self, value: object, path: str) -> None:
        if hasattr(value, "__dict__"):
            self._hold(place := Table(vars(value), path, self._visit_cursors(value, path)))
            self._visit_own(value, place.saved, path)
        for name in slots_of(type(value)) if is_written_in_python(type(value)) else ():
            self._visit_place(Attribute(value, name, join(path, name)))
        if isinstance(call := vars(type(value)).get("__call__"), FunctionType):
            self._visit(call, path)

    def _visit_own(self, owner: object, attributes: Mapping[str, object], path: str) -> None:
        self._visit_each(attributes.items(), path, vars(owner))

    def _visit_opened(self, value: object, path: str) -> None:
        names, slots = self._opened[type(value)], slots_of(type(value))
        if "__dict__" in names:
            self._visit_attributes(value, path)
            return
        for name in sorted(names):
            self.tokens.append(name)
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
            self.tokens.append(type(member))
            self._visit(member._parameters, name)
            self._visit(member._buffers, name)
        for name, member in family:
            apart = self._visit_cursors(member, name)
            self._hold(Table(vars(member), name, apart))
            skipped = _MODULE_INTERNALS.union(apart)
            self._visit(member._modules, name)
            own = {key: value for key, value in vars(member).items() if key not in skipped}
            self._visit_own(member, own, name)
            self._visit_hooks(member, name, MODULE_HOOKS)

    def _visit_hooks(self, module: nn.Module, path: str, tables: Iterable[str]) -> None:
        for hooks in tables:
            visit = self._visit_backward_hooks if "backward" in hooks else self._visit
            visit(getattr(module, hooks), join(path, hooks))

    def _visit_backward_hooks(self, table: dict[int, Any], path: str) -> None:
        """Backward hooks run as Python in each backward, so only their identity is in the key."""
        if self._is_new(table, path):
            self._hold(Table(table, path))
            self.tokens.append(tuple(map(Identity, table.values())))

    def _is_unvisited(self, module: nn.Module) -> bool:
        return id(module) not in self.modules

    def _visit_function(self, function: FunctionType) -> None:
        """Functions with the same code and equal closures are equal, as a loop's lambdas are."""
        code, table = function.__code__, function.__globals__
        self.tokens += (Identity(code), Identity(table), function.__name__)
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
    they are read. Those of PyTorch's and einops' layers stay, since unwatched code reads them.
    Of a module that stays in eager, it leaves out the other attributes too. So it does with the
    containers among `unread`, such as a list in which a training loop collects results."""

    def __init__(self, roots: Mapping[str, object], unread: Sites = frozenset()) -> None:
        self._in_eager: set[int] = set()
        self._unread = unread
        super().__init__(roots)

    def _visit_own(self, owner: object, attributes: Mapping[str, object], path: str) -> None:
        names = {name for name, value in attributes.items() if _is_plain_data(value)} - {"training"}
        if isinstance(owner, nn.Module) and getattr(type(owner), EAGER_MARK, EAGER_MARK in names):
            self._in_eager.update(map(id, owner.modules()))
        if id(owner) in self._in_eager:
            names = attributes.keys() - {"training", "_call_impl"}
        if not any(map(_is_unwatched_layer, type(owner).__mro__)):
            table = id(vars(owner))
            for name in attributes.keys() - names:
                if not _is_log(value := attributes[name]):
                    continue
                if (table, name) in self._unread:
                    names.add(name)
                    self.logs |= {(table, name)}
                else:
                    self._lengths.append((vars(owner), name, len(value)))
            self.left_out[table] = (owner, names)
            attributes = {**attributes, **dict.fromkeys(names)}
        super()._visit_own(owner, attributes, path)

    def _visit_hooks(self, module: nn.Module, path: str, tables: Iterable[str]) -> None:
        """A module's forward hooks run outside its `forward`, so they too matter to that only
        where they are read. Equal blocks then have equal keys, whatever their hooks' ids."""
        root = self.roots[""]
        if isinstance(root, MethodType) and root.__self__ is module and _is_forward(root):
            around = {hooks for hooks in tables if "forward" in hooks}
            _, names = self.left_out.get(id(vars(module)), (module, ()))
            self.left_out[id(vars(module))] = module, around.union(names)
            tables = [hooks for hooks in tables if hooks not in around]
        super()._visit_hooks(module, path, tables)


def _is_forward(method: MethodType) -> bool:
    return getattr(method, "__name__", None) == "forward"


def _is_same_value(old: Any, new: Any) -> bool:
    """Native getters, such as a code's `co_varnames`, make an equal tuple each time."""
    if type(old) is type(new) and type(old) in (tuple, torch.Size):
        return len(old) == len(new) and all(map(_is_same_value, old, new))
    return same(old, new) or (type(old) is type(new) is torch.device and old == new)


def _is_plain_data(value: Any, depth: int = 3) -> bool:
    if not depth or type(value) not in (list, deque, dict, defaultdict):
        return is_value(value) or is_symbol(value)
    items = list(value.values() if isinstance(value, dict) else value)
    return all(_is_plain_data(item, depth - 1) for item in items)


def _is_log(value: Any) -> TypeGuard[Sized]:
    if type(value) not in (list, deque, dict, defaultdict):
        return False
    items = list(value.values() if isinstance(value, dict) else value)
    return not any(isinstance(item, nn.Module | nn.Parameter) for item in items)


def _is_unwatched_layer(kind: type) -> bool:
    return kind is not nn.Module and kind.__module__.partition(".")[0] in UNWATCHED_PACKAGES


def own_attribute(owner: object, name: str, path: str) -> Single:
    """The place for a name in the `__dict__` of a class or of any other object."""
    is_class = isinstance(owner, type)
    return Attribute(owner, name, path) if is_class else Entry(vars(owner), name, path)
