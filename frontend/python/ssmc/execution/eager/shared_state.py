"""Finds out whether eager functions have changed something that compiled code uses.

The graph read it before they ran, and a second recording would read it after, wherever the model
does. Either could be silently wrong.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from ssmc.execution.eager.running import have_same_bits
from ssmc.execution.guards import Attempt
from ssmc.recording.core.eager_calls import EagerCalls
from ssmc.state.places import Place, Table, same
from ssmc.state.snapshot import Snapshot


class SharedState:
    """Is made before the functions run."""

    def __init__(self, eager: EagerCalls, attempt: Attempt, inputs: Mapping[str, Tensor]) -> None:
        self._names, self._attempt = eager.names, attempt
        if attempt.arguments:
            attempt.arguments.complete()
        self._used = {name: inputs[name] for name in eager.used}
        self._versions = self._present_versions()
        self._copies = {name: inputs[name].detach().clone() for name in eager.shared}

    def _present_versions(self) -> dict[str, int]:
        return {name: x._version for name, x in self._used.items() if not x.is_inference()}

    def first_change(self) -> str | None:
        """Returns its path."""
        return next(self._changes(), None)

    def _changes(self) -> Iterator[str]:
        attempt, versions = self._attempt, self._present_versions()
        yield from (name for name in versions if versions[name] != self._versions[name])
        with torch.no_grad():
            copies = self._copies.items()
            yield from [name for name, x in copies if not have_same_bits(x, self._used[name])]
        snapshots = attempt.arguments, attempt.state, attempt.outside
        for snapshot, numbers in zip(snapshots, attempt.numbers, strict=True):
            if snapshot is None or snapshot.current_numbers() == numbers:
                continue
            for place, key, path in _changed(snapshot, numbers):
                if snapshot is not attempt.state or self._may_be_read(place, key, path):
                    yield path

    def _may_be_read(self, place: Place, key: Any, path: str) -> bool:
        """The model's snapshot holds much that the compiled part never looks at."""
        if key in self._attempt.state.left_out.get(id(place.holder), (None, ()))[1]:
            return False  # It is in the snapshot of the outside if it is read.
        before = [place.saved.get(key)] if isinstance(place, Table) else place.values()
        if any(value is tensor for value in before for tensor in self._used.values()):
            return True
        if len(before) == 1 and isinstance(before[0], Tensor) and key is not None:
            return False
        names = [step for step in path.split(".") if step.isidentifier()]
        is_item = isinstance(place, Table) and id(place.holder) not in self._attempt.state.left_out
        return not self._names.isdisjoint(names[-2 if is_item else -1 :])


def _changed(snapshot: Snapshot, numbers: list[Any]) -> Iterator[tuple[Place, Any, str]]:
    """The snapshot's own numbers may be older than `numbers`, which the call started with."""
    unchanged = set()
    for spot, recorded, started in zip(snapshot.spots, snapshot.numbers, numbers, strict=True):
        try:
            if not same(recorded, started) and same(started, spot.read()):
                unchanged |= {spot.path, spot.outermost().path, spot.path.rpartition(".")[0]}
        except (LookupError, TypeError):
            continue
    for place in snapshot.places:
        yield from (
            (place, k, path) for k, path in place.changes().items() if path not in unchanged
        )
