"""The programs of one recording: the one that a call runs, and those that only some backwards need.

Each of the others is compiled when it is first asked for, and computes forward again.
"""

from collections.abc import Callable, Collection
from functools import partial

import torch

from ssmc.plan import Plan
from ssmc.program import Program
from ssmc.recording import cuts, unused
from ssmc.recording.graph import Json
from ssmc.recording.recording import Recording, Slot

#: Compiles a graph, with or without its backward, to some order of derivative.
Compile = Callable[[Json, bool, int], Plan]


class Forms:
    def __init__(
        self, recording: Recording, compile_graph: Compile, device: torch.device, stateful: bool
    ) -> None:
        self.recording, self.device = recording, device
        self._compile, self._stateful = compile_graph, stateful
        self._programs: dict[object, Program] = {}
        self.inner = [point for point in recording.points if point.inner]
        self.point_in = {point.slot: point for point in recording.points if point.slot}
        own = {slot for slot, point in self.point_in.items() if point.parents or point.is_leaf}
        #: The results that the call's own node makes.
        self.unlinked = [slot for slot in recording.sources if slot not in own]
        #: Whether that node is all that a call needs.
        self.is_plain = not (recording.points or recording.sensitive or recording.tensor_hooks)
        #: Whether a call runs the graph that is cut, because its backward is sure to need that.
        self.starts_cut = any(point.hooked or point.is_leaf for point in self.inner)
        self.first = self.program(self.starts_cut, recording.sources)

    def program(self, cut: bool, used: Collection[Slot]) -> Program:
        """For a backward in which the results that are `used` have cotangents."""
        choices = tuple(function.used_by(used) for function in self.recording.sensitive)
        if (cut, choices) not in self._programs:
            self._programs[cut, choices] = self._make(cut, choices)
        return self._programs[cut, choices]

    def _make(self, cut: bool, choices: tuple[unused.Used | None, ...]) -> Program:
        recording, device = self.recording, self.device
        graph = recording.graph_for_calls()
        pairs = zip(recording.sensitive, choices, strict=True)
        if others := {f.name: f.backward(used) for f, used in pairs if used is not None}:
            graph = unused.with_backwards(graph, others)
        with torch.inference_mode(False):
            fixed = {lookup.probe: lookup.zeros(device) for lookup in recording.lookups}
            if cut:
                graph = cuts.cut_at(graph, self.inner)
                fixed |= cuts.cut_inputs(self.inner, device)
        plan_for = partial(self._compile, graph, cut or any(recording.sources.values()))
        return Program(
            plan_for, device, recording.sources, self._stateful, fixed=fixed, parts=recording.parts
        )
