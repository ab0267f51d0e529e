"""A list of nodes, with the tables that let folding answer each question in constant time."""

import bisect
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ssmc.recording.core.skipping import GAP, SKIPPED, STEP
from ssmc.recording.graph import GUARD, Json, renamed
from ssmc.recording.loops import nodes as node_facts
from ssmc.recording.loops.nodes import FUNCTION, LOOP, free_names, stem

_REPEATABLE = (
    *(LOOP, FUNCTION, GUARD, "ssmc.data"),
    *("ssmc.attention", "ssmc.mlstm", "ssmc.linear_scan", "ssmc.matrix_scan"),
)


@dataclass(frozen=True)
class Gap:
    """Steps that were not run, since they are known to repeat the one before them."""

    position: int
    period: int
    steps: int


class Listing:
    """A tensor has one name here: the one that it had before any write.

    Memory is known by the name of the tensor that owns it, or for older values by its number.
    """

    def __init__(
        self, nodes: Sequence[Json], values: Json, kept: Iterable[str], pinned: Collection[str]
    ) -> None:
        """The `kept` values are read after the list. The nodes that make `pinned` ones stay."""
        self.values, self._pinned = values, pinned
        self.nodes: list[Json] = []
        self.gaps: list[Gap] = []
        self.operands: list[list[str]] = []
        #: Maps the result of each in-place node to the tensor's first name.
        self.first_names: dict[str, str] = {}
        #: The position of each value's node, and its place among that node's results.
        self.made: dict[str, tuple[int, int]] = {}
        #: The position of the last node that reads each value, and that touches each memory.
        self.last_read: dict[str, float] = {}
        self.last_touched: dict[object, float] = {}
        self.writes: dict[object, list[int]] = defaultdict(list)
        #: The memory in which `as_strided` counts, and whose layout therefore matters.
        self.addressed: set[object] = set()
        self._memory: dict[str, object] = {}
        last_step = 0
        for node in nodes:
            if node["op"] == STEP:
                last_step = len(self.nodes)
            elif node["op"] == GAP:
                here = len(self.nodes)
                self.gaps.append(Gap(here, here - last_step, node["args"]["steps"]))
            else:
                self._add(node)
        self.kept = {self.first_name(name) for name in kept}
        for name in self.kept:
            self.last_read[name] = self.last_touched[self.memory(name)] = math.inf

    def _add(self, node: Json) -> None:
        position = len(self.nodes)
        operands = list(map(self.first_name, free_names(node)))
        self.nodes.append(node)
        self.operands.append(operands)
        for name in operands:
            self.last_read[name] = self.last_touched[self.memory(name)] = position
        for name in node_facts.written(node):
            self.writes[self.memory(name)].append(position)
        if stem(node["op"]) == "as_strided":
            self.addressed.add(self.memory(operands[0]))
        overwritten = node_facts.overwritten(node)
        for place, name in enumerate(node["results"]):
            if name in overwritten and 0 not in self.values[overwritten[name]]["shape"]:
                self.first_names[name] = self.first_name(overwritten[name])
            elif name:
                base = node_facts.viewed(node, place)
                self._memory[name] = self.memory(base) if base else name
                self.made[name] = position, place

    def first_name(self, name: str) -> str:
        return self.first_names.get(name, name)

    def memory(self, name: str) -> object:
        name = self.first_name(name)
        return self._memory[name] if name in self._memory else self.values[name]["storage"]

    def position(self, name: object) -> int:
        """Where a value or a memory is made. It is -1 if that is before the list."""
        return self.made[name][0] if isinstance(name, str) and name in self.made else -1

    def is_written(self, name: str, start: int = 0, stop: float = math.inf) -> bool:
        writes = self.writes.get(self.memory(name), ())
        return bisect.bisect_left(writes, start) < bisect.bisect_left(writes, stop)

    def is_pinned(self, node: Json) -> bool:
        return any(name in self._pinned for name in node["results"])

    @cached_property
    def kinds(self) -> list[int]:
        """A number for each node, which only those share that may be one node of a body."""
        known: dict[object, int] = {}
        return [
            known.setdefault(
                node_facts.outline(node, self.values) if self.may_repeat(node) else position,
                len(known),
            )
            for position, node in enumerate(self.nodes)
        ]

    def may_repeat(self, node: Json) -> bool:
        is_allowed = node["op"].startswith("aten.") or node["op"] in _REPEATABLE
        return is_allowed and not ("when" in node or SKIPPED in node or self.is_pinned(node))

    def layout_copies(self) -> dict[str, str]:
        """Maps the results of the copies that only change strides to what they copy.

        `reshape` and `contiguous` make one or not, depending on strides, which often differ between
        the first step and the others. Compiled code chooses its own strides.
        """
        copies: dict[str, str] = {}
        for position, node in enumerate(self.nodes[:-1]):
            if node["op"] != "aten.clone.default" or self.is_pinned(node):
                continue
            (copy,), source = node["results"], self.operands[position][0]
            after = self.nodes[position + 1]
            only_reshaped = after["op"] == "aten._unsafe_view.default" and after.get("no_grad")
            only_reshaped = only_reshaped and self.last_read.get(copy) == position + 1
            if (
                node["args"].get("memory_format") == "contiguous_format"
                and (only_reshaped or not node.get("no_grad"))
                and self.last_touched.get(copy) != math.inf
                and not (self.is_written(copy) or self.is_written(source, position))
                and copy not in self.addressed
            ):
                copies[copy] = copies.get(source, source)
        return copies


def without_copies(nodes: Sequence[Json], copies: dict[str, str]) -> list[Json]:
    return [
        renamed(node, lambda name: copies.get(name, name))
        if any(name in copies for name in free_names(node))
        else node
        for node in nodes
        if not (node["results"] and node["results"][0] in copies)
    ]
