"""Marks the functions and modules that stay in eager."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar, overload

from torch import nn

from ssmc.adapters.registry import Adapter, register_adapter
from ssmc.recording.eager.calls import record_call
from ssmc.state.objects import EAGER_MARK
from ssmc.support.recording_flag import is_recording

_Target = TypeVar("_Target", bound=Callable[..., Any])


@overload
def eager(target: str) -> Adapter: ...
@overload
def eager(target: _Target) -> _Target: ...


def eager(target: Any) -> Any:
    """Keeps a part of a model in eager PyTorch. Compiled code calls it, and gradients pass through.

        @ssmc.eager                             # a function or a method
        def top_modes(x): ...

        ssmc.eager(model.quantiser)             # a module or its class, in place
        ssmc.eager("package.module:function")   # code that you cannot edit

    A name is as for `register_adapter`, and gives the adapter. Outside a compiled model, a mark
    changes nothing.
    """
    if isinstance(target, str):
        return register_adapter(_with_method(target), _in_place_of)
    if isinstance(target, nn.Module):
        # This covers the module's hooks too, and survives a copy or a pickle.
        vars(target)["_call_impl"] = functools.partial(_call_module, target)
        vars(target)[EAGER_MARK] = True
    elif isinstance(target, type) and issubclass(target, nn.Module):
        type.__setattr__(target, "_call_impl", _marked(target._call_impl))
        setattr(target, EAGER_MARK, True)
    elif isinstance(target, staticmethod | classmethod):
        return type(target)(_marked(target.__func__))
    elif isinstance(target, MethodType):
        return MethodType(_marked(target.__func__), target.__self__)
    elif callable(target) and not isinstance(target, type):
        return _marked(target)
    else:
        raise TypeError(f"expected a function, a module, its class or a name, not {target!r}")
    return target


def _with_method(name: str) -> str:
    """The name of a module's class stands for its calls."""
    module, _, path = name.partition(":")
    found: object = sys.modules.get(module)
    for step in path.split("."):
        found = getattr(found, step, None)
    is_class = isinstance(found, type) and issubclass(found, nn.Module)
    return f"{name}._call_impl" if is_class else name


def _in_place_of(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return record_call(original, args, kwargs)


def _call_module(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    call: Callable[..., Any] = type(module)._call_impl
    if is_recording():
        return record_call(call, (module, *args), kwargs)
    return call(module, *args, **kwargs)


class _Hidden:
    """No snapshot enters this, so what only the function uses needs no guard."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.is_new = function, is_recording()


def _marked(function: Callable[..., Any]) -> Callable[..., Any]:
    hidden = _Hidden(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_recording():
            return record_call(hidden.function, args, kwargs, hidden.is_new)
        return hidden.function(*args, **kwargs)

    return call


_MARKED = _marked(print).__code__


def is_marked(function: Callable[..., Any]) -> bool:
    """Whether `eager` has made this function, or one that it wraps."""

    def is_mark(each: object) -> bool:
        return getattr(each, "__code__", None) is _MARKED

    return is_mark(inspect.unwrap(function, stop=is_mark))
