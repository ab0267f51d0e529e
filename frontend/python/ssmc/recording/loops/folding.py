"""Replaces each run of repeated steps in a finished graph by an `ssmc.loop` node.

Everything else in the recorder has seen the steps one by one. The result means the same as the
graph that was given: steps that do not fit a loop simply stay as they are.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from torch import Tensor

from ssmc.recording.core.skipping import GAP, SKIPPED, STEP, StepsNeeded
from ssmc.recording.graph import Json, names_defined_by, references, with_nested
from ssmc.recording.loops import joins, runs
from ssmc.recording.loops.listing import Listing, without_copies
from ssmc.recording.loops.loop_node import Folded, LoopWriter
from ssmc.recording.loops.nodes import free_names
from ssmc.recording.loops.plan import Plan, Unfit
from ssmc.recording.loops.runs import MIN_STEPS, Run
from ssmc.recording.loops.wiring import Window, Wiring, pieces_of
from ssmc.recording.loops.writer import Tables, Writer

#: A step may call the same code several times, so its period may be a multiple of the one found.
_MAX_MULTIPLE = 4
#: These nodes tell values apart by their gradient paths, which a loop's results do not keep.
_BY_IDENTITY = ("ssmc.leaf", "ssmc.set_data")


def fold(
    graph: Json, constants: dict[str, Tensor], kept: Iterable[str], pinned: Iterable[str]
) -> tuple[Json, dict[str, Tensor]]:
    """Returns the graph and its constants. The `kept` values still exist afterwards, and so do the
    very nodes that make the `pinned` ones."""
    tables = Tables(graph["values"], constants)
    pinned = {*pinned, *pinned_by(graph["nodes"])}
    nodes = _fold_list(graph["nodes"], tables, [*kept, *pinned], pinned)
    if any(node["op"] == GAP or SKIPPED in node for node in nodes):
        raise StepsNeeded
    if any(node["op"] == STEP for node in nodes):
        nodes = [node for node in nodes if node["op"] != STEP]
    if nodes is graph["nodes"]:
        return graph, constants
    read = {*kept, *pinned, *references(nodes)}
    used = {name: value for name, value in tables.constants.items() if name in read}
    inputs = [e for e in graph["inputs"] if e["value"] in used or e["value"] not in constants]
    added = (name for name in used if name not in constants)
    inputs += [{"value": name, "kind": "constant", "requires_grad": False} for name in added]
    names = [*(entry["value"] for entry in inputs), *names_defined_by(nodes)]
    values = {name: tables.values[name] for name in names}
    return graph | {"values": values, "inputs": inputs, "nodes": nodes}, used


def pinned_by(nodes: Sequence[Json]) -> Iterator[str]:
    for node in with_nested(nodes):
        if node["op"] == "ssmc.grad":
            yield from references(node["args"]["inputs"])
        elif node["op"] in _BY_IDENTITY:
            yield from references(node["args"])


def _fold_list(
    nodes: list[Json], tables: Tables, kept: Sequence[str], pinned: Collection[str]
) -> list[Json]:
    """Returns `nodes` itself if there is nothing to fold."""
    # A loop that has become one node may be part of a step of the loop around it.
    while len(nodes) >= MIN_STEPS and (folded := _Pass(nodes, tables, kept, pinned).run()):
        nodes, has_shrunk = folded, len(folded) < len(nodes)
        if not has_shrunk:
            break
    inner = [_fold_within(node, tables, pinned) for node in nodes]
    return nodes if all(a is b for a, b in zip(inner, nodes, strict=True)) else inner


def _fold_within(node: Json, tables: Tables, pinned: Collection[str]) -> Json:
    for key, ends in (("body", ("next", "outputs")), ("backward", ("gradients",))):
        if "nodes" in (part := node.get(key, {})):
            kept = [*references([part[end] for end in ends])]
            kept += sorted(name for name in names_defined_by(part["nodes"]) if name in pinned)
            nodes = _fold_list(part["nodes"], tables, kept, pinned)
            return node if nodes is part["nodes"] else node | {key: part | {"nodes": nodes}}
    return node


@dataclass
class _OnDemand:
    """Names that get a node at this place only if something still reads them."""

    origin: Json
    meanings: dict[str, Window | str]


class _Pass:
    def __init__(
        self, nodes: list[Json], tables: Tables, kept: Sequence[str], pinned: Collection[str]
    ) -> None:
        self._tables, self._kept = tables, kept
        self._listing = Listing(nodes, tables.values, kept, pinned)
        if copies := self._listing.layout_copies():
            self._listing = Listing(without_copies(nodes, copies), tables.values, kept, pinned)
        #: The values that are windows of others, and those of them that loops have made.
        self._pieces: dict[str, Window] = {}
        self._outputs: dict[str, Window] = {}
        self._sliced: set[str] = set()
        self._written: list[Json | _OnDemand] = []
        self._position = self._loops = self._gaps = 0

    def run(self) -> list[Json] | None:
        for node in self._listing.nodes:
            self._pieces |= pieces_of(self._listing, node)
        for run in runs.find(self._listing):
            self._fold_run(run)
        if self._gaps < len(self._listing.gaps):
            raise StepsNeeded
        if not self._loops:
            return None
        self._copy_until(len(self._listing.nodes))
        return self._finished()

    def _fold_run(self, run: Run) -> None:
        """Folds as many stretches of the run as are uniform. Loops within it come first, and leave
        it to the next pass."""
        loops = self._loops
        for inner in runs.within(self._listing, run):
            self._fold_run(inner)
        if self._loops > loops:
            return
        while run.is_long:
            done = 0
            for multiple in range(1, 2 if run.gap else _MAX_MULTIPLE + 1):
                longer = Run(run.start, run.period * multiple, run.count // multiple, run.gap)
                if not longer.is_long:
                    break
                wiring = Wiring(self._listing, longer, self._pieces, self._tables.constants)
                if stop := self._fold_steps(longer, wiring):
                    done = stop * multiple
                    break
                done = done or max(wiring.stop, wiring.model + 1)
            run = run.part(done, run.count)

    def _fold_steps(self, run: Run, wiring: Wiring) -> int:
        """Returns the step before which the loop ends, or zero. A first or last step may share
        memory with the code around it in a way that only it cannot be part of the loop."""
        for early, late in ((0, 0), (1, 0), (0, 1), (1, 1)):
            with suppress(Unfit):
                plan = Plan(self._listing, run, wiring, wiring.first + early, wiring.stop - late)
                self._add_loop(plan, LoopWriter(plan, self._tables).write())
                return wiring.stop - late
        return 0

    def _add_loop(self, plan: Plan, folded: Folded) -> None:
        listing, run = self._listing, plan.run
        self._copy_until(run.start)
        meanings: dict[str, Window | str] = {
            name: window for name, window in folded.pieces.items() if name not in folded.last
        }
        for node in listing.nodes[run.start : run.stop]:
            renames = (name for name in node["results"] if name in listing.first_names)
            meanings |= {name: listing.first_names[name] for name in renames}
        self._written += [*folded.nodes, _OnDemand(plan.nodes[0], meanings)]
        self._pieces |= folded.pieces
        self._outputs |= folded.pieces
        self._sliced.update(sliding.window.source for sliding in plan.slidings())
        self._position = run.stop
        self._loops += 1
        self._gaps += bool(run.gap)

    def _copy_until(self, stop: int) -> None:
        listing = self._listing
        for position in range(self._position, stop):
            node, operands = listing.nodes[position], listing.operands[position]
            if node["op"] in joins.JOINS and "when" not in node:
                self._written += joins.rewritten(node, operands, self._outputs, self._tables)
            else:
                self._written.append(node)
        self._position = max(self._position, stop)

    def _finished(self) -> list[Json]:
        read, nodes = set(self._kept), []
        for each in reversed(self._written):
            if isinstance(each, _OnDemand):
                added = self._demanded(each, read)
            elif not (pieces := pieces_of(self._listing, each)) or (
                free_names(each)[0] not in self._sliced
            ):
                added = [each]
            elif len(pieces) == 1:
                added = [] if read.isdisjoint(pieces) else [each]
            else:
                added = self._demanded(_OnDemand(each, dict(pieces)), read)
            for node in reversed(added):
                read.update(free_names(node))
                nodes.append(node)
        return nodes[::-1]

    def _demanded(self, names: _OnDemand, read: set[str]) -> list[Json]:
        writer = Writer(self._tables, names.origin)
        read |= {old for new, old in names.meanings.items() if isinstance(old, str) and new in read}
        for name, meaning in names.meanings.items():
            if name in read and isinstance(meaning, Window):
                writer.alias(writer.window(meaning), name, meaning.no_grad)
            elif name in read and isinstance(meaning, str):
                writer.alias(meaning, name)
        return writer.nodes
