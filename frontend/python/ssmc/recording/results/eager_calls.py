"""Completes the description of a run's eager calls, once the run is over."""

from collections.abc import Callable
from dataclasses import replace

from ssmc.recording.core.eager_calls import Assignment, EagerCalls
from ssmc.recording.core.trace import Trace
from ssmc.recording.graph import operands_of, with_nested
from ssmc.recording.results.effects import Effects
from ssmc.state.places import Place
from ssmc.state.recipes import Built, Existing, Recipe


def eager_calls_of(
    trace: Trace, effects: Effects, reference: Callable[[object], Recipe]
) -> EagerCalls | None:
    """`reference` gives the recipe of an object that existed before the call."""
    found, early = trace.eager.found, effects.findings.outside
    if not found.calls:
        return None
    # The calls know the outside by an early snapshot, which has been taken again since.
    places = {_site(place): index for index, place in enumerate(effects.outside.places)}
    done: dict[int, Recipe] = {}

    def settled(recipe: Recipe) -> Recipe:
        if isinstance(recipe, Existing) and recipe.snapshot == 2:
            return reference(early.objects[recipe.number])
        if isinstance(recipe, Built) and id(recipe) not in done:
            done[id(recipe)] = replace(recipe, parts=list(map(settled, recipe.parts)))
        return done.get(id(recipe), recipe)

    def moved(each: Assignment) -> Assignment:
        place = places[_site(early.places[each.place])] if each.snapshot == 2 else each.place
        return Assignment(each.snapshot, place, settled(each.content))

    calls = [
        replace(
            call, invocation=settled(call.invocation), assignments=[*map(moved, call.assignments)]
        )
        for call in found.calls
    ]
    # A custom function takes only the gradient paths of its inputs.
    nodes = (node for node in with_nested(trace.graph.nodes) if node["op"] != "ssmc.function")
    values = trace.graph.values
    storages = {values[name]["storage"] for node in nodes for name in operands_of(node)}
    used = [entry for entry in trace.inputs.used if values[entry.name]["storage"] in storages]
    reached = set(map(id, trace.eager.reached))
    return replace(
        found,
        calls=calls,
        used=[entry.name for entry in used],
        shared=[entry.name for entry in used if id(entry.real) in reached],
        names=trace.observer.names_in_code(),
    )


def _site(place: Place) -> tuple[int, object]:
    return id(place.holder), getattr(place, "key", ...)
