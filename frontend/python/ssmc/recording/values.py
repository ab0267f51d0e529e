"""Turns the Python values that a traced call leaves into templates."""

import enum
import types
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ssmc.errors import refusal
from ssmc.places import UNCHANGED
from ssmc.snapshot import Snapshot, has_open_attributes
from ssmc.templates import Built, Constant, Existing, Template, like

#: Objects whose attributes are not theirs to be copied with.
_OPAQUE = (type, types.ModuleType, types.FunctionType, enum.Enum, torch.nn.Module)


class Values:
    def __init__(
        self, snapshots: Sequence[Snapshot], for_tensor: Callable[[Tensor, str], Template]
    ) -> None:
        self._for_tensor = for_tensor
        self._known: dict[int, tuple[Template, object]] = {
            id(value): (Existing(which, number), value)
            for which, snapshot in enumerate(snapshots)
            for number, value in enumerate(snapshot.objects)
            if not isinstance(value, Tensor)
        }
        self._open: set[int] = set()

    def template(self, value: Any, name: str) -> Template:
        """`name` starts the names of the outputs that its tensors become."""
        if id(value) in self._open:
            return Constant(value)
        if id(value) not in self._known:
            self._open.add(id(value))
            self._known[id(value)] = (self._describe(value, name), value)
            self._open.remove(id(value))
        return self._known[id(value)][0]

    def _describe(self, value: Any, name: str) -> Template:
        if isinstance(value, Tensor):
            return self._for_tensor(value, name)
        if isinstance(value, np.ndarray):
            return Built(lambda _: value.copy(), ())
        if isinstance(value, set):
            return Built(set, [self.template(item, name) for item in value])
        children: Any
        children, structure = pytree.tree_flatten_with_path(value, lambda x: x is not value)
        if not structure.is_leaf():
            steps = [(getattr(path[0], fields(path[0])[0].name), child) for path, child in children]
            parts = [self.template(child, f"{name}.{step}") for step, child in steps]
            return Built(partial(pytree.tree_unflatten, treespec=structure), parts)
        if value is not UNCHANGED and hasattr(value, "__dict__") and not isinstance(value, _OPAQUE):
            parts = [self.template(item, f"{name}.{key}") for key, item in vars(value).items()]
            if has_open_attributes(value) or any(map(_has_tensors, parts)):
                return Built(like(value, list(vars(value))), parts)
        if Snapshot({name: (value, getattr(value, "__self__", None))}).reaches_tensors:
            raise refusal(
                f"'{name}' is a {type(value).__name__}, whose tensors ssmc cannot fill in",
                "make it before compiling, or keep its tensors in a tuple, list, dict or dataclass",
            )
        return Constant(value)


def _has_tensors(template: Template) -> bool:
    if isinstance(template, Built):
        return any(map(_has_tensors, template.parts))
    return not isinstance(template, Constant | Existing)
