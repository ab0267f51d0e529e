"""Decides which running code is the model's own, and so must be watched."""

import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from ssmc.state.objects import UNWATCHED_PACKAGES, is_value
from ssmc.state.symbols import is_symbol
from ssmc.support.errors import is_standard
from ssmc.support.walks import stack_from


class Scope(Enum):
    #: Watched wherever it runs.
    MODEL = auto()
    #: Watched when watched code calls it.
    HELPER = auto()
    #: Not watched, though what it calls may be.
    MACHINERY = auto()
    #: Neither it nor what it calls is watched. This is for logging and introspection.
    IGNORED = auto()
    #: An import is not watched, and runs on real tensors since what it makes outlives the call.
    IMPORT = auto()
    #: It seeds, saves or restores PyTorch's generators.
    SEEDING = auto()


_NATIVE = (
    *(types.BuiltinFunctionType, types.MethodDescriptorType),
    *(types.MethodWrapperType, types.WrapperDescriptorType),
)
_INERT = (Tensor, tuple, list, slice, types.EllipsisType, torch.SymInt, torch.SymFloat)
#: The packages and modules in each scope. The longest match counts.
_MEMBERS = {
    Scope.MODEL: (
        *("torch.nn", "torch.distributions", "torch.optim", "torch.ao", "torch.utils.data"),
        *("ssmc.adapters.libraries", "ssmc.module"),
    ),
    Scope.HELPER: ("numpy", "torch.nn.functional", "torch.nn.init", "torch.utils.weak"),
    # Apart from caches, these depend only on their arguments and PyTorch's switches.
    Scope.MACHINERY: ("ssmc", *UNWATCHED_PACKAGES, "torch.nn.attention", "torch.nn.parameter"),
    Scope.IGNORED: (
        *("logging", "warnings", "_py_warnings", "traceback", "linecache", "pdb", "bdb"),
        *("inspect", "typing", "typing_extensions", "abc", "re", "packaging"),
        *("ipykernel", "_pytest", "importlib.metadata"),
    ),
    Scope.IMPORT: ("importlib", "_frozen_importlib"),
    Scope.SEEDING: ("torch.random", "torch.cuda.random"),
}
#: This is a finaliser too. PyTorch's table of fake tensors runs it wherever the model drops one.
_FORGETTING = vars(weakref.WeakValueDictionary())["_remove"].__code__
_SCOPES = {name: scope for scope, names in _MEMBERS.items() for name in names}


def scope_of(frame: types.FrameType) -> Scope:
    return _scope(frame.f_code, frame.f_globals)


def scope_of_function(function: types.FunctionType) -> Scope:
    return _scope(function.__code__, function.__globals__)


def _scope(code: types.CodeType, module: Mapping[str, object]) -> Scope:
    if code.co_name == "__del__" or code is _FORGETTING:
        return Scope.IGNORED
    name = str(module.get("__name__"))
    is_pythons = is_standard(code.co_filename) or name.startswith("namedtuple_")
    return scope_of_module(name, Scope.HELPER if is_pythons else Scope.MODEL)


def scope_of_module(name: str, default: Scope = Scope.MODEL) -> Scope:
    while name and name not in _SCOPES:
        name = name.rpartition(".")[0]
    return _SCOPES.get(name, default)


def is_called_by_ssmc(
    frame: types.FrameType, is_watched: Callable[[types.FrameType], bool]
) -> bool:
    """Whether the nearest caller that is neither PyTorch nor Python's library is the recorder."""
    callers = takewhile(lambda caller: not is_watched(caller), stack_from(frame.f_back))
    return any(str(c.f_globals.get("__name__")).startswith("ssmc.recording.") for c in callers)


def is_torch_or_native(function: Any) -> bool:
    """Whether a callable is native, or belongs to PyTorch or ssmc."""
    is_python = isinstance(function, types.FunctionType)
    module = function.__globals__.get("__name__") if is_python else type(function).__module__
    return isinstance(function, (type, *_NATIVE)) or str(module).startswith(("torch.", "ssmc."))


def stays_in_torch(function: object, args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
    """Whether a call that a function mode sees can run none of the model's own code."""
    given = (*args, *kwargs.values())
    return (
        isinstance(function, (types.FunctionType, *_NATIVE))
        and is_torch_or_native(function)
        and all(isinstance(each, _INERT) or is_value(each) or is_symbol(each) for each in given)
    )
