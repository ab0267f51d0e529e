"""Lets a stream that computes in whole hops take blocks of any length, as runtime/core/Stream.cpp
does for C."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sequence:
    """An input or an output that has a time axis."""

    name: str
    axis: int
    #: Its steps in each hop.
    rate: int
    #: The steps that the compiled form gives before the model's first.
    delay: int

    def lag(self, hop: int) -> int:
        """How far an output can fall behind within a hop. Its queue starts with so many zeros."""
        return (hop - 1) * self.rate // hop


def split_queue(parts: list[Tensor], axis: int, count: int) -> tuple[Tensor, Tensor]:
    """The first `count` steps of the joined parts, and a copy of the rest."""
    filled = [part for part in parts if part.shape[axis]] or parts[:1]
    joined = filled[0] if len(filled) == 1 else torch.cat(filled, axis)
    first, rest = joined.split([count, joined.shape[axis] - count], axis)
    return first, rest.clone()
