"""Checks that a call's inputs still give what its forward saved.

A higher derivative or another form of the graph computes forward again, even from inputs that eager
does not save, and a write through NumPy or `.data` advances no version counter. A copy or a
checksum of each input would tax every call for what few need. So the check is made only then,
against the tape.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ssmc.execution.native.exchanges import Exchanges
from ssmc.execution.native.plan import Argument, Plan
from ssmc.support.errors import Error
from ssmc.support.modes import is_capturing


def require_same_tape(
    plan: Plan,
    tape: Tensor,
    values: Callable[[str], Tensor],
    seed: Tensor | None,
    exchanges: Exchanges | None,
) -> None:
    read = {a.name for a in plan.backward if a.role == "input"}
    unread = [a.name for a in plan.forward if a.role == "input" and a.feeds_gradient]
    unread = [name for name in unread if name not in read]
    if not unread or not tape.numel() or is_capturing(tape.device):
        return

    def given(argument: Argument) -> Tensor | None:
        if argument.role != "input":
            return seed if argument.role == "seed" else argument.empty(tape.device)
        if argument.feeds_gradient:
            return argument.conform(values(argument.name))
        return argument.zeros(tape.device)

    with torch.no_grad():
        # Forward leaves some bytes unwritten, and needs the memory aligned.
        again = plan.allocate(tape.numel(), tape.device).copy_(tape)
        plan.run(False, [given(argument) for argument in plan.forward], again, exchanges)
    if not torch.equal(again, tape):
        names = ", ".join(map(repr, unread[:4])) + (" and others" if unread[4:] else "")
        raise Error(
            f"error: an input of a compiled model, among {names}, has been modified since forward, "
            "and this backward has to compute from it again\n"
            "note: write to it after backward, or to a clone, and keep the number of threads"
        )
