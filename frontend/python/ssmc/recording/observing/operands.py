"""Guards what the interpreter itself reads or changes in an operand, such as its items."""

import gc
import sys
from collections import deque
from functools import partial
from itertools import islice
from types import FunctionType, MappingProxyType, ModuleType, SimpleNamespace, WrapperDescriptorType
from typing import Any

import torch

from ssmc.recording.observing.findings import Findings
from ssmc.recording.observing.system_calls import unrepeatable
from ssmc.state.objects import ARRAYS, is_value, is_written_in_python
from ssmc.state.outside import ENVIRONMENT, is_namespace

CONTAINERS = (dict, list, set, deque)
_MAX_ITEMS = 64
#: Native objects from these packages hold no hidden state that can change a result.
_GUARDABLE_PACKAGES = {
    *("builtins", "collections", "torch", "numpy", "re", "_thread", "_contextvars"),
    *("decimal", "datetime", "_struct", "functools", "operator", "weakref", "types", "typing"),
}


class Operands:
    def __init__(self, findings: Findings) -> None:
        self._findings, self._outside = findings, findings.outside
        #: Each class whose `__dict__` the model has taken, by the id of that dict.
        self._classes: dict[int, type] = {}

    def require_guardable(self, value: object, use: str) -> None:
        kind = type(value)
        native = next(base for base in kind.__mro__ if not is_written_in_python(base))
        package = native.__module__.partition(".")[0]
        guarded = (*CONTAINERS, *ARRAYS, tuple, torch.Tensor, ModuleType)
        is_opaque = kind is memoryview or package not in _GUARDABLE_PACKAGES
        if is_opaque and not isinstance(value, guarded):
            self._refuse_if_lasting(value, use)

    def _refuse_if_lasting(self, value: object, use: str) -> None:
        consoles = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
        if self._outside.knows(value) and not any(value is stream for stream in consoles):
            raise unrepeatable(f"{use} '{self._outside.path_of(value)}', a {type(value).__name__}")

    def iterate(self, value: Any, in_order: bool = True, depth: int = 0) -> None:
        """Notes that native code may iterate over `value`, and to this `depth` over its items."""
        kind = type(value)
        if in_order:
            self.note_order_of_sets(value, depth)
        if value is ENVIRONMENT:
            self._findings.answer(value, "names", partial(tuple, value), "os.environ")
        if self._is_namespace(value):
            for key in list(value) if value is not sys.modules else ():
                self.get_item(value, key)
        elif hasattr(kind, "__next__") and type(kind.__next__) is not FunctionType:
            self._refuse_if_lasting(value, "advances")

    def note_order_of_sets(self, value: Any, depth: int = 2) -> None:
        """Notes the sets in a value. Unless one holds integers, each process has its own order."""
        if issubclass(type(value), set | frozenset):
            if len(value) > 1 and not all(type(item) is int for item in value):
                self._findings.of_this_process = "goes through a set in its order"
        elif depth and type(value) in (list, tuple, dict) and not self._is_namespace(value):
            for item in islice(value.values() if type(value) is dict else value, _MAX_ITEMS):
                if issubclass(type(item), (*CONTAINERS, tuple, frozenset)):
                    self.note_order_of_sets(item, depth - 1)

    def _is_namespace(self, value: object) -> bool:
        if type(value) is MappingProxyType:
            return id(gc.get_referents(value)[0]) in self._classes
        return is_namespace(value) or self._outside.owner_of(value) is not None

    def get_attribute(self, owner: Any, name: str) -> None:
        if name != "__dict__" or not issubclass(type(owner), type | ModuleType):
            self._findings.get_attribute(owner, name)
        elif isinstance(owner, type):
            self._classes[id(gc.get_referents(vars(owner))[0])] = owner

    def look_into(self, value: object) -> None:
        """Guards all of a SimpleNamespace's attributes, which it compares and prints natively."""
        if type(value) is SimpleNamespace:
            self._findings.get_attribute(value, "__dict__")
            self.iterate(vars(value))

    def get_item(self, container: Any, key: Any) -> None:
        kind = type(container)
        if issubclass(kind, dict):
            self._findings.use_identity(key)
        if self._is_namespace(container):
            if kind is not MappingProxyType:
                owner = self._outside.owner_of(container)
                self._findings.entry(container, key, owner, self._outside.path_of(owner))
            elif isinstance(key, str):
                self._findings.member((self._classes[id(gc.get_referents(container)[0])],), key)
        elif kind in (dict, list):
            self._findings.get_item(container, key)
        elif hasattr(kind, "__missing__"):
            self._findings.wrote(container)
        elif type(getattr(kind, "__getitem__", None)) is WrapperDescriptorType:
            self.require_guardable(container, "indexes")

    def set_item(self, container: Any, key: Any) -> None:
        self.get_item(container, key)
        is_by_key = isinstance(container, dict) and is_value(key)
        self._findings.wrote(container, key if is_by_key else None)

    def has_item(self, container: Any, key: Any) -> None:
        if self._is_namespace(container) or isinstance(container, dict):
            self.get_item(container, key)
        else:
            self.iterate(container, in_order=False)

    def update(self, target: Any, other: Any) -> None:
        """Notes an in-place operator such as `+=`."""
        if isinstance(target, CONTAINERS):
            self._findings.wrote(target)
            self.iterate(other, in_order=not isinstance(target, set))
