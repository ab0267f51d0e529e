"""Records one call."""

import contextvars
import gc
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import dropwhile

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils import _pytree as pytree

from ssmc.recording.call import Call, in_forward_mode, switches
from ssmc.recording.core import size_operators, unsupported
from ssmc.recording.core.eager_log import EagerLog, EagerResults
from ssmc.recording.core.inputs import Candidate, Inputs, kind_of
from ssmc.recording.core.sized_loops import NeedsWholeSequence, SizedLoops
from ssmc.recording.core.sizes import Position, SymbolicSizes, Varying
from ssmc.recording.core.skipping import GAP, Skipping, StepsNeeded
from ssmc.recording.core.trace import Trace
from ssmc.recording.draws.attempts import MAX_LESSONS, Lessons, RunAgain
from ssmc.recording.draws.calls import DrawingCalls
from ssmc.recording.graph import GUARD
from ssmc.recording.loops.induction import Induction
from ssmc.recording.observing.findings import Findings, Unguarded
from ssmc.recording.observing.generators import Generators
from ssmc.recording.observing.observer import Observer
from ssmc.recording.observing.symbol_uses import SymbolUses
from ssmc.recording.results.effects import Effects
from ssmc.recording.results.folded import with_loops
from ssmc.recording.results.outcome import Outcome
from ssmc.recording.results.recording import Recording
from ssmc.recording.results.symbolic import at_present_sizes, generalised
from ssmc.recording.skips.regions import Regions
from ssmc.recording.tracing.numbers_as_sizes import NumbersAsSizes
from ssmc.recording.tracing.size_calls import SizeCalls
from ssmc.recording.tracing.tracer import Adapted, Tracer
from ssmc.state.objects import has_open_attributes
from ssmc.state.outside import Outside
from ssmc.state.places import all_of
from ssmc.state.snapshot import Snapshot
from ssmc.state.symbols import current_algebra
from ssmc.support import layout
from ssmc.support.errors import refusal

#: How many ranges and tuples may be found, each by a run of its own, to be needed whole.
_MAX_BARRED = 3
#: Up to two runs may be spent on finding that steps cannot be skipped, and one that `len`, `range`
#: and their kin must give plain numbers. One more may find that an eager result cannot be guessed.
_MAX_RUNS = 8 + _MAX_BARRED + 2 * MAX_LESSONS


@dataclass(frozen=True)
class Sizing:
    """How a run treats sizes. By default they are plain numbers."""

    #: The sizes that are symbols.
    varying: Mapping[Position, Varying] = field(default_factory=dict)
    #: How many instructions the model runs without those.
    plain_count: int = 0
    #: The `sized_loops` of a run with symbols, which this plain one is to imitate.
    like: Collection[int] = ()
    #: Whether changing numbers become symbolic sizes where they make shapes.
    of_numbers: bool = False


class ArgumentsOpened(Exception):
    """The model read attributes that the arguments' snapshot left out, so the call must restart."""


def _candidates(snapshot: Snapshot) -> list[Candidate]:
    tensors = snapshot.tensors
    return list(map(Candidate, tensors, snapshot.tensor_names, map(kind_of, tensors)))


def _surroundings(tracer: Tracer) -> Hashable:
    modes = torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()
    hooks, checkpoints = len(tracer.hooks.versions()), len(tracer.checkpoints.with_effects)
    calls = len(tracer.trace.deferred), len(tracer.trace.eager.found.calls)
    return switches(), modes, hooks, checkpoints, calls


def _may_come_from_skipping(error: Exception, trace: Trace) -> bool:
    """An index may have been out of range in an earlier step, or a poor guess of a host read may
    have sent the model down a path that it never takes."""
    since_gap = dropwhile(lambda node: node["op"] != GAP, trace.graph.nodes)
    has_guessed = any(node["op"] == GUARD for node in since_gap)
    return isinstance(error, StepsNeeded | IndexError) or (
        has_guessed and not isinstance(error, ArgumentsOpened)
    )


class Recorder:
    """Runs the model as often as it takes to get a `Recording`, and undoes each run's changes.

    Ops that are not `importable` are expanded where possible. With a `fake_device`, the graph is
    the one that the call would give on that device, so its tensors need no memory. `known_reads`
    holds the values that compiled code has found for the first host reads. A caller that passes
    `generators` takes over the job of undoing the model's random draws. One that passes
    `lessons` will run the recording's host program before each call.
    """

    #: What the last run read beyond the model and the arguments.
    outside: Outside
    #: What it used that may differ in another process, if anything.
    of_this_process: str | None
    #: How many instructions it ran, and their hash.
    instructions: tuple[int, int]
    #: What it gave, with plain sizes and with its loops not yet folded.
    unfolded: Recording
    #: The instructions at which it prepared a loop over a symbolic size.
    sized_loops: Collection[int]

    def __init__(
        self,
        call: Call,
        state: Snapshot,
        importable: Collection[str],
        adapted: Adapted,
        fake_device: torch.device | None = None,
        known_reads: Sequence[torch.Tensor] = (),
        generators: Generators | None = None,
        sizing: Sizing | None = None,
        eager: EagerResults | None = None,
        lessons: Lessons | None = None,
    ) -> None:
        self._eager, self._lessons = eager, lessons or Lessons(repeats_draws=False)
        self._call, self._importable, self._adapted = call, importable, adapted
        self._fake_device, self._known_reads = fake_device, known_reads
        self._generators, self._keeps_draws = generators or Generators(), generators is not None
        arguments = call.arguments(call.argument_names())
        reserved = set(state.tensor_names)
        self._given = [
            Candidate(tensor, f"input.{name}" if name in reserved else name, "input")
            for tensor, name in zip(arguments.tensors, arguments.tensor_names, strict=True)
        ]
        self._inner = arguments, state
        self._held = [*self._given, *_candidates(state)]
        self._known = self._held
        self._paths = {key: path for key, (path, _) in (arguments.modules | state.modules).items()}
        self._controls_rng, self._sizing = False, sizing or Sizing()
        self._skipping = Skipping.ALL
        #: Where real ranges and tuples are made. It is None if they are everywhere.
        self._barred: set[Hashable] | None = set()
        self._hooks: list[object] | None = None

    def record(self, exporting: bool = False) -> Recording:
        if in_forward_mode():
            raise refusal(
                "a compiled model has no forward-mode derivative under torch.autograd.forward_ad",
                "use torch.func.jvp",
            )
        try:
            for _ in range(_MAX_RUNS):
                self._generators.rewind()
                if recording := contextvars.copy_context().run(self._try, exporting):
                    if self.outside.follows_weak_reference:
                        gc.collect()  # The run's own cycles would keep those objects alive.
                    return recording
        finally:
            self._hooks = None
            if not self._keeps_draws:
                self._generators.rewind()
        raise refusal(
            "the model makes a tensor from outside memory on every call",
            "make it outside the compiled model, and pass it as an argument",
        )

    def tensors(self, recording: Recording) -> list[torch.Tensor]:
        """Returns the real tensors that the recording's indices refer to."""
        held = (candidate.tensor for candidate in self._held)
        return [*held, *self.outside.tensors, *recording.discovered]

    def _try(self, exporting: bool) -> Recording | None:
        """Runs the model once. Returns None if it found something that requires another run."""
        outside = Outside(self._inner)
        findings = Findings(outside, lambda: trace.graph.depth > 0)
        held = [candidate.tensor for candidate in self._held]
        sizing = self._sizing
        sizes = SymbolicSizes(held, sizing.varying) if sizing.varying or sizing.of_numbers else None
        symbols = SymbolUses(sizes.give_up if sizes else None, sizing.plain_count)
        observer = Observer(findings, self._generators, symbols)
        barred = self._barred if self._skipping is Skipping.ALL else None
        loops = SizedLoops(lambda: observer.instructions[0], sizing.like, barred)
        eager = EagerLog(self._eager, self._inner)
        trace = Trace(self._known, self._paths, self._fake_device, observer, sizes, loops, eager)
        trace.skipping = self._skipping
        if self._controls_rng:
            observer.calls.note_rng_control()
            findings.unguarded = None
        recompiler, lessons = self._call.recompiler, self._lessons
        tracer = Tracer(
            trace, self._importable, self._adapted, self._known_reads, recompiler, lessons
        )
        regions, steps = Regions(tracer, partial(_surroundings, tracer)), tracer.host_steps
        if lessons.repeats_draws:
            observer.leaders = [regions.see, DrawingCalls(trace, steps, tracer.ancestry).see]
            tracer.branches.on_write = regions.before_tensor_write
        effects, calls = Effects(*self._inner, findings), SizeCalls(trace, self._barred is not None)
        try:
            result = self._run(tracer, effects, exporting, sizes, calls, regions)
            effects.settle()
            self.outside, self.of_this_process = effects.outside, findings.of_this_process
            self.instructions, self.sized_loops = observer.instructions, loops.claimed
            trace.require_queues_unread(self.outside)
            self._open_arguments(findings)
            if observer.calls.controls_torch_rng and trace.has_drawn:
                self._controls_rng = True
                return None
            if (hooks := tracer.hooks.objects()) and not findings.unguarded:
                # A second run shows which of the objects that the hooks hold outlive a call.
                tracer.hooks.earlier, self._hooks = self._hooks, hooks
                if tracer.hooks.earlier is None:
                    return None
            outcome = Outcome(tracer, effects, regions)
            outcome.find_tensors(result)
            discovered = self._renumber(trace.inputs, bool(findings.unguarded))
            if discovered is None:
                return None
            unfolded = outcome.describe(result, discovered, exporting)
            has_other_draws = (
                findings.unguarded or unfolded.eager or not self._generators.can_rewind
            )
            if steps.steps and has_other_draws:
                steps.give_up()  # Those would not come between its own, as they do in eager.
            self.unfolded = at_present_sizes(unfolded) if sizes else unfolded
            if sizes:
                return generalised(unfolded, trace.has_drawn, sizes)
            return with_loops(unfolded, trace.has_drawn)
        except RunAgain:
            lessons.count += 1
            return None
        except Exception as error:
            if sizes and (loops.claimed or calls.has_kept_symbol) and self._barred is not None:
                if isinstance(error, NeedsWholeSequence) and len(self._barred) < _MAX_BARRED:
                    self._barred.add(error.origin)
                else:
                    self._barred = None
                return None
            if trace.skipped and _may_come_from_skipping(error, trace):
                self._skipping = Skipping(trace.skipped - 1)
                return None
            if (
                eager.has_guessed
                and eager.results
                and not (sizes or type(error) is ArgumentsOpened)
            ):
                eager.results.may_guess = False
                return None
            if steps.steps and not (sizes or isinstance(error, ArgumentsOpened)):
                lessons.repeats_draws = False  # The error may come from a stand-in.
                return None
            if str(error).startswith("Creating a new Tensor subclass"):
                raise unsupported.new_subclass(error) from None
            error.args = tuple(str(x) if isinstance(x, FakeTensor) else x for x in error.args)
            raise
        finally:
            observer.followers, observer.leaders, tracer.branches.on_write = [], [], None
            effects.undo()
            outside.finished()
            trace.inputs.release()
            del eager.inner  # It too would keep the arguments until garbage is collected.
            tracer.reads.evaluator.forget()

    def _run(
        self,
        tracer: Tracer,
        effects: Effects,
        exporting: bool,
        sizes: SymbolicSizes | None,
        calls: SizeCalls,
        regions: Regions,
    ) -> object:
        for candidate in self._given:
            tracer.trace.inputs.to_fake(candidate.tensor)
        cursors = (cursor.as_tensor() for snapshot in self._inner for cursor in snapshot.cursors)
        observer, findings = tracer.trace.observer, effects.findings
        operators = size_operators.guarded(sizes) if sizes else nullcontext()
        with tracer.watching(), all_of(cursors), operators:
            grad_mode, before = torch.is_grad_enabled(), switches()
            pytree_nodes = len(pytree.SUPPORTED_NODES)
            induction = Induction(tracer, partial(_surroundings, tracer))
            observer.followers += [induction.see] if self._skipping is Skipping.ALL else []
            observer.followers += [calls.see] if sizes or self._sizing.like else []
            if algebra := current_algebra():
                numbers = NumbersAsSizes(algebra, sizes if self._sizing.of_numbers else None)
                tracer.numbers_as_sizes = numbers
                observer.followers.append(numbers.see)
            with regions.all_closed():
                result = observer.run(partial(tracer.trace.eager.run, self._call.run))
            induction.require_complete()
            if torch.is_grad_enabled() != grad_mode and not exporting:
                tracer.trace.deferred.append((torch.set_grad_enabled, (not grad_mode,), {}, None))
            torch.set_grad_enabled(grad_mode)
            if switches() != before:
                findings.cannot_guard("leaves one of PyTorch's switches changed", repeats=False)
            if len(pytree.SUPPORTED_NODES) != pytree_nodes:
                findings.of_this_process = "registers a class with PyTorch's pytrees"
            findings.guard_special_methods()
            # The outside was read with the adapters in place, so compare it before they are gone.
            foreign = effects.foreign_change(effects.outside)
        foreign = foreign or effects.foreign_change(*self._inner)
        if tracer.trace.eager.found.is_partial:
            last = tracer.trace.eager.found.calls[-1]
            what = f"calls {last.name} in eager, and needs to know what it returns"
            findings.unguarded = findings.unguarded or Unguarded(what, last.source, repeats=True)
        if observer.was_displaced:
            findings.unguarded = Unguarded("runs under a debugger", None, repeats=False)
        elif foreign is not None:
            what = f"holds or reads '{foreign}' while another thread changes it"
            findings.unguarded = Unguarded(what, None, repeats=False)
        elif findings.unguarded and not self._generators.can_rewind:
            findings.unguarded = replace(findings.unguarded, repeats=False)
        return result

    def _open_arguments(self, findings: Findings) -> None:
        """Makes later snapshots follow the attributes that the model read from its arguments.
        Otherwise each new argument object would need its own recording, and be kept alive by it."""
        opened, arguments = self._call.opened, self._inner[0]
        if opened is None:
            return
        before = dict(opened)
        for kind, names in findings.opened.items():
            opened[kind] = frozenset(names).union(before.get(kind, ()))
        closed = (each for each in arguments.objects if not has_open_attributes(each))
        if any(opened.get(type(each)) != before.get(type(each)) for each in closed):
            raise ArgumentsOpened

    def _renumber(self, inputs: Inputs, serves_once: bool) -> list[torch.Tensor] | None:
        """Puts the outside tensors in their snapshot's order, and returns the discovered ones,
        which are in no snapshot. Returns None if the model must run again with them as inputs."""
        placed = [*self._held, *_candidates(self.outside)]
        ids = {id(candidate.tensor) for candidate in placed}
        others = [inputs.candidates[e.index] for e in inputs.used if id(e.real) not in ids]
        new = [entry for entry in inputs.used if entry.index >= len(self._known)]
        overlapping = layout.overlaps([entry.real for entry in inputs.used])
        # A tensor found while tracing may share memory with an input, or be new on every call.
        if any(inputs.used[number] in new for number in overlapping) or (
            not serves_once and any(id(entry.real) not in ids for entry in new)
        ):
            self._known = inputs.candidates
            return None
        inputs.renumber([*placed, *others])
        return [candidate.tensor for candidate in others]
