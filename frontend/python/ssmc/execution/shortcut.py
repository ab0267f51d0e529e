"""Runs a variant that only computes its result: it launches forward, and joins autograd."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from ssmc.execution.autograd.autograd_plan import AutogradPlan, CallContext, SavedCall, draw_seed
from ssmc.execution.native import checks
from ssmc.recording.results.recording import Recording
from ssmc.state.recipes import Computed, Filler
from ssmc.state.saved_inputs import SavedInputs
from ssmc.state.snapshot import Snapshot
from ssmc.support.picking import picker

_WITHOUT_SEED = CallContext()


class Shortcut:
    """It takes the same two steps as `Variant`, but finds each tensor by its position."""

    def __init__(
        self,
        compiled: AutogradPlan,
        recording: Recording,
        constants: Mapping[str, Tensor],
        owner: int,
    ) -> None:
        """`owner` identifies the compiled module."""
        self._compiled, self._result, self._owner = compiled, recording.result, owner
        self._constants = tuple(constants.values())
        # The constants follow the call's tensors, and so are counted from the end.
        index = recording.inputs | {name: i for i, name in enumerate(constants, -len(constants))}
        self._given, self._kept, self._ends = (
            picker(map(index.__getitem__, names))
            for names in (compiled.given, compiled.kept_positions, compiled.tracked)
        )
        self._is_on_gpu = compiled.device.type == "cuda"

    def run(
        self,
        tensors: tuple[Tensor, ...],
        snapshots: Sequence[Snapshot | None],
        values: Sequence[Any],
    ) -> Any:
        """Takes what a `Filler` does. No CUDA graph may be being captured."""
        compiled, inputs, pending = self._compiled, tensors + self._constants, None
        context = CallContext(draw_seed(compiled.device)) if compiled.draws else _WITHOUT_SEED
        results, tape = compiled.launch(self._given(inputs), context)
        if self._is_on_gpu or checks.STATUS in results:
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
                results, tape, self._ends(inputs)
            )
        if type(recipe := self._result) is Computed:
            return results["output", recipe.name]
        return Filler(tensors, results, snapshots, values)(recipe)
