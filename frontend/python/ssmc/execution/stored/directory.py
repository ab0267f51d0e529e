"""Gives the objects of a call addresses that another process can follow to their counterparts."""

import hashlib
import importlib
import sys
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, ModuleType
from typing import Any

from torch import nn

from ssmc.execution.stored.descriptions import Descriptions, NotPortable, methods_of, own_attributes
from ssmc.state.keys import Identity, StringSet
from ssmc.state.outside import is_namespace
from ssmc.state.places import MISSING, UNCHANGED, fetched
from ssmc.state.snapshot import Snapshot

#: A position in the directory, or a module's name, a name in it, and which of its wrappings.
Address = int | tuple[str, str, int]


class Directory:
    """Lists objects in the order in which snapshots reach them, and digests those snapshots. While
    the digests of two processes are equal, so are their lists, object for counterpart."""

    def __init__(self) -> None:
        self._objects: list[object] = []
        self._positions: dict[int, int] = {}
        self._reached: dict[int, int] = {}
        #: By id, each snapshot with how many of its objects and tokens have been taken in.
        self._taken: dict[int, tuple[Snapshot, int, int]] = {}
        self._hash = hashlib.sha256()
        self._descriptions = Descriptions(self._reached)
        for value in (MISSING, UNCHANGED, sys.modules):
            self._list(value)

    def digest(self) -> bytes:
        return self._hash.digest()

    def note(self, value: object, whole: bool = False) -> None:
        """Adds an object to the digest and the list. With `whole`, all that it holds counts."""
        self._hash.update(ascii(self._descriptions.of(value, int(whole))).encode())
        if value is not None and not whole:
            self._list_with_parts(value)

    def note_owner(self, owner: object) -> None:
        if id(owner) not in self._positions:
            self.note(owner)

    def take_in(self, snapshot: Snapshot) -> None:
        """Adds what a snapshot has gained since it was last taken in."""
        _, objects, tokens = self._taken.get(id(snapshot), (None, 0, 0))
        self._taken[id(snapshot)] = snapshot, len(snapshot.objects), len(snapshot.tokens)
        for value in snapshot.objects[objects:]:
            self._reached.setdefault(id(value), len(self._reached))
            self._list_with_parts(value)
        self._hash.update(ascii(list(map(self._token, snapshot.tokens[tokens:]))).encode())

    def _token(self, token: Any) -> object:
        kind = type(token)
        if kind is str or kind is int:
            return token
        if kind is tuple:
            return list(map(self._token, token))
        if kind is StringSet:  # A recording that depends on their order is not stored.
            return "set", sorted(token)
        if kind is Identity:
            return self._descriptions.of(token.target())
        if isinstance(token, type):
            self._list_with_parts(token)
            return self._descriptions.of(token)
        return self._descriptions.of(token, 1)  # A value, or the key of a dict.

    def _list(self, value: object) -> bool:
        if id(value) in self._positions:
            return False
        self._positions[id(value)] = len(self._objects)
        self._objects.append(value)
        return True

    def _list_with_parts(self, value: Any) -> None:
        """Its parts are the holders of the places that may be read through it."""
        if not self._list(value):
            return
        kind = type(value)
        parts: list[object] = [kind]
        if issubclass(kind, type):
            parts += (*value.__mro__, *methods_of(value).values())
        if kind is FunctionType:
            parts += (value.__globals__, value.__builtins__, *(value.__closure__ or ()))
        if kind.__dictoffset__ and (table := own_attributes(value)) is not None:
            parts.append(table)
        for part in parts:
            self._list_with_parts(part)

    def address_of(self, value: object) -> Address | None:
        if id(value) in self._positions:
            return self._positions[id(value)]
        if not (name := _name_of(value)):
            return None
        found = (i for i, each in enumerate(_named(*name)) if each is value)
        return next(((*name, index) for index in found), None)

    def at(self, address: Address) -> object:
        if isinstance(address, int):
            return self._objects[address]
        module, name, index = address
        if not name and module not in sys.modules:  # The model would import it here.
            with suppress(ImportError):
                importlib.import_module(module)
        if index >= len(found := _named(module, name)):
            raise NotPortable(f"reads '{name}' of {module}, which is not loaded")
        return found[index]


def _name_of(value: Any) -> tuple[str, str] | None:
    kind = type(value)
    if issubclass(kind, ModuleType):
        return str(vars(value).get("__name__")), ""
    if is_namespace(value):
        return str(value.get("__name__")), ""
    if kind is FunctionType:
        return str(value.__globals__.get("__name__")), value.__code__.co_qualname
    if kind is BuiltinFunctionType:
        return str(value.__module__), value.__name__
    if kind is MethodDescriptorType:
        return value.__objclass__.__module__, value.__qualname__
    return (str(value.__module__), value.__qualname__) if issubclass(kind, type) else None


def _named(module: str, name: str) -> list[object]:
    """What has this name in a loaded module, followed by all that it wraps. It imports nothing."""
    value: Any = sys.modules.get(module)
    if not name:
        return [] if value is None else [value, vars(value)]
    for step in name.split("."):
        table = vars(value) if isinstance(value, type) else own_attributes(value) or {}
        value = table.get(step)
    found = [] if value is None else [value]
    inner: list[Any]
    for each in found:
        if isinstance(each, property):
            inner = [each.fget, each.fset, each.fdel]
        elif isinstance(each, staticmethod | classmethod):
            inner = [each.__func__]
        elif isinstance(each, nn.Module):  # A decorator may turn a function into a module.
            inner = [vars(type(each)).get("forward")]
        else:
            inner = [(own_attributes(each) or {}).get("__wrapped__")]
            cells = each.__closure__ if type(each) is FunctionType else None
            inner += filter(callable, (fetched(getattr, c, "cell_contents") for c in cells or ()))
        found += [f for f in inner if f is not None and not any(f is known for known in found)]
    return found
