"""Describes what an eager function is given, so that each compiled call can build it again."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor

from ssmc.recording.autograd.closures import Closures, parts_to_rebuild
from ssmc.recording.core.eager_calls import Assignment
from ssmc.recording.core.inputs import Input
from ssmc.recording.results.effects import Effects
from ssmc.recording.results.values import Values
from ssmc.recording.tracing.tracer import Tracer
from ssmc.state.outside import is_namespace
from ssmc.state.recipes import Built, Computed, Constant, Recipe
from ssmc.state.snapshot import Snapshot
from ssmc.support.errors import refusal


class _NewFunctions(Closures):
    """A function that no snapshot knows was made by this call, and may hold its tensors."""

    def __init__(self) -> None:
        super().__init__(None, None, None)

    def describe(self, value: Any, recipe: Callable[[Any], Recipe]) -> Recipe | None:
        if not (found := parts_to_rebuild(value)):
            return None
        make, parts = found
        return Built(lambda values: make(*values), list(map(recipe, parts)))


def _as_tuple(parts: list[Any]) -> tuple[Any, ...]:
    return tuple(parts)


class Invocation:
    def __init__(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], is_new: bool
    ) -> None:
        """`is_new` tells whether the model may have made the function during this call."""
        self._tracer = tracer = Tracer.current()
        trace = tracer.trace
        effects = Effects(*trace.eager.inner, trace.observer.findings)
        #: The fakes of the tensors that compiled code hands over, and the model's names for them.
        self.fakes: list[Tensor] = []
        self.tensors: list[Tensor] = []
        values = Values(effects, self._hand_over, _NewFunctions())
        parts = [
            values.recipe(function, "function") if is_new else Constant(function),
            values.recipe(tuple(args), "argument"),
            values.recipe(dict(kwargs), "keyword"),
        ]
        self.recipe = Built(_as_tuple, parts)
        reach = Snapshot({"": (function, tuple(args), kwargs)})
        holders = {id(place.holder) for place in reach.places}
        self.assignments = [
            Assignment(which, index, values.recipe(place.content(), place.path))
            for which, index, place in effects.changed_places()
            if id(place.holder) in holders or is_namespace(place.holder) or which == 2
        ]
        given = set(map(id, self.tensors))
        #: The tensors that the function finds by itself, such as a module's parameters.
        self.own = [tensor for tensor in reach.tensors if id(tensor) not in given]
        self.updated = list(self._updated_inputs())
        self.fakes += (entry.fake for entry in self.updated)

    def _hand_over(self, tensor: Tensor, _: str) -> Recipe:
        self.tensors.append(tensor)
        self.fakes.append(self._tracer.operand(tensor))
        return Computed(str(len(self.fakes) - 1))

    def _updated_inputs(self) -> Iterator[Input]:
        tracer = self._tracer
        for entry in filter(None, map(tracer.trace.inputs.find, self.own)):
            if entry.storage in tracer.ops.writes or entry in tracer.rebound:
                if entry.fake.grad_fn is not entry.history:
                    raise refusal(
                        f"the model gives '{entry.name}' a gradient path, and then calls an eager "
                        "function that reaches it",
                        "pass the tensor to the function as an argument",
                    )
                yield entry
