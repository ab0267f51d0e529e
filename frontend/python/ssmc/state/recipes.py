"""Recipes for the Python values that a call returns or stores, to be filled in on each call."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ssmc.state.objects import is_written_in_python, slots_of
from ssmc.state.snapshot import Snapshot
from ssmc.support import layout


@dataclass(frozen=True)
class Constant:
    value: object


@dataclass(frozen=True)
class Existing:
    """An object that the call could reach: from the arguments (0), the model (1) or outside (2)."""

    snapshot: int
    number: int


@dataclass(frozen=True)
class Given:
    """One of the call's tensors."""

    index: int


@dataclass(frozen=True)
class Computed:
    """The graph's output of this name."""

    name: str


@dataclass(frozen=True)
class Formula:
    """A number that the call computes in Python, by its index in the recording's formulas."""

    index: int


@dataclass(frozen=True, eq=False)
class View:
    """Part of the memory of another tensor."""

    base: Given | Computed
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int  #: In bytes, from the base's first element.
    dtype: torch.dtype
    conj: bool
    neg: bool
    differentiable: bool

    def relative_to(self, other: "View") -> "View":
        """Returns the same view with `other`, a view of the same base, as its base."""
        return replace(self, offset=self.offset - other.offset)

    def of(self, base: Tensor) -> Tensor:
        with torch.enable_grad():
            base = layout.as_stored(base if self.differentiable else base.detach())
            start = base.storage_offset() * base.element_size() + self.offset
            if base.is_complex() and not self.dtype.is_complex:
                base = torch.view_as_real(base)
            start //= base.element_size()
            if base.dtype == self.dtype:
                view = base.as_strided(self.shape, self.strides, start)
            else:
                strides = (*(2 * stride for stride in self.strides), 1)
                view = torch.view_as_complex(base.as_strided((*self.shape, 2), strides, start))
            view = view.conj() if self.conj else view
            return torch._neg_view(view) if self.neg else view


@dataclass(frozen=True, eq=False)
class Built:
    """A new container or object, made from its parts."""

    make: Callable[[list[Any]], object]
    parts: Sequence["Recipe"]


Recipe = Constant | Existing | Given | Computed | Formula | View | Built


def needs_arguments(recipe: Recipe) -> bool:
    """Whether it takes an object from the snapshot of the arguments."""
    if isinstance(recipe, Built):
        return any(map(needs_arguments, recipe.parts))
    return isinstance(recipe, Existing) and recipe.snapshot == 0


def like(original: object, names: Sequence[str]) -> Callable[[list[Any]], object]:
    """Makes copies of an object, with other values for these attributes."""
    kind = type(original)
    native = None if is_written_in_python(kind) else original
    return partial(_with_values, kind, native, names, slots_of(kind))


def _with_values(
    kind: type, native: object, names: Sequence[str], slots: Sequence[str], values: list[Any]
) -> object:
    made: object = object.__new__(kind) if native is None else copy.copy(native)
    for name, value in zip(names, values, strict=True):
        if name in slots:
            object.__setattr__(made, name, value)
        else:
            vars(made)[name] = value
    return made


@dataclass(slots=True)
class Filler:
    """Fills in recipes for one call. A recipe that appears twice gives one object."""

    tensors: Sequence[Tensor]
    outputs: Mapping[tuple[str, str], Tensor]
    snapshots: Sequence[Snapshot | None]
    #: The values of the formulas.
    values: Sequence[object] = ()
    _made: dict[int, Any] = field(default_factory=dict)

    def __call__(self, recipe: Recipe) -> Any:
        if isinstance(recipe, Computed):  # This is the usual case, and `match` is slow.
            return self.outputs["output", recipe.name]
        match recipe:
            case Given(index):
                return self.tensors[index]
            case Constant(value):
                return value
            case Formula(index):
                return self.values[index]
            case Existing(which, number):
                return self.snapshot(which).objects[number]
        if id(recipe) not in self._made:
            self._made[id(recipe)] = (
                recipe.of(self(recipe.base))
                if isinstance(recipe, View)
                else recipe.make(list(map(self, recipe.parts)))
            )
        return self._made[id(recipe)]

    def preset(self, recipe: View, tensor: Tensor) -> None:
        self._made[id(recipe)] = tensor

    def snapshot(self, which: int) -> Snapshot:
        snapshot = self.snapshots[which]
        assert snapshot, "arguments that are all plain tensors hold nothing else"
        return snapshot
