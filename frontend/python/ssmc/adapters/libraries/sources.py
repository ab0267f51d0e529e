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
import sys
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import nn

from ssmc.adapters.libraries.definitions import definition_of

#: What these packages define is known by its name, whatever their version.
_FOUNDATIONS = sys.stdlib_module_names | {
    *("torch", "triton", "pykeops", "structured_kernels", "numpy", "scipy"),
    *("einops", "einx", "torch_einops_utils", "loguru"),
}
_VALUES = (type(None), bool, int, float, complex, str, bytes, torch.dtype)
#: The adapters draw through these names too, so a source of randomness in their place is kept.
_DRAWS = ("rand", "randint", "randperm")
_CALLS = ("__call__", "__getattr__", "__getattribute__", "__setattr__")
_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")


def digest(*roots: object) -> str:
    """Of some functions, bound methods and objects.

    A bound method brings the methods that it calls on its object. An object brings all of its
    methods, the functions that it holds, and its hooks.
    """
    walk = _Walk()
    return hashlib.sha256(repr([walk.describe(root) for root in roots]).encode()).hexdigest()[:12]


def method_digest(function: Callable[..., Any], owner: object) -> str:
    """Of an adapter's original, as a method of the object that it was called on."""
    return digest(MethodType(function, owner))


def is_pytorchs(function: object, name: str) -> bool:
    """Whether this is the function of that name, in whichever version, and not a patch."""
    return _Walk().describe(function) == name


def has_hooks(module: nn.Module) -> bool:
    """Whether a call of it runs more than its `forward`."""
    return any(
        getattr(module, f"_{kind}") or getattr(nn.modules.module, f"_global_{kind}")
        for kind in _HOOKS
    )


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _is_foundation(kind: type) -> bool:
    return _package(kind.__module__) in _FOUNDATIONS


def _own_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if not _is_foundation(base)]


def _methods(base: type) -> list[str]:
    return sorted(
        name
        for name, member in vars(base).items()
        if (callable(member) or isinstance(member, property | classmethod))
        and not isinstance(member, type)
        and (name in _CALLS or not name.startswith("__"))
    )


def _resolve(function: FunctionType, dotted: tuple[str, ...]) -> object:
    """Follows a name for as long as it goes through modules."""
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
    """Describes code as nested lists of text, which are equal only if it does the same."""

    def __init__(self) -> None:
        #: The number of each thing that has been met, and the thing, to keep its id its own.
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
        return self._foundation(x, receiver) if _is_foundation(type(x)) else self._object(x)

    def _again(self, x: object, receiver: object = None) -> list[object]:
        """Empty the first time."""
        key = (id(x), id(receiver))
        if key in self._met:
            return ["again", self._met[key][0]]
        self._met[key] = (len(self._met), x)
        return []

    def _foundation(self, x: Any, receiver: object) -> object:
        """It may wrap code that is not its own, as `torch.no_grad()` and `triton.jit` do."""
        is_function = isinstance(x, FunctionType)
        home = str(x.__globals__.get("__name__") if is_function else type(x).__module__)
        inner = getattr(x, "fn" if _package(home) == "triton" else "__wrapped__", None)
        # These only compile what they wrap, and change their names between versions.
        if inner is not None and home.startswith(("triton.", "torch._dynamo.")):
            return self.describe(inner, receiver)
        if inner is not None and _package(getattr(inner, "__module__", "")) not in _FOUNDATIONS:
            wrapper = x.__code__.co_name if is_function else type(x).__name__
            return [wrapper, self.describe(inner, receiver)]
        return getattr(x, "__name__", type(x).__name__)

    def _function(self, function: FunctionType, receiver: object) -> object:
        # Unlike its `__module__`, a function's globals are not copied by functools.wraps.
        package = _package(function.__globals__.get("__name__"))
        if package in _FOUNDATIONS:
            return self._foundation(function, receiver)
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
        """Each definition in the owner's classes, since one may call the next."""
        found = [vars(base)[name] for base in _own_bases(type(owner)) if name in vars(base)]
        described = [self.describe(member, owner) for member in found]
        return [described, bool(found) and self._is_shadowed(owner, name, found[0])]

    @staticmethod
    def _is_shadowed(owner: object, name: str, member: object) -> bool:
        """Whether the instance has something else than its class."""
        if isinstance(member, property):
            return False
        live = getattr(owner, name)
        if isinstance(member, FunctionType):
            return not (
                isinstance(live, MethodType) and live.__func__ is member and live.__self__ is owner
            )
        return getattr(live, "__func__", live) is not getattr(member, "__func__", member)

    def _class(self, kind: type) -> object:
        # Python itself writes the methods of these, and differently in each version.
        if _is_foundation(kind) or issubclass(kind, tuple | enum.Enum):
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
        held = [
            name
            for name, value in getattr(x, "__dict__", {}).items()
            if callable(value) and name not in methods
        ]
        return [
            self._class(type(x)),
            [name for name, member in methods.items() if self._is_shadowed(x, name, member)],
            [[name, self.describe(getattr(x, name))] for name in sorted(held)],
            isinstance(x, nn.Module) and has_hooks(x),
        ]
