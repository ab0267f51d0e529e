"""The arithmetic that a recording did on changing Python numbers, which each call repeats."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from ssmc.state.places import same
from ssmc.support.errors import Source
from ssmc.support.walks import reachable

#: The numbers in the snapshots of the arguments, the model and the outside.
Numbers = tuple[list[Any], list[Any], list[Any]]


@dataclass(frozen=True)
class Formulas:
    """A straight-line program. Each of its values is a constant, an input or a step's result."""

    #: All values, as they were when the model was recorded.
    values: list[Any] = field(default_factory=list)
    #: By the index of its result, each step's function and operands, in order.
    steps: dict[int, tuple[Callable[..., Any], tuple[int, ...]]] = field(default_factory=dict)
    #: The values that must stay as they were, each with the line that depends on it.
    required: dict[int, Source | None] = field(default_factory=dict)
    #: The values that are sizes of tensors, as these are in the call that it now serves.
    sizes: dict[int, Any] = field(default_factory=dict)
    #: The inputs that made shapes or indices, and were required for that.
    in_shapes: set[int] = field(default_factory=set)

    def behind(self, index: int) -> Set[int]:
        """A value, and all from which it is computed."""
        return reachable([index], lambda each: self.steps[each][1] if each in self.steps else ())

    def evaluate(self, inputs: dict[int, Any]) -> list[Any] | int:
        """Returns all values, or the index of the first with which the recording does not hold."""
        recorded, required, values = self.values, self.required, self.values.copy()
        for index, value in (inputs | self.sizes).items():
            if index in required and value != recorded[index]:
                return index
            values[index] = value
        for index, (function, operands) in self.steps.items():
            try:
                value = values[index] = function(*[values[operand] for operand in operands])
            except (ArithmeticError, ValueError):  # A new recording raises it in the model.
                return index
            if type(value) is not type(recorded[index]) or (
                index in required and not same(value, recorded[index])
            ):
                return index
        return values


@dataclass(frozen=True)
class NumberGuard:
    """Says for which numbers a recording holds."""

    recorded: Numbers
    #: The numbers that may differ: each one's snapshot, its position, and its index in `formulas`.
    free: Sequence[tuple[int, int, int]]
    formulas: Formulas
    #: The free numbers that are symbolic sizes, by those indices, with the values that they have
    #: in the shapes of this recording.
    as_sizes: Mapping[int, int] = field(default_factory=dict)

    def values_for(self, numbers: Numbers) -> list[Any] | None:
        """The values of the formulas, or None if the recording does not hold for these numbers."""
        if numbers == self.recorded and not (self.formulas.sizes or self.as_sizes):
            return self.formulas.values
        outcome = self.evaluate(numbers) if self.free else None
        return outcome if isinstance(outcome, list) else None

    def evaluate(self, numbers: Numbers) -> list[Any] | int | None:
        """As `Formulas.evaluate`, or None if a number that is not free has changed."""
        others = tuple(map(list, numbers))
        for which, position, _ in self.free:
            others[which][position] = self.recorded[which][position]
        if others != self.recorded:
            return None
        inputs = self.inputs_in(numbers)
        for index, size in self.as_sizes.items():
            if inputs[index] != size:
                return index
        return self.formulas.evaluate(inputs)

    def inputs_in(self, numbers: Numbers) -> dict[int, Any]:
        """The free numbers, by their indices in `formulas`."""
        return {index: numbers[which][position] for which, position, index in self.free}
