"""Tells tensor methods, which are compiled whole, from drivers, which run as Python.

It reads the method's code and that of the methods which it calls. It need not be exact, since
either way of running a method gives eager's results.
"""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType, MethodType
from typing import Any

from torch import Tensor, nn

from ssmc.adapters.eager import is_marked
from ssmc.methods.uses import Use, Uses, uses_in
from ssmc.state.places import fetched
from ssmc.support.errors import Source
from ssmc.support.walks import nested_codes

#: A method that uses one of these attributes or globals has work to do on the host.
_HOST_ATTRIBUTES = frozenset(
    {"item", "tolist", "numpy", "cpu", "backward", "manual_backward", "optimizers"}
    | {"zero_grad", "load_state_dict", "save", "logger", "add_scalar", "print", "random"}
)
_HOST_GLOBALS = frozenset({"print", "open", "input", "random", "time", "tqdm", "wandb"})
_GROWING = frozenset({"append", "extend"})
_METADATA = frozenset({"device", "dtype", "shape", "size", "ndim", "dim", "numel", "requires_grad"})
_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_CHECKPOINTS = frozenset({"checkpoint", "checkpoint_sequential", "_gradient_checkpointing_func"})
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


@dataclass
class Survey:
    #: Whether the user keeps it in eager. If so, its code is not read.
    is_marked: bool = False
    #: Whether it uses the model's tensors or submodules, or calls the model.
    computes: bool = False
    #: Why it must run as Python, if it must.
    host_work: str | None = None
    has_result: bool = False
    #: Whether it has parameters besides `self`.
    has_arguments: bool = False
    #: Whether it calls its own module, or that module's `forward`.
    calls_self: bool = False
    #: A parameter that its own lines use.
    parameter: str | None = None
    #: The ids of the modules with a method that it calls, and that should not run as it is.
    receivers: set[int] = field(default_factory=set)
    #: Its code, and that of the methods which it calls, other than any `forward`.
    codes: set[CodeType] = field(default_factory=set)

    def has_line(self, source: Source) -> bool:
        codes = (code for code in self.codes if code.co_filename == source.file)
        return any(line == source.line for code in codes for _, _, line in code.co_lines())

    @property
    def is_tensor_method(self) -> bool:
        return self.computes and self.has_arguments and self.has_result and not self.host_work

    @property
    def needs_routing(self) -> bool:
        """Whether a driver's call of it would lose something by running as it is."""
        warns = bool(self.parameter) and self.has_arguments and self.has_result
        return self.is_marked or self.is_tensor_method or bool(self.receivers) or warns


def is_metric(module: nn.Module) -> bool:
    """Those of torchmetrics keep Python state that grows with each call."""
    return any(kind.__module__.startswith("torchmetrics.") for kind in type(module).__mro__)


def is_method_of_module(value: object) -> bool:
    return type(value) is MethodType and isinstance(value.__self__, nn.Module)


def undecorated(function: Any) -> Any:
    """Also sees through a decorator that passes on `*args` and leaves no `__wrapped__`."""
    function = inspect.unwrap(function)
    if isinstance(function, FunctionType) and function.__code__.co_flags & inspect.CO_VARARGS:
        held = (fetched(getattr, cell, "cell_contents") for cell in function.__closure__ or ())
        inner = [each for each in held if isinstance(each, FunctionType) and each is not function]
        if len(inner) == 1 and function.__name__ != inner[0].__name__:
            return inspect.unwrap(inner[0])
    return function


class Surveys:
    def __init__(self) -> None:
        #: Each entry holds its module, so that the id is not used again.
        self._known: dict[tuple[int, object], tuple[nn.Module, Survey]] = {}
        self._descendants: dict[int, dict[type, list[nn.Module]]] = {}

    def of(self, module: nn.Module, function: Any) -> Survey:
        key = id(module), function
        if key not in self._known:
            survey = Survey(is_marked(function))
            self._known[key] = module, survey  # A recursive call finds this.
            if not survey.is_marked:
                self._fill(survey, module, undecorated(function))
        return self._known[key][1]

    def _fill(self, survey: Survey, module: nn.Module, function: Any) -> None:
        if not isinstance(function, FunctionType):
            return
        home, name = str(function.__module__), function.__name__
        if home.startswith("transformers.") and "generation" in home:
            survey.host_work = "is part of transformers' generation"
            return
        is_log = name in ("log", "log_dict") and "lightning" in home  # Recordings repeat these.
        if is_log or (home.startswith("torch.") and name != "forward"):
            return
        code = function.__code__
        uses = uses_in(code)
        survey.codes.update(nested_codes(code))
        survey.has_result = uses.has_result
        count = code.co_argcount + code.co_kwonlyargcount
        survey.has_arguments = count > 1 or bool(code.co_flags & _VARIADIC)
        survey.calls_self = any(u.is_called and u.path in ((), ("forward",)) for u in uses.of_self)
        computing = [use for use in uses.of_self if self._follow(survey, module, use)]
        computing += [use for use in uses.of_others if self._guess(survey, module, use, uses)]
        survey.computes |= bool(computing)
        called = {u.path[-1] for u in (*uses.of_self, *uses.of_others) if u.is_called and u.path}
        if not _CHECKPOINTS.isdisjoint(called | uses.globals):
            # Backward repeats these calls after the method has returned.
            survey.receivers.update(map(id, module.modules()))
        if code.co_flags & _SUSPENDS:
            survey.host_work = "is a generator or a coroutine"
        elif work := next(_host_work(uses), None):
            survey.host_work = work
        elif any(_repeats(loop, module, uses, computing) for loop in uses.loops):
            survey.host_work = "calls the model in a loop"

    def _follow(self, survey: Survey, module: nn.Module, use: Use) -> bool:
        """Notes what an expression leads to. Returns whether that runs a part of the model."""
        target, rest = _descend(module, use.path)
        if is_metric(target):
            survey.host_work = "uses a metric"
            return False
        if not rest:
            survey.computes |= use.is_called or target is not module
            has_weights = next(target.parameters(), None) is not None
            return use.is_called if target is module else has_weights
        member = _member(target, rest[0])
        if isinstance(member, Tensor) and _METADATA.isdisjoint(rest[1:2]):
            survey.computes = True
            if isinstance(member, nn.Parameter):
                survey.parameter = ".".join(use.path[: len(use.path) - len(rest) + 1])
        elif isinstance(member, property):
            survey.computes |= self.of(target, member.fget).computes
        elif is_method_of_module(member) and (use.is_called or rest[0] != "forward"):
            if member.__self__ is module and rest[0] != "forward":
                survey.calls_self |= self.of(module, member.__func__).calls_self
            return self._note_call(survey, member, rest[0], target)
        return False

    def _guess(self, survey: Survey, module: nn.Module, use: Use, uses: Uses) -> bool:
        """An attribute of an unknown object may be a method of a base class or a submodule."""
        (name,), computes = use.path, False
        if not use.is_called or (name != "forward" and hasattr(nn.Module, name)):
            return False
        if "super" in uses.globals:
            for base in type(module).__mro__[1:]:
                if isinstance(function := vars(base).get(name), FunctionType):
                    inherited = self.of(module, function)
                    computes |= inherited.computes
                    survey.host_work = survey.host_work or inherited.host_work
                    survey.parameter = survey.parameter or inherited.parameter
                    survey.receivers |= inherited.receivers
                    if name != "forward":
                        survey.codes |= inherited.codes
                    survey.calls_self |= inherited.calls_self
        for kind, instances in self._below(module).items():
            if isinstance(function := getattr(kind, name, None), FunctionType):
                for each in instances:
                    computes |= self._note_call(survey, MethodType(function, each), name, each)
        return computes

    def _below(self, module: nn.Module) -> dict[type, list[nn.Module]]:
        """Its descendants by class. `_known` holds the module."""
        if id(module) not in self._descendants:
            found = defaultdict(list)
            for each in module.modules():
                if each is not module and not is_metric(each):
                    found[type(each)].append(each)
            self._descendants[id(module)] = found
        return self._descendants[id(module)]

    def _note_call(self, survey: Survey, method: Any, name: str, holder: nn.Module) -> bool:
        if name == "forward":
            survey.receivers.add(id(holder))
            return True
        callee = self.of(method.__self__, method.__func__)
        survey.host_work = survey.host_work or callee.host_work
        survey.codes |= callee.codes
        if callee.needs_routing:
            survey.receivers.add(id(holder))
        return callee.computes


def _descend(module: nn.Module, path: tuple[str, ...]) -> tuple[nn.Module, tuple[str, ...]]:
    """Follows a path through submodules. Returns the last one, and what is left of the path."""
    while path and (child := module._modules.get(path[0])) is not None:
        module, path = child, path[1:]
    return module, path


def _member(module: nn.Module, name: str) -> Any:
    """An attribute's value, but a property itself."""
    member = inspect.getattr_static(type(module), name, None)
    if isinstance(member, property):
        return member
    is_computed = hasattr(type(member), "__get__") and not isinstance(member, FunctionType)
    return None if is_computed else getattr(module, name, None)


def _host_work(uses: Uses) -> Iterator[str]:
    names = {name for use in (*uses.of_self, *uses.of_others) for name in use.path}
    for name in sorted(names & _HOST_ATTRIBUTES | uses.globals & _HOST_GLOBALS):
        yield f"uses '{name}'"
    for use in uses.of_self:
        if len(use.path) > 1 and use.path[-1] in _GROWING:
            yield f"adds to '{use.path[-2]}'"


def _repeats(loop: range, module: nn.Module, uses: Uses, computing: list[Use]) -> bool:
    """Whether a loop runs the same part of the model again and again, unlike one over layers."""
    inner = [other for other in uses.loops if len(other) < len(loop) and other.start in loop]
    for use in uses.of_self:
        if use.line in loop and not any(use.line in other for other in inner):
            target, _ = _descend(module, use.path)
            is_run = use.is_called and isinstance(target, nn.Sequential)
            if isinstance(target, _CONTAINERS) and not is_run:
                return False
    return any(use.line in loop for use in computing)
