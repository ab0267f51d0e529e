"""Makes the variant for a call that none serves: loads or records it, and compiles its plans."""

import time
from collections.abc import Hashable
from functools import partial
from weakref import WeakSet, WeakValueDictionary

from ssmc.execution import causes
from ssmc.execution.causes import Cause
from ssmc.execution.changing_numbers import ChangingNumbers
from ssmc.execution.guards import Attempt, CallKey, Guards
from ssmc.execution.native import compiler
from ssmc.execution.native.plan import Plan
from ssmc.execution.recorders import recorder_for
from ssmc.execution.stats import Log
from ssmc.execution.stored import store
from ssmc.execution.stored.descriptions import NotPortable
from ssmc.execution.variant import Variant
from ssmc.recording.call import Call, model_state
from ssmc.recording.graph import Json
from ssmc.recording.observing.generators import Generators
from ssmc.recording.recorder import Recorder
from ssmc.recording.results.recording import Recording
from ssmc.state.outside import Outside, OutsideReads
from ssmc.state.snapshot import Snapshot
from ssmc.support.recording_flag import RECORDING

#: A module that has made more recordings than this would only fill the disk with them.
_MAX_STORED = 64


class VariantMaker:
    def __init__(self, fuse: bool, log: Log) -> None:
        self._fuse, self._log = fuse, log
        self._numbers = ChangingNumbers()
        self._outside_reads: WeakValueDictionary[Hashable, OutsideReads] = WeakValueDictionary()
        self._plans: WeakSet[Plan] = WeakSet()
        self._stored = 0

    def make(
        self,
        call: Call,
        key: CallKey,
        attempt: Attempt,
        generators: Generators,
        latest: tuple[Variant, CallKey] | None,
        rivals: int,
    ) -> Variant:
        """`latest` ran last, and `rivals` counts the variants that have this key."""
        with RECORDING:
            start, cause = time.perf_counter(), causes.first_call()
            old = latest[0].guards if latest else None
            if latest and old:
                old.look_outside(attempt)
                cause = causes.difference(call, key, attempt, old, latest[1])
            stored, reason = None, ""
            repeats = rivals >= store.MAX_ENTRIES or (old and old.recording.unguarded)
            if store.is_enabled() and not repeats:
                try:
                    inner = attempt.arguments, attempt.state
                    stored = store.Store(inner, (key.switches, key.tensors, len(call.args)))
                except NotPortable as error:
                    reason = str(error)
            guards = loaded = self._load(stored, attempt) if stored else None
            if not guards:
                if old:
                    old.look_outside(attempt)
                guards, recorder = self._record(call, attempt, generators)
                reason = self._keep(stored, guards, recorder) if stored else reason
            self._numbers.note(attempt)
            cause = causes.with_line(cause, guards.recording, old.recording) if old else cause
            note = f"not stored: the model {reason}" if reason else ""
            self._log.note(
                "loaded" if loaded else "recorded", time.perf_counter() - start, cause, note
            )
        recording = guards.recording
        if recording.unguarded and not recording.unguarded.repeats:
            attempt.known_reads = ()  # The next recording may read other values.
        options = compiler.Options(self._fuse, compiler.architecture(recording.device))
        return Variant(guards, partial(self._plan, cause, options, []), attempt)

    def _reads_of(self, outside: Outside, state: Snapshot) -> OutsideReads:
        reads = OutsideReads(outside, state)
        return self._outside_reads.setdefault(OutsideReads.identity(outside), reads)

    def _load(self, stored: store.Store, attempt: Attempt) -> Guards | None:
        for recording, outside, signature in stored.recordings():
            guards = Guards(recording, self._reads_of(outside, attempt.state), signature)
            if guards.hold(attempt):
                return guards
        return None

    def _record(
        self, call: Call, attempt: Attempt, generators: Generators
    ) -> tuple[Guards, Recorder]:
        def record() -> tuple[Recording, Recorder, Snapshot]:
            given = call.with_arguments(attempt.arguments) if attempt.arguments else call
            # The call's own snapshot may hold older numbers. If another thread has changed more
            # than those, it still serves: the recorder sees that, and records for this call only.
            state = model_state(call.model)
            if state.key != attempt.state.key or not _are_same(state, attempt.state):
                state = attempt.state
            reads = attempt.known_reads
            recorder = recorder_for(given, state, known_reads=reads, generators=generators)
            return recorder.record(), recorder, state

        recording, recorder, state = self._numbers.recorded(attempt, record)
        attempt.outside, attempt.numbers = recorder.outside, recording.numbers.recorded
        attempt.values = recording.numbers.formulas.values
        reads = self._reads_of(recorder.outside, state)
        return Guards(recording, reads, attempt.signature_with_outside(recording)), recorder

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


def _are_same(a: Snapshot, b: Snapshot) -> bool:
    """Whether they hold the same tensors. Each has stand-ins of its own for cursors."""
    own = {id(cursor.tensor) for cursor in a.cursors}
    return all(x is y or id(x) in own for x, y in zip(a.tensors, b.tensors, strict=True))
