"""Tells whether the code that an adapter would skip is the code that it was written to equal.

A digest covers what would run now: a function's own code, defaults and closure, and everything
that it names, followed from one function to the next. So a patch of a helper, a class or an
instance changes it, and so do a wrapper, an override and a hook. Where a digest is not known, the
adapter leaves the code alone, which may be slower but is never wrong.

To adapt another version of a library, read what has changed, and add the digest that it has.
"""

import builtins
import enum
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import nn

from ssmc.adapters.libraries.definitions import definition_of
from ssmc.state.objects import MODULE_HOOKS

#: A function or class from these packages is described by its name alone, whatever their version.
_TRUSTED_PACKAGES = sys.stdlib_module_names | {
    *("torch", "triton", "pykeops", "structured_kernels", "numpy", "scipy"),
    *("einops", "einx", "torch_einops_utils", "loguru"),
}
_VALUES = (type(None), bool, int, float, complex, str, bytes, torch.dtype)
#: Patches of these functions do not change a digest, since the adapters call the patches too.
_DRAWS = ("rand", "randint", "randperm")
_CALLS = ("__call__", "__getattr__", "__getattribute__", "__setattr__")


def digest(*roots: object) -> str:
    """Returns one digest of the code of some functions, bound methods and objects.

    For a bound method, it covers the methods that this calls on its object. For an object, it
    covers all of its methods, the functions that it holds, and its hooks.
    """
    walk = _Walk()
    return hashlib.sha256(repr([walk.describe(root) for root in roots]).encode()).hexdigest()[:12]


def method_digest(function: Callable[..., Any], owner: object) -> str:
    """Returns the digest of `function` as a method of `owner`."""
    return digest(MethodType(function, owner))


def is_unpatched(function: object, name: str) -> bool:
    """Whether `function` is a trusted package's own function called `name`, in any version."""
    return _Walk().describe(function) == name


def arguments_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """Returns what each parameter of `function` would be in this call."""
    call = inspect.signature(function).bind(*args, **kwargs)
    call.apply_defaults()
    return call.arguments


def has_hooks(module: nn.Module) -> bool:
    """Whether calling the module runs anything besides its `forward`."""
    everywhere = nn.modules.module
    return any(getattr(module, n) or getattr(everywhere, f"_global{n}") for n in MODULE_HOOKS)


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _is_trusted(kind: type) -> bool:
    return _package(kind.__module__) in _TRUSTED_PACKAGES


def _own_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if not _is_trusted(base)]


def _methods(base: type) -> list[str]:
    return sorted(
        name
        for name, member in vars(base).items()
        if (callable(member) or isinstance(member, property | classmethod))
        and not isinstance(member, type)
        and (name in _CALLS or not name.startswith("__"))
    )


def _resolve(function: FunctionType, dotted: tuple[str, ...]) -> object:
    """Looks up a dotted name that `function` uses, stopping at the first non-module."""
    first, *rest = dotted
    free = function.__code__.co_freevars
    found: object
    if first in free and function.__closure__:
        found = function.__closure__[free.index(first)].cell_contents
    elif first in function.__globals__:
        found = function.__globals__[first]
    else:
        found = getattr(builtins, first, None)
    while rest and isinstance(found, ModuleType):
        if found is torch and rest[0] in _DRAWS:
            return getattr(torch._C._VariableFunctions, rest[0])
        found = getattr(found, rest.pop(0), None)
    return found


class _Walk:
    """Describes code as nested lists of text. Code with equal descriptions behaves the same."""

    def __init__(self) -> None:
        #: Numbers each visited object, and keeps it alive so that its id is not reused.
        self._met: dict[tuple[int, int], tuple[int, object]] = {}

    def describe(self, x: Any, receiver: object = None) -> object:
        """`receiver` is the object that `x` is a method of."""
        if isinstance(x, _VALUES):
            return ascii(x)
        if isinstance(x, ModuleType):
            return ["module", x.__name__]
        if isinstance(x, MethodType):
            return self.describe(x.__func__, x.__self__)
        if isinstance(x, staticmethod | classmethod):
            return [type(x).__name__, self.describe(x.__func__)]
        if isinstance(x, property):
            return ["property", self.describe(x.fget, receiver), self.describe(x.fset, receiver)]
        if isinstance(x, functools.partial):
            return ["partial", *map(self.describe, (x.func, x.args, x.keywords))]
        if isinstance(x, tuple | list):
            return [self.describe(each) for each in x]
        if isinstance(x, dict):
            return [self.describe(item) for item in x.items()]
        if isinstance(x, FunctionType):
            return self._function(x, receiver)
        if isinstance(x, type):
            return self._class(x)
        return self._trusted(x, receiver) if _is_trusted(type(x)) else self._object(x)

    def _again(self, x: object, receiver: object = None) -> list[object]:
        """Returns a reference to `x` if it was visited before, and otherwise an empty list."""
        key = (id(x), id(receiver))
        if key in self._met:
            return ["again", self._met[key][0]]
        self._met[key] = (len(self._met), x)
        return []

    def _trusted(self, x: Any, receiver: object) -> object:
        """Describes trusted code by name, or by the code that it wraps, as `triton.jit` does."""
        is_function = isinstance(x, FunctionType)
        home = str(x.__globals__.get("__name__") if is_function else type(x).__module__)
        inner = getattr(x, "fn" if _package(home) == "triton" else "__wrapped__", None)
        # These only compile what they wrap, and change their names between versions.
        if inner is not None and home.startswith(("triton.", "torch._dynamo.")):
            return self.describe(inner, receiver)
        inner_package = _package(getattr(inner, "__module__", ""))
        if inner is not None and inner_package not in _TRUSTED_PACKAGES:
            wrapper = x.__code__.co_name if is_function else type(x).__name__
            return [wrapper, self.describe(inner, receiver)]
        return getattr(x, "__name__", type(x).__name__)

    def _function(self, function: FunctionType, receiver: object) -> object:
        # Unlike its `__module__`, a function's globals are not copied by functools.wraps.
        package = _package(function.__globals__.get("__name__"))
        if package in _TRUSTED_PACKAGES:
            return self._trusted(function, receiver)
        if package == "ssmc" and not getattr(function, "registered_by_user", False):
            return self.describe(getattr(function, "__wrapped__", None), receiver)
        if again := self._again(function, receiver):
            return again
        definition = definition_of(function.__code__)
        if definition is None:
            return "no source"
        members = () if receiver is None else definition.members
        return [
            definition.digest,
            self.describe((function.__defaults__, function.__kwdefaults__)),
            [self.describe(_resolve(function, dotted)) for dotted in definition.names],
            [self._member(receiver, name) for name in members],
        ]

    def _member(self, owner: object, name: str) -> object:
        """Describes every definition of a member in the owner's classes, for `super()` calls."""
        found = [vars(base)[name] for base in _own_bases(type(owner)) if name in vars(base)]
        described = [self.describe(member, owner) for member in found]
        return [described, bool(found) and self._is_shadowed(owner, name, found[0])]

    @staticmethod
    def _is_shadowed(owner: object, name: str, member: object) -> bool:
        """Whether the instance overrides its class's member."""
        if isinstance(member, property):
            return False
        live = getattr(owner, name)
        if isinstance(member, FunctionType):
            is_bound = isinstance(live, MethodType) and live.__self__ is owner
            return not (is_bound and live.__func__ is member)
        return getattr(live, "__func__", live) is not getattr(member, "__func__", member)

    def _class(self, kind: type) -> object:
        # Python itself writes the methods of these, and differently in each version.
        if _is_trusted(kind) or issubclass(kind, tuple | enum.Enum):
            return kind.__name__
        return self._again(kind) or [
            [name, self.describe(vars(base)[name])]
            for base in _own_bases(kind)
            for name in _methods(base)
        ]

    def _object(self, x: object) -> object:
        if again := self._again(x):
            return again
        methods: dict[str, object] = {}
        for base in _own_bases(type(x)):
            methods = {name: vars(base)[name] for name in _methods(base)} | methods
        own = getattr(x, "__dict__", {})
        held = [name for name, value in own.items() if callable(value) and name not in methods]
        return [
            self._class(type(x)),
            [name for name, member in methods.items() if self._is_shadowed(x, name, member)],
            [[name, self.describe(getattr(x, name))] for name in sorted(held)],
            isinstance(x, nn.Module) and has_hooks(x),
        ]
