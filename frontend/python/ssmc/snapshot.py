"""The Python objects that a call can reach: their tensors, and whether anything has changed.

One walk serves three ends. It finds and names the tensors, it gives the key under which a
recording stays valid, and it can undo whatever the model's Python did while it was recorded.
"""

import argparse
import dataclasses
import dis
import enum
import functools
import operator
import random
import sys
from collections import deque
from collections.abc import Collection, Hashable, Iterable, Mapping
from itertools import chain
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree as pytree

from ssmc.cursors import Cursor, ring_of
from ssmc.errors import is_installed, is_standard
from ssmc.places import Attribute, Container, Contents, Entry, Place

_BY_VALUE = (
    *(type(None), bool, int, str, bytes, range, enum.Enum),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
# Their text tells -0.0 from 0.0, and finds NaN equal to itself.
_BY_TEXT = (float, complex, np.generic)
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"training"}


class Key:
    """A long tuple, hashed once."""

    def __init__(self, tokens: Iterable[Hashable]) -> None:
        self._tokens = tuple(tokens)
        self._hash = hash(self._tokens)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and self._tokens == other._tokens


class _Identity:
    """Equal only for one object, which it keeps alive so that its id is not used again."""

    def __init__(self, target: object) -> None:
        self._target = target

    def __hash__(self) -> int:
        return id(self._target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._target is other._target


def is_plain_tensor(value: object) -> bool:
    """Whether this is a dense tensor whose memory holds its values."""
    return (
        isinstance(value, torch.Tensor)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not nn.parameter.is_lazy(value)
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized)
        and not torch._C._functorch.is_functorch_wrapped_tensor(value)
    )


def join(path: str, step: object) -> str:
    return f"{path}.{step}" if path else str(step)


def _is_users(module_name: str) -> bool:
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if file is None:
        return module_name.partition(".")[0] not in sys.stdlib_module_names | {"torch", "numpy"}
    return not (is_installed(file) or is_standard(file) or module_name.startswith("ssmc."))


def has_open_attributes(value: object) -> bool:
    return not isinstance(value, type | ModuleType | torch.Tensor) and (
        isinstance(value, SimpleNamespace | argparse.Namespace)
        or dataclasses.is_dataclass(value)
        or _is_users(type(value).__module__)
    )


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[str, ...]:
    nested = (_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    return tuple(dict.fromkeys(chain(code.co_names, *nested)))


@functools.lru_cache(maxsize=1024)
def _globals_in(code: CodeType) -> tuple[str, ...]:
    own = (i.argval for i in dis.get_instructions(code) if i.opname.endswith("_GLOBAL"))
    nested = (_globals_in(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    return tuple(dict.fromkeys(chain(own, *nested)))


class Snapshot:
    """Everything reachable from some named roots, as it is now.

    The walk enters modules, containers, closures, and the objects, classes and globals of the
    user's own code. Any other object is known by its identity alone.
    """

    def __init__(self, roots: Mapping[str, object]) -> None:
        self.tensors: list[torch.Tensor] = []
        self.tensor_names: list[str] = []
        #: Also true for tensors that are not plain, and so not listed.
        self.reaches_tensors = False
        self.modules: dict[int, tuple[str, nn.Module]] = {}
        self.generators: list[random.Random | np.random.RandomState | np.random.Generator] = []
        self.places: list[Place] = []
        self.cursors: list[Cursor] = []
        self._tokens: list[Any] = []
        self._seen: dict[Hashable, tuple[int, object]] = {}
        for name, root in roots.items():
            self._tokens.append(name)
            self._visit(root, name)
        self.key = Key(self._tokens)
        #: In an order that snapshots with equal keys share.
        self.objects = [value for key, (_, value) in self._seen.items() if isinstance(key, int)]

        self._views = [view for place in self.places for view in place.views]
        self._sizes = list(map(len, self._views))
        self._items = list(chain.from_iterable(self._views))

    def is_current(self) -> bool:
        """Whether every place still holds the same objects. Runs on each call, so it stays in C."""
        return list(map(len, self._views)) == self._sizes and all(
            map(operator.is_, chain.from_iterable(self._views), self._items)
        )

    def restore(self) -> None:
        for place in self.places:
            if place.changes():
                place.restore()

    def _is_new(self, key: Hashable, value: object) -> bool:
        if key in self._seen:
            self._tokens.append(("again", self._seen[key][0]))
            return False
        self._seen[key] = (len(self._seen), value)
        return True

    def _visit(self, value: Any, path: str) -> None:
        if isinstance(value, _BY_VALUE):
            self._tokens.append((type(value), value))
        elif isinstance(value, _BY_TEXT):
            self._tokens.append((type(value), repr(value)))
        elif isinstance(value, tuple | frozenset):
            self._tokens.append(type(value))
            self._visit_each(
                zip(getattr(value, "_fields", range(len(value))), value, strict=True), path
            )
        elif isinstance(value, slice):
            self._visit((slice, value.start, value.stop, value.step), path)
        elif self._is_new(id(value), value):
            self._tokens.append(type(value))
            self._visit_object(value, path)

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
        elif isinstance(value, nn.Module):
            self._visit_module(value, path)
        elif isinstance(value, dict):
            self._visit_dict(value, path)
        elif isinstance(value, list | set | deque):
            self.places.append(Container(value, path))
            self._visit_each(enumerate(value), path)
        elif isinstance(value, np.ndarray):
            self.places.append(Contents(value, path))
            self._tokens.append((value.dtype.str, value.shape, value.tobytes()))
        elif isinstance(value, MethodType):
            self._visit(value.__self__, path)
            self._visit_method(value.__func__, type(value.__self__))
        elif isinstance(value, FunctionType):
            self._visit_function(value, None)
        elif isinstance(value, functools.partial):
            self._visit(value.func, path)
            self._visit((value.args, value.keywords), join(path, "arguments"))
        elif has_open_attributes(value) or ring_of(value):
            self._visit_attributes(value, path)
        elif type(value) in pytree.SUPPORTED_NODES:
            leaves, structure = pytree.tree_flatten(value)
            self._tokens.append(str(structure))
            self._visit_each(enumerate(leaves), path)
        else:
            if isinstance(value, random.Random | np.random.RandomState | np.random.Generator):
                self.generators.append(value)
            self._tokens.append(_Identity(value))

    def _visit_dict(self, table: dict[Any, Any], path: str) -> None:
        self.places.append(Container(table, path))
        self._visit_each(table.items(), path)

    def _visit_attributes(self, value: object, path: str) -> None:
        if hasattr(value, "__dict__"):
            apart = self._visit_cursors(value, path)
            self.places.append(Container(vars(value), path, apart))
            self._visit_each((i for i in vars(value).items() if i[0] not in apart), path)
        for base in type(value).__mro__:
            for name in vars(base).get("__slots__", ()):
                if not name.startswith("__"):
                    self._visit_attribute(value, name, join(path, name))
        self._visit_class_member(type(value), "__call__")

    def _visit_cursors(self, owner: object, path: str) -> Collection[str]:
        """Returns the names of the attributes that are cursors."""
        ring = ring_of(owner)
        for name in ring.cursors if ring else ():
            assert ring
            cursor = Cursor(vars(owner), name, getattr(owner, ring.memory).device)
            self.cursors.append(cursor)
            self.places.append(cursor)
            self._visit(cursor.tensor, join(path, name))
        return ring.cursors if ring else ()

    def _visit_attribute(self, owner: object, name: str, path: str) -> None:
        if self._is_new((id(owner), name), owner):
            place = Attribute(owner, name, path)
            self.places.append(place)
            self._visit(place.read(), path)

    def _visit_module(self, module: nn.Module, path: str) -> None:
        # Registered names come first, so that a stray reference cannot displace a state_dict key.
        family = [(n, m) for n, m in module.named_modules(prefix=path) if id(m) not in self.modules]
        self.modules.update((id(member), (name, member)) for name, member in family)
        for name, member in family:
            self._seen.setdefault(id(member), (len(self._seen), member))
            self._tokens.append(type(member))
            self._visit(member._parameters, name)
            self._visit(member._buffers, name)
        for name, member in family:
            apart = self._visit_cursors(member, name)
            self.places.append(Container(vars(member), name, apart))
            skipped = _MODULE_INTERNALS.union(apart)
            self._visit_dict(member._modules, name)
            self._visit_each((i for i in vars(member).items() if i[0] not in skipped), name)
            for hooks in _HOOKS:
                self._visit_dict(getattr(member, hooks), join(name, hooks))
                self._visit(getattr(nn.modules.module, f"_global{hooks}"), hooks)
            self._visit_class_member(type(member), "forward")

    def _visit_class_member(self, owner: type, name: str) -> None:
        for base in owner.__mro__:
            if name in vars(base) and _is_users(base.__module__):
                member = vars(base)[name]
                if isinstance(member, property):
                    self._visit_method(member.fget, owner)
                elif isinstance(member, staticmethod | classmethod):
                    self._visit_method(member.__func__, owner)
                elif isinstance(member, FunctionType):
                    self._visit_method(member, owner)
                elif not hasattr(member, "__get__"):
                    self._visit_attribute(base, name, join(base.__name__, name))

    def _visit_method(self, function: object, owner: type) -> None:
        if not isinstance(function, FunctionType):
            self._visit(function, "")
        elif self._is_new((id(function), owner), function):
            self._visit_function(function, owner)

    def _visit_function(self, function: FunctionType, owner: type | None) -> None:
        code = function.__code__
        self._tokens.append(_Identity(code))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._visit_attribute(cell, "cell_contents", name)
        self._visit(
            (function.__defaults__, function.__kwdefaults__), join(code.co_name, "defaults")
        )
        if owner and hasattr(function, "__wrapped__"):
            self._visit_method(function.__wrapped__, owner)
        if _is_users(str(function.__globals__.get("__name__"))):
            for name in _globals_in(code):
                self._visit_global(function.__globals__, name, code)
            if owner:
                for name in _names_in(code):
                    self._visit_class_member(owner, name)

    def _visit_global(self, table: dict[str, Any], name: str, code: CodeType) -> None:
        if name not in table:
            return
        value = table[name]
        if self._is_new((id(table), name), table):
            self.places.append(Entry(table, name))
            self._visit(value, name)
        # Settings are often kept one step further, as in `config.rate` or `Config.rate`.
        if isinstance(value, ModuleType) and _is_users(value.__name__):
            for member in _names_in(code):
                if member in vars(value):
                    self._visit_attribute(value, member, join(name, member))
        elif isinstance(value, type):
            for member in _names_in(code):
                self._visit_class_member(value, member)
