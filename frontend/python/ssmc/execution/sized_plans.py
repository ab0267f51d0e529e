"""The plans of one graph with symbolic sizes. Each serves the sizes that its conditions allow."""

from collections import deque
from collections.abc import Mapping

from ssmc.execution.native import compiler
from ssmc.execution.native.plan import Plan
from ssmc.execution.native.sized_plan import SizedPlan
from ssmc.recording.core.size_formulas import at_sizes
from ssmc.recording.graph import Json
from ssmc.support.errors import Error

#: A plan's algorithms and tiles suit the sizes that it was compiled for, and up to this many times
#: their elements.
_MAX_GROWTH = 16
_MAX_PLANS = 32


class SizedPlans:
    def __init__(
        self, graph: Json, options: compiler.Options, backward: bool, derivative: int
    ) -> None:
        self._graph, self._request = graph, (options, backward, derivative)
        #: Each with the elements that it was compiled for. The newest is first.
        self._plans: deque[tuple[SizedPlan, int]] = deque(maxlen=_MAX_PLANS)

    def find(self, sizes: Mapping[str, int]) -> Plan | None:
        for plan, elements in tuple(self._plans):
            if (resized := plan.at(sizes)) and resized.elements <= _MAX_GROWTH * elements:
                return resized
        return None

    def compile(self, sizes: Mapping[str, int]) -> tuple[Plan, str]:
        """Also returns why the plan serves no other sizes, if it does not."""
        try:
            plan = compiler.compile_sized(self._graph, sizes, *self._request)
        except Error as error:  # If that is not because of the symbols, it is raised again.
            reason = str(error).partition("\n")[0]
        else:
            if resized := plan.at(sizes):
                self._plans.appendleft((plan, resized.elements))
                return resized, plan.fixed_by
            reason = "the plan's conditions fail at its own sizes"
        return compiler.compile_graph(at_sizes(self._graph, sizes), *self._request), reason
