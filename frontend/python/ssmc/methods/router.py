"""Runs each method of a compiled module in the way that suits it."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from types import MethodType
from typing import Any, Protocol

from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from ssmc.methods import drivers
from ssmc.methods.generation import without_torch_compile
from ssmc.methods.stand_ins import StandIns, real
from ssmc.methods.survey import Surveys, is_metric, undecorated
from ssmc.recording.call import Model
from ssmc.state.objects import EAGER_MARK
from ssmc.support.errors import Error, OutOfRange, RecordingWarning, Source
from ssmc.support.recording_flag import is_recording


class Compiled(Protocol):
    """What a router needs of a compiled module."""

    _ssmc_owner: nn.Module
    _ssmc_parts: "Parts"

    def _ssmc_part(self, model: Model) -> Model: ...
    def _ssmc_is_wrapped(self) -> bool: ...
    def _ssmc_costly_lines(self) -> frozenset[Source]: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


class Parts:
    """What a compiled module has found out about its model's methods, and has compiled for them."""

    #: No recording depends on what this holds.
    is_described_by_class = True
    #: Replaced whenever any module gets a child.
    epoch = object()

    def __init__(self) -> None:
        self.surveys, self._seen = Surveys(), Parts.epoch
        #: By the id of a module, and one of its functions or None for its call.
        self.compiled: dict[tuple[int, object], Model] = {}
        self.warned: set[object] = set()
        #: For each of the model's methods, the function behind the compiled module's form of it.
        self.routed: dict[MethodType, Callable[..., Any]] = {}

    def refresh(self, model: nn.Module) -> None:
        """Forgets what may have been found for submodules that have since been replaced."""
        if self._seen is not Parts.epoch:
            self.surveys, self._seen = Surveys(), Parts.epoch
            members = set(map(id, model.modules()))
            self.routed = {k: v for k, v in list(self.routed.items()) if id(k.__self__) in members}
            self.compiled = {k: v for k, v in list(self.compiled.items()) if k[0] in members}


def _on_new_child(parent: nn.Module, name: str, child: nn.Module | None) -> Any:
    """A driver may also make a child of the stand-in that it has been given for a submodule."""
    Parts.epoch = object()
    return real(child)


register_module_module_registration_hook(_on_new_child)


class Router:
    """Serves one call of a method, with all the calls that this makes."""

    def __init__(self, compiled: Compiled, calls_owner: bool) -> None:
        """`calls_owner` is false if `compiled` was made from a method or a function."""
        self._model, self._parts = compiled._ssmc_owner, compiled._ssmc_parts
        self._whole: Any = compiled if calls_owner else None
        self._compile, self._costly_lines = compiled._ssmc_part, compiled._ssmc_costly_lines
        #: Tools such as Accelerate and FSDP wrap the compiled module's call, and not the model's.
        self._is_wrapped = calls_owner and compiled._ssmc_is_wrapped()
        self._parts.refresh(self._model)

    def call_module(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_recording() or not self._owns(module):
            return module(*args, **kwargs)
        call = module if _runs_as_it_is(module) else self._compiled(module, None)
        return drivers.run(None, call, *args, **kwargs)

    def call_method(self, method: MethodType, /, *args: Any, **kwargs: Any) -> Any:
        module: Any = method.__self__
        function = method.__func__
        if is_recording() or not self._owns(module) or is_metric(module):
            return method(*args, **kwargs)
        is_wrapped = self._is_wrapped and module is self._model
        if method == module.forward:
            forward = self._whole.forward if is_wrapped else self._compiled(module, method)
            return drivers.run(None, forward, *args, **kwargs)
        survey = self._parts.surveys.of(module, function)
        if survey.is_marked:
            return drivers.run(None, method, *args, **kwargs)
        if survey.computes and survey.has_result and _has_tensor((args, kwargs)):
            work = "calls a wrapped model" if is_wrapped and survey.calls_self else survey.host_work
            if not work and any(map(survey.has_line, self._costly_lines())):
                work = "has a line that keeps causing recordings"
            if not work:
                return self._call_whole(module, method, args, kwargs)
            if survey.parameter and function not in self._parts.warned:
                self._parts.warned.add(function)
                _warn_of_eager_parameter(function, work, survey.parameter)
        kwargs = without_torch_compile(module, method.__name__, kwargs)
        receiver = StandIns(self, survey.receivers).of(module) if survey.receivers else module
        return real(self.drive(function, receiver, *args, **kwargs))

    def drive(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Runs a function as Python, and compiled code for each of the modules that it calls."""
        result = drivers.run(self._redirect, function, *args, **kwargs)
        return drivers.continued(self._redirect, result)

    def _call_whole(self, module: nn.Module, method: MethodType, args: Any, kwargs: Any) -> Any:
        try:
            return drivers.run(None, self._compiled(module, method), *args, **kwargs)
        except Error as error:
            if not isinstance(error, OutOfRange):
                error.add_note(
                    f"note: '{method.__name__}' is compiled whole, as a method of a compiled "
                    "module; to run it in eager, mark it with ssmc.eager or call it on the model"
                )
            raise

    @cached_property
    def _members(self) -> dict[int, nn.Module]:
        return {id(each): each for each in self._model.modules()}

    def _owns(self, module: nn.Module) -> bool:
        return module is self._model or id(module) in self._members

    def _redirect(self, module: nn.Module) -> Callable[..., Any] | None:
        if not self._owns(module):
            return None
        inner: Any = module._call_impl
        if _runs_as_it_is(module):
            return partial(drivers.run, None, inner)
        # A class's own `__call__` has run by now, and must not run again.
        is_plain = type(module).__call__ is nn.Module.__call__
        return partial(drivers.run, None, self._compiled(module, None if is_plain else inner))

    def _compiled(self, module: nn.Module, method: MethodType | None) -> Any:
        if module is self._model and method is None and self._whole is not None:
            return self._whole
        key, known = (id(module), method and method.__func__), self._parts.compiled
        if key not in known:
            known.setdefault(key, self._compile(method or module))
        return known[key]


def _runs_as_it_is(module: nn.Module) -> bool:
    """A module that is compiled already, or whose `forward` is, keeps its hooks in Python."""
    callees = module, vars(module).get("forward")
    is_compiled = any("_ssmc_runner" in getattr(x, "__dict__", ()) for x in callees)
    return is_compiled or is_metric(module) or hasattr(module, EAGER_MARK)


def _has_tensor(value: object, depth: int = 5) -> bool:
    if isinstance(value, Tensor):
        return True
    if isinstance(value, Mapping):
        value = list(value.values())
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    items = value if depth and isinstance(value, tuple | list) else ()
    return any(_has_tensor(item, depth - 1) for item in items)


def _warn_of_eager_parameter(function: Any, reason: str, parameter: str) -> None:
    code = undecorated(function).__code__
    text = (
        f"ssmc runs '{code.co_name}' as Python, because it {reason}, so what its own "
        f"lines compute with '{parameter}' is not compiled; move that into a method of "
        "its own, or pass this one to ssmc.compile"
    )
    warnings.warn_explicit(text, RecordingWarning, code.co_filename, code.co_firstlineno)
