"""Describes, in terms that hold in any process, the objects that guards know by their identity.

What watched code reads from an object has guards of its own, so a function of the model's is
described by its code, and an instance by its class. PyTorch's own code is not watched, so its
functions and instances are described with all that they hold. A description includes the size and
time of the file that defines the object.
"""

import abc
import enum
import functools
import hashlib
import marshal
import random
import re
import sys
import threading
import types
import weakref
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch._ops import OpOverload, OpOverloadPacket

from ssmc.execution.sharding import is_of_fsdp
from ssmc.recording.observing.memoised import MEMOISED
from ssmc.recording.observing.scope import Scope, scope_of_function, scope_of_module
from ssmc.state.objects import (
    is_native_record,
    is_user_module,
    is_value,
    is_written_in_python,
    slots_of,
)
from ssmc.state.outside import is_namespace
from ssmc.state.places import fetched

_DESCRIPTORS = (
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType),
)
#: The text of these says all about them.
_BY_TEXT = (
    *(types.EllipsisType, types.NotImplementedType, types.GenericAlias, types.UnionType),
    *(np.dtype, np.ufunc, torch.finfo, torch.iinfo),
)
#: A read of what one of these holds has a guard of its own.
_BY_TYPE: tuple[type, ...] = (
    weakref.ref,
    *weakref.ProxyTypes,
    ContextVar,
    types.CellType,
    types.MappingProxyType,
)
#: No stored recording depends on the state of one of these, since each call makes its own draws.
_DRAWING = (random.Random, np.random.RandomState, np.random.Generator)
_MAX_DEPTH, _MAX_ITEMS = 8, 256


class NotPortable(Exception):
    """Another process could not tell whether the recording holds. The message says why."""


def file_stamp(path: object) -> object:
    try:
        status = Path(str(path)).stat()
    except OSError:  # Such as "<stdin>", or a built-in module's None.
        return None
    return str(path), status.st_size, status.st_mtime_ns


def own_attributes(value: object) -> dict[str, Any] | None:
    """An instance's `__dict__`, without running any code of its class."""
    table = None if isinstance(value, type) else fetched(object.__getattribute__, value, "__dict__")
    return table if type(table) is dict else None


class Descriptions:
    def __init__(self, reached: Mapping[int, int]) -> None:
        """`reached` numbers, by id, the objects that the call's snapshots have reached so far."""
        self._reached = reached
        #: Numbers what has been described, which shows if two objects are one, and keeps it alive.
        self._described: dict[tuple[int, bool], tuple[int, object]] = {}
        self._stamp = functools.cache(file_stamp)

    def of(self, value: Any, depth: int = 0) -> object:
        """A `depth` above zero is for what unwatched code holds."""
        kind = type(value)
        if kind in (str, int, bool, bytes, type(None)):
            return value
        if kind in (tuple, torch.Size):
            return [self.of(item, depth) for item in value]
        if is_value(value):
            return self.of(kind), self._text_of_value(value, depth)
        if depth and (number := self._reached.get(id(value))) is not None:
            return "reached", number
        key = id(value), depth > 0 and not issubclass(kind, type)
        if key in self._described:
            return "again", self._described[key][0]
        self._described[key] = len(self._described), value
        if depth > _MAX_DEPTH:
            raise NotPortable(f"holds a {kind.__name__} too deep within PyTorch's objects")
        return self._class(value) if issubclass(kind, type) else self._object(value, depth)

    def _text_of_value(self, value: Any, depth: int) -> object:
        if isinstance(value, enum.Enum):
            return value._name_, self.of(value._value_, depth + 1)
        base: Any = next((k for k in (int, float, str, bytes) if isinstance(value, k)), type(value))
        return base.__repr__(value)

    def _home(self, module: object) -> object:
        table = own_attributes(sys.modules.get(str(module))) or {}
        return str(module), self._stamp(table.get("__file__"))

    def _class(self, kind: type) -> object:
        return (
            (self._home(kind.__module__), kind.__qualname__, kind.__name__),
            (vars(kind).get("_fields"), _registered_with(kind)),
            [self.of(base) for base in (*kind.__bases__, type(kind))],
            [(name, self.of(method.__code__)) for name, method in methods_of(kind).items()],
        )

    def _object(self, value: Any, depth: int) -> object:
        kind, deeper = type(value), functools.partial(self.of, depth=depth + 1)
        if kind is types.CodeType:  # This version of the format does not depend on references.
            return hashlib.sha256(marshal.dumps(value, 2)).digest(), self._stamp(value.co_filename)
        if kind is types.FunctionType:
            return self._function(value, depth)
        if issubclass(kind, types.ModuleType):
            return self.of(kind), self._home(vars(value).get("__name__"))
        if is_namespace(value):
            name = str(value.get("__name__"))
            return self._home(name), own_attributes(sys.modules.get(name)) is value
        if issubclass(kind, types.BuiltinFunctionType | types.MethodWrapperType):
            return getattr(value, "__module__", None), value.__name__, deeper(value.__self__)
        if kind.__name__.startswith("cython_function") and value.__module__.startswith("numpy."):
            return self._home(value.__module__), value.__qualname__
        if kind in _DESCRIPTORS:
            return self.of(value.__objclass__), value.__name__
        if issubclass(kind, OpOverload | OpOverloadPacket):
            if not str(value).startswith(("aten.", "prims.")):
                raise NotPortable(f"calls {value}, whose kernels are registered at run time")
            return str(value)
        if issubclass(kind, _BY_TEXT) or kind.__name__ == "_tuplegetter" or _is_native_enum(kind):
            return repr(value)
        if issubclass(kind, _BY_TYPE) and not depth:
            return self.of(kind)
        if (
            kind is object
            or kind in _DRAWING
            or value is torch._C._VariableFunctions
            or kind.__module__ == "_thread"
            or is_native_record(kind)
        ):
            return self.of(kind)
        # A snapshot follows these itself, where they are not within something that it does not.
        is_followed = not depth and kind in (property, staticmethod, classmethod)
        if (parts := _parts(value)) is not None:
            return self.of(kind), [self.of(part, depth + (not is_followed)) for part in parts]
        if issubclass(kind, threading.local) and not depth:
            return self.of(kind)
        if not is_written_in_python(kind) and kind is not types.SimpleNamespace:
            raise NotPortable(f"holds or reads a {kind.__name__}")
        scope = scope_of_module(str(kind.__module__))
        is_unread = hasattr(kind, "is_described_by_class") or is_of_fsdp(kind)
        if is_unread or scope is Scope.IGNORED or not (depth or scope is Scope.MACHINERY):
            return self.of(kind)
        slots = {name: fetched(object.__getattribute__, value, name) for name in slots_of(kind)}
        held = slots | (own_attributes(value) or {})
        if issubclass(kind, torch.autocast):  # These only remember what to restore.
            held = {name: item for name, item in held.items() if not name.startswith("prev")}
        return self.of(kind), deeper(tuple(held.items()))

    def _function(self, function: types.FunctionType, depth: int) -> object:
        described = [self.of(function.__code__), self.of(function.__globals__)]
        described += map(str, (function.__name__, function.__qualname__, function.__doc__))
        if depth or scope_of_function(function) is not Scope.MODEL:
            cells = [fetched(getattr, cell, "cell_contents") for cell in function.__closure__ or ()]
            held = (function.__defaults__, function.__kwdefaults__, *cells)
            described.append(self.of(held, depth + 1))
        return described


def methods_of(kind: type) -> dict[str, types.FunctionType]:
    """Those that count in a class's description. Python finds a named tuple's unseen, and PyTorch
    an autograd.Function's. A user's class may have no file, as in a notebook."""
    is_found_unseen = issubclass(kind, tuple | torch.autograd.Function)
    members = vars(kind).items() if is_found_unseen or is_user_module(str(kind.__module__)) else ()
    plain = {n: m.__func__ if isinstance(m, staticmethod | classmethod) else m for n, m in members}
    return {name: member for name, member in plain.items() if type(member) is types.FunctionType}


def _registered_with(kind: type) -> list[str]:
    """The virtual subclasses of a user's abstract class."""
    if not isinstance(kind, abc.ABCMeta) or not is_user_module(str(kind.__module__)):
        return []
    return sorted(repr(reference()) for reference in vars(abc)["_get_dump"](kind)[0])


def _is_native_enum(kind: type) -> bool:
    return type(kind).__name__ == "pybind11_type" and "__members__" in vars(kind)


def _parts(value: Any) -> list[object] | None:
    """All that a container or a wrapper of a function holds, or None for anything else."""
    kind = type(value)
    if kind is property:
        return [value.fget, value.fset, value.fdel]
    if kind in (staticmethod, classmethod) or kind.__name__ == "instancemethod":
        return [value.__func__]
    if kind is types.MethodType:
        return [value.__func__, value.__self__]
    if kind is functools.partial:
        return [value.func, value.args, value.keywords]
    if kind is MEMOISED or kind.__name__ == "_ArrayFunctionDispatcher":
        return [value.__wrapped__]
    if kind is re.Pattern:
        return [value.pattern, value.flags]
    if kind is slice:
        return [value.start, value.stop, value.step]
    if issubclass(kind, dict | list | tuple | set | frozenset) and len(value) <= _MAX_ITEMS:
        items = list(value.items() if isinstance(value, Mapping) else value)
        is_unordered = issubclass(kind, set | frozenset) and all(type(x) is str for x in items)
        return sorted(items) if is_unordered else items
    return None
