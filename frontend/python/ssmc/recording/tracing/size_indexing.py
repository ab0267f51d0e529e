"""Subscripts with a symbolic size as an index, whose value PyTorch 2.11's own would take."""

from typing import Any

import torch
from torch import Tensor

from ssmc.recording.loops.sequences import is_integer

_WHOLE = slice(None)


def indexed(x: Tensor, key: Any, in_sized_loop: bool) -> Tensor | None:
    """Returns the view `x[key]`, or None to leave it to PyTorch. In a loop over a symbolic size,
    plain indices take the same way, so that all steps have the same nodes."""
    items = list(key) if type(key) is tuple else [key]
    if not any(map(is_integer, items)) or not (in_sized_loop or torch.SymInt in map(type, items)):
        return None
    axes = sum(is_integer(item) or type(item) is slice for item in items)
    ellipses = [place for place, item in enumerate(items) if item is ...]
    others = sum(item is None for item in items) + len(ellipses[:1])
    if axes + others < len(items) or axes > x.dim():
        return None
    for place in ellipses:
        items[place : place + 1] = [_WHOLE] * (x.dim() - axes)
    dim = 0
    for item in items:
        if is_integer(item):
            x = x.select(dim, item)
            continue
        if item is None or any(part is not None for part in (item.start, item.stop, item.step)):
            x = x[(*[_WHOLE] * dim, item)]
        dim += 1
    return x
