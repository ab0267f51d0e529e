"""Finds the variant whose guards a call meets, recording and compiling one if there is none."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from contextlib import nullcontext, suppress
from functools import cache, partial
from typing import Any
from weakref import WeakValueDictionary

import torch

from ssmc.execution.native import compiler
from ssmc.execution.native.plan import is_capturing
from ssmc.execution.recompile_log import RecompileLog
from ssmc.execution.variant import Attempt, OtherPath, Variant
from ssmc.recording.autograd.checkpoints import run_again
from ssmc.recording.call import Call, Model, model_state, switches
from ssmc.recording.observing.generators import Generators
from ssmc.recording.recorder import ArgumentsOpened, Recorder
from ssmc.state.outside import Footprint
from ssmc.support import layout, modes
from ssmc.support.errors import refusal
from ssmc.support.forks import fork_safe
from ssmc.support.recording_flag import RECORDING, current_tracer, is_recording

MAX_VARIANTS = 64
#: How often a call that differs in each recording may guess its host reads wrongly.
_MOST_MISSES = 8

_REMEMBERING = fork_safe(threading.Lock())


def architecture(device: torch.device) -> str | None:
    if device.type != "cuda":
        return None
    major, minor = torch.cuda.get_device_capability(device)
    # From Hopper on, a chip's newest instructions need the suffix.
    return f"sm_{major}{minor}{'a' if major >= 9 else ''}"


class _NeedsTurn(Exception):
    """The call changes the model, and has to start again while no other runs."""


class Runner:
    def __init__(self, model: Model, fuse: bool, emulated_arch: str | None = None) -> None:
        """With `emulated_arch`, CPU tensors are recorded as a GPU's, and given to CUDA code."""
        self.model = model
        self.fuse = fuse
        self.emulated_arch = emulated_arch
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
        self._recompiler = cache(partial(Runner, run_again, fuse, emulated_arch))

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if is_recording():  # An enclosing model is being compiled, and takes this one in.
            current_tracer().trace.observer.findings.get_attribute(self, "model")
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
        key = (state.key, argument_key, switches(), layout.signature(attempt.tensors))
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
        pretence = torch.device("cuda", 0) if self.emulated_arch else None
        with RECORDING:
            state, importable = attempt.state, compiler.importable_ops()
            recorder = Recorder(call, state, importable, pretence, attempt.known_reads, generators)
            recording = recorder.record()
            latest = next(reversed(self.variants), None)
            self._recompiles.note(
                recording, latest.recording if latest else None, len(attempt.known_reads)
            )
            attempt.outside = recorder.outside
            footprint = self._footprints.setdefault(
                Footprint.identity(recorder.outside), Footprint(recorder.outside, state)
            )
        if recording.unguarded and not recording.unguarded.repeats:
            attempt.known_reads = ()  # They were only guesses for this run, which may differ.
        options = compiler.Options(self.fuse, self.emulated_arch or architecture(recording.device))
        device = torch.device("cpu") if self.emulated_arch else recording.device
        return Variant(recording, compiler.compiler_for(options), attempt, footprint, device)
