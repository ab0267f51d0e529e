"""Stands in where eager's second backward passes through a tensor that an op has saved.

An op such as `tanh` writes its derivative in terms of its result. So eager's second backward passes
through that result and runs its hooks, where a compiled one computes the result again. That is
refused if a hook would have to see it. A checkpoint that eager would run again for it is run.
"""

import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ssmc.execution.autograd.gradient_observers import hooks_of
from ssmc.recording.autograd.checkpoints import makes_second_run, progress_of
from ssmc.recording.autograd.points import Slot
from ssmc.recording.autograd.second_order import SavedResult, SecondOrder
from ssmc.support.errors import refusal


class SavedResults:
    """Watches one call's saved results, weakly, since the call's autograd node holds this."""

    def __init__(self, described: Sequence[SavedResult]) -> None:
        self._described = described
        self._watched: dict[Slot, tuple[weakref.ref[Tensor], weakref.ref[Any]]] = {}
        #: The hooks that those had when the call ended, which are a checkpoint's.
        self._own: dict[Slot, set[int]] = {}

    def watch(self, results: Mapping[Slot, Tensor]) -> None:
        for each in self._described:
            if not each.hooked:
                tensor = results[each.slot]
                self._watched[each.slot] = weakref.ref(tensor), weakref.ref(hooks_of(tensor))
                self._own[each.slot] = set(hooks_of(tensor))

    def check_for(self, used: Collection[Slot] | None) -> Callable[[], None]:
        """Gives what to call before the second backward. The results that are `used` have
        cotangents in the first, and None stands for all."""
        passed = [s for s in self._described if used is None or not s.users.isdisjoint(used)]
        # As in eager, the hooks last as long as the graph of the gradients does.
        hooks = {slot: table() for slot, (_, table) in self._watched.items()}

        def is_hooked(slot: Slot) -> bool:
            return not self._own[slot].issuperset(hooks[slot] or ())

        def require_unobserved() -> None:
            for each in passed:
                if each.hooked or is_hooked(each.slot) or self._retains_grad(each.slot):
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


class SecondRuns:
    """The hooks of one call's checkpoints that change state. The call's own node holds them weakly,
    since they hold tensors that lead to it."""

    def __init__(self, described: SecondOrder) -> None:
        self._described = described
        self._hooks: list[weakref.ref[Any]] = []
        #: For a node that makes gradients: the hooks themselves, and the backward that made it.
        self._held: list[Any] = []
        self._task = -1

    def watch(self, hooks: Iterable[object]) -> None:
        self._hooks = [weakref.ref(hook) for hook in hooks if makes_second_run(hook)]

    def for_gradients(self) -> "SecondRuns":
        """Gives what the node holds that the running backward makes for its gradients."""
        later = SecondRuns(self._described)
        later._held = self._held or [hook for each in self._hooks if (hook := each())]
        later._task = torch._C._current_graph_task_id()
        return later

    def run(self, used: Collection[Slot]) -> None:
        """`used` are the gradients that have cotangents."""
        if not (self._held and used):
            return
        reached = self._described.run_again(name.removeprefix("gradient1.") for _, name in used)
        for hook in reversed(self._held):
            number, done = progress_of(hook)
            if reached[number] and self._task in done:
                hook(None)
