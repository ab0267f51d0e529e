"""Finds the inputs whose memory eager's backward relies on.

A caller may overwrite any other before backward, by means that no version counter sees, such as a
NumPy array or `.data`. So compiled backward must not compute from those.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any

from ssmc.support.layout import Region

_POOLS = ("AvgPool{}D", "AdaptiveAvgPool{}D", "AdaptiveMaxPool{}D", "FractionalMaxPool{}D")
_SAVING_SELF = (
    *("Gather", "Take", "MaskedSelect", "Cummax", "Cummin", "FftR2C", "NllLoss", "NllLoss2D"),
    *(f"{side}Pad{rank}D" for side in ("Reflection", "Replication") for rank in (1, 2, 3)),
    *(pool.format(rank) for pool in (*_POOLS, "MaxPool{}DWithIndices") for rank in (2, 3)),
)
#: The tensors that each type of autograd node saves only to know their shape or dtype.
_UNREAD = {
    **{f"{op}Backward0": ("self",) for op in _SAVING_SELF},
    "ComplexBackward0": ("real", "imag"),
    "DivBackward2": ("self", "other"),  # With a rounding mode.
    "IndexCopyBackward0": ("source",),
    "PutBackward0": ("source",),
    "NativeLayerNormBackward0": ("bias",),
}


def unread_saves(nodes: Iterable[Any]) -> Iterator[object]:
    """What the pack hook gave for each tensor that these nodes save but do not read."""
    for node in nodes:
        kind = type(node).__name__
        names = _UNREAD.get(kind, ())
        if kind == "ConvolutionBackward0":  # Each operand serves only the other's gradient.
            edges = zip(("weight", "input"), node.next_functions, strict=False)
            names = tuple(name for name, (edge, _) in edges if edge is None)
        for name in names:
            if (saved := getattr(node, f"_raw_saved_{name}", None)) is not None:
                yield saved.data


def _steps(region: Region) -> list[tuple[int, int]]:
    """Returns a region's (stride, size) pairs in a canonical form: sorted, and merged if dense."""
    steps: list[tuple[int, int]] = []
    for stride, size in sorted(zip(region.strides, region.shape, strict=True)):
        if size == 1 or stride == 0:
            continue
        inner, count = steps[-1] if steps else (0, 0)
        if steps and stride % inner == 0 and stride <= inner * count:  # No gap is left.
            steps[-1] = inner, count + stride // inner * (size - 1)
        else:
            steps.append((stride, size))
    return steps


def covers(saved: Sequence[Region], whole: Region) -> bool:
    """Whether regions of one storage include each byte of `whole`. False if it is hard to tell."""
    max_pieces = 16
    # A symbolic size has no hash, so these are lists.
    forms, pieces = [(whole.start, *_steps(whole))], list[Region]()
    for region in saved:
        if (form := (region.start, *_steps(region))) == forms[0]:
            return True
        if len(pieces) <= max_pieces and form not in forms and whole.contains(region):
            forms.append(form)
            pieces.append(region)
    sizes = (math.prod(size for _, size in _steps(region)) for region in pieces)
    return (
        len(pieces) <= max_pieces
        and sum(sizes) == whole.stop - whole.start
        and not any(a.meets(b) for a, b in combinations(pieces, 2))
    )
