"""The `self` of a driver that calls methods, since Python has no hook for those calls."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from types import MethodType
from typing import Any, Protocol

from torch import nn

from ssmc.methods.survey import is_method_of_module


class Calls(Protocol):
    def call_module(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any: ...
    def call_method(self, method: MethodType, /, *args: Any, **kwargs: Any) -> Any: ...


class StandIns:
    """Those of one run of a driver. Only the modules on the way to its `receivers` get one."""

    def __init__(self, calls: Calls, receivers: Collection[int]) -> None:
        self.calls, self._receivers = calls, receivers
        #: By the id of each module that has been met: the module, and what the driver gets for it.
        self._given: dict[int, tuple[nn.Module, Any]] = {}

    def of(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self.of, value))
        if is_method_of_module(value):
            return _Method(value, self)
        if not isinstance(value, nn.Module) or isinstance(value, _StandIn):
            return value
        if id(value) not in self._given:
            is_needed = any(id(each) in self._receivers for each in value.modules())
            kind: type = type(value)
            given = type.__call__(_class_for(kind), value, self) if is_needed else value
            self._given[id(value)] = value, given
        return self._given[id(value)][1]


def real(value: Any) -> Any:
    return value._ssmc_real if isinstance(value, _StandIn | _Method) else value


def _real_arguments(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
    return map(real, args), {name: real(value) for name, value in kwargs.items()}


class _Method:
    def __init__(self, method: MethodType, family: StandIns) -> None:
        self._ssmc_real = self.__wrapped__ = method
        self._family = family

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given, named = _real_arguments(args, kwargs)
        method, family = self._ssmc_real, self._family
        result = family.calls.call_method(method, *given, **named)
        if method.__name__ in ("children", "named_children", "values", "items"):
            return [family.of(item) for item in result]
        return family.of(result) if isinstance(result, nn.Module) else result

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ssmc_real, name)

    def __reduce__(self) -> Any:
        return self._ssmc_real.__reduce__()


class _StandIn:
    __slots__ = ("__weakref__", "_ssmc_family", "_ssmc_real")
    _ssmc_real: Any
    _ssmc_family: StandIns

    def __init__(self, module: nn.Module, family: StandIns) -> None:
        object.__setattr__(self, "_ssmc_real", module)
        object.__setattr__(self, "_ssmc_family", family)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` and `super` go by this."""
        return type(self._ssmc_real)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given, named = _real_arguments(args, kwargs)
        return self._ssmc_family.calls.call_module(self._ssmc_real, *given, **named)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._ssmc_real, name)
        return value if type(value) is tuple else self._ssmc_family.of(value)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._ssmc_real, name, real(value))

    def __delattr__(self, name: str) -> None:
        delattr(self._ssmc_real, name)

    def __getitem__(self, key: Any) -> Any:
        return self._ssmc_family.of(self._ssmc_real[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._ssmc_real[key] = real(value)

    def __iter__(self) -> Iterator[Any]:
        return map(self._ssmc_family.of, self._ssmc_real)

    def __contains__(self, item: Any) -> bool:
        return real(item) in self._ssmc_real

    def __len__(self) -> int:
        return len(self._ssmc_real)

    def __bool__(self) -> bool:
        return bool(self._ssmc_real)

    def __eq__(self, other: object) -> bool:
        return bool(self._ssmc_real == real(other))

    def __hash__(self) -> int:
        return hash(self._ssmc_real)

    def __repr__(self) -> str:
        return repr(self._ssmc_real)

    def __reduce_ex__(self, protocol: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """A copy is one of the module."""
        return next, (iter([self._ssmc_real]),)


class _LikeModuleClass(type):
    """Makes `type(self)` serve a driver as the module's class would."""

    _ssmc_class: type

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        return cls._ssmc_class(*args, **kwargs)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls._ssmc_class, name)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls._ssmc_class

    def __hash__(cls) -> int:
        return hash(cls._ssmc_class)


@cache
def _class_for(kind: type) -> type:
    return _LikeModuleClass(kind.__name__, (_StandIn,), {"__slots__": (), "_ssmc_class": kind})
