"""A graph, and how it relates to the Python objects of the call that it came from."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ssmc.recording.autograd.cuts import cut_at
from ssmc.recording.autograd.hooks import ModuleHooks, TensorHook
from ssmc.recording.autograd.points import Point
from ssmc.recording.autograd.points import Slot as Slot
from ssmc.recording.autograd.second_order import SecondOrder
from ssmc.recording.autograd.sparse import Lookup, with_probes
from ssmc.recording.autograd.unused_results import SensitiveFunction, Used, with_backwards
from ssmc.recording.core.eager_calls import EagerCalls
from ssmc.recording.core.sizes import Geometry
from ssmc.recording.core.trace import Collective
from ssmc.recording.draws.program import HostProgram
from ssmc.recording.graph import Json
from ssmc.recording.observing.comparisons import Comparisons
from ssmc.recording.observing.findings import Unguarded
from ssmc.recording.results.sized import Sized
from ssmc.recording.skips.gradients import GatedSources
from ssmc.state.formulas import NumberGuard, Numbers
from ssmc.state.keys import Key
from ssmc.state.late_reads import LateRead, LateTensor
from ssmc.state.recipes import Recipe, View
from ssmc.support.errors import Source, refusal


@dataclass(frozen=True)
class Guard:
    #: The names of the value that was read and of the constant that it must equal.
    seen: str
    expected: str
    source: Source | None
    #: If it checks the reads of a loop's steps, their number. Each is a row of the two values.
    reads: int | None

    def split(self, value: Tensor) -> list[Tensor]:
        """The part of the seen or expected value for each host read."""
        return list(value.unbind()) if self.reads else [value]


@dataclass(frozen=True)
class Edit:
    """New content for a place in the snapshot of the arguments (0), model (1) or outside (2)."""

    snapshot: int
    place: int
    content: Recipe
    path: str
    source: Source | None


@dataclass(frozen=True)
class Deferred:
    """A call that follows each commit."""

    function: Callable[..., object]
    #: The positional arguments and the keywords.
    arguments: Recipe
    source: Source | None


@dataclass
class Recording:
    """Tensors are numbered in this order: the arguments, the model, outside, `discovered`."""

    graph: Json
    device: torch.device
    #: The results that the model leaves on the CPU, though it runs on a GPU.
    on_host: list[Slot]
    #: Maps the name of each input of the graph, except constants, to its tensor's index.
    inputs: dict[str, int]
    constants: dict[str, Tensor]
    #: Tensors that the model used, though no snapshot reaches them.
    discovered: list[Tensor]
    result: Recipe
    #: A compiled call's outputs. It returns other results as views, where an export has copies.
    outputs: list[Json]
    #: Each output and update that has a gradient path, and the inputs that the path reaches.
    sources: dict[Slot, frozenset[str]]
    #: The tensors that have gradient paths to each other or hooks, each after its parents.
    points: list[Point]
    second_order: SecondOrder
    tensor_hooks: list[TensorHook]
    module_hooks: list[ModuleHooks]
    #: The tensors on which the model calls `retain_grad`.
    retained: list[Recipe]
    lookups: list[Lookup]
    #: Groups of `sources` that can each have a backward of its own, if there are several.
    parts: list[frozenset[Slot]]
    sensitive: list[SensitiveFunction]
    #: The shape of the largest tensor of each dtype that eager would save for backward.
    activations: dict[torch.dtype, torch.Size]
    comparisons: Comparisons
    #: A measure of what the recording took: the instructions that ran, and the tensors made.
    effort: int
    guards: list[Guard]
    collectives: list[Collective]
    #: The line of each checkpoint whose changes to state backward has to repeat.
    checkpoints: list[Source | None]
    edits: list[Edit]
    deferred: list[Deferred]
    #: What custom backwards read besides saved tensors. Each read's holder is a recipe.
    late_reads: list[LateRead]
    late_tensors: list[LateTensor]
    #: The key of the snapshot of what it read outside the model and the arguments.
    outside: Key
    unguarded: Unguarded | None
    #: The inputs whose `.data` is assigned, each with a recipe for that memory if it is shared.
    rebinds: dict[str, Recipe | None]
    #: The inputs that the model writes to, and where it first does.
    written: dict[str, Source | None]
    #: The inputs whose `requires_grad` it changes, and those that it detaches in place.
    flags: dict[str, bool]
    detached: list[str]
    #: The inputs whose shape or strides it changes in place, as views of what they were.
    reshaped: dict[str, View]
    #: The inputs that the model addressed by their position in their storage, and where.
    addressed: dict[str, Source | None]
    #: Properties of tensors that the model read: a tensor's index, a getter and the value it gave.
    queries: list[tuple[int, Callable[[Tensor], object], object]]
    #: The inputs that hold the value of a formula: each one's name, its index and its dtype.
    scalars: list[tuple[str, int, torch.dtype]]
    numbers: NumberGuard
    eager: EagerCalls | None = None
    #: What each call draws on the host first, and the `sources` that are left by what it skips.
    host: HostProgram | None = None
    gated: GatedSources | None = None
    #: The graph with every inner point outside its loops, if `graph` has some inside.
    graph_for_cuts: Json | None = None
    #: If the graphs have formulas: what other sizes need, and the value of each of their `sizes`.
    #: All other fields hold the numbers for those values.
    sized: Sized | None = None
    sizes: dict[str, int] = field(default_factory=dict)

    def at(self, geometry: Geometry, numbers: Numbers) -> "Recording | None":
        """The recording for tensors with these shapes and strides, and for these numbers, if its
        symbols cover them."""
        inputs = self.numbers.inputs_in(numbers)
        if not (self.sized and (parts := self.sized.parts_for(geometry, inputs))):
            return None
        values, fields, rows = parts
        if as_sizes := {index: inputs[index] for index in self.sized.expressions.numbers.values()}:
            fields["numbers"] = replace(fields["numbers"], as_sizes=as_sizes)
        constants = self.constants | {name: each.tensor() for name, each in rows.items()}
        sizes = {name: values[name] for name in self.graph.get("sizes", ())}
        return replace(self, **fields, constants=constants, sizes=sizes)

    def form(self, cut: bool, choices: tuple[Used | None, ...]) -> Json:
        """The graph with or without cuts, and with these backwards of its `sensitive` functions.
        All sizes get the same object."""
        if sized := self.sized:
            if (cut, choices) not in sized.forms:
                symbolic = replace(self, **sized.for_forms, sized=None)
                sized.forms.setdefault((cut, choices), symbolic.form(cut, choices))
            return sized.forms[cut, choices]
        graph, pairs = self.graph_for_calls(cut), zip(self.sensitive, choices, strict=True)
        if others := {f.name: f.backward(used) for f, used in pairs if used is not None}:
            graph = with_backwards(graph, others)
        return cut_at(graph, [point for point in self.points if point.inner]) if cut else graph

    def graph_for_calls(self, cut: bool = False) -> Json:
        graph = (self.graph_for_cuts if cut else None) or self.graph
        return with_probes(graph | {"outputs": self.outputs}, self.lookups)

    def starts_cut(self) -> bool:
        """Whether calls run the graph with cuts (cuts.py), because backward is sure to need it."""
        return any(point.inner and (point.hooked or point.is_leaf) for point in self.points)

    def require_no_python(self, purpose: str) -> None:
        """Refuses a graph that cannot run repeatedly without the model's Python."""
        advice = "do this outside the model, and pass in or return the value"
        if self.unguarded and self.unguarded.is_in_graph:
            problem = f"cannot {purpose} a model that {self.unguarded.what}"
            raise refusal(problem, advice, self.unguarded.source)
        for call in self.deferred:
            problem = f"cannot {purpose} a model that calls {call.function.__qualname__}"
            raise refusal(problem, advice, call.source)

    def is_stateful(self) -> bool:
        """Whether a second call could give other results."""
        return bool(self.written or self.rebinds or self.edits)

    def changes_more_than(self, arguments: int) -> bool:
        """Whether it changes anything but the call's arguments, which have this many tensors."""
        tensors = (self.inputs[name] for name in (*self.written, *self.rebinds))
        return any(index >= arguments for index in tensors) or any(e.snapshot for e in self.edits)

    def expected_values(self) -> list[Tensor]:
        """One for each host read."""
        return [row for guard in self.guards for row in guard.split(self.constants[guard.expected])]

    def guard_of_each_read(self) -> list[Guard]:
        return [guard for guard in self.guards for _ in range(guard.reads or 1)]
