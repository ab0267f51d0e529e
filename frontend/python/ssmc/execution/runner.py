"""Finds the variant whose guards a call meets, recording and compiling one if there is none."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from contextlib import nullcontext, suppress
from functools import cache, partial
from typing import Any
from weakref import WeakValueDictionary

from ssmc.adapters.registry import registered
from ssmc.execution.native import compiler
from ssmc.execution.recompile_log import RecompileLog
from ssmc.execution.recorders import recorder_for
from ssmc.execution.second_run import run_again
from ssmc.execution.variant import Attempt, OtherPath, Variant
from ssmc.recording.call import Call, Model, model_state, switches
from ssmc.recording.observing.generators import Generators
from ssmc.recording.recorder import ArgumentsOpened
from ssmc.recording.tracing.tracer import Tracer
from ssmc.state.outside import Footprint
from ssmc.support import layout, modes
from ssmc.support.errors import refusal
from ssmc.support.forks import fork_safe
from ssmc.support.modes import is_capturing
from ssmc.support.recording_flag import RECORDING, is_recording

MAX_VARIANTS = 64
#: How often a call that differs in each recording may guess its host reads wrongly.
_MOST_MISSES = 8

_REMEMBERING = fork_safe(threading.Lock())


class _NeedsTurn(Exception):
    """The call changes the model, and has to start again while no other runs."""


class Runner:
    def __init__(self, model: Model, fuse: bool) -> None:
        self.model = model
        self.fuse = fuse
        #: Each with its key, ending with the one that ran last.
        self.variants: OrderedDict[Variant, Hashable] = OrderedDict()
        #: The variants of one key differ in the values that they read on the host.
        self._paths: dict[Hashable, list[Variant]] = {}
        self._state = model_state(model)
        self._opened: dict[type, frozenset[str]] = {}
        self._footprints: WeakValueDictionary[Hashable, Footprint] = WeakValueDictionary()
        #: Once a call changes the model, calls take turns, so that none undoes another's changes.
        self._turn: threading.RLock | None = None
        self._recompiles = RecompileLog()
        self._recompiler = cache(partial(type(self), run_again, fuse))

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if is_recording():  # An enclosing model is being compiled, and takes this one in.
            Tracer.current().trace.observer.findings.get_attribute(self, "model")
            return self.model(*args, **kwargs)
        if not modes.any_active():
            return self._run(Call(self.model, args, kwargs, (), self._opened, self._recompiler))
        with modes.of_caller() as active:
            return self._run(Call(self.model, args, kwargs, active, self._opened, self._recompiler))

    def _run(self, call: Call) -> Any:
        generators = Generators()
        try:
            while True:
                turn = self._turn
                with suppress(ArgumentsOpened, _NeedsTurn), turn or nullcontext():
                    return self._attempt(call, generators, has_turn=turn is not None)
        except BaseException:
            generators.rewind()
            raise

    def _attempt(self, call: Call, generators: Generators, has_turn: bool) -> Any:
        state = self._state
        if not state.is_current():
            with RECORDING:
                state = self._state = model_state(self.model)
        argument_key, tensors, arguments = call.argument_tensors()
        cursors = [*(arguments.cursors if arguments else ()), *state.cursors]
        for cursor in cursors:
            cursor.load()
        attempt = Attempt([*tensors, *state.tensors], arguments, state, id(self), cursors)
        key = (state.key, argument_key, switches(), registered(), layout.signature(attempt.tensors))
        misses = 0
        # Each turn learns the value of at least one more host read.
        while True:
            paths = self._paths.get(key, ())
            variant = next((v for v in paths if v.suits(attempt)), None)
            variant = variant or self._compile(call, attempt, generators)
            self._remember(key, variant)
            if not has_turn and variant.recording.changes_more_than(len(tensors)):
                with _REMEMBERING:
                    self._turn = self._turn or fork_safe(threading.RLock())
                raise _NeedsTurn
            if variant.recording.edits and not attempt.arguments:
                attempt.arguments = call.arguments()  # The model may give a tensor an attribute.
            try:
                return variant(attempt)
            except OtherPath:
                unguarded = variant.recording.unguarded
                misses += bool(unguarded and not unguarded.repeats)
                if unguarded and misses > _MOST_MISSES + len(variant.recording.guards):
                    raise refusal(
                        f"the model {unguarded.what}, and then reads on the host a value that "
                        "differs each time it is recorded",
                        "do the first outside the compiled model, and pass the value as a tensor",
                        unguarded.source,
                    ) from None

    def _remember(self, key: Hashable, variant: Variant) -> None:
        with _REMEMBERING:
            if variant is next(reversed(self.variants), None):
                return
            if variant.recording.unguarded:
                # It serves no other call, and is kept for its plan.
                for other in [v for v in self.variants if v.recording.unguarded]:
                    if other.plan is variant.plan:
                        del self.variants[other]
            else:
                others = (v for v in self._paths.get(key, ()) if v is not variant)
                self._paths[key] = [variant, *others]
            self.variants[variant] = key
            self.variants.move_to_end(variant)
            if len(self.variants) > MAX_VARIANTS:
                oldest, its_key = self.variants.popitem(last=False)
                if kept := [v for v in self._paths.pop(its_key, ()) if v is not oldest]:
                    self._paths[its_key] = kept

    def _compile(self, call: Call, attempt: Attempt, generators: Generators) -> Variant:
        if any(is_capturing(tensor.device) for tensor in attempt.tensors):
            raise refusal(
                "a call of a new kind cannot be compiled while a CUDA graph is being captured",
                "make the same call once before the capture",
            )
        with RECORDING:
            state, reads = attempt.state, attempt.known_reads
            recorder = recorder_for(call, state, known_reads=reads, generators=generators)
            recording = recorder.record()
            latest = next(reversed(self.variants), None)
            self._recompiles.note(recording, latest.recording if latest else None, len(reads))
            attempt.outside = recorder.outside
            footprint = self._footprints.setdefault(
                Footprint.identity(recorder.outside), Footprint(recorder.outside, state)
            )
        if recording.unguarded and not recording.unguarded.repeats:
            attempt.known_reads = ()  # They were only guesses for this run, which may differ.
        options = compiler.Options(self.fuse, compiler.architecture(recording.device))
        return Variant(recording, options, attempt, footprint)
