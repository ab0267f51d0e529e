"""Rewrites a `stack` or `cat` of a loop's outputs, so that it reads the stacked result at once."""

from collections.abc import Mapping, Sequence

from ssmc.recording.core.skipping import SKIPPED, StepsNeeded
from ssmc.recording.graph import Json, named
from ssmc.recording.loops.wiring import Sliding, Window
from ssmc.recording.loops.writer import Tables, Writer

JOINS = ("aten.stack.default", "aten.cat.default")
#: How many outputs a step may add to one list.
_MAX_GROUP = 8


#: The last kind stands for that many windows in a row.
_Item = Window | str | tuple[Sliding, int]


def _items(node: Json, names: Sequence[str], pieces: Mapping[str, Window]) -> list[_Item]:
    items: list[_Item] = [pieces.get(name, name) for name in names]
    for place, count in reversed(node.get(SKIPPED, ())):
        before, after = items[place - 1], items[place]
        if not (isinstance(before, Window) and isinstance(after, Window)):
            raise StepsNeeded
        stride = 1 if after.start > before.start else -1
        if after != before.moved(stride * (count + 1)):
            raise StepsNeeded
        start, stop = place - 1, place + 1
        while start and items[start - 1] == before.moved(stride * (start - place)):
            start -= 1
        while stop < len(items) and items[stop] == after.moved(stride * (stop - place)):
            stop += 1
        first = before.moved(stride * (start - place + 1))
        items[start:stop] = [(Sliding(first, stride), stop - start + count)]
    return items


def _progression(items: Sequence[_Item], at: int) -> tuple[list[Sliding], int]:
    """The windows that the items from `at` on take in turn, and for how many rounds."""
    windows = [item for item in items[at : at + 2 * _MAX_GROUP] if isinstance(item, Window)]
    if not windows or windows[0] is not items[at]:
        return [], 0
    size = next((n for n, w in enumerate(windows) if n and w.source == windows[0].source), 0)
    if not size or len(windows) < 2 * size:
        return [], 0
    pairs = zip(windows[:size], windows[size:], strict=False)
    group, count = [Sliding(a, b.start - a.start) for a, b in pairs], 0
    while all(sliding.stride for sliding in group) and (
        items[at + count * size : at + (count + 1) * size] == [s.at(count) for s in group]
    ):
        count += 1
    return group, count


def rewritten(
    node: Json, names: Sequence[str], pieces: Mapping[str, Window], tables: Tables
) -> list[Json]:
    """`names` are those of the node's tensors."""
    if SKIPPED not in node and not any(name in pieces for name in names):
        return [node]
    items, writer = _items(node, names, pieces), Writer(tables, node)
    (result,), is_stack = node["results"], node["op"] == JOINS[0]
    dim = node["args"]["dim"] % len(tables.values[result]["shape"])
    parts, at = [], 0
    while at < len(items):
        item = items[at]
        group, count = ([item[0]], item[1]) if isinstance(item, tuple) else _progression(items, at)
        types = {repr(_type(tables, sliding.window.source)) for sliding in group}
        if isinstance(item, tuple) or (count > 1 and len(types) == 1):
            blocks = [writer.sequence(sliding, count) for sliding in group]
            rows = blocks[0] if len(blocks) == 1 else writer.merge(writer.stack(blocks, 1), 0)
            rows = writer.move(rows, 0, dim)
            parts.append(rows if is_stack else writer.merge(rows, dim))
            at += 1 if isinstance(item, tuple) else count * len(group)
        else:
            name = item if isinstance(item, str) else writer.window(item)
            parts.append(writer.unsqueeze(name, dim) if is_stack else name)
            at += 1
    if len(parts) == 1:
        writer.clone(parts[0], result, node["no_grad"])
    else:
        args = {"tensors": list(map(named, parts)), "dim": dim}
        writer.add(JOINS[1], [result], args, node["no_grad"])
    return writer.nodes


def _type(tables: Tables, stacked: str) -> object:
    return tables.values[stacked]["dtype"], tables.values[stacked]["shape"][1:]
