"""Builds the host program of a recording, and runs each step as it is added."""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import numpy as np
import torch
from torch import Tensor

from ssmc.recording.core.host_reads import Reads
from ssmc.recording.core.sizes import SYMBOLIC, hint, is_rounded
from ssmc.recording.core.trace import Trace
from ssmc.recording.draws import program
from ssmc.recording.draws.attempts import Lessons, RunAgain
from ssmc.recording.draws.drawn import Drawn
from ssmc.recording.draws.program import Earlier, HostInput, HostProgram, Requirement, Step, mapped
from ssmc.recording.graph import name_of
from ssmc.recording.observing.generators import Generators
from ssmc.state.objects import is_value
from ssmc.state.recipes import Constant, Formula, Given, Recipe
from ssmc.state.symbols import Algebra, current_algebra, is_symbol
from ssmc.support.errors import Error, current_source
from ssmc.support.modes import on_real_tensors

#: With more inputs than this the draws are in a loop over time, which they would keep from folding.
_MAX_INPUTS = 256
_STANDING_IN = (bool, int, float, np.generic, np.ndarray)
#: These take a number as they take a tensor of rank zero, beside a tensor of floats with axes.
_ARITHMETIC = {
    *("add", "sub", "mul", "div", "truediv", "radd", "rsub", "rmul", "iadd", "isub", "imul"),
    *("idiv", "itruediv", "lt", "le", "gt", "ge"),
}


@dataclass(frozen=True, eq=False)
class Held:
    """An object that was there before the call, as an operand of a step."""

    value: Any


def is_plain(leaf: object) -> bool:
    """Whether a step can take this without a reference to it."""
    kinds = (Drawn, np.ndarray, torch.SymInt, type, type(...))
    return type(leaf) in kinds or is_value(leaf) or is_symbol(leaf) or isinstance(leaf, np.dtype)


class HostSteps:
    def __init__(self, trace: Trace, reads: Reads, lessons: Lessons) -> None:
        self._trace, self._reads, self._generators = trace, reads, trace.observer.generators
        self.lessons = lessons
        self.steps: list[Step] = []
        #: The result of each step in this run. A step that this call skips has one too.
        self.values: list[Any] = []
        self.inputs: dict[str, HostInput] = {}
        self.required: dict[int, list[Requirement]] = defaultdict(list)
        #: How many times the model has depended on a value of a step.
        self.decisions = 0
        self._used: list[Any] = []
        self._sizes: list[Any] = []
        #: The arrays that share memory with a tensor, each with its fake.
        self._shared: list[tuple[Any, Tensor]] = []

    def run_again(self) -> NoReturn:
        with self._trace.remembering_refusal():
            raise RunAgain

    def recipe(self, drawn: Drawn) -> Recipe:
        """For a number that outlives the call. A call's values end with those of the steps."""
        if type(drawn.recorded) is np.ndarray:
            self.give_up()
        return Formula(drawn.index - len(self.steps))

    def give_up(self) -> NoReturn:
        if not self._trace.refusal:
            self.lessons.repeats_draws = False
        self.run_again()

    def is_possible(self) -> bool:
        """Whether a draw that is made now can be a step."""
        trace = self._trace
        is_forward = not (trace.graph.depth or trace.paused or trace.is_in_branch())
        is_guarded = not trace.observer.findings.unguarded
        return self.lessons.repeats_draws and is_forward and is_guarded

    def present_gate(self) -> int | None:
        gate = self._trace.gate
        return None if gate is None else self._trace.drawn_gates.get(name_of(gate))

    def is_open(self, gate: int | None) -> bool:
        """Whether this call runs the steps behind a gate."""
        return gate is None or bool(self.values[gate] and self.is_open(self.steps[gate].when))

    def add(self, step: Step, generators: Sequence[Any] = (), run: Any = None) -> int:
        """Runs a step that may draw from these generators, and returns its index. If `run` is
        given, it makes the call, and tells its last argument of any other generator."""
        step = step.converted(self._operand)
        function, args, kwargs = mapped(self._present, (step.function, step.args, step.kwargs))
        # A step that this call skips must leave the generators as they were.
        followed = self._generators if self.is_open(step.when) else Generators()
        with on_real_tensors():
            try:
                with followed.using(generators) as also:
                    value = run(function, args, kwargs, also) if run else function(*args, **kwargs)
            except Error:
                raise
            except Exception:  # If the model catches it, its path holds for this draw alone.
                self.give_up()
            finally:
                if followed is not self._generators:
                    followed.rewind()
        self.values.append(value)
        self.steps.append(step)
        self._reads.unguarded += 1  # No step of a loop can stand for others now.
        return len(self.steps) - 1

    def note_use(self, generator: Any) -> None:
        if generator not in self._used:
            self._used.append(generator)

    def _operand(self, leaf: Any) -> Any:
        if type(leaf) is Drawn:
            return Earlier(leaf.index)
        if is_symbol(leaf):
            return Formula(leaf.formula) if leaf.is_live() else leaf.recorded
        if type(leaf) is np.ndarray:  # A step may write to it, and so may the model afterwards.
            if leaf.dtype.hasobject:
                self.give_up()
            form = leaf.tolist(), leaf.dtype.str, leaf.shape
            return Earlier(self.add(Step(_array, form, {}, None)))
        if type(leaf) in SYMBOLIC:
            if is_rounded(leaf):
                return float(leaf)
            self._sizes += [leaf] if type(leaf) is torch.SymInt else []
        return leaf

    def _present(self, leaf: Any) -> Any:
        kind = type(leaf)
        if kind is Earlier:
            return self.values[leaf.index]
        if kind is Formula:
            return cast(Algebra, current_algebra()).formulas.values[leaf.index]
        return leaf.value if kind is Held else hint(leaf)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> int:
        """Adds a step that draws nothing."""
        return self.add(Step(function, args, kwargs, self.present_gate()))

    def apply(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The same, for the model. It gets what stands for the result."""
        given = program.leaves((args, kwargs))
        if not (self.is_possible() and all(is_plain(x) or type(x) is np.ufunc for x in given)):
            self.give_up()
        arrays = [x.recorded for x in given if type(x) is Drawn]
        if any(fake._version for fake in self._fakes_sharing(arrays)):
            self.give_up()
        return self.stand_in(self.call(function, *args, **kwargs))

    def write(self, function: Any, target: Any, /, *args: Any, **kwargs: Any) -> None:
        """Adds a step that changes an array in place."""
        if type(target) is not Drawn or self._fakes_sharing([target.recorded]):
            self.give_up()
        self.apply(function, target, *args, **kwargs)

    def _fakes_sharing(self, values: Sequence[Any]) -> list[Tensor]:
        pairs = ((value, *shared) for shared in self._shared for value in values)
        return [fake for value, array, fake in pairs if np.may_share_memory(value, array)]

    def stand_in(self, index: int) -> Any:
        value = self.values[index]
        if isinstance(value, _STANDING_IN) and np.asarray(value).dtype.kind in "biuf":
            if type(value) is not np.ndarray:
                self._require(index, program.form_of, program.form_of(value))
            return Drawn(self, index, value)
        if isinstance(value, Tensor):
            return self.tensor(index).clone()
        if type(value) in (tuple, list):
            self._require(index, program.form_of, program.form_of(value))
            items = (self.call(operator.getitem, Earlier(index), i) for i in range(len(value)))
            return type(value)(map(self.stand_in, items))
        if not is_value(value):
            self.give_up()
        self.decisions += value is not None
        self._require(index, repr, repr(value))
        return value

    def _require(self, index: int, summary: Callable[[Any], object], expected: object) -> None:
        if all(each.summary is not summary for each in self.required[index]):
            self.required[index].append(Requirement(summary, expected, current_source()))

    def value_of(self, drawn: Drawn) -> Any:
        """Later calls must draw the same value, so this is of use only if there are few."""
        if not (self.is_possible() and isinstance(drawn.recorded, int | np.integer | np.bool_)):
            self.give_up()
        self.decisions += 1
        self._require(drawn.index, repr, repr(drawn.recorded))
        return drawn.recorded

    def shape_of(self, drawn: Drawn) -> tuple[int, ...]:
        return self._shape(drawn.index)

    def _shape(self, index: int) -> tuple[int, ...]:
        """Guesses which symbolic sizes a result has. Each call checks the guess."""
        value = self.values[index]
        shape, unused = [], self._sizes[-len(value.shape) :]
        for size in value.shape:
            # Equal sizes are taken in the order in which the latest step was given them.
            fitting = [s for s in (*unused, *self._sizes[::-1]) if hint(s) == size]
            shape.append(fitting[0] if fitting else size)
            unused = [s for s in unused if s is not shape[-1]]
        self._require(index, program.form_of, (type(value).__name__, str(value.dtype), (*shape,)))
        return tuple(shape)

    def tensor(self, index: int, dtype: torch.dtype | None = None) -> Tensor:
        """Returns a new input of the graph, which holds a step's result as it is now."""
        if len(self.inputs) >= _MAX_INPUTS:
            self.give_up()
        when = self.steps[index].when if self.present_gate() is None else self.present_gate()
        index = self.add(Step(program.dense_copy, (Earlier(index), dtype), {}, when))
        with torch._C.DisableTorchFunction():
            value, shape = self.values[index], self._shape(index)
            fake = self._trace.inputs.add_drawn(value, shape)
            self.inputs[name_of(fake)] = HostInput(index, shape, value.dtype)
        return fake

    def as_tensor(self, function: Any, drawn: Drawn, /, *args: Any, **options: Any) -> Tensor:
        """Records `torch.tensor` and its kin."""
        if args or options.keys() - {"dtype", "device"} or not self.is_possible():
            self.give_up()
        device = options.pop("device", None)
        index = self.call(function, drawn, **options)
        fake = self.tensor(index).clone()
        if function is not torch.tensor and type(drawn.recorded) is np.ndarray:
            self._shared.append((drawn.recorded, fake))
        if device is None and function is not torch.from_numpy:
            device = torch.get_default_device()
        return fake if device is None else fake.to(device)

    def in_torch(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Runs a function of PyTorch's that is given stand-ins."""
        name, first = str(getattr(function, "__name__", "")).strip("_"), args[0] if args else None
        takes_floats = isinstance(first, Tensor) and first.is_floating_point() and first.dim()
        if not self.is_possible():
            self.give_up()
        is_arithmetic = name in _ARITHMETIC and takes_floats and len(args) == 2 and not kwargs
        if is_arithmetic and type(args[1]) is Drawn and type(args[1].recorded) is not np.ndarray:
            return function(first, self.tensor(args[1].index, torch.float64))

        def index_of(leaf: Any) -> Any:
            is_array = type(leaf) is Drawn and type(leaf.recorded) is np.ndarray
            return self.tensor(leaf.index) if is_array and leaf.recorded.ndim else leaf

        def value(leaf: Any) -> Any:
            return self.value_of(leaf) if type(leaf) is Drawn else leaf

        if name in ("getitem", "setitem") and type(args[1]) in (Drawn, tuple):
            key = tuple(map(index_of, args[1])) if type(args[1]) is tuple else index_of(args[1])
            args = (first, key, *args[2:])
        return function(*mapped(value, tuple(args)), **mapped(value, kwargs))

    def finished(self, reference: Callable[[object], Recipe]) -> HostProgram | None:
        """`reference` gives the recipe for an object that was there before the call."""
        if not self.steps:
            return None

        def final(leaf: Any) -> Any:
            if type(leaf) is not Held:
                return Constant(leaf) if type(leaf) in SYMBOLIC else leaf
            entry = self._trace.inputs.find(leaf.value)
            return Given(entry.index) if entry else reference(leaf.value)

        steps = [step.converted(final) for step in self.steps]
        defaults = {id(generator): key for key, generator in program.default_generators().items()}
        generators = [defaults.get(id(each)) or reference(each) for each in self._used]
        return HostProgram(steps, dict(self.required), self.inputs, generators)


def _array(items: Any, dtype: str, shape: tuple[int, ...]) -> Any:
    return np.array(items, dtype).reshape(shape)
