"""Makes the variant for a call that none serves: finds or records it, and compiles its plans."""

import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import CodeType
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from torch import Tensor

from ssmc.execution import causes
from ssmc.execution.causes import Cause
from ssmc.execution.changing_numbers import ChangingNumbers
from ssmc.execution.changing_sizes import ChangingSizes, geometry_of, without_sizes
from ssmc.execution.guards import Attempt, CallKey, Guards
from ssmc.execution.native import compiler
from ssmc.execution.native.plan import Plan
from ssmc.execution.recorders import Recorded, recorder_for
from ssmc.execution.sized_plans import SizedPlans
from ssmc.execution.stats import Kind, Log
from ssmc.execution.stored import store
from ssmc.execution.stored.descriptions import NotPortable
from ssmc.execution.symbolic_runs import SizesStayFixed, record_with_symbols
from ssmc.execution.variant import Variant
from ssmc.recording.call import Call, model_state
from ssmc.recording.core.eager_guesses import Guesses
from ssmc.recording.core.eager_log import EagerResults
from ssmc.recording.core.sizes import size_at
from ssmc.recording.core.unsupported import suggesting_eager
from ssmc.recording.draws.attempts import Lessons
from ssmc.recording.graph import Json
from ssmc.recording.observing.generators import Generators
from ssmc.recording.recorder import Recorder, Sizing
from ssmc.recording.results.recording import Recording
from ssmc.recording.results.sized import Sized
from ssmc.state.outside import Outside, OutsideReads
from ssmc.state.snapshot import Sites, Snapshot
from ssmc.support.errors import Source
from ssmc.support.recording_flag import RECORDING

#: A module that has made more recordings than this would only fill the disk with them.
_MAX_STORED = 64


@dataclass(frozen=True)
class Miss:
    """A call that no variant serves."""

    call: Call
    key: CallKey
    attempt: Attempt
    generators: Generators
    #: The variant that ran last, and its key.
    latest: tuple[Variant, CallKey] | None
    #: How many variants have this call's key.
    rivals: int


class VariantMaker:
    def __init__(self, fuse: bool, log: Log) -> None:
        self._fuse, self._log = fuse, log
        self._numbers, self._sizes = ChangingNumbers(), ChangingSizes()
        self._outside_reads: WeakValueDictionary[Hashable, OutsideReads] = WeakValueDictionary()
        self._plans: WeakSet[Plan] = WeakSet()
        self._sized_plans: WeakKeyDictionary[Sized, dict[Hashable, SizedPlans]]
        self._sized_plans = WeakKeyDictionary()
        self._stored = 0
        self._guesses = Guesses()
        #: The functions that have been found to draw on the host, and that each call runs whole.
        self._helpers: set[CodeType] = set()
        #: The attributes that the model's snapshot has left out, and that a recording has read.
        self._read: set[tuple[int, Hashable]] = set()
        self._has_edits = False

    def unread(self, state: Snapshot | None) -> Sites:
        """The attributes that the next snapshot may leave out, as far as is known: those that
        this one does, and those that something other than the model makes longer."""
        if state is None:
            return frozenset()
        tables = state.left_out.items()
        sites = frozenset((table, name) for table, (_, names) in tables for name in names)
        return (sites if self._has_edits else sites | state.grown()) - self._read

    def make(self, miss: Miss) -> Variant:
        attempt = miss.attempt
        with RECORDING:
            start = time.perf_counter()
            if guards := self._sizes.find(miss.key, attempt):
                cause = causes.new_sizes(guards.recording)
                self._log.note("resized", time.perf_counter() - start, cause)
            else:
                guards, cause = self._load_or_record(miss, start)
        recording = guards.recording
        self._has_edits |= bool(recording.edits)
        if recording.unguarded and not recording.unguarded.repeats:
            attempt.known_reads = ()  # The next recording may read other values.
        options = compiler.Options(self._fuse, compiler.architecture(recording.device))
        with suggesting_eager():
            return Variant(guards, partial(self._plan, recording, cause, options, []), attempt)

    def _load_or_record(self, miss: Miss, start: float) -> tuple[Guards, Cause]:
        attempt, cause = miss.attempt, causes.first_call()
        if attempt.arguments:  # A recording changes the arguments for a while.
            attempt.arguments.complete()
        if miss.latest:
            old, old_key = miss.latest
            old.guards.look_outside(attempt)
            cause = causes.difference(miss.call, miss.key, attempt, old.guards, old_key)
        guards, kind, note, new = self._find(miss)
        self._numbers.note(attempt)
        recording = guards.recording
        cause = causes.with_line(cause, recording, old.recording) if miss.latest else cause
        self._log.note(kind, time.perf_counter() - start, cause, note)
        if new and (sizing := self._sizes.sizing(miss.key, attempt, recording)):
            guards = self._record_for_other_sizes(miss, new, sizing) or guards
        return guards, cause

    def _find(self, miss: Miss) -> tuple[Guards, Kind, str, Recorded | None]:
        """Also returns where the recording came from, a note, and more if it is new."""
        attempt, old = miss.attempt, miss.latest[0] if miss.latest else None
        stored, reason = _store_for(miss, miss.key)
        for guards in self._load(stored, attempt):
            if guards.hold(attempt):
                return guards, "loaded", "", None
        symbolic = _store_for(miss, without_sizes(miss.key, attempt))[0] if stored else None
        for general in self._load(symbolic, attempt):
            if resized := general.resized(geometry_of(miss.key, attempt), attempt):
                self._sizes.keep(miss.key, attempt, resized)
                return resized, "loaded", "with symbolic sizes", None
        if old:  # The numbers that it read outside are those that may have changed.
            old.guards.look_outside(attempt)
        new = self._numbers.recorded(
            attempt, partial(_record, miss, self._guesses, self._helpers, attempt.known_reads)
        )
        guards = self._guards_of(new, attempt)
        reason = self._keep(stored, guards, new.recorder) if stored else reason
        return guards, "recorded", reason and f"not stored: the model {reason}", new

    def _load(self, stored: store.Store | None, attempt: Attempt) -> Iterator[Guards]:
        for recording, outside, signature in stored.recordings() if stored else ():
            yield Guards(recording, self._reads_of(outside, attempt.state), signature)

    def _guards_of(self, new: Recorded, attempt: Attempt) -> Guards:
        """Also leaves the attempt as if those had just held."""
        recording, recorder, state = new
        attempt.outside, attempt.numbers = recorder.outside, recording.numbers.recorded
        attempt.values = recording.numbers.formulas.values
        reads = self._reads_of(recorder.outside, state)
        return Guards(recording, reads, attempt.signature_with_outside(recording))

    def _reads_of(self, outside: Outside, state: Snapshot) -> OutsideReads:
        places = (place for place, _ in outside.reads if id(place.holder) in state.left_out)
        self._read.update((id(place.holder), place.key) for place in places)
        reads = OutsideReads(outside, state)
        return self._outside_reads.setdefault(OutsideReads.identity(outside), reads)

    def _keep(self, stored: store.Store, guards: Guards, recorder: Recorder) -> str:
        """Returns why it cannot, if that is for the model to change."""
        recording = guards.recording
        if reason := recording.unguarded.what if recording.unguarded else recorder.of_this_process:
            return reason
        if self._stored < _MAX_STORED:
            try:
                stored.keep(recording, recorder.outside.reads, guards.outside_signature)
            except NotPortable as error:
                return str(error)
            self._stored += 1
        return ""

    def _record_for_other_sizes(self, miss: Miss, plain: Recorded, wanted: Sizing) -> Guards | None:
        start, attempt = time.perf_counter(), miss.attempt

        def record(sizing: Sizing) -> Recorded:
            reads = plain.recording.expected_values()
            once = partial(_record, miss, self._guesses, self._helpers, reads, sizing)
            return self._numbers.recorded_as(plain.recording.numbers, attempt, once)

        try:
            new = record_with_symbols(plain, wanted, record)
        except SizesStayFixed as error:
            self._sizes.give_up(miss.key, attempt)
            guards, note, source = None, f"sizes stay fixed, since {error}", error.source
        else:
            guards, (note, source) = self._guards_of(new, attempt), _pins(new.recording, miss)
            self._sizes.keep(miss.key, attempt, guards)
            if stored := _store_for(miss, without_sizes(miss.key, attempt))[0]:
                reason = self._keep(stored, guards, new.recorder)
                note += reason and f"; not stored: the model {reason}"
        cause = Cause("the sizes keep changing", source, habit="")
        self._log.note("recorded", time.perf_counter() - start, cause, note)
        return guards

    def _plan(
        self,
        recording: Recording,
        cause: Cause,
        options: compiler.Options,
        earlier: list[int],
        graph: Json,
        backward: bool,
        derivative: int,
    ) -> Plan:
        """Compiles one form of a variant. `earlier` lists the derivatives that it has had."""
        start, kernels, reason = time.perf_counter(), compiler.kernels_compiled(), ""
        if derivative:
            cause = Cause(f"a derivative of order {derivative + 1} is taken", None)
        elif earlier:
            cause = Cause("a backward observes other gradients, or leaves results out", None)
        earlier.append(derivative)
        if recording.sized and recording.sizes:
            forms = self._sized_plans.setdefault(recording.sized, {})
            new = SizedPlans(graph, options, backward, derivative)
            plans = forms.setdefault((id(graph), backward, derivative), new)
            if plan := plans.find(recording.sizes):
                return plan
            plan, reason = plans.compile(recording.sizes)
        else:
            plan = compiler.compile_graph(graph, options, backward, derivative)
        if plan not in self._plans:
            self._plans.add(plan)
            note = f"{compiler.kernels_compiled() - kernels} new kernels"
            note += reason and f"; for these sizes only: {reason}"
            self._log.note("compiled", time.perf_counter() - start, cause, note)
        return plan


def _store_for(miss: Miss, key: CallKey) -> tuple[store.Store | None, str]:
    """Also returns why there is none, if that is for the model to change."""
    unguarded = miss.latest and miss.latest[0].recording.unguarded
    if not store.is_enabled() or miss.rivals >= store.MAX_ENTRIES or unguarded:
        return None, ""
    plain = key.switches, key.tensors, len(miss.call.args)
    try:
        return store.Store((miss.attempt.arguments, miss.attempt.state), plain), ""
    except NotPortable as error:
        return None, str(error)


def _pins(recording: Recording, miss: Miss) -> tuple[str, Source | None]:
    """A note on a symbolic recording, and its line."""
    if recording.sized and recording.sized.pinned:
        values = [size_at(miss.key.tensors, position) for position in recording.sized.pinned]
        return f"with symbolic sizes, but this line fixes {values}", recording.sized.first_pin
    return "with symbolic sizes", None


def _record(
    miss: Miss,
    guesses: Guesses,
    helpers: set[CodeType],
    reads: Sequence[Tensor],
    sizing: Sizing | None = None,
) -> Recorded:
    attempt, call = miss.attempt, miss.call
    call = call.with_arguments(attempt.arguments) if attempt.arguments else call
    # The call's own snapshot may hold older numbers. If another thread has changed more than those,
    # it serves all the same: the recorder sees that, and records for this call only.
    state = model_state(call.model, attempt.state.logs)
    if state.key != attempt.state.key or not _have_same_tensors(state, attempt.state):
        state = attempt.state
    attempt.draws.rewind()
    eager = EagerResults(attempt.eager_calls, guesses)
    options = {"generators": miss.generators, "lessons": Lessons(_may_repeat_draws(miss), helpers)}
    recorder = recorder_for(call, state, known_reads=reads, sizing=sizing, eager=eager, **options)
    recording = recorder.record()
    eager.made = ()  # The recorder's own cycles would keep their graphs past backward.
    return Recorded(recording, recorder, state)


def _may_repeat_draws(miss: Miss) -> bool:
    """A model that is recorded on every call is spared the run that would find that out again."""
    unguarded = miss.latest and miss.latest[1] == miss.key and miss.latest[0].recording.unguarded
    return miss.attempt.draws.may_repeat and not (unguarded and unguarded.repeats)


def _have_same_tensors(a: Snapshot, b: Snapshot) -> bool:
    """Each has stand-ins of its own for cursors, which do not count."""
    own = {id(cursor.tensor) for cursor in a.cursors}
    return all(x is y or id(x) in own for x, y in zip(a.tensors, b.tensors, strict=True))
