"""The functions that a step may call unwatched, since they neither read nor change hidden state.

Anything that is not listed here merely makes the recorder run every step.
"""

import builtins
import types
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor

#: These make a new iterator.
ITERATING = (zip, enumerate, reversed, iter)
#: These take an index as a tensor's subscript does.
INDEXING = (Tensor.select, Tensor.narrow, torch.select, torch.narrow, slice)

_BUILTINS = (
    *("len", "isinstance", "issubclass", "getattr", "hasattr", "callable", "type", "super"),
    *("range", "slice", "tuple", "list", "dict", "int", "float", "bool", "complex"),
    *("min", "max", "sum", "abs", "any", "all", "divmod", "round"),
)
_PURE = {id(f) for f in (*ITERATING, *(getattr(builtins, name) for name in _BUILTINS))}
_PURE |= {id(tuple.__new__), id(torch.Size), id(torch.finfo), id(torch.iinfo), id(torch.device)}
_READING = {"get", "keys", "values", "items", "index", "count", "copy", "__getitem__", "numel"}
_CONTAINERS = (dict, OrderedDict, list, tuple, torch.Size)
#: The modules of PyTorch's Python that only compute, or set a switch that is compared afterwards.
_MODULES = (
    *("torch.functional", "torch._tensor", "torch._jit_internal", "torch.overrides", "torch._ops"),
    *("torch.autograd.function", "torch.autograd.grad_mode", "torch.amp.autocast_mode"),
    *("torch.utils._contextlib", "torch.compiler", "einops.einops", "einops.packing"),
    "ssmc.recording.tracing.scalars",  # Its stand-ins for the functions of `math`.
)
_FUNCTIONS = {id(f) for f in (torch.is_tensor, torch._assert)}
_NATIVE_QUERIES = ("_get_tracing_state", "_is_tracing", "is_grad_enabled", "is_autocast_enabled")
_NATIVE_MODULES = ("math", "torch._C._nn", "torch._C._linalg", "torch._C._special", "torch._C._fft")
#: These attributes of a tensor differ from step to step, or leave something behind.
_HISTORY = {
    *("_version", "grad_fn", "grad", "_base", "output_nr", "_cdata", "__dict__", "__hash__"),
    *("storage_offset", "data_ptr", "const_data_ptr", "storage", "untyped_storage", "is_set_to"),
    *("backward", "retain_grad", "numpy", "__array__", "__repr__", "__format__", "share_memory_"),
}


def is_hidden_state(attribute: str) -> bool:
    return attribute in _HISTORY or attribute.startswith(("register_", "_ssmc"))


def is_pure(callee: Any) -> bool:
    name = str(getattr(callee, "__name__", ""))
    if id(callee) in _PURE or id(callee) in _FUNCTIONS:
        return True
    if is_hidden_state(name):
        return False
    if isinstance(callee, types.FunctionType):
        return callee.__globals__.get("__name__") in _MODULES
    if isinstance(callee, types.MethodDescriptorType | types.WrapperDescriptorType):
        return _is_pure_method(callee.__objclass__, name)
    if not isinstance(callee, types.BuiltinFunctionType):
        return (callee if isinstance(callee, type) else type(callee)).__module__ in _MODULES
    if callee.__module__ in _NATIVE_MODULES:
        return True
    if isinstance(owner := callee.__self__, type) and issubclass(owner, torch.autograd.Function):
        return name == "apply"  # Its `forward` and `backward` are watched.
    if name in _NATIVE_QUERIES or "has_torch_function" in name:
        return str(callee.__module__).startswith("torch")
    if getattr(torch._C._VariableFunctions, name, None) is callee:
        return name != "from_numpy"
    return _is_pure_method(type(callee.__self__), name)


def _is_pure_method(kind: type, name: str) -> bool:
    return issubclass(kind, torch._C.TensorBase) or (kind in _CONTAINERS and name in _READING)
