"""Reads what a traced call left behind: its results, its writes and its changes to state."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ssmc.recording.autograd import second_order, unused_results
from ssmc.recording.autograd.history import Edge, edge_of
from ssmc.recording.autograd.points import Points
from ssmc.recording.core.inputs import Input
from ssmc.recording.core.outputs import Outputs, view_in
from ssmc.recording.core.trace import EXCHANGE
from ssmc.recording.graph import Json, name_of, source_in, storage_of
from ssmc.recording.observing import shared_arrays
from ssmc.recording.results.eager_calls import eager_calls_of
from ssmc.recording.results.effects import Effects
from ssmc.recording.results.folded import guards_of
from ssmc.recording.results.recording import Deferred, Edit, Recording, Slot
from ssmc.recording.results.values import Values
from ssmc.recording.skips.gradients import GatedSources, gate_operands, gated_sources
from ssmc.recording.skips.regions import Regions
from ssmc.recording.skips.writes import taken_back
from ssmc.recording.tracing.tracer import Tracer
from ssmc.state.formulas import Formulas, NumberGuard
from ssmc.state.objects import is_value
from ssmc.state.places import MISSING, Place
from ssmc.state.recipes import Built, Constant, Formula, Given, Recipe, View
from ssmc.state.symbols import current_algebra, is_symbol
from ssmc.support.errors import Source, refusal


def _as_outputs(outputs: Iterable[tuple[str, str]]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in outputs]


def _path_of(place: Place) -> str:
    return next(iter(place.changes().values()), place.path)


class Outcome:
    def __init__(self, tracer: Tracer, effects: Effects, regions: Regions) -> None:
        self._tracer, self._trace, self._inputs = tracer, tracer.trace, tracer.trace.inputs
        self._effects, self._regions = effects, regions
        self._closures = tracer.hooks.closures()

    def _outliving(self, result: object, places: Iterable[Place]) -> dict[str, object]:
        """Returns every value that outlives the call, keyed by its tensors' name prefix."""
        return {
            "output": result,
            **{f"state{i}": place.content() for i, place in enumerate(places)},
            **{f"passed{i}": call[1:3] for i, call in enumerate(self._trace.deferred)},
            "hooks": self._tracer.hooks.objects(),
        }

    def find_tensors(self, result: object) -> None:
        """Makes inputs of the real tensors that the model returns or stores without using them."""
        self._fakes_in(self._outliving(result, (p for *_, p in self._effects.changed_places())))

    def describe(self, result: object, discovered: list[Tensor], exporting: bool) -> Recording:
        """Builds the unfolded recording. When `exporting`, `self.x = tensor` is a state update."""
        places = list(self._effects.changed_places())
        findings = self._effects.findings
        if exporting:
            self._require_no_collective()
            assigned = self._assign_in_graph([place for _, _, place in places])
            places = [changed for changed in places if changed[2] not in assigned]
        left = self._outliving(result, (place for *_, place in places))
        hooks = self._tracer.hooks
        hooks.require_repeatable(exporting)
        fakes = self._fakes_in(left, exporting)
        self._require_arrays_in_step(fakes.values(), [place for *_, place in places])
        rebound = (entry.fake for entry in self._tracer.rebound)
        outputs = Outputs(self._trace, [*fakes.values(), *rebound])
        to_fake = self._inputs.to_fake
        values = Values(self._effects, lambda t, n: outputs.recipe(to_fake(t), n), self._closures)
        returned, *contents, _ = (values.recipe(value, name) for name, value in left.items())
        contents, passed = contents[: len(places)], contents[len(places) :]
        recipe = partial(values.recipe, name="hooks")
        returned = self._without_skipped_changes(returned, values)

        graph, history = self._trace.graph, self._tracer.history
        updated = {e.name: e.fake for e in self._inputs.used if self._gains_history(e)}
        paths: dict[Slot, Tensor] = {
            **{("output", name): t for name, t in outputs.computed.items() if t.requires_grad},
            **{("update", name): fake for name, fake in updated.items()},
        }
        edges = {slot: edge_of(fake) for slot, fake in paths.items()}
        unused_results.choose(self._tracer.functions.applied, history, edges.values())
        points = Points(self._trace, history, outputs, paths, hooks.versions())
        edges |= points.hidden()
        reachable = (*fakes.values(), *(entry.fake for entry in self._inputs.used))
        retained = [recipe(self._inputs.to_real(f)) for f in reachable if f.retains_grad]
        guards = guards_of(graph.nodes)
        needed = _as_outputs((name, name_of(fake)) for name, fake in outputs.computed.items())
        needed += _as_outputs((guard.seen, guard.seen) for guard in guards)
        needed += _as_outputs((name, name) for name in self._trace.awaited)
        shown = _as_outputs((n, name_of(t)) for n, t in fakes.items() if n.startswith("output"))
        live_nodes = history.node_numbers(paths.values())
        if not exporting:  # A caller in C gives backward the inputs that it gave forward.
            self._tracer.hazards.mark_unsaved(live_nodes, history.ancestors(paths.values()))
        hazards = self._tracer.hazards.report(live_nodes)
        writes, answers = self._tracer.ops.writes, self._tracer.queries.answers
        gated = self._gated(paths, edges)
        return Recording(
            graph=graph.to_json(shown, needed, hazards),
            device=graph.device,
            on_host=self._on_host(outputs),
            inputs={entry.name: entry.index for entry in self._inputs.used},
            constants=self._inputs.constants,
            discovered=discovered,
            result=returned,
            outputs=needed,
            sources={slot: history.sources_of(edge) for slot, edge in edges.items()},
            points=points.in_order(),
            second_order=second_order.describe(
                history,
                graph,
                edges,
                points.versions(),
                hooks.only_for_checkpoints(),
                self._tracer.checkpoints.repeated,
            ),
            tensor_hooks=hooks.of_tensors(points, recipe),
            module_hooks=hooks.of_modules(points, recipe),
            retained=retained,
            parts=history.separate_parts({s: e for s, e in edges.items() if history.before(e[0])}),
            lookups=list(history.lookups.values()),
            sensitive=unused_results.sensitive(self._tracer.functions.applied, history, edges),
            activations=self._tracer.hazards.largest_saves(live_nodes),
            comparisons=self._trace.observer.comparisons,
            effort=self._trace.observer.instructions[0] + len(graph.values),
            guards=guards,
            collectives=self._trace.collectives,
            checkpoints=self._tracer.checkpoints.with_effects,
            edits=[
                Edit(which, index, content, _path_of(place), self._line_of(place))
                for (which, index, place), content in zip(places, contents, strict=False)
            ],
            deferred=[
                Deferred(function, arguments, source)
                for (function, *_, source), arguments in zip(
                    self._trace.deferred, passed, strict=True
                )
            ],
            late_reads=[
                replace(read, holder=values.reference(read.holder))
                for read in findings.settle_late_reads()
            ],
            late_tensors=self._tracer.hazards.late_tensors(outputs.computed),
            outside=self._effects.outside.key,
            unguarded=findings.unguarded,
            rebinds=self._rebinds(outputs),
            written={e.name: writes[e.storage] for e in self._inputs.used if e.storage in writes},
            flags={
                e.name: e.fake.requires_grad
                for e in self._inputs.used
                if e.fake.is_leaf and e.fake.requires_grad != e.real.requires_grad
            },
            detached=[entry.name for entry in history.detached],
            reshaped=self._reshaped(exporting),
            addressed=self._tracer.addressed,
            queries=[(e.index, query, answer) for (e, query), answer in answers.items()],
            scalars=[(name, *formula) for formula, name in self._inputs.scalars.items()],
            numbers=self._number_guard(),
            eager=eager_calls_of(self._trace, self._effects, values.reference),
            host=self._tracer.host_steps.finished(values.reference),
            gated=gated,
        )

    def _without_skipped_changes(self, returned: Recipe, values: Values) -> Recipe:
        """A call's values end with the results of its host program."""
        parts, count = list[Recipe](), len(self._tracer.host_steps.steps)
        for change in self._regions.doubts:
            if holder := values.described(change.holder):
                is_plain = is_value(change.key) and (
                    change.before is MISSING or is_value(change.before)
                )
                if not (is_plain and isinstance(holder, Built)):
                    self._regions.refuse(change.site)
                before = () if change.before is MISSING else (change.before,)
                parts += [Formula(change.gate - count), holder, Constant(change.key)]
                parts.append(Built(tuple, [*map(Constant, before)]))
        return Built(taken_back, [returned, *parts]) if parts else returned

    def _gated(
        self, paths: Mapping[Slot, Tensor], edges: Mapping[Slot, Edge]
    ) -> GatedSources | None:
        """Also keeps the graph's own gradients behind the gates."""
        graph, gates = self._trace.graph, self._trace.drawn_gates
        if not gates:
            return None
        behind = {
            name: gates.get(node["when"]["tensor"])
            for node in graph.nodes
            if "when" in node
            for name in node["results"]
        }
        made = {slot: behind.get(name_of(fake)) for slot, fake in paths.items()}
        gate_operands(graph, gates)
        results = {slot: (made.get(slot), edge) for slot, edge in edges.items()}
        return gated_sources(self._tracer.history, self._regions.merges, results)

    def _number_guard(self) -> NumberGuard:
        algebra, free = current_algebra(), []
        first, second, third = recorded = [list(s.numbers) for s in self._effects.snapshots]
        for which, numbers in enumerate(recorded):
            for position, number in enumerate(numbers):
                if is_symbol(number):
                    numbers[position] = number.recorded
                    free += [(which, position, number.formula)] if number.is_live() else []
        return NumberGuard(
            (first, second, third), free, algebra.formulas if algebra else Formulas()
        )

    def _line_of(self, place: Place) -> Source | None:
        write = self._effects.write_to(place)
        if write and write.in_backward:
            raise refusal(
                f"the backward of an autograd.Function changes '{_path_of(place)}'",
                "keep backward free of side effects, or apply it outside the compiled model",
                write.source,
            )
        return write.source if write else None

    def _require_arrays_in_step(self, fakes: Iterable[Tensor], changed: Iterable[Place]) -> None:
        used, effects = self._inputs.used, self._effects
        held = [x for each in effects.snapshots for x in each.objects if isinstance(x, np.ndarray)]
        effects.findings.arrays.at_end(held, [*fakes, *(entry.fake for entry in used)])
        written = (place.holder for place in changed if isinstance(place.holder, np.ndarray))
        if any(shared_arrays.overlaps(array, entry.real) for array in written for entry in used):
            raise shared_arrays.diverged()

    def _require_no_collective(self) -> None:
        if self._trace.collectives:
            nodes = (node for node in self._trace.graph.nodes if node["op"] == EXCHANGE)
            raise refusal(
                "a graph cannot hold a collective of torch.distributed",
                "export the model in eval mode, or one that was made outside the process group",
                next(map(source_in, nodes), None),
            )

    def _fakes_in(self, left: dict[str, object], exporting: bool = False) -> dict[str, Tensor]:
        fakes: dict[str, Tensor] = {}

        def collect(tensor: Tensor, name: str) -> Recipe:
            fake = self._inputs.to_fake(tensor)
            is_new_leaf = fake.is_leaf and not self._inputs.find(fake) and fake._base is None
            is_parameter = (exporting and fake.requires_grad) or isinstance(fake, nn.Parameter)
            if name.startswith("state") and is_new_leaf and is_parameter:
                raise refusal(
                    "the model makes and keeps a new parameter",
                    "call the model once before compiling it",
                    self._trace.graph.source_of(fake),
                )
            while name in fakes:
                name += "_"
            fakes[name] = fake
            return Constant(None)

        values = Values(self._effects, collect, self._closures)
        for name, value in left.items():
            values.recipe(value, name)
        return fakes

    def _on_host(self, outputs: Outputs) -> list[Slot]:
        device = self._trace.graph.device
        results = {("output", name): fake for name, fake in outputs.computed.items()}
        results |= {("rebind", entry.name): entry.fake for entry in self._tracer.rebound}
        for (_, name), fake in results.items():
            if fake.device.type not in ("cpu", "cuda"):
                raise refusal(
                    f"'{name}' is on {fake.device}, but the model runs on {device}",
                    "move the result outside the compiled model",
                    self._trace.graph.source_of(fake),
                )
        return [slot for slot, fake in results.items() if fake.device != device]

    def _gains_history(self, entry: Input) -> bool:
        """Whether autograd saw a write to this input."""
        if entry.fake.grad_fn is entry.history or entry.storage not in self._tracer.ops.writes:
            return False
        if entry in self._tracer.history.cut:
            raise refusal(
                f"'{entry.name}' is used, then detached in place, then given a new history",
                "detach it before its first use, or assign a new tensor to it",
                self._tracer.ops.writes.get(entry.storage),
            )
        return True

    def _reshaped(self, exporting: bool) -> dict[str, View]:
        views = {}
        for entry, source in self._tracer.ops.reshaped.items():
            if entry in self._tracer.rebound or (exporting and entry.is_state):
                raise refusal(
                    f"this changes the shape or strides of '{entry.name}' itself",
                    "use the op without its trailing underscore",
                    source,
                )
            views[entry.name] = view_in(entry.fake, Given(entry.index), entry.region.start, False)
        return views

    def _rebinds(self, outputs: Outputs) -> dict[str, Recipe | None]:
        rebinds: dict[str, Recipe | None] = {}
        storages = set()
        for entry in self._tracer.rebound:
            memory, flag = entry.fake.detach(), entry.fake.requires_grad
            if storage_of(memory) in storages or flag != entry.real.requires_grad:
                raise refusal(
                    f"'{entry.name}' is assigned memory that other state is assigned too, or after "
                    "its requires_grad has changed",
                    "assign a clone, and leave requires_grad as it is",
                    self._trace.graph.source_of(entry.fake),
                )
            storages.add(storage_of(memory))
            rebinds[entry.name] = outputs.shared_memory(memory, entry.name)
        return rebinds

    def _assign_in_graph(self, places: list[Place]) -> list[Place]:
        """Ends the graph with a `ssmc.set_data` for each `self.state = tensor`, and returns the
        places that have no other change."""
        done, pending = [], []
        for place in places:
            (old, before), (new, after) = (pytree.tree_flatten(v) for v in place.before_and_after())
            pairs = [(a, b) for a, b in zip(old, new, strict=False) if a is not b]
            if before != after or not all(isinstance(t, Tensor) for pair in pairs for t in pair):
                continue
            done.append(place)
            # Every new value is read before any is assigned, because two may trade places.
            for target, tensor in pairs:
                value = self._inputs.to_fake(tensor)
                if value.requires_grad:
                    raise refusal(
                        f"'{_path_of(place)}' is assigned a tensor that requires a gradient",
                        "assign tensor.detach(), or return the tensor and pass it to the next call",
                        self._line_of(place),
                    )
                source = self._trace.graph.source_of(value)
                pending.append((target, self._tracer.read_data(value, source), source))
        for target, value, source in pending:
            self._tracer.set_data(self._inputs.to_fake(target), value, source)
        return done
