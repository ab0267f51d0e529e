"""Records a model at further sizes, until one of the graphs holds at each declared size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from ssmc.execution.changing_sizes import LONG_ENOUGH
from ssmc.execution.export import coverage
from ssmc.execution.export.dynamic_shapes import Declared, resized
from ssmc.execution.export.steady_state import Steady, recorded_for_export, require_steady
from ssmc.execution.recorders import Recorded
from ssmc.execution.symbolic_runs import SizesStayFixed, record_with_symbols
from ssmc.recording.core.size_formulas import SizeFormula, Tree, leaves
from ssmc.recording.core.sizes import Condition, Position, Varying
from ssmc.recording.recorder import Sizing
from ssmc.recording.results.recording import Recording
from ssmc.support.errors import Error, Source, raised_at, refusal

_MAX_GRAPHS = 48
#: A model that needs the value of a size that is `LONG_ENOUGH`, this often, needs every value.
_MAX_PINS = 3
#: Larger arguments get no values, unless the model reads some on the host.
_MAX_ELEMENTS = 2**24


@dataclass(frozen=True)
class Alternative:
    recording: Recording
    #: The tensors to which its indices refer, and the sizes that it was recorded at.
    tensors: Sequence[Tensor]
    sizes: Mapping[str, int]
    conditions: Sequence[Condition]
    #: Why it has no symbol at all, if that is not for their values.
    failure: SizesStayFixed | None = None

    @property
    def trees(self) -> list[Tree]:
        return [condition.tree for condition in self.conditions]

    def formula_at(self, position: Position) -> object:
        index, _, axis = position
        name = next(name for name, own in self.recording.inputs.items() if own == index)
        return self.recording.graph["values"][name]["shape"][axis]

    def pin_of(self, name: str) -> Condition | None:
        return next((c for c in self.conditions if c.tree == ("==", name, self.sizes[name])), None)


def listed(sizes: Mapping[str, int]) -> str:
    return " and ".join(f"'{name}' is {value}" for name, value in sizes.items())


class Alternatives:
    def __init__(self, steady: Steady, declared: Declared) -> None:
        self._steady, self.declared = steady, declared
        #: The first is the example's.
        self.found = [self._record(declared.examples())]
        #: The conditions on automatic sizes without which the model raises.
        self._required: list[Tree] = []
        if (inferred := self._inferred(self.found[0])) != declared:
            self._restart(inferred)

    def _restart(self, declared: Declared) -> None:
        self.declared, self._required = declared, []
        self.found = [self._record(declared.examples())]

    def complete(self) -> None:
        while self.declared.sizes and (sizes := self._uncovered()):
            if name := self._needed_value():
                varying = self.declared.varying.items()
                self._restart(self.declared.only({p: s for p, s in varying if s.name != name}))
                continue
            self._require_few(sizes)
            try:
                self.found.append(self._record(sizes))
            except Exception as error:
                self._exclude(sizes, error)
        for name, size in self.declared.sizes.items():
            self.declared.sizes[name] = coverage.narrowed(name, size, self._required)

    def _uncovered(self) -> dict[str, int] | None:
        graphs = [each.trees for each in self.found]
        return coverage.uncovered(self.declared.sizes, self._required, graphs)

    def _inferred(self, first: Alternative) -> Declared:
        """Leaves out the automatic sizes that are fixed, and joins those that equal another."""
        declared, sizes = self.declared, dict(self.declared.sizes)
        by_formula: dict[object, Varying] = {}
        varying: dict[Position, Varying] = {}
        named_first = sorted(declared.varying.items(), key=lambda p: declared.sizes[p[1].name].hint)
        for position, size in named_first:
            hint, formula = declared.sizes[size.name].hint, first.formula_at(position)
            if isinstance(formula, SizeFormula):
                same = by_formula.setdefault(formula, size)
                joins = (
                    hint and same != size and not self._probe(size.name, 1 + first.sizes[size.name])
                )
                varying[position] = same if joins else size
                if joins and sizes[same.name].hint:
                    sizes[same.name] = sizes[same.name].within(sizes[size.name])
            elif not hint or first.sizes[size.name] == 1:
                varying |= {position: size} if hint != "AUTO" else {}
            elif self._is_free_when_longer(position, size.name):
                varying[position] = size
            elif hint == "DYNAMIC":
                raise self._fixed(first, size.name)
        return replace(declared, sizes=sizes).only(varying)

    def _probe(self, name: str, value: int) -> Alternative | None:
        """Records with one size changed, unless the model raises there."""
        try:
            return self._record(self.declared.examples() | {name: value})
        except Exception:
            return None

    def _is_free_when_longer(self, position: Position, name: str) -> bool:
        """A short loop needs its length, but a longer one does not."""
        size = self.declared.sizes[name]
        length = min(2 * LONG_ENOUGH, size.most or 2 * LONG_ENOUGH)
        longer = self._probe(name, length) if size.example < min(length, LONG_ENOUGH) else None
        return bool(longer and isinstance(longer.formula_at(position), SizeFormula))

    def _record(self, sizes: Mapping[str, int]) -> Alternative:
        steady = self._steady
        shapes = self.declared.shapes_at(steady.call, sizes)
        is_small = sum(map(math.prod, shapes.values())) <= _MAX_ELEMENTS
        has_values = is_small or bool(steady.reads) or sizes == self.declared.examples()
        call = resized(steady.call, shapes, has_values)
        device = None if has_values else steady.recording.device

        def record(sizing: Sizing | None = None) -> Recorded:
            return recorded_for_export(call, steady.reads, fake_device=device, sizing=sizing)

        chosen, failure = record(), None
        require_steady(chosen.recording)
        if self.declared.varying and max(sizes.values()) > 1:
            try:
                chosen = record_with_symbols(chosen, Sizing(self.declared.varying), record)
            except SizesStayFixed as error:
                failure = error
        recording, tensors = chosen.recording, chosen.recorder.tensors(chosen.recording)
        return Alternative(recording, tensors, sizes, _conditions(recording, sizes), failure)

    def _failing(self, sizes: Mapping[str, int]) -> list[Condition]:
        return [c for c in self.found[0].conditions if not coverage.holds([c.tree], sizes)]

    def _exclude(self, sizes: Mapping[str, int], error: Exception) -> None:
        """An automatic size has only the values that the model takes."""
        failing = self._failing(sizes)
        if own := [c for c in failing if any(self.declared.sizes[name].hint for name in c.names)]:
            self._required.append(own[0].tree)
            return
        what = str(error).partition("\n")[0]
        raise refusal(
            f"the model cannot be exported where {listed(sizes)}: {what}",
            "narrow the range with Dim's min and max, or relate the sizes, as in 2 * Dim(...)",
            next((c.source for c in failing if c.source), None) or raised_at(error),
        ) from error

    def _needed_value(self) -> str | None:
        """Returns a size that may be static and whose every value the model needs, or raises for
        one that may not."""
        for name, size in self.declared.sizes.items():
            pins = [each for each in self.found if each.pin_of(name)]
            large = {each.sizes[name] for each in pins if each.sizes[name] >= LONG_ENOUGH}
            if len(large) >= _MAX_PINS and (size.most or math.inf) - size.least >= _MAX_GRAPHS:
                if size.hint == "AUTO":
                    return name
                raise self._fixed(pins[-1], name)
        return None

    def _require_few(self, sizes: Mapping[str, int]) -> None:
        if len(self.found) >= _MAX_GRAPHS:
            condition = self._failing(sizes)[0]
            raise refusal(
                f"over {_MAX_GRAPHS} graphs would be needed for these sizes: none holds where "
                f"{listed(sizes)}, and the example's needs {condition.text}",
                "narrow the range with Dim's min and max, or use a multiple, as in 8 * Dim(...)",
                condition.source,
            )

    @staticmethod
    def _fixed(alternative: Alternative, name: str) -> Error:
        failure, pin = alternative.failure, alternative.pin_of(name)
        return refusal(
            f"the size '{name}' cannot be dynamic, since {failure or 'this line needs its value'}",
            "use it only in arithmetic, shapes and loops whose steps are alike, or leave it static",
            failure.source if failure else pin.source if pin else None,
        )


def _conditions(recording: Recording, sizes: Mapping[str, int]) -> list[Condition]:
    """A size that has no symbol, or whose value was needed, gets one condition for that."""
    own = recording.sized.expressions.conditions if recording.sized else ()
    graph_sizes = recording.graph.get("sizes", {})
    pinned = {n for n in sizes if not any(n in c.names for c in own)}
    pinned |= {n for n in sizes if any(c.tree == ("==", n, sizes[n]) for c in own)}
    conditions = [
        Condition(f"{n} == {sizes[n]}", ("==", n, sizes[n]), frozenset([n]), _line_of(n, own))
        for n in sizes
        if n in pinned - graph_sizes.keys()
    ]
    for condition in (c for c in own if not c.names <= pinned):
        if condition.tree is None:
            raise refusal(
                f"a graph cannot hold the condition {condition.text}, on which this line depends",
                "use only sums, products, quotients and remainders of dynamic sizes",
                condition.source,
            )
        conditions.append(condition)
    return conditions


def _line_of(name: str, conditions: Sequence[Condition]) -> Source | None:
    """The line of the last guard on this size alone, after which it had only one value."""
    own = (c for c in reversed(conditions) if c.tree and c.source and name in leaves(c.tree))
    return next((c.source for c in own if c.names == {name}), None)
