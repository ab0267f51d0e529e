"""Writes a plan as an `ssmc.loop` node, with the nodes that prepare it and that use its results."""

from dataclasses import dataclass, field

import torch

from ssmc.recording.core.extents import Extent
from ssmc.recording.graph import GUARD, Json, named, renamed, torch_name
from ssmc.recording.loops import nodes as node_facts
from ssmc.recording.loops.nodes import COMPARISONS, FILLS, LOOP, stem
from ssmc.recording.loops.plan import Buffer, Line, Plan, Unfit
from ssmc.recording.loops.wiring import Fixed, Literal, Made, Sliding, Slot, Source, Window
from ssmc.recording.loops.writer import Rows, Tables, Writer


@dataclass
class _Carry:
    initial: str
    carried: str
    next: str = ""
    result: str | None = None


@dataclass
class Folded:
    nodes: list[Json]
    #: The values of the steps that later nodes read, as windows of the loop's stacked results.
    pieces: dict[str, Window] = field(default_factory=dict)
    #: Those that are the last values of carries, and so results of the loop.
    last: set[str] = field(default_factory=set)


class LoopWriter:
    def __init__(self, plan: Plan, tables: Tables) -> None:
        self._plan, self._tables, self._steps = plan, tables, plan.run.steps
        self._outside, self._body = Writer(tables, plan.nodes[0]), Writer(tables, plan.nodes[0])
        strides = [sliding.stride for sliding in plan.slidings()]
        self._reverse = 2 * sum(stride < 0 for stride in strides) > len(strides)
        self._carries: list[_Carry] = []
        self._chains: dict[Slot | str, list[_Carry]] = {}
        #: Map the body's names to the loop's sequences, and to its stacked results.
        self._sequences: dict[str, str] = {}
        self._outputs: dict[str, str] = {}
        self._sliced: dict[Sliding, str] = {}
        #: The body's name for each slot, and for what it holds of each buffer.
        self._names: dict[Slot, str] = {}
        self._held: dict[str, str] = {}
        self._tested: list[str] = []

    def write(self) -> Folded:
        plan, outside = self._plan, self._outside
        self._hoist()
        for slot, initial in plan.initial.items():
            self._chain(slot, [outside.promoted(name, plan.name(slot, 0)) for name in initial])
        for buffer in plan.buffers.values():
            if buffer.part:
                self._held[buffer.name] = self._body.clone(self._slice(buffer.part))
            else:
                self._held[buffer.name] = self._chain(buffer.name, [buffer.name])[0].carried
        for place, node in enumerate(plan.nodes):
            if place not in plan.hoisted:
                self._add(place, node)
        for key, chain in self._chains.items():
            chain[0].next = self._held[key] if isinstance(key, str) else self._names[key]
        folded, after = Folded([]), Writer(self._tables, plan.nodes[0])
        self._name_results(folded)
        for buffer in plan.buffers.values():
            self._write_back(buffer, after)
        if plan.guards:
            self._guard(after)
        args = {
            "initial": [named(carry.initial) for carry in self._carries],
            "sequences": [*map(named, self._sequences.values())],
            "steps": self._steps,
            "reverse": self._reverse,
        }
        results = [*(carry.result for carry in self._carries), *self._outputs.values()]
        outside.add(LOOP, results, args)["body"] = {
            "carried": [carry.carried for carry in self._carries],
            "sliced": list(self._sequences),
            "nodes": self._body.nodes,
            "next": [named(carry.next) for carry in self._carries],
            "outputs": [*map(named, self._outputs)],
        }
        folded.nodes = outside.nodes + after.nodes
        return folded

    def _hoist(self) -> None:
        """The first step's nodes serve, since the plan's windows refer to their names."""
        plan = self._plan
        for place in sorted(plan.hoisted):
            node = plan.listing.nodes[plan.run.start + place]
            self._outside.nodes.append(renamed(node, plan.listing.first_name))
            self._names |= {(place, number): name for number, name in enumerate(node["results"])}

    def _chain(self, key: Slot | str, initial: list[str]) -> list[_Carry]:
        """The carries that hold a value from 1, 2, ... steps ago."""
        chain = self._chains.setdefault(key, [])
        for name in initial:
            chain.append(_Carry(name, self._tables.like(name), chain[-1].carried if chain else ""))
            self._carries.append(chain[-1])
        return chain

    def _sliced_from(self, sequence: str) -> str:
        value = self._tables.values[sequence]
        name = self._tables.define(self._tables.fresh(value["dtype"], value["shape"][1:]))
        self._sequences[name] = sequence
        return name

    def _slice(self, sliding: Sliding) -> str:
        if sliding not in self._sliced:
            sequence = self._outside.sequence(sliding, self._steps, self._reverse)
            self._sliced[sliding] = self._sliced_from(sequence)
        return self._sliced[sliding]

    def _table(self, rows: torch.Tensor) -> str:
        return self._sliced_from(self._tables.constant(rows.flip(0) if self._reverse else rows))

    def _stacked(self, name: str) -> str:
        if name not in self._outputs:
            self._outputs[name] = self._tables.like(name, [self._steps])
        return self._outputs[name]

    def _literals(self, place: int, number: int) -> torch.Tensor:
        """The constant of each recorded step."""
        names = (self._plan.operand(place, number, step) for step in range(self._plan.run.count))
        rows = [self._tables.constants[name] for name in names]
        if any(isinstance(row, Rows) for row in rows):
            raise Unfit
        return torch.stack(rows)

    def _literal(self, place: int, number: int) -> str:
        rows = self._literals(place, number)
        if not self._plan.run.gap:
            return self._table(rows)
        if not all(torch.equal(row, rows[0]) for row in rows):
            raise Unfit
        return self._plan.operand(place, number, 0)

    def _operand(self, source: Source, place: int, number: int) -> str:
        match source:
            case Made(slot, lag):
                return self._chains[slot][lag - 1].carried if lag else self._names[slot]
            case Fixed(name):
                return self._held.get(name, name)
            case Sliding():
                return self._slice(source)
            case Literal():
                return self._literal(place, number)

    def _window(self, sliding: Sliding) -> str:
        """A window of a buffer holds what this step or an earlier one wrote, if one did."""
        plan = self._plan
        buffer = plan.buffers.get(plan.listing.memory(sliding.window.source))
        lag = buffer.lag_of(sliding) if buffer else -1
        if lag < 0 or not (buffer and buffer.part):
            return self._slice(sliding)
        if lag == 0:
            return self._held[buffer.name]
        known = len(self._chains.get(buffer.name, ()))
        older = [self._outside.window(buffer.part.at(-n - 1)) for n in range(known, lag)]
        return self._chain(buffer.name, older)[lag - 1].carried

    def _add(self, place: int, node: Json) -> None:
        plan, body = self._plan, self._body
        sources = plan.sources[place]
        if node["op"] == GUARD:
            self._tested.append(body.clone(self._operand(sources[0], place, 0)))
            return
        tables = self._tables
        own = {name: tables.define(tables.values[name]) for name in node["results"] if name}
        self._names |= {(place, n): own[name] for n, name in enumerate(node["results"]) if name}
        if place in plan.windows:
            args = {"self": named(self._window(plan.windows[place]))}
            view = {"op": "aten.alias.default", "args": args, "results": [*own.values()]}
            body.nodes.append(node | view)
            return
        names = dict(own)
        for number, name in enumerate(node_facts.free_names(node)):
            operand = self._operand(sources[number], place, number)
            if names.setdefault(name, operand) != operand:
                raise Unfit
        new = renamed(node, lambda name: names.get(name, name))
        new["results"] = list(map(own.get, node["results"]))
        for key in node_facts.varying_arguments(node):
            if (place, key) in plan.numbers:
                new = self._with_table(new, key, plan.numbers[place, key])
        body.nodes.append(new)

    def _with_table(self, node: Json, key: str, numbers: list[float] | Line) -> Json:
        """Gives the node a tensor of rank zero in place of a number that changes."""
        name, args, values = stem(node["op"]), node["args"], self._tables.values
        result = values[node["results"][0]]
        dtype = getattr(torch, result["dtype"])
        if name in COMPARISONS:
            own = getattr(torch, values[args["self"]["tensor"]]["dtype"])
            sample = 0 if isinstance(numbers, Line) else numbers[0]
            dtype = torch.result_type(torch.empty(1, dtype=own, device="cpu"), sample)
        elif name not in FILLS and dtype in (torch.float16, torch.bfloat16):
            dtype = torch.float32  # Eager does not round the number to a half type.
        number = self._number(numbers, dtype)
        if name in FILLS:
            filled = {"self": named(self._body.expand(number, result["shape"]))}
            return node | {"op": "aten.clone.default", "args": filled}
        space, packet, overload = node["op"].split(".")
        overload = overload.replace("Scalar", "Tensor")
        if not hasattr(getattr(torch.ops.aten, packet), overload):
            raise Unfit
        return node | {"op": f"{space}.{packet}.{overload}", "args": args | {key: named(number)}}

    def _number(self, numbers: list[float] | Line, dtype: torch.dtype) -> str:
        is_inexact = dtype.is_floating_point or dtype.is_complex
        if isinstance(numbers, Line):
            if not (is_inexact or dtype == torch.int64):
                raise Unfit
            line = self._outside.line(numbers.first, numbers.stride, self._steps, torch_name(dtype))
            return self._sliced_from(self._outside.flip(line) if self._reverse else line)
        exact = torch.tensor(numbers, dtype=torch.float64, device="cpu")
        if not (is_inexact or exact.to(dtype).eq(exact).all()):
            raise Unfit
        return self._table(exact.to(dtype))

    def _name_results(self, folded: Folded) -> None:
        plan, run = self._plan, self._plan.run
        for slot, names in plan.escaping.items():
            if slot[0] in plan.hoisted:
                raise Unfit
            chain = self._chains.get(slot, [])
            last = {run.count - 1 - lag: carry for lag, carry in enumerate(chain)}
            is_stacked = not names.keys() <= last.keys()
            for step, name in names.items():
                # If a value is written later, its stack must see that, so it cannot be a copy.
                if step in last and not (is_stacked and plan.listing.is_written(name, run.stop)):
                    last[step].result = name
                    folded.last.add(name)
                if is_stacked:
                    index = run.index(step)
                    index = self._steps - 1 - index if self._reverse else index
                    folded.pieces[name] = Window(self._stacked(self._names[slot]), 0, index)

    def _write_back(self, buffer: Buffer, after: Writer) -> None:
        if not buffer.part:
            carry = self._chains[buffer.name][0]
            carry.result = self._tables.like(buffer.name)
            after.copy(buffer.name, carry.result, not buffer.is_tracked)
            return
        rows = self._stacked(self._held[buffer.name])
        rows = after.flip(rows) if (buffer.part.stride < 0) != self._reverse else rows
        after.copy(after.windows(buffer.part, self._steps), rows, not buffer.is_tracked)

    def _guard(self, after: Writer) -> None:
        """One guard has a row for each host read of the steps, in the order of the reads."""
        plan, first = self._plan, self._plan.nodes[self._plan.guards[0]]
        tested = self._stacked(self._body.stack(self._tested, 0))
        tested = after.merge(after.flip(tested) if self._reverse else tested, 0)
        by_step = torch.stack([self._literals(place, 1) for place in plan.guards], 1)
        expected: torch.Tensor | Rows = by_step.flatten(0, 1)
        if gap := plan.run.gap:
            at = plan.run.step_at(gap.position)
            ends = by_step[:at].flatten(0, 1), by_step[at:].flatten(0, 1)
            expected = Rows(ends[0], by_step[at - 1], gap.steps, ends[1])
            expected = expected if isinstance(gap.steps, Extent) else expected.tensor()
        args = {"self": named(tested), "expected": named(self._tables.constant(expected))}
        node = first | {"args": args, "results": [self._tables.like(tested)]}
        after.nodes.append(node | {"reads": expected.shape[0]})
