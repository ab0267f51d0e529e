"""Records a call with symbolic sizes, and checks that recording against a plain one.

A model can tell a symbol from an `int`. So the recording counts only if its run executed the very
instructions, and gave the very graph, that a plain run at the same sizes did.
"""

from collections.abc import Callable
from dataclasses import replace

from ssmc.execution.recorders import Recorded
from ssmc.recording.core.sizes import NeedsPlainSize
from ssmc.recording.graph import source_in
from ssmc.recording.recorder import Recorder, Sizing
from ssmc.recording.results.equality import first_difference
from ssmc.support.errors import Source, raised_at


class SizesStayFixed(Exception):
    def __init__(self, reason: str, source: Source | None) -> None:
        super().__init__(reason)
        self.source = source


def record_with_symbols(
    plain: Recorded, sizing: Sizing, record: Callable[[Sizing], Recorded]
) -> Recorded:
    """`record` repeats the call that gave `plain`. May raise `SizesStayFixed`."""
    try:
        symbolic = record(replace(sizing, plain_count=plain.recorder.instructions[0]))
        failure = _difference(symbolic.recorder, plain.recorder)
        if failure and (loops := symbolic.recorder.sized_loops):
            # The plain run has skipped other steps of those loops, or none.
            failure = _difference(symbolic.recorder, record(Sizing(like=loops)).recorder)
    except NeedsPlainSize as error:
        raise SizesStayFixed(f"the model {error}", raised_at(error)) from None
    except Exception as error:  # The plain run has shown that it comes from a symbol.
        reason = f"this line takes no symbols ({type(error).__name__})"
        raise SizesStayFixed(reason, raised_at(error)) from error
    if failure:
        raise failure
    found, expected = ([*map(id, each.recorder.outside.tensors)] for each in (symbolic, plain))
    if found != expected:
        raise SizesStayFixed("the model reads other tensors with symbols", None)
    return symbolic


def _difference(symbolic: Recorder, plain: Recorder) -> SizesStayFixed | None:
    if symbolic.instructions != plain.instructions:
        return SizesStayFixed("the model's Python tells a symbol from an int", None)
    if (node := first_difference(symbolic.unfolded, plain.unfolded)) is not None:
        return SizesStayFixed("symbols give another graph", source_in(node))
    return None
