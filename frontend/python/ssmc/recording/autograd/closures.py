"""Recipes for the hooks that a model makes as it runs, such as a lambda over its own variables.

Part of what a hook reaches is made anew by each call, and part outlives the calls, as a list of
gradients does. Two runs of the model tell them apart: the lasting objects are in both.
"""

import gc
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.autograd.graph import Node
from torch.utils.hooks import RemovableHandle

from ssmc.recording.core.sizes import SYMBOLIC
from ssmc.state.recipes import Built, Constant, Recipe
from ssmc.state.symbols import is_symbol
from ssmc.support.errors import Source, refusal

_MAX_DEPTH = 32


class Closures:
    def __init__(self, earlier: object, present: object, source: Source | None) -> None:
        """`earlier` and `present` hold the hooks of two runs. A recording that serves only one call
        has no `earlier`, and may keep every object that holds no fake tensor."""
        self._source = source
        self._lasting: dict[int, object] = {}
        self._fresh: dict[int, object] = {}
        if earlier is None:
            self._holds_fakes(present, _MAX_DEPTH)
        else:
            self._compare(earlier, present)

    def _holds_fakes(self, value: object, depth: int) -> bool:
        if isinstance(value, Tensor) or is_symbol(value):
            return isinstance(value, FakeTensor) or is_symbol(value)
        if id(value) not in self._lasting and id(value) not in self._fresh:
            self._lasting[id(value)] = value
            is_closed = not depth or isinstance(value, type | ModuleType | nn.Module)
            parts = [] if is_closed else [self._holds_fakes(p, depth - 1) for p in _parts(value)]
            if any(parts) or isinstance(value, (RemovableHandle, Node)):
                self._fresh[id(value)] = self._lasting.pop(id(value))
        return id(value) in self._fresh

    def _compare(self, earlier: object, present: object) -> None:
        waiting = [(earlier, present)]
        while waiting:
            old, new = waiting.pop()
            if isinstance(new, (Tensor, *SYMBOLIC)) or is_symbol(new) or id(new) in self._fresh:
                continue
            if old is new and not isinstance(new, tuple):  # A tuple may hold this call's arguments.
                self._lasting[id(new)] = new
            elif type(old) is type(new):
                self._fresh[id(new)] = new
                waiting += zip(_parts(old), _parts(new), strict=False)

    def describe(self, value: Any, recipe: Callable[[Any], Recipe]) -> Recipe | None:
        """Returns the recipe for a value that a hook holds, or None for any other value."""
        if id(value) in self._lasting:
            return Constant(value)
        if isinstance(value, Node) and id(value) in self._fresh:
            raise refusal(
                "a gradient hook holds a node of autograd's graph, as register_multi_grad_hook's "
                "do, but compiled code has no such node",
                "use register_hook on each tensor, or register it outside the compiled model",
                self._source,
            )
        if isinstance(value, RemovableHandle) and id(value) in self._fresh:
            return Built(lambda _: RemovableHandle(OrderedDict()), ())  # Registering fills it in.
        if taken_apart := id(value) in self._fresh and parts_to_rebuild(value):
            make, parts = taken_apart
            return Built(lambda values: make(*values), list(map(recipe, parts)))
        return None


def _parts(value: object) -> list[object]:
    # Python may keep an object's attributes with or without a dict.
    own = getattr(value, "__dict__", None)
    if recipe := parts_to_rebuild(value):
        return list(recipe[1])
    return gc.get_referents(value) if own is None or isinstance(value, dict) else [*own.values()]


def parts_to_rebuild(value: Any) -> tuple[Callable[..., object], tuple[object, ...]] | None:
    """Returns a function that rebuilds the value, and the arguments that it needs."""
    match value:
        case FunctionType():
            make = partial(_function, value.__code__, value.__globals__)
            return make, (value.__defaults__, value.__kwdefaults__, vars(value), value.__closure__)
        case CellType():
            return CellType, tuple(gc.get_referents(value))  # It may be empty.
        case MethodType():
            return MethodType, (value.__func__, value.__self__)
        case BuiltinMethodType():
            return getattr, (value.__self__, value.__name__)
        case partial():
            return _partial, (value.func, value.args, value.keywords)
    return None


def _function(
    code: Any, scope: Any, defaults: Any, keywords: Any, attributes: Any, cells: Any
) -> FunctionType:
    function = FunctionType(code, scope, None, defaults, cells)
    function.__kwdefaults__ = keywords
    vars(function).update(attributes)
    return function


def _partial(function: Any, args: Any, keywords: Any) -> object:
    return partial(function, *args, **keywords)
