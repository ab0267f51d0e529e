"""Finds where each operand of a step comes from, and how many steps of a run agree on that."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ssmc.recording.graph import Json
from ssmc.recording.loops.listing import Listing
from ssmc.recording.loops.nodes import SPLITS, stem
from ssmc.recording.loops.runs import MIN_STEPS, Run

#: How many steps back a value may be carried.
MAX_LAG = 8
#: A node's place in its step, and a result's place in that node.
Slot = tuple[int, int]


@dataclass(frozen=True)
class Window:
    """A part of a tensor along one axis. Without a `width`, it is one index and loses the axis."""

    source: str
    dim: int
    start: int
    width: int | None = None
    no_grad: bool = False

    def moved(self, distance: int) -> "Window":
        return replace(self, start=self.start + distance) if distance else self


@dataclass(frozen=True)
class Made:
    """A result of this step, or of the one `lag` steps earlier."""

    slot: Slot
    lag: int


@dataclass(frozen=True)
class Fixed:
    """The same value from before the run in every step."""

    name: str


@dataclass(frozen=True)
class Sliding:
    """A window that moves by `stride` in each step. `window` is that of step zero."""

    window: Window
    stride: int

    def at(self, index: int) -> Window:
        return self.window.moved(index * self.stride)


@dataclass(frozen=True)
class Literal:
    """Another constant of the graph in each step, such as what a guard expects."""

    dtype: str
    shape: tuple[int, ...]


Source = Made | Fixed | Sliding | Literal


def window_of(node: Json, values: Json) -> Window | None:
    """What a `select` or a `slice` takes."""
    args, name = node["args"], stem(node["op"])
    if name not in ("select", "slice"):
        return None
    source = args["self"]["tensor"]
    shape = values[source]["shape"]
    dim, start = args["dim"] % len(shape), args["index" if name == "select" else "start"] or 0
    start = min(max(start + shape[dim] if start < 0 else start, 0), shape[dim])
    width = values[node["results"][0]]["shape"][dim] if name == "slice" else None
    return Window(source, dim, start, width)


def pieces_of(listing: Listing, node: Json) -> dict[str, Window]:
    """The node's results, if they are windows of its operand."""
    if listing.is_pinned(node) or "when" in node:
        return {}
    if (window := window_of(node, listing.values)) and node["args"].get("step", 1) == 1:
        return {node["results"][0]: replace(window, no_grad=node["no_grad"])}
    if stem(node["op"]) not in SPLITS or len(node["results"]) < MIN_STEPS:
        return {}
    source, pieces, start = node["args"]["self"]["tensor"], {}, 0
    dim = node["args"]["dim"] % len(listing.values[source]["shape"])
    for name in node["results"]:
        width = None if stem(node["op"]) == "unbind" else listing.values[name]["shape"][dim]
        pieces[name] = Window(source, dim, start, width, node["no_grad"])
        start += 1 if width is None else width
    return pieces


class Wiring:
    """The wiring of one step of a run, the model, and the steps around it that have the same."""

    def __init__(
        self,
        listing: Listing,
        run: Run,
        pieces: Mapping[str, Window],
        constants: Mapping[str, object],
    ) -> None:
        """`pieces` holds the values that are known to be windows of others."""
        self._listing, self._run, self._pieces, self._constants = listing, run, pieces, constants
        self.model = run.step_at(run.gap.position) if run.gap else min(MAX_LAG, run.count // 2)
        self._index = run.index(self.model)
        #: For each node of the step, the source of each operand.
        self.sources: list[list[Source]] = []
        #: The model's start and the stride, for each `select` or `slice` that moves.
        self.moving: dict[int, tuple[int, int]] = {}
        self._starts: dict[int, tuple[int, int]] = {}
        self.first = self.stop = self.model
        #: The place of the last node that was found to be wired otherwise in some step.
        self.misfit: int | None = None
        if run.count >= self.model + 2 and self._describe() and self._agrees(self.model):
            self._extend()

    def _describe(self) -> bool:
        listing, run = self._listing, self._run
        for place in range(run.period):
            here = run.at(self.model) + place
            pairs = zip(listing.operands[here], listing.operands[here + run.period], strict=True)
            sources = [self._source(name, following) for name, following in pairs]
            if None in sources:
                self.misfit = place
                return False
            self.sources.append([source for source in sources if source])
            if window := window_of(listing.nodes[here], listing.values):
                after = window_of(listing.nodes[here + run.period], listing.values) or window
                self._starts[place] = window.start, after.start - window.start
        self.moving = {place: line for place, line in self._starts.items() if line[1]}
        return True

    def _source(self, name: str, following: str) -> Source | None:
        listing, run = self._listing, self._run
        if name == following:
            return Fixed(name)
        if (position := listing.position(name)) >= run.start:
            step, place = divmod(position - run.start, run.period)
            return Made((place, listing.made[name][1]), self.model - step)
        if name in self._pieces and following in self._pieces:
            window = self._pieces[name]
            stride = self._pieces[following].start - window.start
            return Sliding(window.moved(-stride * self._index), stride) if stride else None
        value = listing.values[name]
        return Literal(value["dtype"], (*value["shape"],)) if name in self._constants else None

    def _agrees(self, step: int) -> bool:
        """Whether a step is wired like the model, apart from what it takes from earlier steps."""
        listing, run, index = self._listing, self._run, self._run.index(step)
        for place, sources in enumerate(self.sources):
            here = run.at(step) + place
            for name, source in zip(listing.operands[here], sources, strict=True):
                match source:
                    case Made(lag=lag):
                        agrees = bool(lag) or self._is_linked(name, source, step)
                    case Fixed():
                        agrees = name == source.name and listing.position(name) < run.at(step)
                    case Sliding():
                        agrees = self._pieces.get(name) == source.at(index)
                    case Literal(dtype, shape):
                        value = listing.values[name]
                        is_alike = (value["dtype"], (*value["shape"],)) == (dtype, shape)
                        agrees = name in self._constants and is_alike
                if not agrees:
                    self.misfit = place
                    return False
            if place in self._starts:
                start, stride = self._starts[place]
                window = window_of(listing.nodes[here], listing.values)
                if not window or window.start != start + (index - self._index) * stride:
                    self.misfit = place
                    return False
        return True

    def _is_linked(self, name: str, source: Made, step: int) -> bool:
        place, result = source.slot
        return self._listing.made.get(name) == (self._run.at(step - source.lag) + place, result)

    def _extend(self) -> None:
        listing, run = self._listing, self._run
        carried = [
            (place, number, source)
            for place, sources in enumerate(self.sources)
            for number, source in enumerate(sources)
            if isinstance(source, Made) and source.lag
        ]

        def is_linked(place: int, number: int, source: Made, step: int) -> bool:
            return self._is_linked(listing.operands[run.at(step) + place][number], source, step)

        self.stop += 1
        while (
            self.stop < run.count
            and self._agrees(self.stop)
            and all(is_linked(*each, self.stop) for each in carried)
        ):
            self.stop += 1
        while (
            self.first
            and self._agrees(self.first - 1)
            and all(
                is_linked(*each, reader)
                for each in carried
                if (reader := self.first - 1 + each[2].lag) < self.stop
            )
        ):
            self.first -= 1
