"""Records one call."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

import torch

from ssmc.call import Call
from ssmc.errors import Source, refusal
from ssmc.recording.effects import Effects, first_line_where
from ssmc.recording.inputs import Candidate, kind_of
from ssmc.recording.outcome import Outcome
from ssmc.recording.recording import Recording
from ssmc.recording.tracer import Tracer
from ssmc.snapshot import Snapshot


@contextmanager
def _recording_switches() -> Iterator[None]:
    """Inference mode would hide autograd's expansions, and the weight cache autocast's casts."""
    grad, cache = torch.is_grad_enabled(), torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(grad),
            torch.autograd.forward_ad._set_fwd_grad_enabled(True),
            # The caller's hooks, such as those of a checkpoint, are for real tensors.
            torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: torch.empty(0)),
        ):
            yield
    finally:
        torch.set_autocast_cache_enabled(cache)


def record(
    call: Call,
    state: Snapshot,
    listed: Collection[str] | None,
    pretence: torch.device | None = None,
) -> Recording:
    """Records `call`, leaving no trace. Ops that are not `listed` are expanded where possible.

    With a `pretence`, the graph is the one that the call would give on that device.
    """
    arguments = call.arguments(call.argument_names())
    reserved = set(state.tensor_names)
    given = [
        Candidate(tensor, f"input.{name}" if name in reserved else name, "input")
        for tensor, name in zip(arguments.tensors, arguments.tensor_names, strict=True)
    ]
    reached = [
        *given,
        *map(Candidate, state.tensors, state.tensor_names, map(kind_of, state.tensors)),
    ]
    known = reached
    paths = {key: path for key, (path, _) in (arguments.modules | state.modules).items()}
    effects = Effects(arguments, state)

    def run() -> tuple[Tracer, object]:
        effects.undo()
        tracer = Tracer(known, paths, listed, pretence)
        for candidate in given:
            tracer.inputs.to_fake(candidate.tensor)
        with _recording_switches(), tracer.watching():
            return tracer, call.run()

    def line_where(happened: Callable[[], bool]) -> Source | None:
        return first_line_where(happened, run)

    try:
        # A stray may overlap a tensor that came before it, so a second run starts with them all.
        for _ in range(2):
            tracer, result = run()
            if effects.happened():
                raise effects.error(line_where(effects.happened))
            strays = [candidate.tensor for candidate in known[len(reached) :]]
            recording = Outcome(tracer, effects, line_where).describe(result, strays)
            if len(tracer.inputs.candidates) == len(known):
                return recording
            known = tracer.inputs.candidates
    finally:
        effects.undo()
    raise refusal(
        "the model makes a tensor from outside memory on every call",
        "make it outside the compiled model, and pass it as an argument",
    )
