"""Records one call."""

from collections.abc import Callable, Collection, Sequence

import torch

from ssmc import cursors
from ssmc.call import Call, in_forward_mode
from ssmc.errors import Source, refusal
from ssmc.recording.effects import Effects, first_line_where, host_draw
from ssmc.recording.inputs import Candidate, Inputs, kind_of
from ssmc.recording.outcome import Outcome
from ssmc.recording.recording import Recording
from ssmc.recording.trace import Trace
from ssmc.recording.tracer import Tracer
from ssmc.snapshot import Snapshot


class Recorder:
    """Leaves no trace of its runs. Ops that are not `listed` are expanded where possible.

    With a `pretence`, the graph is the one that the call would give on that device. `told` holds
    the values of the first host reads, where compiled code has found them.
    """

    def __init__(
        self,
        call: Call,
        state: Snapshot,
        listed: Collection[str],
        pretence: torch.device | None = None,
        told: Sequence[torch.Tensor] = (),
    ) -> None:
        self._call, self._listed, self._pretence, self._told = call, listed, pretence, told
        arguments = call.arguments(call.argument_names())
        reserved = set(state.tensor_names)
        self._given = [
            Candidate(tensor, f"input.{name}" if name in reserved else name, "input")
            for tensor, name in zip(arguments.tensors, arguments.tensor_names, strict=True)
        ]
        kinds = map(kind_of, state.tensors)
        self._known = [*self._given, *map(Candidate, state.tensors, state.tensor_names, kinds)]
        self._reached = len(self._known)
        self._paths = {key: path for key, (path, _) in (arguments.modules | state.modules).items()}
        self._effects = Effects(arguments, state)
        self._inputs: list[Inputs] = []

    def record(self, exporting: bool = False) -> Recording:
        if in_forward_mode():
            raise refusal(
                "a compiled model has no forward-mode derivative",
                "use torch.autograd.functional.jvp, which differentiates backward",
            )
        effects = self._effects
        try:
            # A stray may overlap a tensor that came before it, so a second run starts with all.
            for _ in range(2):
                tracer, result = self._run()
                if effects.drew():
                    raise host_draw(self._line_where(effects.drew))
                strays = [candidate.tensor for candidate in self._known[self._reached :]]
                outcome = Outcome(tracer, effects, self._line_where)
                recording = outcome.describe(result, strays, exporting)
                if len(tracer.trace.inputs.candidates) == len(self._known):
                    return recording
                self._known = tracer.trace.inputs.candidates
        finally:
            effects.undo()
            while self._inputs:
                self._inputs.pop().release()
        raise refusal(
            "the model makes a tensor from outside memory on every call",
            "make it outside the compiled model, and pass it as an argument",
        )

    def line_that_changes(self, snapshot: int, place: int) -> Source | None:
        watched = self._effects.snapshots[snapshot].places[place]
        return self._line_where(lambda: bool(watched.changes()))

    def _run(self) -> tuple[Tracer, object]:
        self._effects.undo()
        tracer = Tracer(Trace(self._known, self._paths, self._pretence), self._listed, self._told)
        self._inputs.append(tracer.trace.inputs)
        for candidate in self._given:
            tracer.trace.inputs.to_fake(candidate.tensor)
        own = [cursor for snapshot in self._effects.snapshots for cursor in snapshot.cursors]
        with tracer.watching(), cursors.as_tensors(own):
            return tracer, self._call.run()

    def _line_where(self, happened: Callable[[], bool]) -> Source | None:
        try:
            return first_line_where(happened, self._run)
        finally:
            self._effects.undo()
