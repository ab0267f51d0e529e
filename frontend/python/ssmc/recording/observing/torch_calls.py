"""Guards the functions that PyTorch's own Python calls, such as `torch.relu` within `F.relu`.

That code runs without being followed, which keeps recording fast. The names that it may look up
are taken from its bytecode instead, since a user can patch any of them.
"""

import dis
import functools
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from ssmc.recording.observing.findings import Findings
from ssmc.recording.observing.scope import is_torch_or_native
from ssmc.state.places import MISSING

#: The modules whose functions are written in terms of PyTorch's public ones. The last holds the
#: wrappers that choose a form of pooling.
_WRAPPERS = ("torch.nn.functional", "torch.functional", "torch._tensor", "torch._jit_internal")
_PUBLIC = (torch, torch.nn.functional, torch.fft, torch.linalg, torch.special)


@functools.lru_cache(maxsize=1024)
def _dotted_globals(code: CodeType) -> list[list[str]]:
    """Each global name that the code loads, with the attributes that follow it."""
    chains: list[list[str]] = []
    is_open = False
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            chains.append([instruction.argval])
            is_open = True
        elif is_open and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chains[-1].append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            is_open = False
    return chains


class TorchCalls:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._is_patched: dict[object, bool] = {}
        self._started: set[FunctionType] = set()

    def guard_name(self, function: object) -> None:
        """For a function that was called by code that is not followed, such as that of einops."""
        name = getattr(function, "__name__", "")
        if isinstance(function, FunctionType) and name in vars(Tensor):
            self._findings.member((Tensor,), name)
        if isinstance(function, FunctionType | BuiltinFunctionType):
            for module in _PUBLIC:
                if name in vars(module):
                    self._findings.entry(vars(module), name, path=module.__name__)

    def guard_patch(self, function: FunctionType) -> None:
        """Call as a function of the model's starts, since it may stand in for one of PyTorch's."""
        if function not in self._started and not is_torch_or_native(function):
            self._started.add(function)
            for module in _PUBLIC:
                for name in [name for name, value in [*vars(module).items()] if value is function]:
                    self._findings.entry(vars(module), name, path=module.__name__)

    def guard_callees(self, function: object) -> bool:
        """Returns whether the function is, or may call, one that is not PyTorch's."""
        if not isinstance(function, FunctionType):
            return not is_torch_or_native(function)
        if function not in self._is_patched:
            self._is_patched[function] = not is_torch_or_native(function)
            if function.__globals__.get("__name__") in _WRAPPERS:
                patched = [self.guard_callees(callee) for callee in self._callees(function)]
                self._is_patched[function] = any(patched)
        return self._is_patched[function]

    def _callees(self, function: FunctionType) -> Iterator[object]:
        """Guards the place of each one that it yields."""
        for first, *rest in _dotted_globals(function.__code__):
            table: dict[str, Any] = function.__globals__
            name = first
            while rest and isinstance(table.get(name), ModuleType):
                table, name = vars(table[name]), rest.pop(0)
            # A module such as `torch._VF` makes its attributes on demand.
            value = table.get(name, None if table is function.__globals__ else MISSING)
            is_function = callable(value) and not isinstance(value, type)
            if (is_function or value is MISSING) and "torch_function" not in name:
                self._findings.entry(table, name, path=table["__name__"])
                yield from [value] if is_function else []
        for name in function.__code__.co_names:
            if isinstance(vars(Tensor).get(name), FunctionType):
                yield self._findings.member((Tensor,), name)
        for cell in function.__closure__ or ():
            if isinstance(cell.cell_contents, FunctionType):
                yield cell.cell_contents
