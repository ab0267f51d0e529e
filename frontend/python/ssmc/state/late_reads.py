"""What a custom backward reads besides its saved tensors.

It is recorded with forward, whose guards cover all that. Eager reads it only when backward runs, so
it must still be the same then.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ssmc.state.objects import is_value
from ssmc.state.places import fetched, same
from ssmc.state.recipes import Computed, Filler, Given
from ssmc.support.errors import Error, Source, refusal
from ssmc.support.layout import bytes_of
from ssmc.support.modes import is_capturing


@dataclass(frozen=True)
class LateRead:
    """A read of an attribute, an item or a variable."""

    fetch: Callable[[Any, Any], object]
    holder: Any
    key: Hashable
    source: Source | None


@dataclass(frozen=True)
class LateTensor:
    """An input or a result of the call whose elements are read."""

    recipe: Given | Computed
    source: Source | None


def is_same(before: object, after: object) -> bool:
    if isinstance(before, _Weak):
        return after is not None and before() is after
    if isinstance(before, tuple) and isinstance(after, tuple):
        return len(before) == len(after) and all(map(is_same, before, after))
    return same(before, after)


def changed(value: object, source: Source | None) -> Error:
    kind = "tensor" if isinstance(value, Tensor | _Weak) else type(value).__name__
    what = repr(value) if is_value(value) else f"the {kind} that it reads here"
    return refusal(
        f"this backward was compiled for {what}, which has since changed",
        "change the value before the function is applied or after backward, or keep a copy in ctx",
        source,
    )


class LateCheck:
    """Checks one call's late reads. The call's node holds it, so it must not hold the results."""

    def __init__(self) -> None:
        self._reads: list[tuple[LateRead, object, object]] = []
        self._tensors: list[tuple[Tensor, Tensor | int, Source | None]] = []

    def note(self, reads: Sequence[LateRead], tensors: Sequence[LateTensor], fill: Filler) -> None:
        """Call once the call has made all its changes."""
        for read in reads:
            holder = fill(read.holder)
            value = fetched(read.fetch, holder, read.key)
            self._reads.append((read, holder, _Weak(value) if isinstance(value, Tensor) else value))
        for late in tensors:
            tensor = fill(late.recipe)
            tensor = tensor.detach() if isinstance(late.recipe, Computed) else tensor
            # The version misses a write through `.data`, but a capture cannot compare elements.
            state = tensor._version if is_capturing(tensor.device) else bytes_of(tensor)
            self._tensors.append((tensor, state, late.source))

    def __call__(self) -> None:
        for read, holder, value in self._reads:
            now = fetched(read.fetch, holder, read.key)
            if not is_same(value, now):
                raise changed(value, read.source)
        for tensor, state, source in self._tensors:
            if isinstance(state, int):
                is_intact = tensor._version == state
            else:
                is_intact = is_capturing(tensor.device) or torch.equal(bytes_of(tensor), state)
            if not is_intact:
                raise changed(tensor, source)


class _Weak(weakref.ref[Tensor]):
    """Our own weak reference, which `is_same` must tell from one that the model holds."""
