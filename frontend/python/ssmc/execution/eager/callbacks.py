"""Answers a plan's transfers. Each function runs once a call, however often forward does."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ssmc.execution.eager import gradients, running
from ssmc.execution.eager.shared_state import SharedState
from ssmc.execution.guards import Attempt, GuardFailed, expects
from ssmc.execution.native.exchanges import Buffer
from ssmc.recording.core.eager_calls import EagerCalls, MadeCall, Transfer
from ssmc.recording.eager.transfers import as_real, packed_dtype
from ssmc.recording.results.recording import Recording
from ssmc.state.recipes import Filler


@dataclass
class _Forward:
    """What only the first forward needs."""

    recording: Recording
    attempt: Attempt
    inputs: Mapping[str, Tensor]
    sent: dict[int, Tensor] = field(default_factory=dict)


class Callbacks:
    def __init__(self, eager: EagerCalls, made: list[MadeCall]) -> None:
        self._eager, self._made = eager, made
        self._forward: _Forward | None = None

    @contextmanager
    def making_calls(
        self, recording: Recording, attempt: Attempt, inputs: Mapping[str, Tensor]
    ) -> Iterator[None]:
        """Surrounds the first forward. Raises `GuardFailed` unless the recording fits the calls."""
        _require_nothing_stored(self._eager, attempt, inputs)
        self._forward = _Forward(recording, attempt, inputs)
        state, start = SharedState(self._eager, attempt, inputs), len(self._made)
        try:
            yield
            if self._eager.is_partial:
                attempt.known_reads = recording.expected_values()
                raise GuardFailed
        except GuardFailed:
            self._require_unchanged(state, start)
            raise
        finally:
            self._forward = None
        self._require_unchanged(state, start)

    def _require_unchanged(self, state: SharedState, start: int) -> None:
        calls = self._eager.calls[start : len(self._made)]
        if calls and (path := state.first_change()) is not None:
            raise running.shared_state(calls, f"'{path}'") from None

    def transfer(self, number: int, is_ready: bool, source: Buffer, target: Buffer) -> None:
        transfer = self._eager.transfers[number]
        with torch.no_grad():
            if transfer.call >= len(self._made):
                if is_ready:
                    self._take_argument(transfer, source)
            elif transfer.role == "result":
                value = as_real(self._made[transfer.call].values[transfer.index].detach())
                target(value.shape, value.dtype).copy_(value)
            elif transfer.role == "derivative" and is_ready:
                made = self._made[transfer.call]
                cotangents, results = gradients.sizes_of_derivative(made, transfer.index)
                likes = [*cotangents, *results]
                kind = [sum(as_real(like).numel() for like in likes)], packed_dtype(likes)
                gradients.derivative(made, transfer.index, source(*kind), target(*kind))

    def _take_argument(self, transfer: Transfer, source: Buffer) -> None:
        forward, call = self._forward, self._eager.calls[transfer.call]
        assert forward
        assert (transfer.role, transfer.call) == ("argument", len(self._made))
        with torch.inference_mode(call.switches.inference):
            for index, kind in enumerate(call.given):
                if index == transfer.index or 0 in kind.shape:
                    forward.sent[index] = torch.empty(
                        kind.shape, dtype=kind.dtype, device=kind.device
                    )
            if transfer.index >= 0:
                value = as_real(forward.sent[transfer.index])
                value.copy_(source(value.shape, value.dtype))
        if len(forward.sent) < len(call.given):
            return
        recording, attempt = forward.recording, forward.attempt
        sent = [forward.sent.pop(index) for index in range(len(call.given))]
        snapshots = attempt.arguments, attempt.state, attempt.outside
        fill = Filler(attempt.tensors_of(recording), {}, snapshots, attempt.values)
        first = torch._C._autograd._get_sequence_nr()
        self._made.append(made := running.run(call, sent, fill, forward.inputs))
        attempt.eager_nodes.append(range(first, torch._C._autograd._get_sequence_nr()))
        if not expects(call, made, forward.inputs):
            if call.reads > len(attempt.known_reads):
                attempt.known_reads = recording.expected_values()[: call.reads]
            raise GuardFailed


def _require_nothing_stored(
    eager: EagerCalls, attempt: Attempt, inputs: Mapping[str, Tensor]
) -> None:
    """A tensor that an earlier attempt's call has stored would lose its path to the arguments."""
    for call, numbers in zip(eager.calls, attempt.eager_nodes, strict=False):
        for name, tensor in inputs.items():
            if tensor.grad_fn and tensor.grad_fn._sequence_nr() in numbers:
                raise running.shared_state([call], f"'{name}'")
