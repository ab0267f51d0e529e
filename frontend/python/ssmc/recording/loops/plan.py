"""Decides what a loop carries, slices and stacks, and whether that keeps the meaning of its steps.

A loop's carries, slices and results are all copies. So most of the checks here ask whether a write
could tell such a copy from the tensor that the model's Python held.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch

from ssmc.recording.core.extents import Extent, number_type
from ssmc.recording.graph import GUARD, Json
from ssmc.recording.loops import nodes as node_facts
from ssmc.recording.loops.listing import Listing
from ssmc.recording.loops.nodes import is_untracked, is_view, stem
from ssmc.recording.loops.runs import Run
from ssmc.recording.loops.wiring import (
    MAX_LAG,
    Fixed,
    Made,
    Sliding,
    Slot,
    Source,
    Wiring,
    window_of,
)

#: A loop that is no recurrence over a sequence, such as Newton's method or the taps of a filter,
#: fuses well when it is unrolled. It is folded only from this many steps on.
_MIN_OTHER_STEPS = 32
#: These ops can fail a call. The index ops are known by their names.
_CHECKED = ("_assert_async", "embedding", "gather", "bernoulli", "function", "loop")
_DIVISIONS = ("div", "floor_divide", "fmod", "remainder")


class Unfit(Exception):
    """These steps cannot be a loop."""

    #: Why, for `ssmc explain`, and the nodes of which `{}` in that stands for the first.
    reason = "a value or a number of its steps cannot be carried or put in a table"
    culprits: Sequence[Json] = ()


@contextmanager
def _because(reason: str, culprits: Iterable[Json] = ()) -> Iterator[None]:
    try:
        yield
    except Unfit as unfit:
        unfit.culprits = list(culprits)
        if unfit.culprits or "{}" not in reason:
            unfit.reason = reason
        raise


def _require(condition: object) -> None:
    if not condition:
        raise Unfit


@dataclass(frozen=True)
class Line:
    """An integer that is `first` in the first step, and grows by `stride` in each."""

    first: int
    stride: int


@dataclass
class Buffer:
    """A tensor from before the loop to which the steps write."""

    name: str
    #: Whether autograd sees any of the writes.
    is_tracked: bool = False
    #: The part that each step writes. Without one, the loop carries the whole tensor.
    part: Sliding | None = None

    def lag_of(self, read: Sliding) -> int:
        """How many steps earlier a window was written. It is negative if that is yet to come."""
        assert self.part
        lag, rest = divmod(self.part.window.start - read.window.start, read.stride)
        is_alike = (read.stride, read.window.dim, read.window.width) == (
            self.part.stride,
            self.part.window.dim,
            self.part.window.width,
        )
        _require(is_alike and not rest and lag <= MAX_LAG)
        return lag


class Plan:
    """Raises `Unfit` unless the steps from `first` to `stop` of the wiring's run can be folded."""

    def __init__(self, listing: Listing, whole: Run, wiring: Wiring, first: int, stop: int) -> None:
        self.listing, self.run = listing, whole.part(first, stop)
        _require(self.run.is_long and self.run.gap == whole.gap)
        #: The step whose nodes become the body.
        self.model = min(max(wiring.model - first, 0), self.run.count - 1)
        self.nodes = listing.nodes[self.run.at(self.model) : self.run.at(self.model + 1)]
        self.sources: list[list[Source]] = [
            [replace(s, window=s.at(first)) if isinstance(s, Sliding) else s for s in sources]
            for sources in wiring.sources
        ]
        #: The places of the nodes that run once, before the loop, since windows are cut from them.
        self.hoisted: set[int] = set()
        #: The nodes that take a window of a value from before the loop.
        self.windows: dict[int, Sliding] = {}
        #: Each step's number, for each argument whose number changes.
        self.numbers: dict[tuple[int, str], list[float] | Line] = {}
        #: For each carried slot, its values from 1, 2, ... steps before the first.
        self.initial: dict[Slot, list[str]] = {}
        self.buffers: dict[object, Buffer] = {}
        #: For each slot that is read after the loop, its names by step.
        self.escaping: dict[Slot, dict[int, str]] = defaultdict(dict)
        self.guards = [place for place, node in enumerate(self.nodes) if node["op"] == GUARD]
        self._written_carries: set[Slot] = set()
        self._hoisted_names: dict[object, str] = {}
        with _because(
            "{} takes a moving part of a value that the loop computes",
            (self.nodes[place] for place in wiring.moving if place not in self.windows),
        ):
            self._find_windows(wiring)
        self._find_numbers()
        self._find_carries()
        self._find_escapes()
        with _because(
            "{} writes to memory that is also reached by another view",
            filter(node_facts.written, self.nodes),
        ):
            self._find_buffers()
            self._check_reads()
            self._check_carries()
            self._check_escapes()
        with _because(
            "it reads a value on the host, and {} can fail", filter(self._may_fail, self.nodes)
        ):
            self._check_guards()
        with _because("it is short, and walks along no sequence"):
            self._check_length()
        if self.run.gap:  # Autograd must have seen every path from one carry to another.
            _require(self.run.count > sum(map(len, self.initial.values())) + len(self.buffers))

    def name(self, slot: Slot, step: int) -> str:
        return str(self.listing.nodes[self.run.at(step) + slot[0]]["results"][slot[1]])

    def operand(self, place: int, number: int, step: int) -> str:
        return self.listing.operands[self.run.at(step) + place][number]

    def slidings(self) -> Iterator[Sliding]:
        yield from self.windows.values()
        yield from (s for sources in self.sources for s in sources if isinstance(s, Sliding))

    def _find_windows(self, wiring: Wiring) -> None:
        for place, (_, stride) in wiring.moving.items():
            node = self.listing.nodes[self.run.start + place]
            window = window_of(node, self.listing.values)
            assert window
            _require(node["args"].get("step", 1) == 1 and window.width != 0)
            source = self._before_loop(self.sources[place][0])
            self.windows[place] = Sliding(replace(window, source=source), stride)

    def _before_loop(self, source: Source) -> str:
        """The name of a value that is the same in all steps. Hoists the nodes that make it."""
        if isinstance(source, Fixed):
            return source.name
        if not isinstance(source, Made) or source.lag:
            raise Unfit
        place, result = source.slot
        node, run = self.listing.nodes[self.run.start + place], self.run
        operands = [self._before_loop(each) for each in self.sources[place]]
        _require(node["op"].startswith("aten.") and not node_facts.draws(node))
        _require(not self._varying(place) and not node_facts.written(node))
        if not is_view(node):
            made = [name for name in node["results"] if name]
            _require(not any(self.listing.is_written(n, run.start) for n in (*operands, *made)))
        self.hoisted.add(place)
        # `out[:, t]` may slice the whole first axis each time that it is written.
        key = repr(
            (node["op"], node["args"] | {"self": None}, operands, node.get("no_grad"), result)
        )
        return self._hoisted_names.setdefault(key, self.name(source.slot, 0))

    def _varying(self, place: int) -> dict[str, list[float]]:
        run = self.run
        nodes = self.listing.nodes[run.start + place : run.stop : run.period]
        columns = {
            key: [node["args"][key] for node in nodes]
            for key in node_facts.varying_arguments(self.nodes[place])
        }
        return {key: column for key, column in columns.items() if len({*map(repr, column)}) > 1}

    def _find_numbers(self) -> None:
        run = self.run
        for place, node in enumerate(self.nodes):
            if stem(node["op"]) in ("select", "slice"):
                # Bounds that are cut off at both ends of a gap may not be within it.
                _require(not run.gap or place in self.windows or not self._varying(place))
                continue
            for key, column in self._varying(place).items():
                self.numbers[place, key] = self._numbers_of(column)

    def _numbers_of(self, column: list[Any]) -> list[float] | Line:
        """Steps are skipped only if their numbers are linear integers. So are those that a table
        cannot hold, since they or the number of steps depend on a symbolic size."""
        run = self.run
        is_symbolic = Extent in map(type, (run.steps, *column))
        if run.gap or is_symbolic:
            _require(number_type(column[0]) is int)
            first, stride = column[0], column[-1] - column[-2]
            _require(column == [first + run.index(step) * stride for step in range(run.count)])
            if is_symbolic:
                _require(all(type(x) is Extent or abs(x) < 2**31 for x in (first, stride)))
                return Line(first, stride)
            column = [first + index * stride for index in range(run.steps)]
        _require(all(abs(number) < 2**53 for number in column))
        return column

    def _find_carries(self) -> None:
        found: dict[Slot, dict[int, str]] = defaultdict(dict)
        for place, sources in enumerate(self.sources):
            for number, source in enumerate(sources):
                if isinstance(source, Made) and source.lag:
                    _require(source.lag < self.run.count)
                    for step in range(source.lag):
                        name = self.operand(place, number, step)
                        _require(found[source.slot].setdefault(source.lag - step, name) == name)
                        _require(self.listing.position(name) < self.run.start)
                        later = self.name(source.slot, 0)
                        if self._type(name) != self._type(later):
                            _require(self._is_promoted(name, later, self.nodes[place]))
        self.initial = {slot: [names[n] for n in sorted(names)] for slot, names in found.items()}
        if gap := self.run.gap:  # No step after the loop may reach back over the gap.
            depth = max(map(len, self.initial.values()), default=0)
            _require(self.run.at(self.run.count - depth) >= gap.position)

    def _is_promoted(self, initial: str, later: str, reader: Json) -> bool:
        """Whether `reader` gives the same once `initial` has the dtype and shape of `later`."""
        given, wanted = (getattr(torch, self.listing.values[n]["dtype"]) for n in (initial, later))
        return (
            node_facts.promotes(reader)
            and given.is_floating_point
            and torch.promote_types(given, wanted) == wanted
            and self._broadcasts(initial, later)
        )

    def _broadcasts(self, name: str, to: str) -> bool:
        own, whole = (self.listing.values[each]["shape"][::-1] for each in (name, to))
        pairs = zip(own, whole, strict=False)
        return len(own) <= len(whole) and all(size in (1, wanted) for size, wanted in pairs)

    def _type(self, name: str) -> object:
        value = self.listing.values[name]
        _require(0 not in value["shape"])
        return value["dtype"], value["shape"]

    def _find_escapes(self) -> None:
        listing, run = self.listing, self.run
        for position in range(run.start, run.stop):
            step, place = divmod(position - run.start, run.period)
            for result, name in enumerate(listing.nodes[position]["results"]):
                if listing.last_read.get(name, -1) >= run.stop and place not in self.guards:
                    self.escaping[place, result][step] = name

    def _root(self, source: Source) -> tuple[Source, bool]:
        """What a value is a view of, and whether autograd sees writes through those views."""
        is_tracked = True
        while isinstance(source, Made) and not source.lag:
            place, result = source.slot
            node = self.nodes[place]
            is_tracked &= not is_untracked(node)
            if place in self.windows:
                return self.windows[place], is_tracked
            if not (base := node_facts.viewed(node, result)):
                break
            source = self._source_of(place, base)
        return source, is_tracked

    def _source_of(self, place: int, name: str) -> Source:
        operands = self.listing.operands[self.run.at(self.model) + place]
        return self.sources[place][operands.index(self.listing.first_name(name))]

    def _find_buffers(self) -> None:
        for place, node in enumerate(self.nodes):
            for name in node_facts.written(node):
                root, is_tracked = self._root(self._source_of(place, name))
                if isinstance(root, Made):
                    self._written_carries |= {root.slot} if root.lag else set()
                    continue
                if isinstance(root, Fixed):
                    new = Buffer(root.name)
                elif isinstance(root, Sliding) and root in self.windows.values():
                    _require((root.window.width or 1) <= abs(root.stride))
                    new = Buffer(root.window.source, part=root)
                else:
                    raise Unfit
                _require(self._is_dense_enough(new.name))
                buffer = self.buffers.setdefault(self.listing.memory(new.name), new)
                _require((buffer.name, buffer.part) == (new.name, new.part))
                buffer.is_tracked |= is_tracked and not is_untracked(node)

    def _is_dense_enough(self, name: str) -> bool:
        """Whether no two elements share memory, so that writes to a copy act the same."""
        value, reach = self.listing.values[name], 1
        for stride, size in sorted(zip(value["strides"], value["shape"], strict=True)):
            if size > 1 and stride < reach:
                return False
            reach += stride * (size - 1)
        return 0 not in value["shape"] and self.listing.memory(name) not in self.listing.addressed

    def _check_reads(self) -> None:
        """Memory that the steps write to may be read only by the name or windows of its buffer."""
        listing, run = self.listing, self.run
        for place, sources in enumerate(self.sources):
            if place in self.windows:
                sliding = self.windows[place]
                self._type(self.name((place, 0), 0))
                if buffer := self.buffers.get(listing.memory(sliding.window.source)):
                    _require(buffer.part and buffer.name == sliding.window.source)
                    buffer.lag_of(sliding)
                continue
            if stem(self.nodes[place]["op"]) == "as_strided":
                root = self._root(sources[0])[0]
                _require(isinstance(root, Fixed) or (isinstance(root, Made) and not root.lag))
            for number, source in enumerate(sources):
                if isinstance(source, Made):
                    if source.slot[0] in self.hoisted and place not in self.hoisted:
                        _require(listing.memory(self.name(source.slot, 0)) not in self.buffers)
                elif isinstance(source, Fixed):
                    if buffer := self.buffers.get(listing.memory(source.name)):
                        is_whole = buffer.name == source.name and not buffer.part
                        _require(place in self.hoisted if buffer.part else is_whole)
                    else:
                        _require(not listing.is_written(source.name, run.start, run.stop))
                else:
                    for step in range(run.count):
                        name = self.operand(place, number, step)
                        _require(not listing.is_written(name, run.start, run.stop))
                    self._type(name)

    def _check_carries(self) -> None:
        listing, run = self.listing, self.run
        made = Counter(listing.memory(self.name(slot, self.model)) for slot in self.initial)
        given = Counter(listing.memory(name) for names in self.initial.values() for name in names)
        for slot, initial in self.initial.items():
            name = self.name(slot, self.model)
            if slot in self._written_carries:
                # The next step writes to this value, so nothing else may be able to see it.
                memory, first = listing.memory(name), listing.memory(initial[0])
                _require(len(initial) == made[memory] == given[first] == 1)
                _require(listing.position(memory) >= run.at(self.model))
                _require(listing.position(first) >= 0 and listing.last_touched[first] < run.at(1))
                _require(self._is_dense_enough(name) and self._is_dense_enough(initial[0]))
                continue
            _require(not any(listing.is_written(each, run.start, run.stop) for each in initial))
            root = self._root(Made(slot, 0))[0]
            buffer = self.buffers.get(listing.memory(name))
            if buffer and buffer.part and isinstance(root, Sliding):
                _require(buffer.lag_of(root) >= 0)  # Later steps write to other parts.
                continue
            for step in range(run.count):
                _require(not listing.is_written(self.name(slot, step), run.at(step + 1), run.stop))

    def _check_escapes(self) -> None:
        listing, run = self.listing, self.run
        escapes = [pair for names in self.escaping.values() for pair in names.items()]
        if any(node["op"] == node_facts.FUNCTION for node in self.nodes):
            # A custom backward would run on zeros for the steps whose outputs nothing reads.
            outputs = (steps for slot, steps in self.escaping.items() if slot not in self.initial)
            _require(all(len(steps) == max(steps) + 1 for steps in outputs))
        sharing = Counter(listing.memory(name) for _, name in escapes)
        for step, name in escapes:
            self._type(name)
            memory = listing.memory(name)
            _require(memory not in listing.addressed)
            if listing.is_written(name, run.at(step + 1)):
                _require(not listing.is_written(name, run.at(step + 1), run.stop))
                _require(sharing[memory] == 1 and listing.position(memory) >= run.start)
                _require(self._is_dense_enough(name))

    def _check_guards(self) -> None:
        """Steps go on after a guard has failed. No check of theirs may be blamed for that."""
        if self.guards:
            _require(not any(map(self._may_fail, self.nodes)))
            types = [self._type(self.name((place, 0), 0)) for place in self.guards]
            _require(all(each == types[0] for each in types))

    def _may_fail(self, node: Json) -> bool:
        name = stem(node["op"])
        if name in _DIVISIONS:
            return "int" in self.listing.values[node["results"][0]]["dtype"]
        return name in _CHECKED or name.startswith(("index", "scatter"))

    def _check_length(self) -> None:
        slidings = list(self.slidings())
        overlaps = any((s.window.width or 1) > abs(s.stride) for s in slidings)
        has_outputs = any(len(names) > 1 for names in self.escaping.values())
        is_over_sequence = (slidings or has_outputs) and not overlaps
        _require(is_over_sequence or self.run.gap or self.run.steps >= _MIN_OTHER_STEPS)
        _require(self.initial or self.buffers or self.escaping or self.guards)
        _require(self.run.gap or not all(map(is_view, self.nodes)))
