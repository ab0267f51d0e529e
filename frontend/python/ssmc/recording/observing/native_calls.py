"""Infers what a call of a function written in C reads and changes, which no instruction shows."""

import functools
import logging
import operator
import os
import re
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from ssmc.recording.observing.findings import Findings
from ssmc.recording.observing.generators import GENERATORS, Generators, defaults_of_torch
from ssmc.recording.observing.memoised import MEMOISED, Memoised
from ssmc.recording.observing.operands import CONTAINERS, Operands
from ssmc.recording.observing.symbol_uses import SymbolUses
from ssmc.recording.observing.system_calls import is_of_this_process, what_it_reads
from ssmc.state.objects import is_native_record, slots_of
from ssmc.state.places import Variable

#: These use only an object's class or identity.
_INSPECTING = frozenset(("isinstance", "issubclass", "type", "id", "callable", "print"))
#: These leave a container as it is.
_READING = {
    *("len", "get", "keys", "values", "items", "copy", "index", "count", "iter", "reversed"),
    *("list", "tuple", "dict", "set", "sorted", "enumerate", "zip", "sum", "min", "max"),
    *("any", "all", "bool", "str", "repr", "cat", "stack", "__getitem__", "__contains__"),
}
#: The results of these do not depend on the order of a set that they are given.
_IN_ANY_ORDER = {
    *("len", "sorted", "any", "all", "min", "max", "bool", "frozenset", "set"),
    *(vars(set).keys() - {"pop", "__iter__", "__repr__", "__reduce__"}),
}
#: These go through the items of what they are given too.
_NESTING = ("map", "starmap", "from_iterable", "chain", "str", "repr", "format", "array")
#: These take an object's whole state, for `copy` and `pickle`.
_COPYING = frozenset(("__reduce__", "__reduce_ex__", "__getstate__"))
_ATTRIBUTE_READS = frozenset(("getattr", "hasattr", "__getattribute__"))
_ATTRIBUTE_WRITES = frozenset(("setattr", "delattr", "__setattr__", "__delattr__"))
_OF_NUMPYS_GENERATOR = (np.random.seed, np.random.get_state, np.random.set_state)
_SWITCHES = (
    *(torch.are_deterministic_algorithms_enabled, torch.get_float32_matmul_precision),
    *(torch.is_anomaly_enabled, torch.get_num_threads, threading.get_ident, os.getpid),
    *(torch.get_autocast_dtype, sys.getrecursionlimit),
)


def _is_switch(callee: Any) -> bool:
    """Whether it tells a global setting."""
    if type(callee) is types.FunctionType and str(callee.__module__).startswith("torch.backends"):
        return callee.__name__.endswith("_enabled")
    return any(callee is switch for switch in _SWITCHES)


def _bound_to(callee: object) -> object:
    """Returns the object of which this is a native method, or None for a plain function."""
    is_bound = isinstance(callee, types.BuiltinFunctionType | types.MethodWrapperType)
    owner = getattr(callee, "__self__", None) if is_bound else None
    return None if is_native_record(type(owner)) or isinstance(owner, types.ModuleType) else owner


class NativeCalls:
    def __init__(
        self, findings: Findings, operands: Operands, generators: Generators, symbols: SymbolUses
    ) -> None:
        #: The generators that the last call was given.
        self.in_use: list[Any] = []
        #: Whether the model seeds, saves or restores one of PyTorch's generators, or has its own.
        self.controls_torch_rng = False
        #: What the model has called last.
        self.latest: object = None
        #: Is told of each draw instead, while a function runs that every call will run too.
        self.on_draw: Callable[[Any], None] | None = None
        self.memoised = Memoised(findings)
        self._operands, self._symbols = operands, symbols
        self._findings, self._outside, self._generators = findings, findings.outside, generators

    def call(self, callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        kind = type(callee)
        if kind is types.MethodType:
            self.call(callee.__func__, (callee.__self__, *args), kwargs)
        elif kind is functools.partial:
            self.call(callee.func, (*callee.args, *args), {**callee.keywords, **kwargs})
        elif kind is MEMOISED:
            self.memoised.call(callee, args, kwargs)
        elif kind is operator.attrgetter and args:
            self._get_paths(args[0], callee.__reduce__()[1])
        elif issubclass(kind, weakref.ref):
            if self._outside.knows(callee):
                self._findings.answer(callee, None, callee, self._outside.path_of(callee))
        elif callee is logging.Logger.isEnabledFor and self._outside.knows(args[0]):
            ask = functools.partial(callee, *args)
            self._findings.answer(args[0], (callee, *args[1:]), ask, "")
        elif callee is torch.is_grad_enabled:
            self._findings.read_grad_mode()
        elif _is_switch(callee) and not kwargs and all(type(x) is str for x in args):
            ask = functools.partial(callee, *args)
            self._findings.answer(callee, tuple(args), ask, callee.__name__)
        else:
            self.latest = callee
            for value in (*args, *kwargs.values()):
                if type(value) is torch.Generator and self._outside.knows(value):
                    self.note_rng_control(value)
            if not self._runs_python(callee):
                self._native(callee, args, kwargs)

    def _runs_python(self, callee: Any) -> bool:
        kind = type(callee)
        if issubclass(kind, type):
            return type(self._findings.member(callee.__mro__, "__init__")) is types.FunctionType
        return types.FunctionType in (kind, type(self._findings.member(kind.__mro__, "__call__")))

    def _native(self, callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        name, receiver = getattr(callee, "__name__", ""), None
        if self._symbols.has_symbols:
            self._symbols.native_call(callee, _bound_to(callee), args, kwargs)
        if is_of_this_process(callee):
            self._findings.of_this_process = f"calls {name}()"
        if name in _INSPECTING:
            if name == "id" and args:
                self._findings.use_identity(args[0])
            self._operands.iterate(kwargs.get("file"))
            return
        if isinstance(callee, types.MethodDescriptorType | types.WrapperDescriptorType):
            receiver = args[0] if args else None
        elif (receiver := _bound_to(callee)) is not None:
            args = (receiver, *args)
        if name in _ATTRIBUTE_READS | _ATTRIBUTE_WRITES and len(args) > 1:
            if isinstance(args[1], str) and name in _ATTRIBUTE_READS:
                self._operands.get_attribute(*args[:2])
            elif isinstance(args[1], str):
                self._findings.set_attribute(*args[:2])
        elif callee is vars and args:
            self._operands.get_attribute(args[0], "__dict__")
        elif (
            name == "get" and len(args) > 1 and isinstance(receiver, dict | types.MappingProxyType)
        ):
            self._operands.get_item(*args[:2])
        else:
            for value in (*args, *kwargs.values()):
                self._given(value, name, has_key="key" in kwargs)
            self._fields(name, args, kwargs)
            if what := what_it_reads(callee, args, kwargs):
                self._findings.cannot_guard(what, repeats=False)
            elif any(callee is function for function in _OF_NUMPYS_GENERATOR):
                self._draw(np.random.mtrand._rand)
            elif receiver is not None:
                self._method(receiver, name, args[1:])

    def _fields(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Guards the attributes that `str.format`, `attrgetter` or `reduce(getattr)` will read."""
        given = (*args, *kwargs.values())
        getters = (x for x in given if type(x) is operator.attrgetter)
        paths = [path for getter in getters for path in getter.__reduce__()[1]]
        owners = [item for x in given if paths and type(x) in (list, tuple) for item in x]
        if name == "format" and args and type(args[0]) is str:
            paths, owners = re.findall(r"{\w*\.([\w.]+)", args[0]), list(given[1:])
        if name == "reduce" and len(args) == 3 and args[0] is getattr:
            paths, owners = [".".join(args[1])] if type(args[1]) in (list, tuple) else [], [args[2]]
        for owner in owners:
            self._get_paths(owner, paths)

    def _given(self, value: Any, name: str, has_key: bool) -> None:
        """Notes what the native function called `name` may do with one of its arguments."""
        kind = type(value)
        if issubclass(kind, CONTAINERS) and name not in _READING:
            self._findings.wrote(value)
        if issubclass(kind, GENERATORS):
            if self._outside.knows(value) and kind is not torch.Generator:
                self._draw(value)
        elif kind is types.BuiltinFunctionType and name in (
            "map",
            "iter",
            "filter",
            "sorted",
            "starmap",
        ):
            self._native(value, (), {})
        else:
            in_order = has_key or name not in _IN_ANY_ORDER
            self._operands.iterate(value, in_order, depth=2 * (name in _NESTING))
            self._operands.look_into(value)

    def _draw(self, generator: Any) -> None:
        if self.on_draw:
            self.on_draw(generator)
            return
        self._findings.cannot_guard("draws from a random generator on the host", repeats=True)
        self._generators.before_use(generator)
        self.in_use.append(generator)

    def note_rng_control(self, generator: torch.Generator | None = None) -> None:
        self._findings.cannot_guard("uses a random generator of PyTorch itself", repeats=True)
        self.controls_torch_rng = True
        for each in filter(None, (generator, *defaults_of_torch())):
            self._generators.before_use(each)
            self.in_use.append(each)

    def _method(self, receiver: Any, name: str, args: Sequence[Any]) -> None:
        kind, is_known = type(receiver), self._outside.knows(receiver)
        if kind is ContextVar:
            if is_known and not self._outside.covers(receiver, None):
                self._outside.add(Variable(receiver), receiver)
            if name != "get":
                self._findings.wrote(receiver)
        elif issubclass(kind, GENERATORS):
            if kind is torch.Generator and is_known:
                self.note_rng_control(receiver)
            elif name == "seed" and all(value is None for value in args):
                self._findings.cannot_guard("seeds from the system's random source", repeats=False)
        elif not issubclass(kind, type):
            if name in _COPYING and is_known:
                for each in ("__dict__", *slots_of(kind)):
                    self._operands.get_attribute(receiver, each)
                self._operands.iterate(getattr(receiver, "__dict__", None))
            self._operands.require_guardable(receiver, f"calls {name}() of")

    def _get_paths(self, owner: object, paths: Iterable[str]) -> None:
        for path in paths:
            value = owner
            for name in path.split("."):
                self._operands.get_attribute(value, name)
                value = getattr(value, name, None)

    def draw(self, op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Runs a random op of PyTorch on real tensors."""
        own = kwargs.get("generator")
        used = list(filter(self._generators.has, [own] if own else defaults_of_torch()))
        for generator in used:
            self._generators.before_use(generator)
        result = op(*args, **kwargs)
        for generator in used:
            self._generators.after_use(generator)
        return result
