"""The plans of one recording: the one that calls run, and those that only some backwards need.

Each of the others is compiled when it is first needed, and computes forward again.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ssmc.execution.autograd.autograd_plan import AutogradPlan
from ssmc.execution.native.plan import Plan
from ssmc.recording.autograd import cuts, unused_results
from ssmc.recording.graph import Json
from ssmc.recording.results.recording import Recording, Slot
from ssmc.support.layout import is_leaf

#: Some results, and the inputs that exactly those depend on.
Group = tuple[frozenset[Slot], list[str]]
#: Compiles a graph, with or without backward, or that derivative of it.
Compile = Callable[[Json, bool, int], Plan]


def _has_history_or_hooks(tensor: Any) -> bool:
    return bool(not is_leaf(tensor) or tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


class Forms:
    def __init__(self, recording: Recording, compile: Compile) -> None:
        self.recording, self.device, self._compile = recording, recording.device, compile
        self._autograd_plans: dict[object, AutogradPlan] = {}
        self.inner = [point for point in recording.points if point.inner]
        self.point_in = {point.slot: point for point in recording.points if point.slot}
        #: Whether the results of a call can all come from one node of autograd's graph.
        self.is_plain = not (recording.points or recording.sensitive or recording.tensor_hooks)
        self.starts_cut = recording.starts_cut()
        self.first = self.plan_for(self.starts_cut, recording.sources)
        users: dict[frozenset[Slot], list[str]] = defaultdict(list)
        sources = {slot: names for slot, names in recording.sources.items() if names}
        for name in self.first.tracked:
            users[frozenset(slot for slot in sources if name in sources[slot])].append(name)
        #: The inputs that only some of the results depend on.
        self.partial = [pair for pair in users.items() if len(pair[0]) < len(recording.sources)]

    def exposed(self, edges: Mapping[str, Tensor]) -> list[Group]:
        """Returns the inputs that need an outlet (links.py). Otherwise the backward of a result
        that does not depend on them would run their hooks and free their history."""
        if not self.partial:
            return []
        return [
            (slots, names)
            for slots, names in self.partial
            if any(_has_history_or_hooks(edges[name]) for name in names)
        ]

    def plan_for(self, cut: bool, used: Collection[Slot]) -> AutogradPlan:
        """Returns the plan for a backward in which the `used` results have cotangents."""
        choices = tuple(function.used_by(used) for function in self.recording.sensitive)
        if (cut, choices) not in self._autograd_plans:
            self._autograd_plans[cut, choices] = self._make(cut, choices)
        return self._autograd_plans[cut, choices]

    def _make(self, cut: bool, choices: tuple[unused_results.Used | None, ...]) -> AutogradPlan:
        recording, device = self.recording, self.device
        graph = recording.form(cut, choices)
        with torch.inference_mode(False):
            fixed = {lookup.probe: lookup.zeros(device) for lookup in recording.lookups}
            if cut:
                fixed |= cuts.cut_inputs(self.inner, device)
        has_backward = cut or any(recording.sources.values())
        return AutogradPlan(partial(self._compile, graph, has_backward), recording, fixed)
