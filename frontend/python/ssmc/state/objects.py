"""The kinds of Python object that a snapshot tells apart."""

import argparse
import array
import dataclasses
import enum
import math
import sys
from collections.abc import Sequence
from types import BuiltinFunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn, strided
from torch._C._functorch import is_functorch_wrapped_tensor

from ssmc.support.errors import is_installed, is_standard

BY_VALUE = (
    *(type(None), bool, int, str, bytes, range, enum.Enum),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
# These are compared by `repr`, which tells -0.0 from 0.0 and finds NaN equal to itself.
BY_TEXT = (float, complex, np.generic)
#: The exact types of the numbers that may change without a new recording.
NUMBERS = (int, float, np.float64)
ARRAYS = (np.ndarray, array.array, bytearray)
MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
#: The packages whose code, for the most part, runs unwatched while a model is recorded.
UNWATCHED_PACKAGES = (
    *("torch", "torchgen", "functorch"),
    *("einops", "einx", "opt_einsum", "optree", "sympy", "mpmath"),
)
#: A module that stays in eager has this attribute, or its class does.
EAGER_MARK = "_ssmc_eager"
_IMMUTABLE_TYPE = 1 << 8


def is_plain_tensor(value: object) -> bool:
    """Whether this is a dense tensor whose memory holds its values."""
    return (
        isinstance(value, torch.Tensor)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not nn.parameter.is_lazy(value)
        and is_dense_and_unwrapped(value)
    )


def is_dense_and_unwrapped(tensor: torch.Tensor) -> bool:
    return (
        tensor.layout is strided
        and not (tensor.is_nested or tensor.is_quantized)
        and not is_functorch_wrapped_tensor(tensor)
    )


def are_bare_tensors(values: Sequence[object]) -> bool:
    """Whether these are distinct plain tensors, of no subclass and with no attributes."""
    for value in values:
        if type(value) is not torch.Tensor or value.__dict__ or not is_dense_and_unwrapped(value):
            return False
    return len(values) < 2 or len({*map(id, values)}) == len(values)


def is_user_module(module_name: str) -> bool:
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if file is None:
        return module_name.partition(".")[0] not in sys.stdlib_module_names | {"torch", "numpy"}
    return not (is_installed(file) or is_standard(file) or module_name.startswith("ssmc."))


def has_open_attributes(value: object) -> bool:
    return isinstance(value, SimpleNamespace | argparse.Namespace) or (
        is_written_in_python(type(value))
        and (dataclasses.is_dataclass(value) or is_user_module(type(value).__module__))
    )


def is_written_in_python(kind: type) -> bool:
    """Whether its instances have no state besides their attributes."""
    constructors = (vars(base).get("__new__") for base in kind.__mro__[:-1])
    return is_mutable_class(kind) and BuiltinFunctionType not in map(type, constructors)


def is_native_record(kind: type) -> bool:
    """Whether this is the type of the `__self__` of an extension's plain function."""
    return kind.__name__.startswith(("pybind11_", "PyCapsule"))


def is_mutable_class(kind: type) -> bool:
    return not kind.__flags__ & _IMMUTABLE_TYPE


def slots_of(kind: type) -> list[str]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return [name for name, member in members if isinstance(member, MemberDescriptorType)]


def is_number(value: Any) -> bool:
    """Whether this is one of `NUMBERS` that `==` tells from all others, unlike NaN and -0.0."""
    kind = type(value)
    return kind is int or (
        kind in NUMBERS and (value > 0 or value < 0 or (value == 0 and math.copysign(1, value) > 0))
    )


def is_value(value: object) -> bool:
    """Whether a guard compares this by value rather than by identity."""
    return issubclass(type(value), (*BY_VALUE, *BY_TEXT))
