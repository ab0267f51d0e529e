"""Decides which running code is the model's own, and so must be watched."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from types import (
    BuiltinFunctionType,
    EllipsisType,
    FrameType,
    FunctionType,
    MethodDescriptorType,
    MethodWrapperType,
    WrapperDescriptorType,
)

from torch import Tensor

from ssmc.state.objects import is_value
from ssmc.support.errors import is_standard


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


_NATIVE = (BuiltinFunctionType, MethodDescriptorType, MethodWrapperType, WrapperDescriptorType)
_INERT = (Tensor, tuple, list, slice, EllipsisType)
#: The scope of each package or module. The longest match counts.
_SCOPES = {
    **dict.fromkeys(
        ("torch.nn", "torch.distributions", "torch.optim", "torch.ao", "torch.utils.data"),
        Scope.MODEL,
    ),
    **dict.fromkeys(("ssmc.adapters.libraries", "ssmc.module"), Scope.MODEL),
    **dict.fromkeys(
        ("numpy", "torch.nn.functional", "torch.nn.init", "torch.utils.weak"), Scope.HELPER
    ),
    # Apart from caches, these depend only on their arguments and PyTorch's switches.
    **dict.fromkeys(
        (
            *("ssmc", "torch", "torchgen", "functorch", "torch.nn.attention", "torch.nn.parameter"),
            *("einops", "einx", "opt_einsum", "optree", "sympy", "mpmath"),
        ),
        Scope.MACHINERY,
    ),
    **dict.fromkeys(
        (
            *("logging", "warnings", "_py_warnings", "traceback", "linecache", "pdb", "bdb"),
            *("inspect", "typing", "typing_extensions", "abc", "re", "packaging"),
            *("ipykernel", "_pytest", "importlib.metadata"),
        ),
        Scope.IGNORED,
    ),
    **dict.fromkeys(("importlib", "_frozen_importlib"), Scope.IMPORT),
    **dict.fromkeys(("torch.random", "torch.cuda.random"), Scope.SEEDING),
}


def scope_of(frame: FrameType) -> Scope:
    if frame.f_code.co_name == "__del__":
        return Scope.IGNORED
    name = str(frame.f_globals.get("__name__"))
    while name and name not in _SCOPES:
        name = name.rpartition(".")[0]
    return _SCOPES.get(name, Scope.HELPER if is_standard(frame.f_code.co_filename) else Scope.MODEL)


def is_called_by_ssmc(frame: FrameType, is_watched: Callable[[FrameType], bool]) -> bool:
    """Whether the nearest caller that is neither PyTorch nor Python's library is the recorder."""
    caller = frame.f_back
    while caller and not is_watched(caller):
        if str(caller.f_globals.get("__name__")).startswith("ssmc.recording."):
            return True
        caller = caller.f_back
    return False


def is_torch_or_native(function: object) -> bool:
    """Whether a callable is native, or belongs to PyTorch or ssmc."""
    module = (
        function.__globals__.get("__name__")
        if isinstance(function, FunctionType)
        else type(function).__module__
    )
    return isinstance(function, (type, *_NATIVE)) or str(module).startswith(("torch.", "ssmc."))


def stays_in_torch(function: object, args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
    """Whether a call that a function mode sees can run none of the model's own code."""
    given = (*args, *kwargs.values())
    return (
        isinstance(function, (FunctionType, *_NATIVE))
        and is_torch_or_native(function)
        and all(isinstance(each, _INERT) or is_value(each) for each in given)
    )
