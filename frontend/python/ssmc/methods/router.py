"""Runs each method of a compiled module in the way that suits it."""

import dataclasses
import inspect
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from types import GeneratorType, MethodType
from typing import Any

from torch import Tensor, nn

from ssmc.methods import drivers
from ssmc.methods.stand_ins import StandIns, real
from ssmc.methods.survey import Survey, Surveys, is_metric
from ssmc.recording.call import Model
from ssmc.support.errors import Error, OutOfRange, RecordingWarning
from ssmc.support.recording_flag import is_recording


class Parts:
    """What a compiled module has found out about its model's methods, and has compiled for them."""

    #: No recording depends on what this holds.
    is_described_by_class = True

    def __init__(self) -> None:
        self.surveys = Surveys()
        #: By the id of a module, and one of its functions or None for its call.
        self.compiled: dict[tuple[int, object], Model] = {}
        self.warned: set[object] = set()


class Router:
    """Serves one call of a method, with all the calls that this makes."""

    def __init__(
        self, model: nn.Module, whole: Model | None, parts: Parts, compile: Callable[[Model], Model]
    ) -> None:
        """`whole` is the compiled call of `model`, if there is one already."""
        self._model, self._whole, self._parts, self._compile = model, whole, parts, compile

    def call_module(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        redirected = None if is_recording() else self._redirect(module)
        return (redirected or module)(*args, **kwargs)

    def call_method(self, method: MethodType, /, *args: Any, **kwargs: Any) -> Any:
        module: Any = method.__self__
        function = method.__func__
        if is_recording() or not self._owns(module):
            return method(*args, **kwargs)
        if method == module.forward:
            return drivers.run(None, self._compiled(module, method), *args, **kwargs)
        survey = self._parts.surveys.of(module, function)
        if survey.computes and survey.has_result and _has_tensor((args, kwargs)):
            if survey.is_tensor_method:
                return self._call_whole(module, method, args, kwargs)
            if survey.parameter and function not in self._parts.warned:
                self._parts.warned.add(function)
                _warn_of_eager_parameter(function, survey)
        receiver = StandIns(self, survey.receivers).of(module) if survey.receivers else module
        return real(self.drive(function, receiver, *args, **kwargs))

    def drive(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Runs a function as Python, and compiled code for each of the modules that it calls."""
        result = drivers.run(self._redirect, function, *args, **kwargs)
        is_generator = isinstance(result, GeneratorType)
        return drivers.resumed(self._redirect, result) if is_generator else result

    def _call_whole(self, module: nn.Module, method: MethodType, args: Any, kwargs: Any) -> Any:
        try:
            return drivers.run(None, self._compiled(module, method), *args, **kwargs)
        except Error as error:
            if not isinstance(error, OutOfRange):
                error.add_note(
                    f"note: '{method.__name__}' is compiled whole, as a method of a compiled "
                    "module; call it on the model itself to run it in eager"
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
        if module is self._model and self._whole is not None:
            return partial(drivers.run, None, self._whole)
        # A compiled submodule or forward needs no second compilation, and its hooks stay in Python.
        is_compiled = any("_ssmc_runner" in getattr(x, "__dict__", ()) for x in _callees(module))
        if is_compiled or is_metric(module):
            return partial(drivers.run, None, module._call_impl)
        return partial(drivers.run, None, self._compiled(module, None))

    def _compiled(self, module: nn.Module, method: MethodType | None) -> Model:
        key, known = (id(module), method and method.__func__), self._parts.compiled
        if key not in known:
            known.setdefault(key, self._compile(method or module))
        return known[key]


def _callees(module: nn.Module) -> tuple[object, object]:
    return module, vars(module).get("forward")


def _has_tensor(value: object, depth: int = 5) -> bool:
    if isinstance(value, Tensor):
        return True
    if isinstance(value, Mapping):
        value = list(value.values())
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    is_open = depth > 0 and isinstance(value, tuple | list)
    return is_open and any(_has_tensor(item, depth - 1) for item in value)  # type: ignore[attr-defined]


def _warn_of_eager_parameter(function: Any, survey: Survey) -> None:
    code = inspect.unwrap(function).__code__
    text = (
        f"ssmc runs '{code.co_name}' as Python, because it {survey.host_work}, so what its own "
        f"lines compute with '{survey.parameter}' is not compiled; move that into a method of "
        "its own, or pass this one to ssmc.compile"
    )
    warnings.warn_explicit(text, RecordingWarning, code.co_filename, code.co_firstlineno)
