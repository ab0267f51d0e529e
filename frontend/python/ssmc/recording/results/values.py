"""Turns the Python values that a traced call leaves into recipes."""

import copy
import enum
import gc
import types
from collections.abc import Callable, Iterable, Iterator, MappingView, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils import _pytree as pytree

from ssmc.recording.autograd.closures import Closures
from ssmc.recording.core.sized_loops import NeedsWholeSequence
from ssmc.recording.core.sizes import SYMBOLIC
from ssmc.recording.draws.drawn import Drawn
from ssmc.recording.loops.sequences import LazySequence
from ssmc.recording.observing.bytecode import Action, steps_of
from ssmc.recording.observing.findings import Unguarded
from ssmc.recording.observing.generators import GENERATORS
from ssmc.recording.results.effects import Effects
from ssmc.state.objects import ARRAYS, has_open_attributes, is_written_in_python, slots_of
from ssmc.state.outside import is_namespace
from ssmc.state.recipes import Built, Constant, Existing, Formula, Recipe, like
from ssmc.state.snapshot import Snapshot
from ssmc.state.symbols import is_symbol
from ssmc.support.errors import refusal

#: Objects of these types are never rebuilt from their attributes.
_OPAQUE = (type, types.ModuleType, types.FunctionType, enum.Enum, torch.nn.Module)
_LAZY = (Iterator, MappingView)
_STATEFUL = (Iterator, *GENERATORS)


class Values:
    def __init__(
        self, effects: Effects, for_tensor: Callable[[Tensor, str], Recipe], closures: Closures
    ) -> None:
        self._for_tensor, self._closures = for_tensor, closures
        self._findings = effects.findings
        self._known: dict[int, tuple[Recipe, object]] = {
            id(value): (Existing(which, number), value)
            for which, snapshot in enumerate(effects.snapshots)
            for number, value in enumerate(snapshot.objects)
            if not isinstance(value, Tensor)
        }
        self._open: set[int] = set()

    def reference(self, value: object) -> Recipe:
        """Returns the recipe for an object that existed before the call."""
        return self._known.get(id(value), (Constant(value),))[0]

    def described(self, value: object) -> Recipe | None:
        """The recipe that a value has got, if it is part of one that was asked for."""
        return self._known.get(id(value), (None,))[0]

    def recipe(self, value: Any, name: str) -> Recipe:
        """Returns a value's recipe. Its tensors become outputs whose names start with `name`."""
        if id(value) in self._open:
            return Constant(value)
        if id(value) not in self._known:
            self._open.add(id(value))
            self._known[id(value)] = (self._describe(value, name), value)
            self._open.remove(id(value))
        return self._known[id(value)][0]

    def _describe(self, value: Any, name: str) -> Recipe:
        if is_symbol(value):
            return Formula(value.formula) if value.is_live() else Constant(value.recorded)
        if type(value) is Drawn:
            return value.steps.recipe(value)
        if type(value) is LazySequence:
            raise NeedsWholeSequence(value.origin)
        if isinstance(value, SYMBOLIC) or type(value) is torch.Size:
            return Constant(value)
        if isinstance(value, Tensor):
            _, given = self._findings.labelled.get(id(value), (None, ()))
            labels = sorted(vars(value).keys() & given)
            parts = [self.recipe(vars(value)[label], f"{name}.{label}") for label in labels]
            tensor = self._for_tensor(value, name)
            return Built(partial(_with_attributes, labels), [tensor, *parts]) if labels else tensor
        if found := self._closures.describe(value, partial(self.recipe, name=name)):
            return found
        if isinstance(value, ARRAYS):
            return Built(lambda _: copy.copy(value), ())
        if isinstance(value, str) and "FakeTensor(" in value:
            raise refusal(
                f"'{name}' is the text of a tensor, whose values a recording does not have",
                "format its item() or tolist(), or do that outside the compiled model",
            )
        if isinstance(value, set):
            return Built(set, [self.recipe(item, name) for item in value])
        children: Any
        children, structure = pytree.tree_flatten_with_path(value, lambda x: x is not value)
        if not structure.is_leaf():
            steps = [(getattr(path[0], fields(path[0])[0].name), child) for path, child in children]
            parts = [self.recipe(child, f"{name}.{step}") for step, child in steps]
            return Built(partial(pytree.tree_unflatten, treespec=structure), parts)
        if not isinstance(value, _OPAQUE):
            attributes = _attributes_of(value)
            parts = [self.recipe(item, f"{name}.{key}") for key, item in attributes.items()]
            is_plain = has_open_attributes(value) or is_written_in_python(type(value))
            if is_plain or any(map(_has_tensors, parts)):
                return Built(like(value, list(attributes)), parts)
        reached = Snapshot({name: (value, getattr(value, "__self__", None))})
        for symbol in filter(is_symbol, reached.numbers):
            symbol.give_up()
        if (
            reached.reaches_tensors
            or _has_symbols(reached.objects)
            or (isinstance(value, _LAZY) and self._holds_fakes(value))
        ):
            raise refusal(
                f"'{name}' is a {type(value).__name__}, whose tensors ssmc cannot fill in",
                "make it before compiling, or keep its tensors in a tuple, list, dict or dataclass",
            )
        if not self._findings.unguarded and self._has_new_state(reached):
            what = f"leaves a new {type(value).__name__} behind, which no other call may share"
            self._findings.unguarded = Unguarded(what, None, repeats=True, is_in_graph=False)
        return Constant(value)

    def _is_new(self, value: object) -> bool:
        return not isinstance(self.reference(value), Existing)

    def _holds_fakes(self, value: Any, depth: int = 6) -> bool:
        if is_symbol(value):
            value.give_up()
        if isinstance(value, (Tensor, type, types.ModuleType)) or is_namespace(value):
            return isinstance(value, FakeTensor)
        if isinstance(value, SYMBOLIC):
            return True
        parts = gc.get_referents(value) if depth and self._is_new(value) else ()
        return any(self._holds_fakes(part, depth - 1) for part in parts)

    def _has_new_state(self, reached: Snapshot) -> bool:
        """Whether it is, or has in its closure, something that changes as it is used."""
        return any(
            isinstance(each, _STATEFUL) or _assigns_its_closure(each)
            for each in filter(self._is_new, reached.objects)
        )


def _has_symbols(values: Iterable[object]) -> bool:
    return any(isinstance(value, SYMBOLIC) for value in values)


def _assigns_its_closure(value: object) -> bool:
    steps = steps_of(value.__code__).values() if isinstance(value, types.FunctionType) else ()
    return any(step.action is Action.SET_CELL for step in steps)


def _attributes_of(value: object) -> dict[str, Any]:
    slots = slots_of(type(value)) if is_written_in_python(type(value)) else ()
    filled = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return filled | getattr(value, "__dict__", {})


def _with_attributes(names: Sequence[str], parts: list[Any]) -> object:
    tensor, *values = parts
    vars(tensor).update(zip(names, values, strict=True))
    return tensor


def _has_tensors(recipe: Recipe) -> bool:
    if isinstance(recipe, Built):
        return any(map(_has_tensors, recipe.parts))
    return not isinstance(recipe, Constant | Existing)
