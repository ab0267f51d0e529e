"""Decides whether a recording serves a call."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

from torch import Tensor

from ssmc.execution.host_draws import HostDraws
from ssmc.recording.core.eager_calls import EagerCall, MadeCall
from ssmc.recording.core.sizes import Geometry
from ssmc.recording.results.recording import Recording
from ssmc.state.cursors import Cursor
from ssmc.state.formulas import Numbers
from ssmc.state.keys import Key
from ssmc.state.outside import Outside, OutsideReads
from ssmc.state.recipes import Filler
from ssmc.state.snapshot import Snapshot
from ssmc.support import layout
from ssmc.support.signatures import Signatures


class GuardFailed(Exception):
    """A guard has failed and nothing was committed. The attempt now knows the value it read."""


class CallKey(NamedTuple):
    """Finds the few variants that may serve a call. Their `Guards` decide."""

    state: Key
    #: A snapshot's key, or the number of arguments if all are plain tensors.
    arguments: Hashable
    switches: tuple[Hashable, ...]
    adapters: Hashable
    tensors: tuple[Any, ...]


@dataclass(slots=True)
class Attempt:
    """One call, which may try several variants."""

    #: The tensors of the arguments, followed by those of the model.
    tensors: Sequence[Tensor]
    arguments: Snapshot | None
    state: Snapshot
    #: The numbers of the arguments and the model, and those of `outside`.
    numbers: Numbers
    #: Identifies the compiled module.
    owner: int
    cursors: Sequence[Cursor]
    draws: HostDraws
    #: The values that compiled code has found so far for the first host reads.
    known_reads: Sequence[Tensor] = ()
    #: All variants get the same seed, so that a host read of a random value does not change.
    seed: Tensor | None = None
    #: What its collectives have given so far.
    received: dict[int, Tensor] = field(default_factory=dict)
    #: The eager calls that it has made, and the numbers of the autograd nodes that each made.
    eager_calls: list[MadeCall] = field(default_factory=list)
    eager_nodes: list[range] = field(default_factory=list)
    #: How many guards have failed in recordings that do not repeat.
    misses: int = 0
    #: The current snapshot of what the variant being tried reads outside the model and arguments.
    outside: Outside = field(init=False)
    #: The values of that variant's formulas.
    values: Sequence[Any] = ()

    def continue_from(self, earlier: "Attempt") -> None:
        """Takes over all that an attempt with older snapshots has done and found."""
        self.known_reads, self.seed, self.misses = earlier.known_reads, earlier.seed, earlier.misses
        self.received = earlier.received
        self.eager_calls, self.eager_nodes = earlier.eager_calls, earlier.eager_nodes

    def tensors_of(self, recording: Recording) -> list[Tensor]:
        return [*self.tensors, *self.outside.tensors, *recording.discovered]

    def drawn_for(self, recording: Recording) -> list[Any] | None:
        """The results of its host program, or None if the recording does not hold for them."""
        if not recording.host:
            return []
        snapshots = self.arguments, self.state, self.outside
        fill = Filler(self.tensors_of(recording), {}, snapshots, self.values)
        return self.draws.results(recording.host, fill)

    def signature_with_outside(self, recording: Recording) -> tuple[Hashable, ...]:
        has_more = self.outside.tensors or recording.discovered
        return layout.signature(self.tensors_of(recording)) if has_more else ()


def fingerprint(value: Tensor) -> object:
    return value.dtype, value.shape, layout.host_bytes(value)


def expects(call: EagerCall, made: MadeCall, inputs: Mapping[str, Tensor]) -> bool:
    """Whether a recording was made for what one of its eager calls has given."""
    parameters = [id(inputs[name]) for name in call.parameters]
    return call.returned == made.returned and parameters == list(map(id, made.parameters))


@dataclass(eq=False)
class Guards:
    """What the key omits: outside reads, numbers, host reads and questions about tensors."""

    recording: Recording
    outside_reads: OutsideReads
    outside_signature: tuple[Hashable, ...]
    _signatures: Signatures = field(default_factory=Signatures, init=False)

    @cached_property
    def path(self) -> list[object]:
        return list(map(fingerprint, self.recording.expected_values()))

    def look_outside(self, attempt: Attempt) -> None:
        attempt.outside, numbers = self.outside_reads.snapshot(attempt.arguments, attempt.state)
        attempt.numbers = attempt.numbers[0], attempt.numbers[1], numbers

    def hold(self, attempt: Attempt) -> bool:
        """If they do, the attempt is left with this recording's outside and values."""
        if not self._has_same_outside(attempt):
            return False
        has_more = attempt.outside.tensors or self.recording.discovered
        signature = self._signatures.of(attempt.tensors_of(self.recording)) if has_more else ()
        return signature == self.outside_signature and self._has_same_values(attempt)

    def resized(self, geometry: Geometry, attempt: Attempt) -> "Guards | None":
        """Returns guards that hold, if those of this symbolic recording do at the call's sizes."""
        if not self._has_same_outside(attempt):
            return None
        if not (recording := self.recording.at(geometry, attempt.numbers)):
            return None
        count, signature = len(attempt.tensors), attempt.signature_with_outside(recording)
        if signature[count:] != self.outside_signature[count:]:
            return None
        own = Guards(recording, self.outside_reads, signature)
        return own if own._has_same_values(attempt) else None

    def _has_same_outside(self, attempt: Attempt) -> bool:
        self.look_outside(attempt)
        key, recorded = attempt.outside.key, self.recording.outside
        return key is recorded or key == recorded

    def _has_same_values(self, attempt: Attempt) -> bool:
        """Checks the numbers, the host reads that are known, and the answers about tensors."""
        recording = self.recording
        if (values := recording.numbers.values_for(attempt.numbers)) is None:
            return False
        attempt.values = values
        known = attempt.known_reads
        if known and self.path[: len(known)] != list(map(fingerprint, known)):
            return False
        if not (recording.queries or attempt.eager_calls or recording.host):
            return True
        tensors = attempt.tensors_of(recording)
        if made := attempt.eager_calls:
            calls = recording.eager.calls[: len(made)] if recording.eager else []
            inputs = {name: tensors[index] for name, index in recording.inputs.items()}
            if len(calls) < len(made) or not all(map(expects, calls, made, repeat(inputs))):
                return False
        if not all(ask(tensors[index]) == answer for index, ask, answer in recording.queries):
            return False
        return attempt.drawn_for(recording) is not None
