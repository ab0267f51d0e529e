"""Looks for declared sizes at which no graph's conditions hold.

A small range is searched in full. Of a large one it tries the values at both ends, those near the
example, those around each number in a condition and each value at which a condition on a single
size turns, and a ladder of larger ones.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ssmc.execution.export.dynamic_shapes import Size
from ssmc.recording.core.size_formulas import Tree, evaluate, leaves

_MAX_POINTS = 2**20
#: A size with no upper bound is followed this far, and the product of all sizes that far.
_FAR, _MAX_PRODUCT = 2**24, 2**31
_MAX_TURNS = 16


def holds(conditions: Iterable[Tree], sizes: Mapping[str, Any]) -> Any:
    result: Any = np.True_
    with np.errstate(all="ignore"):  # A division by zero comes after a condition that is false.
        for condition in conditions:
            result = result & np.bool_(evaluate(condition, sizes))
    return result


def uncovered(
    sizes: Mapping[str, Size], required: Sequence[Tree], graphs: Sequence[Sequence[Tree]]
) -> dict[str, int] | None:
    """Of the sizes that meet the `required` conditions, the nearest to the example."""
    conditions = {*required, *(condition for graph in graphs for condition in graph)}
    count = int(_MAX_POINTS ** (1 / len(sizes)))
    axes = [_candidates(name, size, conditions, count) for name, size in sizes.items()]
    grid = dict(zip(sizes, np.meshgrid(*axes, indexing="ij", sparse=True), strict=True))
    logarithms = {name: np.log(values) for name, values in grid.items()}
    distance: Any = sum(abs(logarithms[name] - np.log(sizes[name].example)) for name in sizes)
    is_open = holds(required, grid) & (sum(logarithms.values()) <= np.log(_MAX_PRODUCT))
    for graph in graphs:
        is_open = is_open & ~holds(graph, grid)
    if not is_open.any():
        return None
    place = np.unravel_index(np.where(is_open, distance, np.inf).argmin(), distance.shape)
    return {name: int(axis[index]) for name, axis, index in zip(sizes, axes, place, strict=True)}


def narrowed(name: str, size: Size, required: Sequence[Tree]) -> Size:
    """Leaves out the values at both ends that fail a `required` condition on this size alone."""
    own = [each for each in required if {*filter(_is_name, leaves(each))} == {name}]
    if not own:
        return size
    values = _candidates(name, size, own, _MAX_POINTS)
    valid = values[holds(own, {name: values})]
    most = size.most if valid[-1] == values[-1] else int(valid[-1])
    return replace(size, least=int(valid[0]), most=most)


def _is_name(part: object) -> bool:
    return isinstance(part, str)


def _candidates(name: str, size: Size, conditions: Iterable[Tree], count: int) -> Any:
    most = size.most or max(_FAR, size.example)
    if most - size.least < count:
        return np.arange(size.least, most + 1)
    marks = {size.least, most, size.example, *(4**power for power in range(21))}
    line = np.arange(size.least, min(most, size.least + _MAX_POINTS) + 1)
    for condition in conditions:
        parts = set(leaves(condition))
        if name in parts:
            marks.update(abs(int(part)) for part in parts if not isinstance(part, str))
        if {*filter(_is_name, parts)} == {name}:
            turns = np.flatnonzero(np.diff(holds([condition], {name: line})))
            marks.update(line[turns[:_MAX_TURNS]].tolist())
    near = [mark + step for mark in marks for step in (-1, 0, 1)]
    values = np.unique(np.array([*near, *range(size.least, size.least + count // 2)]))
    return values[(size.least <= values) & (values <= most)]
