"""Custom functions whose backward can tell that a result is unused.

Compiled code gives an unused result a cotangent of zeros. Eager gives None if the function has
asked for that, and does not run a backward at all if none of its results is used.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from ssmc.recording.autograd.history import Edge, History
from ssmc.recording.autograd.points import Slot
from ssmc.recording.graph import Json, function_node, operands_of, renamed

#: The positions, among the results of a function's node, of those that get a cotangent.
Used = frozenset[int]

_FEW_RESULTS = 4
_VIEWS = ("view", "_unsafe_view", "expand", "permute", "transpose", "t", "squeeze", "unsqueeze")
#: The results of these ops are zero if their first operand is, if any is, or if all are.
_ZERO_WITH_SELF = (*_VIEWS, "slice", "select", "clone", "_to_copy", "detach", "neg", "sum", "mean")
_ZERO_WITH_ANY = ("mul",)
_ZERO_WITH_ALL = ("add", "sub")


@dataclass
class Backward:
    """A function's backward, as recorded for one set of used results."""

    description: Json
    #: The arguments that get a gradient, as references in the graph and as autograd edges.
    inputs: list[Json]
    edges: list[Edge]
    values: Json = field(default_factory=dict)


def refused(reason: str, inputs: list[Json], edges: list[Edge]) -> Backward:
    """Returns a backward that makes the compiler raise if any of `inputs` needs a gradient."""
    return Backward({"refusal": reason}, inputs, edges)


@dataclass
class SensitiveFunction:
    #: The name of the first result of its `ssmc.function` node.
    name: str
    #: A backward for each set of used results. It is empty if unused results get zeros.
    backwards: dict[Used, Backward]
    #: The refusal for any other set.
    otherwise: Backward
    #: For each of the function's results, the results of the call that depend on it.
    users: list[frozenset[Slot]] = field(default_factory=list)
    #: The set of used results that the recorded graph's backward assumes.
    usual: Used = frozenset()
    keeps_zero: bool = False

    def used_by(self, slots: Collection[Slot]) -> Used | None:
        """Returns the results that `slots` use, or None if the recorded backward matches them."""
        used = frozenset(i for i, users in enumerate(self.users) if not users.isdisjoint(slots))
        is_served = self.keeps_zero if not used else not self.backwards
        return None if used == self.usual or is_served else used

    def backward(self, used: Used) -> Backward:
        if not used:
            return refused("it is not used", [], [])
        return self.backwards.get(used, self.otherwise)


@dataclass(frozen=True)
class Applied:
    """One application of a custom function in forward."""

    function: SensitiveFunction
    node: Json
    #: The autograd edges of the node's results.
    edges: Sequence[Edge]


def used_sets(count: int) -> list[Used]:
    """Returns the subsets of a function's results that get a backward of their own."""
    sizes = range(1, count) if count <= _FEW_RESULTS else (1, count - 1)
    return [frozenset(used) for size in sizes for used in combinations(range(count), size)]


def with_unused_paths(
    backward: Backward, used: Used, whole: Backward, results: Sequence[str], values: Json
) -> Backward:
    """A backward may read a result that is unused, and so give it a cotangent in a second
    derivative. Such a result gets a path of its own, through the backward for all results."""
    twins = {name: f"{name}.{'.'.join(map(str, sorted(used)))}.twin" for name in results}
    unused = {name: twins[name] for i, name in enumerate(results) if i not in used}
    body = renamed(backward.description, lambda name: unused.get(name, name))
    if body == backward.description:
        return backward
    for_all = renamed(whole.description, lambda name: twins.get(name, name))
    body["nodes"].insert(0, function_node(results, whole.inputs, [*twins.values()], for_all))
    values |= (own := {twin: values[name] for name, twin in twins.items()})
    return Backward(body, backward.inputs, backward.edges, backward.values | whole.values | own)


def choose(applied: Sequence[Applied], history: History, results: Collection[Edge]) -> None:
    """Gives each node the backward for a loss that uses all of `results`."""
    for each in reversed(applied):
        function, node = each.function, each.node
        if not function.backwards:
            continue
        sweeps = [results, *history.inner_gradients.values()]
        if found := {_among(each.edges, history.walk(edges)) for edges in sweeps} - {frozenset()}:
            chosen = function.backward(found.pop()) if len(found) == 1 else function.otherwise
            node["backward"], node["args"]["inputs"] = chosen.description, chosen.inputs
            history.edges[each.edges[0][0]] = chosen.edges


def sensitive(
    applied: Sequence[Applied], history: History, results: Mapping[Slot, Edge]
) -> list[SensitiveFunction]:
    """The functions that need another backward when a loss uses only some of `results`."""
    if len(results) < 2 or not applied:
        return []
    reached = {slot: history.walk([edge]) for slot, edge in results.items()}
    for each in applied:
        function = each.function
        function.users = [frozenset(s for s in results if e in reached[s]) for e in each.edges]
        function.usual = frozenset(i for i, users in enumerate(function.users) if users)
        function.keeps_zero = _keeps_zero(each.node["backward"])
        for backward in (*function.backwards.values(), function.otherwise):
            backward.edges = []  # They would keep the recorded call's tensors alive.
    functions = (each.function for each in applied)
    return [f for f in functions if any(f.used_by([slot]) is not None for slot in results)]


def with_backwards(graph: Json, backwards: Mapping[str, Backward]) -> Json:
    """Replaces backwards in a graph. `backwards` is keyed by each function's first result."""
    values, nodes = dict(graph["values"]), []
    for node in graph["nodes"]:
        if backward := node["results"] and backwards.get(node["results"][0]):
            args = node["args"] | {"inputs": backward.inputs}
            nodes.append(node | {"args": args, "backward": backward.description})
            values |= backward.values
        else:
            nodes.append(node)
    return graph | {"values": values, "nodes": nodes}


def _among(edges: Sequence[Edge], reached: Collection[Edge]) -> Used:
    return frozenset(position for position, edge in enumerate(edges) if edge in reached)


def _keeps_zero(backward: Json) -> bool:
    """Whether cotangents of zero plainly give gradients of zero."""
    zero = set(backward.get("cotangents", ()))
    for node in backward.get("nodes", ()):
        name, operands = node["op"].split(".")[1], operands_of(node)
        flags = [operand in zero for operand in operands]
        if name.endswith("_") or "out" in node["args"]:
            return False
        if (
            (name in _ZERO_WITH_SELF and flags[0])
            or (name in _ZERO_WITH_ANY and any(flags))
            or (name in _ZERO_WITH_ALL and flags == [True, True])
        ):
            zero.update(node["results"])
    return all(gradient["tensor"] in zero for gradient in backward.get("gradients", ()))
