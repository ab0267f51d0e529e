"""Refuses a second derivative that a hook on one of the call's results would have to see.

An op such as `tanh` writes its derivative in terms of its result. So eager's second backward passes
through that result and runs its hooks, where a compiled one computes the result again.
"""

import weakref
from collections.abc import Callable, Collection, Mapping, Sequence

from torch import Tensor

from ssmc.execution.autograd.gradient_observers import hooks_of
from ssmc.recording.autograd.points import Slot
from ssmc.recording.autograd.second_order import SavedResult
from ssmc.support.errors import refusal


class SavedResults:
    """Watches one call's saved results, weakly, since the call's autograd node holds this."""

    def __init__(self, described: Sequence[SavedResult]) -> None:
        self._described = described
        self._watched: dict[Slot, tuple[weakref.ref[Tensor], weakref.ref[object]]] = {}

    def watch(self, results: Mapping[Slot, Tensor]) -> None:
        for each in self._described:
            if not each.hooked:
                tensor = results[each.slot]
                self._watched[each.slot] = weakref.ref(tensor), weakref.ref(hooks_of(tensor))

    def check_for(self, used: Collection[Slot] | None) -> Callable[[], None]:
        """Gives what to call before the second backward. The results that are `used` have
        cotangents in the first, and None stands for all."""
        passed = [s for s in self._described if used is None or not s.users.isdisjoint(used)]
        # As in eager, the hooks last as long as the graph of the gradients does.
        hooks = {slot: table() for slot, (_, table) in self._watched.items()}

        def require_unobserved() -> None:
            for each in passed:
                if each.hooked or hooks[each.slot] or self._retains_grad(each.slot):
                    raise refusal(
                        "this result has a hook or retains its gradient, which eager's second "
                        "backward reaches again, but a compiled one cannot",
                        "hook a clone() of it, or apply this op outside the compiled model",
                        each.source,
                    )

        return require_unobserved

    def _retains_grad(self, slot: Slot) -> bool:
        tensor = self._watched[slot][0]()
        return tensor is not None and tensor.retains_grad
