"""Runs a variant that only computes its result: it launches forward, and joins autograd."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ssmc.execution.autograd.autograd_plan import AutogradPlan, CallContext, SavedCall, draw_seed
from ssmc.execution.guards import Attempt
from ssmc.execution.native import checks
from ssmc.recording.results.recording import Recording
from ssmc.state.recipes import Computed, Filler
from ssmc.state.saved_inputs import SavedInputs
from ssmc.state.snapshot import Snapshot
from ssmc.support.layout import is_leaf
from ssmc.support.picking import picker

_WITHOUT_SEED = CallContext()


def scalar_inputs(recording: Recording, values: Sequence[Any]) -> dict[str, Tensor]:
    """The inputs that hold the `values` of formulas."""
    return {
        name: torch.full((), values[index], dtype=dtype, device=recording.device)
        for name, index, dtype in recording.scalars
    }


class Shortcut:
    """It takes the same two steps as `Variant`, but finds each tensor by its position."""

    def __init__(
        self,
        compiled: AutogradPlan,
        recording: Recording,
        constants: Mapping[str, Tensor],
        attempt: Attempt,
    ) -> None:
        """`attempt` is any call that the variant serves."""
        self._compiled, self._owner = compiled, attempt.owner
        self._constants = tuple(constants.values())
        self._recording = recording
        # The constants and the scalars follow the call's tensors, so count from the end.
        scalars = scalar_inputs(recording, attempt.values)
        own = [*constants, *scalars]
        index = recording.inputs | {name: i for i, name in enumerate(own, -len(own))}
        self._given, self._kept, self._ends = (
            picker(map(index.__getitem__, names))
            for names in (compiled.given, compiled.kept_positions, compiled.tracked)
        )
        tensors = (*attempt.tensors_of(recording), *self._constants, *scalars.values())
        self._are_leaves = all(map(is_leaf, self._ends(tensors)))
        self._is_on_gpu = compiled.device.type == "cuda"
        self._checks = self._is_on_gpu or any(a.role == "status" for a in compiled.plan.forward)
        result = recording.result
        #: Most results are one tensor, which needs no `Filler`.
        self._slot = ("output", result.name) if isinstance(result, Computed) else None

    def run(
        self,
        tensors: tuple[Tensor, ...],
        snapshots: Sequence[Snapshot | None],
        values: Sequence[Any],
    ) -> Any:
        """Takes what a `Filler` does. No CUDA graph may be being captured."""
        compiled, inputs, pending = self._compiled, tensors + self._constants, None
        if self._recording.scalars:
            inputs += tuple(scalar_inputs(self._recording, values).values())
        context = CallContext(draw_seed(compiled.device)) if compiled.draws else _WITHOUT_SEED
        results, tape = compiled.launch(self._given(inputs), context)
        if self._checks:
            failed, pending = checks.outcome(
                results.get(checks.STATUS),
                compiled.plan.checks,
                self._owner,
                self._is_on_gpu,
                waits=False,
            )
            if failed:
                raise checks.failure(compiled.plan.checks[failed - 1])
        if slots := compiled.sources:
            saved = SavedInputs(compiled.kept_positions, self._kept(inputs))
            SavedCall(compiled, slots, saved, context, pending).join(
                results, tape, self._ends(inputs), self._are_leaves
            )
        if self._slot:
            return results[self._slot]
        return Filler(tensors, results, snapshots, values)(self._recording.result)
