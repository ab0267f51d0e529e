"""Makes the variant for a call that none serves: finds or records it, and compiles its plans."""

import time
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from torch import Tensor

from ssmc.execution import causes
from ssmc.execution.causes import Cause
from ssmc.execution.changing_numbers import ChangingNumbers
from ssmc.execution.changing_sizes import ChangingSizes
from ssmc.execution.guards import Attempt, CallKey, Guards
from ssmc.execution.native import compiler
from ssmc.execution.native.plan import Plan
from ssmc.execution.recorders import Recorded, recorder_for
from ssmc.execution.stats import Kind, Log
from ssmc.execution.stored import store
from ssmc.execution.stored.descriptions import NotPortable
from ssmc.execution.variant import Variant
from ssmc.recording.call import Call, model_state
from ssmc.recording.core.sizes import Position
from ssmc.recording.graph import Json
from ssmc.recording.observing.generators import Generators
from ssmc.recording.recorder import Recorder
from ssmc.state.outside import Outside, OutsideReads
from ssmc.state.snapshot import Snapshot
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
        self._stored = 0

    def make(self, miss: Miss) -> Variant:
        attempt = miss.attempt
        with RECORDING:
            start, cause = time.perf_counter(), causes.first_call()
            if miss.latest:
                old, old_key = miss.latest
                old.guards.look_outside(attempt)
                cause = causes.difference(miss.call, miss.key, attempt, old.guards, old_key)
            guards, kind, note, new = self._find(miss)
            self._numbers.note(attempt)
            recording = guards.recording
            cause = causes.with_line(cause, recording, old.recording) if miss.latest else cause
            self._log.note(kind, time.perf_counter() - start, cause, note)
            if new and (varying := self._sizes.varying(miss.key, attempt, recording)):
                self._record_for_other_sizes(miss, new, varying)
        if recording.unguarded and not recording.unguarded.repeats:
            attempt.known_reads = ()  # The next recording may read other values.
        options = compiler.Options(self._fuse, compiler.architecture(recording.device))
        return Variant(guards, partial(self._plan, cause, options, []), attempt)

    def _find(self, miss: Miss) -> tuple[Guards, Kind, str, Recorded | None]:
        """Also returns where the recording came from, a note, and more if it is new."""
        attempt, old = miss.attempt, miss.latest[0] if miss.latest else None
        if guards := self._sizes.find(miss.key, attempt):
            return guards, "resized", "", None
        stored, reason = None, ""
        repeats = miss.rivals >= store.MAX_ENTRIES or (old and old.recording.unguarded)
        if store.is_enabled() and not repeats:
            plain = miss.key.switches, miss.key.tensors, len(miss.call.args)
            try:
                stored = store.Store((attempt.arguments, attempt.state), plain)
            except NotPortable as error:
                reason = str(error)
        for recording, outside, signature in stored.recordings() if stored else ():
            guards = Guards(recording, self._reads_of(outside, attempt.state), signature)
            if guards.hold(attempt):
                return guards, "loaded", "", None
        if old:  # The numbers that it read outside are those that may have changed.
            old.guards.look_outside(attempt)
        record = partial(_record, miss, attempt.known_reads)
        recording, recorder, state = new = self._numbers.recorded(attempt, record)
        attempt.outside, attempt.numbers = recorder.outside, recording.numbers.recorded
        attempt.values = recording.numbers.formulas.values
        reads = self._reads_of(recorder.outside, state)
        guards = Guards(recording, reads, attempt.signature_with_outside(recording))
        reason = self._keep(stored, guards, recorder) if stored else reason
        return guards, "recorded", reason and f"not stored: the model {reason}", new

    def _reads_of(self, outside: Outside, state: Snapshot) -> OutsideReads:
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

    def _record_for_other_sizes(
        self, miss: Miss, plain: Recorded, varying: Collection[Position]
    ) -> None:
        start, attempt = time.perf_counter(), miss.attempt
        options = {"varying": varying, "plain_count": plain.recorder.instructions[0]}
        once = partial(_record, miss, plain.recording.expected_values(), **options)
        record = partial(self._numbers.recorded_as, plain.recording.numbers, attempt, once)
        note, source = self._sizes.generalise(miss.key, attempt, plain, record)
        cause = Cause("the sizes keep changing", source, habit="")
        self._log.note("recorded", time.perf_counter() - start, cause, note)

    def _plan(
        self,
        cause: Cause,
        options: compiler.Options,
        earlier: list[int],
        graph: Json,
        backward: bool,
        derivative: int,
    ) -> Plan:
        """Compiles one form of a variant. `earlier` lists the derivatives that it has had."""
        start, kernels = time.perf_counter(), compiler.kernels_compiled()
        plan = compiler.compile_graph(graph, options, backward, derivative)
        if derivative:
            cause = Cause(f"a derivative of order {derivative + 1} is taken", None)
        elif earlier:
            cause = Cause("a backward observes other gradients, or leaves results out", None)
        earlier.append(derivative)
        if plan not in self._plans:
            self._plans.add(plan)
            note = f"{compiler.kernels_compiled() - kernels} new kernels"
            self._log.note("compiled", time.perf_counter() - start, cause, note)
        return plan


def _record(miss: Miss, reads: Sequence[Tensor], **options: Any) -> Recorded:
    attempt, call = miss.attempt, miss.call
    call = call.with_arguments(attempt.arguments) if attempt.arguments else call
    # The call's own snapshot may hold older numbers. If another thread has changed more than those,
    # it serves all the same: the recorder sees that, and records for this call only.
    state = model_state(call.model)
    if state.key != attempt.state.key or not _have_same_tensors(state, attempt.state):
        state = attempt.state
    recorder = recorder_for(call, state, known_reads=reads, generators=miss.generators, **options)
    return Recorded(recorder.record(), recorder, state)


def _have_same_tensors(a: Snapshot, b: Snapshot) -> bool:
    """Each has stand-ins of its own for cursors, which do not count."""
    own = {id(cursor.tensor) for cursor in a.cursors}
    return all(x is y or id(x) in own for x, y in zip(a.tensors, b.tensors, strict=True))
