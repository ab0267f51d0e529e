"""Finds the variant whose guards a call meets, recording and compiling one if there is none."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from ssmc.adapters.registry import registered
from ssmc.execution.guards import Attempt, CallKey, GuardFailed
from ssmc.execution.host_draws import HostDraws
from ssmc.execution.repeats import Repeat, may_repeat, repeat_of
from ssmc.execution.second_run import run_again
from ssmc.execution.stats import Log
from ssmc.execution.variant import Variant
from ssmc.execution.variant_maker import Miss, VariantMaker
from ssmc.recording.call import Call, Model, model_state, switches
from ssmc.recording.observing.generators import Generators
from ssmc.recording.recorder import ArgumentsOpened
from ssmc.recording.tracing.tracer import Tracer
from ssmc.state.known_arguments import ArgumentSnapshots
from ssmc.state.objects import are_bare_tensors
from ssmc.state.snapshot import Snapshot
from ssmc.support import modes, tracebacks
from ssmc.support.errors import refusal
from ssmc.support.forks import fork_safe
from ssmc.support.garbage import uncollected
from ssmc.support.modes import is_capturing
from ssmc.support.recording_flag import RECORDING, is_recording
from ssmc.support.signatures import Signatures

MAX_VARIANTS = 64
_MAX_RIVALS = 3
#: The limit on failed guards for a call that gives another graph each time it is recorded.
_MAX_MISSES = 8

_VARIANTS_LOCK = fork_safe(threading.Lock())


class _NeedsLock(Exception):
    """The call changes the model, so it must start again while it holds the model's lock."""


class _NeedsSnapshots(Exception):
    """A guard has failed after an eager function has run, which may have changed the model."""


class Runner:
    #: Whether a recording may leave its draws to the host, which an exported graph cannot.
    repeats_draws = True

    #: A model may hold a compiled module. Its recording reads only `model`, and guards that.
    is_described_by_class = True

    def __init__(self, model: Model, fuse: bool, log: Log | None = None) -> None:
        self.model = model
        self.fuse = fuse
        self.log = log or Log()
        #: Maps each variant to its key. The one that ran most recently is last.
        self.variants: OrderedDict[Variant, CallKey] = OrderedDict()
        #: The variants of one key differ in what their `Guards` check.
        self._paths: dict[CallKey, list[Variant]] = {}
        #: The variant that ran last, its key and that key's variants. A long key is slow to hash.
        self._latest: tuple[Variant | None, CallKey | None, Sequence[Variant]] = None, None, ()
        #: Set once calls keep having the same variant, snapshots and numbers.
        self._repeat: Repeat | None = None
        self._previous: object = None
        self._signatures = Signatures()
        #: Taken at the first call, since a model that is being copied is not whole yet.
        self._state: Snapshot | None = None
        self._opened: dict[type, frozenset[str]] = {}
        self._argument_snapshots = ArgumentSnapshots(self._opened)
        #: Once a call has changed the model, calls hold this so that none undoes another's changes.
        self._lock: threading.RLock | None = None
        self._maker = VariantMaker(fuse, self.log)
        self._recompiler = cache(partial(type(self), run_again, fuse, self.log))

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if is_recording():  # An enclosing model is being recorded, so this one is inlined.
            Tracer.current().trace.observer.findings.get_attribute(self, "model")
            return self.model(*args, **kwargs)
        if modes.any_active():
            if modes.is_summarising():  # It asks what the model's own ops cost.
                return self.model(*args, **kwargs)
            with modes.of_caller() as active:
                return self._run(args, kwargs, active)
        repeat = self._repeat
        if repeat and not self._lock and (tensors := repeat.tensors_of(args, kwargs)) is not None:
            return repeat.shortcut.run(tensors, repeat.snapshots, repeat.values)
        return self._run(args, kwargs, ())

    def _run(
        self, args: Sequence[Any], kwargs: dict[str, Any], active: Sequence[TorchFunctionMode]
    ) -> Any:
        call = Call(self.model, args, kwargs, active, self._opened, self._recompiler)
        self._repeat = None
        generators, attempts = Generators(), list[Attempt]()
        try:
            while True:
                try:
                    if self._lock is None:
                        return self._attempt(call, generators, attempts, has_lock=False)
                    with self._lock:
                        return self._attempt(call, generators, attempts, has_lock=True)
                except (ArgumentsOpened, _NeedsLock, _NeedsSnapshots):
                    continue
        except BaseException as error:
            generators.rewind()
            if isinstance(error, Exception):
                tracebacks.shorten(error)
            raise

    def _attempt(
        self, call: Call, generators: Generators, attempts: list[Attempt], has_lock: bool
    ) -> Any:
        state = self._state
        if state is None or (numbers := state.current_numbers()) is None:
            with RECORDING, uncollected():
                state = self._state = model_state(self.model, self._maker.unread(state))
            numbers = state.numbers
        argument_key, tensors, arguments = self._arguments_of(call)
        cursors = [*arguments.cursors, *state.cursors] if arguments else state.cursors
        for cursor in cursors:
            cursor.load()
        held, given = [*tensors, *state.tensors], arguments.numbers if arguments else []
        draws = HostDraws(generators, self.repeats_draws)
        attempt = Attempt(held, arguments, state, (given, numbers, []), id(self), cursors, draws)
        if attempts and attempts[-1].eager_calls:
            attempt.continue_from(attempts[-1])
        attempts[:] = [attempt]
        signature = self._signatures.of(held, len(tensors))
        fields: Any = state.key, argument_key, switches(), registered(), signature
        # Each iteration learns the value of at least one more host read.
        while True:
            latest, key, paths = self._latest
            if key is None or key != fields:
                key = CallKey(*fields)
                paths = self._paths.get(key, ())
            for variant in paths:
                if variant.guards.hold(attempt):
                    break
            else:
                variant = self._compile(call, key, attempt, generators)
            if variant is not latest:
                self._remember(key, variant)
            elif not has_lock and may_repeat(variant, attempt):
                self._note_repeat(variant, key, attempt)
            if (
                variant.commits
                and not has_lock
                and variant.recording.changes_more_than(len(tensors))
            ):
                with _VARIANTS_LOCK:
                    self._lock = self._lock or fork_safe(threading.RLock())
                raise _NeedsLock
            if variant.recording.edits:  # The model may even give a tensor an attribute.
                attempt.arguments = attempt.arguments or call.arguments()
            try:
                return variant(attempt)
            except GuardFailed:
                unguarded = variant.recording.unguarded
                attempt.misses += bool(unguarded and not unguarded.repeats)
                if unguarded and attempt.misses > _MAX_MISSES + len(variant.guards.path):
                    raise refusal(
                        f"the model {unguarded.what}, and then reads on the host a value that "
                        "differs each time it is recorded",
                        "do the first outside the compiled model, and pass the value as a tensor",
                        unguarded.source,
                    ) from None
                if attempt.eager_calls:
                    raise _NeedsSnapshots from None

    def _arguments_of(self, call: Call) -> tuple[Hashable, Sequence[Tensor], Snapshot | None]:
        """Gives what `call.argument_tensors()` does, but seldom has to walk the arguments."""
        args = call.args
        if call.modes:
            snapshot = call.arguments()
        elif not call.kwargs and are_bare_tensors(args):
            return len(args), args, None
        else:
            snapshot = self._argument_snapshots.of(args, call.kwargs, call.arguments)
        return snapshot.key, snapshot.tensors, snapshot

    def _note_repeat(self, variant: Variant, key: CallKey, attempt: Attempt) -> None:
        # This only judges whether a repeat is likely to be of use, so ids will do.
        now = id(variant), id(attempt.state), id(attempt.outside), attempt.numbers
        if now == self._previous and not modes.any_active():
            self._repeat = repeat_of(variant, key, attempt, self._signatures)
        self._previous = now

    def _remember(self, key: CallKey, variant: Variant) -> None:
        with _VARIANTS_LOCK:
            paths = self._paths.get(key, [])
            if variant.recording.unguarded:
                # It is valid for this call only, and is kept just so that its plan stays loaded.
                for other in [v for v in self.variants if v.recording.unguarded]:
                    if other.plan is variant.plan:
                        del self.variants[other]
            elif paths[:1] != [variant]:
                # Sizes that come from numbers are not in the key, and each rival costs a look.
                if sized := variant.recording.sized:
                    rivals = [v for v in paths if v.recording.sized is sized and v is not variant]
                    for other in rivals[_MAX_RIVALS:]:
                        paths = [v for v in paths if v is not other]
                        del self.variants[other]
                self._paths[key] = paths = [variant, *(v for v in paths if v is not variant)]
            self.variants[variant] = key
            self.variants.move_to_end(variant)
            if len(self.variants) > MAX_VARIANTS:
                its_key = self.variants.pop(oldest := self._least_needed())
                if kept := [v for v in self._paths.pop(its_key, ()) if v is not oldest]:
                    self._paths[its_key] = kept
                paths = [v for v in paths if v is not oldest]
            self._latest = variant, key, paths

    def _least_needed(self) -> Variant:
        """A growing cache has a new size at each call. Those variants are cheap to make again, so
        only a few may push out one that took a recording."""
        few = MAX_VARIANTS // 4 + 1
        resized = [*islice((v for v in self.variants if v.recording.sized), few + 1)]
        return resized[0] if len(resized) > few else next(iter(self.variants))

    def _compile(
        self, call: Call, key: CallKey, attempt: Attempt, generators: Generators
    ) -> Variant:
        if any(map(is_capturing, {tensor.device for tensor in attempt.tensors})):
            raise refusal(
                "a call of a new kind cannot be compiled while a CUDA graph is being captured",
                "make the same call once before the capture",
            )
        with _VARIANTS_LOCK:
            latest = next(reversed(self.variants.items()), None)
            # A prompt is best compared with the previous prompt, and not with a step of decoding.
            alike = (pair for pair in reversed(self.variants.items()) if pair[1][:2] == key[:2])
            latest = next(alike, latest)
        rivals = len(self._paths.get(key, ()))
        variant = self._maker.make(Miss(call, key, attempt, generators, latest, rivals))
        if (logs := attempt.state.logs) and not logs <= self._maker.unread(attempt.state):
            self._state = None  # One of them is state after all, whose sizes may become symbols.
        return variant
