"""Collects the reads and writes of one run of a model, and turns each read into a guarded place."""

import enum
import inspect
import operator
import threading
import types
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from ssmc.recording.observing.scope import is_pythons_own
from ssmc.recording.observing.shared_arrays import SharedArrays
from ssmc.state.late_reads import LateRead, changed, is_same
from ssmc.state.objects import is_mutable_class, is_value, is_written_in_python
from ssmc.state.outside import Outside
from ssmc.state.places import MISSING, Answer, Attribute, Cell, Entry, SpecialMethods, fetched, join
from ssmc.state.snapshot import FUNCTION_PARTS
from ssmc.support.errors import Error, Source, current_source, refusal

#: These attributes need no guard: they are fixed, or the guard on the object's class covers them.
_LABELS = frozenset(("__class__", "__name__", "__qualname__", "__module__", "__doc__"))
#: A module's snapshot covers its own, and that of its class is always None while recording.
_LABELS |= {"_compiled_call_impl"}


@dataclass(frozen=True)
class Write:
    source: Source | None
    in_backward: bool


@dataclass(frozen=True)
class Unguarded:
    """The reason why a recording is valid for one call only."""

    #: What the line does, such as "reads the clock".
    what: str
    source: Source | None
    #: Whether a second run of the same call would get the same.
    repeats: bool
    #: False if the graph is reusable, and only the Python objects that the call leaves are not.
    is_in_graph: bool = True


class Findings:
    def __init__(self, outside: Outside, in_backward: Callable[[], bool]) -> None:
        self.outside = outside
        #: The first write to each object, by the object's id and then by key (None for the whole).
        self.writes: dict[int, dict[Hashable, Write]] = defaultdict(dict)
        #: The attributes that were read from objects which no snapshot enters, by class.
        self.opened: dict[type, set[str]] = defaultdict(set)
        #: The id of the object that each write changed, in order.
        self.written_holders: list[int] = []
        #: Is told of each object that is about to be written, even one that the call has made.
        self.before_write: Callable[[object], None] | None = None
        self.arrays = SharedArrays()
        #: What custom backwards have read, each with what it held when that backward ended.
        self._late: dict[Hashable, tuple[LateRead, object]] = {}
        self._reading: dict[Hashable, LateRead] = {}
        #: The keys in `_late` of the places that outlive the call.
        self._lasting: set[Hashable] = set()
        #: Whether gradients are on only because forward mode is done by differentiating backward.
        self.forces_grad_mode = False
        #: `settle_late_reads` raises this, since the model could catch it if raised at once.
        self._refusal: Error | None = None
        self.unguarded: Unguarded | None = None
        #: What it used that stays fixed in this process but may differ in another, if anything.
        self.of_this_process: str | None = None
        #: Maps the id of each fake that the model gave attributes to the fake and their names.
        self.labelled: dict[int, tuple[Tensor, set[str]]] = {}
        self._in_backward = in_backward
        self._members: dict[tuple[tuple[type, ...], str], object] = {}
        self._cells: dict[int, types.FunctionType] = {}
        self._functions: set[types.FunctionType] = set()
        #: By id: the code that has run, and the code of the functions that it can make.
        self._entered: dict[int, types.CodeType] = {}
        self._inner_codes: set[int] = set()

    def cannot_guard(self, what: str, repeats: bool) -> None:
        if self._in_backward():  # Backward is recorded in forward, so this would be too early.
            self._refuse(f"the backward of an autograd.Function {what}", "do that in forward")
        if self.unguarded is None or (self.unguarded.repeats and not repeats):
            self.unguarded = Unguarded(what, current_source(), repeats)

    def use_identity(self, value: object) -> None:
        """Notes a use of `id(value)` or of `value` as a key. Each call has new arguments."""
        if isinstance(value, Tensor) and self.outside.is_argument(value):
            self.cannot_guard("tells one argument from another by its identity", repeats=True)

    def read_grad_mode(self) -> None:
        if torch.is_grad_enabled() and self._in_backward():
            self._refuse(
                "the backward of an autograd.Function reads the grad mode, but is compiled once "
                "for both",
                "keep only the differentiable form, or mark it once_differentiable",
            )
        elif torch.is_grad_enabled() and self.forces_grad_mode:
            self._refuse(
                "the model reads the grad mode, which a compiled model needs on in forward mode",
                "call jvp outside torch.no_grad()",
            )

    def _refuse(self, problem: str, advice: str) -> None:
        self._refusal = self._refusal or refusal(problem, advice)

    def wrote(self, holder: object, key: Hashable = None) -> None:
        self.written_holders.append(id(holder))
        if self.before_write:
            self.before_write(holder)
        if key not in (writes := self.writes[id(holder)]):
            writes[key] = Write(current_source(), self._in_backward())

    def entry(self, table: dict[Any, Any], key: Any, owner: object = None, path: str = "") -> None:
        if not self.outside.covers(table, key):
            self.outside.add(Entry(table, key, join(path, key)), owner)

    def attribute(self, owner: object, name: str, path: str) -> None:
        if not self.outside.covers(owner, name):
            self.outside.add(Attribute(owner, name, join(path, name)), owner)

    def answer(self, holder: object, key: Hashable, read: Callable[[], object], path: str) -> None:
        if not self.outside.covers(holder, key):
            self.outside.add(Answer(holder, key, read, path), holder)

    def member(self, classes: tuple[type, ...], name: str) -> object:
        """Guards a look-up in these classes, and gives what it finds."""
        if (classes, name) not in self._members:
            found = MISSING
            for base in classes:
                if is_mutable_class(base):
                    self.attribute(base, name, base.__name__)
                if (found := vars(base).get(name, MISSING)) is not MISSING:
                    break
            self._members[classes, name] = found
        return self._members[classes, name]

    def guard_special_methods(self) -> None:
        """Call when the model has run. Python looks for a method such as `__bool__` with no
        instruction, so nothing shows that it has found none."""
        kinds = chain(map(type, self.outside.all_objects()), *(mro for mro, _ in self._members))
        for base in dict.fromkeys(b for kind in dict.fromkeys(kinds) for b in kind.__mro__):
            if is_mutable_class(base) and not self.outside.covers(base, SpecialMethods):
                self.outside.add(SpecialMethods(base), base)

    def get_inherited(self, after: type, kind: type, name: str) -> None:
        self.member(kind.__mro__[kind.__mro__.index(after) + 1 :], name)

    def get_attribute(self, owner: Any, name: str) -> None:
        kind = type(owner)
        if name in _LABELS:
            return
        if kind is super:
            after = owner.__thisclass__
            self.get_inherited(after, owner.__self_class__ or after, name)
        elif kind in weakref.ProxyTypes:
            self.get_attribute(self._referent(owner), name)
        elif issubclass(kind, type):
            self.member(kind.__mro__, name)
            self.member(owner.__mro__, name)
            self._note_late(inspect.getattr_static, owner, name)
        else:
            if kind.__module__.startswith("torch.backends"):  # Its attributes are switches.
                self.answer(owner, name, partial(getattr, owner, name, MISSING), name)
            member = self.member((Tensor if kind is FakeTensor else kind).__mro__, name)
            if issubclass(kind, types.ModuleType):
                self.entry(vars(owner), name, path=owner.__name__)
            elif self._was_there(owner):
                self._get_own(owner, name, member)
            else:
                self._note_late(inspect.getattr_static, owner, name, lasts=False)
                return
            self._note_late(inspect.getattr_static, owner, name)

    def _was_there(self, value: object) -> bool:
        return issubclass(type(value), enum.Enum) or self.outside.knows(value)

    def behind_proxy(self, value: object) -> object:
        """The object that a weak proxy stands for, while that lives. Any other value is itself."""
        with suppress(ReferenceError):
            return self._referent(value) if type(value) in weakref.ProxyTypes else value
        return value

    def _referent(self, proxy: Any) -> object:
        referent = proxy.__repr__.__self__
        if self.outside.knows(proxy):
            self.answer(proxy, None, weakref.ref(referent), self.outside.path_of(proxy))
        return referent

    def _get_own(self, owner: Any, name: str, member: object) -> None:
        kind, path = type(owner), self.outside.path_of(owner)
        table, is_slot = _table_of(owner), type(member) is types.MemberDescriptorType
        if name == "_version" and issubclass(kind, Tensor):
            self.cannot_guard("reads a tensor's version", repeats=True)
        if isinstance(member, property) or issubclass(kind, Tensor | np.ndarray):
            return
        if name == "__dict__":
            if table is None or not self.outside.covers(table, ...):
                self.answer(owner, name, partial(getattr, owner, name, MISSING), path)
        elif kind is types.CellType:
            self._cell(owner, path)
        elif is_slot or name in FUNCTION_PARTS:
            self.attribute(owner, name, path)
        elif type(member) is types.GetSetDescriptorType:
            self.answer(owner, name, partial(getattr, owner, name, MISSING), join(path, name))
        elif issubclass(kind, threading.local):
            if type(member) is not types.FunctionType:
                self.attribute(owner, name, path)
        elif table is not None:
            self.entry(table, name, owner, path)
        if is_written_in_python(kind) and (table is not None or is_slot):
            self.opened[kind].add(name)

    def set_attribute(self, owner: Any, name: str) -> None:
        if type(owner) in weakref.ProxyTypes:
            owner = self._referent(owner)
        self.get_attribute(owner, name)
        if self.before_write:
            self.before_write(owner)
        if type(owner) is FakeTensor:
            self.labelled.setdefault(id(owner), (owner, set()))[1].add(name)
        elif issubclass(type(owner), type | types.ModuleType) or self._was_there(owner):
            self.wrote(owner, name)
            if (table := _table_of(owner)) is not None:
                self.wrote(table, name)

    def get_global(self, tables: Iterable[dict[str, Any]], name: str) -> None:
        for table in tables:
            self.entry(table, name)
            if name in table:
                self._note_late(operator.getitem, table, name)
                return

    def get_item(self, container: object, key: object) -> None:
        if type(container) in (dict, list) and is_value(key):
            self._note_late(operator.getitem, container, key, self.outside.knows(container))

    def note_made(self, function: types.FunctionType) -> None:
        """Notes a function that the recorder has made from one that is running."""
        self._functions.add(function)

    def enter(self, function: types.FunctionType) -> None:
        """Guards a function's code and defaults, unless this call has made it."""
        if function in self._functions:
            return
        code, is_known = function.__code__, self.outside.knows(function)
        if id(code) not in self._entered:
            self._entered[id(code)] = code
            self._inner_codes.update(
                id(each) for each in code.co_consts if type(each) is type(code)
            )
        if not is_known and str(function.__globals__.get("__name__")).startswith("numpy."):
            return  # Only NumPy's native code reaches it, so nothing can replace it.
        is_local = "<locals>" in code.co_qualname or code.co_name.startswith("<")
        if is_known or not (is_local and id(code) in self._inner_codes):
            if not is_known and _is_third_partys(function):
                self.of_this_process = f"reaches {code.co_qualname} through a registry"
            self._functions.add(function)
            for name in FUNCTION_PARTS:
                self.attribute(function, name, function.__name__)
            self._cells.update(dict.fromkeys(map(id, function.__closure__ or ()), function))

    def get_cell(self, cell: types.CellType, name: str) -> None:
        if id(cell) in self._cells:
            self._cell(cell, name)
        self._note_late(getattr, cell, "cell_contents", id(cell) in self._cells)

    def _cell(self, cell: types.CellType, path: str) -> None:
        if not self.outside.covers(cell, "cell_contents"):
            self.outside.add(Cell(cell, path), self._cells.get(id(cell), cell))

    def _note_late(
        self, fetch: Callable[[Any, Any], object], holder: Any, key: Any, lasts: bool = True
    ) -> None:
        # An adapter is watched like the model, and may read the recorder's own changing state.
        if str(type(holder).__module__).startswith("ssmc.recording."):
            return
        if self._in_backward() and not _is_code(fetched(fetch, holder, key)):
            read = LateRead(fetch, holder, key, current_source())
            self._reading.setdefault((id(holder), key), read)
            if lasts:
                self._lasting.add((id(holder), key))

    def end_backward(self) -> None:
        """Notes the values that a custom backward has read, now that it cannot change them."""
        for place, read in self._reading.items():
            self._late.setdefault(place, (read, fetched(read.fetch, read.holder, read.key)))
        self._reading.clear()

    def settle_late_reads(self) -> list[LateRead]:
        """Call this when forward has ended. It returns the reads that each backward must check."""
        if self._refusal:
            raise self._refusal
        for read, value in self._late.values():
            if not is_same(value, fetched(read.fetch, read.holder, read.key)):
                raise changed(value, read.source)
        return [read for place, (read, _) in self._late.items() if place in self._lasting]


def _is_third_partys(function: types.FunctionType) -> bool:
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    return not (is_pythons_own(function.__code__, package) or package in ("ssmc", "torch", "numpy"))


def _is_code(value: object) -> bool:
    """Whether this is a module, class, function or descriptor, which we assume is not replaced."""
    kind = type(value)
    is_definition = issubclass(kind, types.ModuleType | type | types.BuiltinFunctionType)
    return value is MISSING or is_definition or hasattr(kind, "__get__")


def _table_of(owner: object) -> dict[str, Any] | None:
    """Its `__dict__`, without running any code of its class."""
    if isinstance(owner, type | threading.local):
        return None
    table = fetched(object.__getattribute__, owner, "__dict__")
    return table if isinstance(table, dict) else None
