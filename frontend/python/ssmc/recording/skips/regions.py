"""Records the code that a draw may skip behind a gate, so that one recording serves both outcomes.

At the test, the model is sent the way that does the work, and trails.py follows the other. Where
they meet, each variable that differs becomes a choice by the gate. If both ways do work, the other
is run as a continuation, to the end of the function or of its loop's step. Failing that too, the
model is recorded again, and the test then needs a recording for each outcome.
"""

import operator
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import CellType, FrameType, FunctionType
from typing import Any, NoReturn, cast

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from ssmc.recording.core.sizes import hint
from ssmc.recording.core.skipping import StepsNeeded
from ssmc.recording.draws import program
from ssmc.recording.draws.attempts import RunAgain
from ssmc.recording.draws.drawn import Drawn
from ssmc.recording.draws.program import Earlier
from ssmc.recording.graph import GUARD, name_of, storage_of
from ssmc.recording.observing.bytecode import (
    CALLS,
    Action,
    Instruction,
    Step,
    instructions_of,
    variables_of,
)
from ssmc.recording.observing.frames import (
    function_of,
    operands,
    replace_operand,
    replace_variable,
    traced,
)
from ssmc.recording.skips import trails, writes
from ssmc.recording.skips.choices import Choices
from ssmc.recording.skips.continuations import continuation, loop_around
from ssmc.recording.skips.trails import Trail
from ssmc.recording.skips.writes import WHOLE, Change, Doubts
from ssmc.recording.tracing.tracer import Tracer
from ssmc.state.objects import is_value
from ssmc.state.places import MISSING, fetched, replaced, same
from ssmc.state.symbols import current_algebra
from ssmc.support import levels
from ssmc.support.walks import stack_from

_RESUMABLE = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR
_RETURNS = ("RETURN_VALUE", "RETURN_CONST")
#: These nodes cannot be skipped, or refer to values by other means than their operands.
_UNSKIPPABLE = (GUARD, "ssmc.exchange", "ssmc.grad", "ssmc.leaf", "ssmc.set_data")
_ABOUT_PATHS = ("requires_grad", "grad_fn")
_NUMBERS = (bool, int, float)
#: Stands for two values that no choice can be made between.
_UNLIKE = object()


@dataclass
class _Region:
    #: The frame in which it ends, unless it is a whole call.
    frame: FrameType | None
    #: The instruction that tests the draw, and the draw's step with the truth that it is given.
    site: Hashable
    test: tuple[int, bool]
    trail: Trail
    #: The gate, and the step that says whether it is open.
    gate: Tensor
    step: int
    contexts: ExitStack
    first_node: int
    surroundings: Hashable
    #: The memory that was there before it.
    outside: set[StorageWeakRef]
    #: By id, each object that it may have changed, and what that held before.
    holders: dict[int, tuple[object, dict[Hashable, object]]] = field(default_factory=dict)
    iterators: dict[int, object] = field(default_factory=dict)
    #: The offset at which the outcomes meet, or None if that is where the function returns.
    end: int | None = None
    #: Runs the other outcome up to there, if that does work too.
    rest: Any = None
    #: While that runs: whether it has started, and its variables once it is at the end.
    has_started: bool = False
    variables: list[object] | None = None


class Regions:
    def __init__(self, tracer: Tracer, surroundings: Callable[[], Hashable]) -> None:
        """`surroundings` describes the state that skippable code must leave as it is."""
        self._tracer, self._trace, self._steps = tracer, tracer.trace, tracer.host_steps
        self._surroundings = surroundings
        self._open: list[_Region] = []
        self._tested: set[Hashable] = set()
        self.doubts = Doubts()
        #: The variables that hold one outcome's value only, by their frame's id and their name.
        self._unlike: dict[int, dict[str, Hashable]] = {}
        #: Maps autograd's node for each choice between two tensors to the gate's step.
        self.merges: dict[Hashable, int] = {}
        self._choices = Choices()

    def refuse(self, site: Hashable) -> NoReturn:
        if not self._trace.refusal:
            self._steps.lessons.ungated.add(site)
        self._steps.run_again()

    @contextmanager
    def all_closed(self) -> Iterator[None]:
        """For the model's run. If that ends or raises behind a gate, the outcomes never met."""
        try:
            yield
        except Exception as error:
            # The callers have their own ways with errors that a symbol or a gap may have caused.
            has_symbols = self._trace.fake_mode.shape_env or current_algebra()
            if not self._open or has_symbols or isinstance(error, RunAgain | StepsNeeded):
                raise
            self._trace.refusal = None
            self.refuse(self._open[-1].site)
        else:
            if self._open:
                self.refuse(self._open[-1].site)
        finally:
            while self._open:
                self._open.pop().contexts.__exit__(RunAgain, RunAgain(), None)

    def see(self, frame: FrameType, offset: int, step: Step | None) -> None:
        """Takes each instruction of the model's Python before it runs."""
        if not (self._trace.has_drawn or self._steps.steps):
            return
        instruction = instructions_of(frame.f_code).get(offset)
        if not instruction or self._trace.refusal:
            return
        while self._open and _ends_at(self._open[-1], frame, instruction):
            self._close(frame, instruction)
        if self._open and self._open[-1].frame is frame and instruction.name in _RETURNS:
            self.refuse(self._open[-1].site)
        last = self._open[-1] if self._open else None
        if last and last.rest and frame.f_code is last.rest.__code__:
            self._follow_continuation(last, frame, instruction.offset)
        with torch._C.DisableTorchFunction():
            if self._unlike:
                self._note_variables(frame, instruction)
            if self._choices and (site := self._choice_asked_about(frame, instruction, step)):
                self.refuse(site)
            if step and (self.doubts or self._open):
                self._note_operands(step, operands(frame, step.slots))
            elif instruction.name == "FOR_ITER" or trails.TEST.fullmatch(instruction.name):
                (top,) = operands(frame, instruction.stack[-1:])
                if change := self.doubts.in_any_use(top):
                    self.refuse(change.site)
                if instruction.name == "FOR_ITER":
                    self._note_iterator(top)
                elif type(top) is Drawn or issubclass(type(top), Tensor):
                    self._test(frame, instruction, top)
        if instruction.name == "COMPARE_OP" and trails.is_testing(instruction):
            self._compare(frame, instruction)

    def _choice_asked_about(
        self, frame: FrameType, instruction: Instruction, step: Step | None
    ) -> Hashable:
        """The test that decides what the model is about to learn of a tensor, if any."""
        if instruction.name == "IS_OP":
            a, b = operands(frame, instruction.stack[-2:])
            if a is not b and all(issubclass(type(x), Tensor) for x in (a, b)):
                return self._choices.deciding_identity(a, b)
        elif step and step.action is Action.GET_ATTRIBUTE and step.name in _ABOUT_PATHS:
            owner = operands(frame, step.slots)[0]
            if issubclass(type(owner), Tensor):
                return self._choices.deciding_path(owner)
        return None

    def _compare(self, frame: FrameType, instruction: Instruction) -> None:
        """This instruction would take the truth of its result unseen, so it is computed first."""
        pair = operands(frame, instruction.stack[-2:])
        with torch._C.DisableTorchFunction():
            sizes = [hint(x.numel()) for x in pair if issubclass(type(x), Tensor)]
        if not ((sizes or Drawn in map(type, pair)) and set(sizes) <= {1}):
            return
        try:
            value = trails.comparison_of(instruction)(*pair)
        except (TypeError, RuntimeError):  # The instruction will raise it too.
            return
        if type(value) is Drawn or issubclass(type(value), Tensor):
            with torch._C.DisableTorchFunction():
                self._test(frame, instruction, value)

    def _note_variables(self, frame: FrameType, instruction: Instruction) -> None:
        if unlike := self._unlike.get(id(frame)):
            for name, is_assigned in instruction.variables:
                site = unlike.pop(name, None)
                if site and not is_assigned:
                    self.refuse(site)
            if instruction.name in _RETURNS:
                del self._unlike[id(frame)]

    def _note_operands(self, step: Step, values: list[Any]) -> None:
        if change := self.doubts.met_by(step, values):
            self.refuse(change.site)
        for value in values[1:] if step.action in CALLS else values:
            self._note_iterator(value)

    def _note_iterator(self, value: object) -> None:
        if self._open and hasattr(type(value), "__next__"):
            self._open[-1].iterators[id(value)] = value

    def _before_write(self, holder: object) -> None:
        holders = self._open[-1].holders
        if id(holder) not in holders:
            holders[id(holder)] = holder, writes.content_of(holder)

    def before_tensor_write(self, tensor: Tensor) -> None:
        storage = storage_of(tensor)
        for region in self._open:
            # A branch can take back a write to state, unless that has a gradient path.
            is_state = self._trace.inputs.sharing_memory_with(tensor)
            if storage in region.outside and (tensor.requires_grad or not is_state):
                self.refuse(region.site)
        if site := self._choices.deciding_alias(storage):
            self.refuse(site)

    def _attribute(self, owner: object, name: str) -> object:
        """An attribute that can be read without running any code."""
        table = fetched(object.__getattribute__, owner, "__dict__")
        is_plain = type(owner).__getattribute__ is object.__getattribute__
        if not (is_plain and type(table) is dict) or hasattr(type(owner), name):
            return MISSING
        if any(change.holder is owner for change in self.doubts):
            return MISSING
        self._trace.observer.findings.get_attribute(owner, name)
        return table.get(name, MISSING)

    def _test(self, frame: FrameType, instruction: Instruction, value: Any) -> None:
        steps, code = self._steps, frame.f_code
        site = code, instruction.offset
        lessons = steps.lessons
        may_try_both = site in self._tested and site not in lessons.two_sided
        self._tested.add(site)
        if (site in lessons.ungated and not may_try_both) or not lessons.may_learn():
            return
        if code.co_flags & _RESUMABLE or levels.are_active() or not steps.is_possible():
            return
        coin, to_fake = self._tracer.ancestry.coin, self._trace.inputs.to_fake
        if (index := value.index if type(value) is Drawn else coin(to_fake(value))) is None:
            return
        for region in self._open:
            if region.test[0] == index:
                trails.force(frame, instruction, region.test[1])
                return
        slots = trails.slots_in(frame, instruction.stack.stop - 1 - trails.is_testing(instruction))
        names = variables_of(code)
        for name in self._unlike.get(id(frame), ()):
            slots[names.index(name)] = MISSING  # No trail may use it, and no merge mends it.
        if_false, if_true = (
            trails.follow(code, instruction.offset, [*slots, truth], self._attribute)
            for truth in (False, True)
        )
        # The model takes the outcome that does not get as far.
        truth = not if_true or bool(if_false and if_false.progress >= if_true.progress)
        if not (trail := if_false if truth else if_true):
            return
        if site in lessons.ungated:
            # Recording both outcomes repeats the rest of the function or step. That pays only for
            # a test that is made again and again, such as that of a block.
            if self._rest_of(frame, trail):
                lessons.two_sided.add(site)
                lessons.ungated.remove(site)
                steps.run_again()
            return
        rest = self._rest_of(frame, trail) if site in lessons.two_sided else None
        trails.force(frame, instruction, truth)
        region = self._start(frame, site, (index, truth), trail)
        region.rest = rest
        region.end = loop_around(code, instruction.offset) if rest else trail.offset
        for cell in (slot for slot in slots if type(slot) is CellType):
            self._before_write(cell)

    def _rest_of(self, frame: FrameType, trail: Trail) -> FunctionType | None:
        """Runs the frame's function from the end of a trail on."""
        stack = trail.slots[len(variables_of(frame.f_code)) :]
        if trail.offset is None:
            return None
        return continuation(function_of(frame), trail.offset, stack)

    def _state(self) -> Hashable:
        tracer = self._tracer
        history, decisions = tracer.history, self._steps.decisions
        counts = (
            len(history.lookups),
            history.edits,
            len(tracer.ops.reshaped),
            decisions,
        )
        return self._surroundings(), counts

    def _start(
        self, frame: FrameType | None, site: Hashable, test: tuple[int, bool], trail: Trail
    ) -> _Region:
        steps, trace, contexts = self._steps, self._trace, ExitStack()
        step = steps.call(bool if test[1] else operator.not_, Earlier(test[0]))
        gate = contexts.enter_context(self._tracer.branches.only_if(steps.tensor(step)))
        contexts.enter_context(
            replaced(trace.observer.findings, "before_write", self._before_write)
        )
        trace.drawn_gates[name_of(gate)] = step
        before = len(trace.graph.nodes), self._state(), trace.graph.storages()
        self._open.append(_Region(frame, site, test, trail, gate, step, contexts, *before))
        return self._open[-1]

    def _close(self, frame: FrameType, instruction: Instruction) -> None:
        with torch._C.DisableTorchFunction():
            region = self._end(frame)
        other = self._other_outcome(region, frame) if region.rest else region.trail.slots
        with torch._C.DisableTorchFunction():
            if region.end is None:
                self._merge_results(region, frame, instruction, other[0])
            else:
                self._merge_slots(region, frame, instruction, other)

    def _other_outcome(self, first: _Region, frame: FrameType) -> list[object]:
        """Records it behind the opposite gate. Returns what its trail would hold at the end."""
        assert first.rest
        count, slots = frame.f_code.co_nlocals, first.trail.slots
        self._trace.observer.findings.note_made(first.rest)
        with torch._C.DisableTorchFunction():
            region = self._start(None, first.site, (first.test[0], not first.test[1]), first.trail)
        region.rest, region.end = first.rest, first.end
        try:
            with traced():
                result = first.rest(*slots[:count])
        except Exception:  # It is raised in the middle of an instruction, and so ends the run.
            self.refuse(first.site)

        def behind_gate(leaf: object) -> object:
            """The compiler skips only what a `where` on an open gate would take."""
            is_new = isinstance(leaf, Tensor) and not any(leaf is old for old in slots)
            if not is_new or self._trace.inputs.is_pending(cast(Tensor, leaf)):
                return leaf
            fake = self._trace.inputs.to_fake(cast(Tensor, leaf))
            return self._merged_tensors(region, fake, None)

        left = [result] if first.end is None else region.variables
        if self._open[-1] is not region or not region.has_started or left is None:
            self.refuse(self._open[-1].site)
        with torch._C.DisableTorchFunction():
            self._end(frame)
            return [*(_in_tuples(behind_gate, each) for each in left), *slots[count:]]

    def _follow_continuation(self, region: _Region, frame: FrameType, offset: int) -> None:
        """A variable that has no value is given `MISSING`, which must not be read."""
        names, count = frame.f_code.co_varnames, frame.f_code.co_nlocals
        if not region.has_started:
            pairs = zip(names, region.trail.slots, strict=False)
            self._unlike[id(frame)] = {name: region.site for name, x in pairs if x is MISSING}
            region.has_started = True
        if offset == region.end:
            unlike, pairs = (
                self._unlike[id(frame)],
                zip(names, trails.slots_in(frame, count), strict=True),
            )
            region.variables = [MISSING if name in unlike else x for name, x in pairs]

    def _end(self, frame: FrameType) -> _Region:
        region, trace = self._open[-1], self._trace
        ops = {node["op"] for node in trace.graph.nodes[region.first_node :]}
        if self._state() != region.surroundings or not ops.isdisjoint(_UNSKIPPABLE):
            self.refuse(region.site)
        for change in self._changes(region):
            # A cell is read by instructions that the observer does not follow.
            is_lasting = trace.observer.findings.outside.knows(change.holder)
            if is_lasting or _is_cell_of_caller(frame, change.holder):
                self.refuse(region.site)
            self.doubts.add(change)
        self._open.pop()
        # Taking back a write to state is no write of the model's.
        with replaced(self, "_choices", Choices()):
            region.contexts.close()
        return region

    @staticmethod
    def _changes(region: _Region) -> Iterator[Change]:
        for holder, before in region.holders.values():
            yield from writes.changes_in(holder, before, region.step, region.site)
        for iterator in region.iterators.values():
            yield Change(iterator, WHOLE, MISSING, region.step, region.site)

    def _merge_results(
        self, region: _Region, frame: FrameType, instruction: Instruction, other: object
    ) -> None:
        is_constant = instruction.name == "RETURN_CONST"
        constants, top = frame.f_code.co_consts, instruction.stack[-1:]
        own = constants[instruction.argument] if is_constant else operands(frame, top)[0]
        merged = self._merged(region, own, other)
        if merged is not own:
            if is_constant or merged is _UNLIKE:
                self.refuse(region.site)
            replace_operand(frame, top, merged)

    def _merge_slots(
        self, region: _Region, frame: FrameType, instruction: Instruction, other: list[object]
    ) -> None:
        names, own = variables_of(frame.f_code), trails.slots_in(frame, instruction.stack.stop)
        for slot, pair in enumerate(zip(own, other, strict=True)):
            merged = self._merged(region, *pair)
            if merged is _UNLIKE and slot < len(names):
                self._unlike.setdefault(id(frame), {})[names[slot]] = region.site
            elif merged is _UNLIKE:
                self.refuse(region.site)
            elif merged is not pair[0]:
                replace_variable(frame, slot, merged)

    def _merged(self, region: _Region, if_open: Any, if_closed: Any) -> Any:
        kinds = type(if_open), type(if_closed)
        is_equal = kinds[0] is kinds[1] and is_value(if_open)
        if same(if_open, if_closed) or (is_equal and repr(if_open) == repr(if_closed)):
            return if_open
        if all(issubclass(kind, Tensor) for kind in kinds):
            return self._merged_tensors(region, if_open, if_closed)
        if kinds == (tuple, tuple) and len(if_open) == len(if_closed):
            items = tuple(self._merged(region, *p) for p in zip(if_open, if_closed, strict=True))
            if any(item is _UNLIKE for item in items):
                return _UNLIKE
            return if_open if all(map(operator.is_, items, if_open)) else items
        kind = if_open.__class__
        if kind in _NUMBERS and kind is if_closed.__class__:
            choice = self._steps.call(program.select, Earlier(region.step), if_open, if_closed)
            return self._steps.stand_in(choice)
        return _UNLIKE

    def _merged_tensors(self, region: _Region, if_open: Tensor, if_closed: Tensor | None) -> Any:
        """`if_closed` is None where nothing will use that outcome."""
        inputs, given = self._trace.inputs, [t for t in (if_open, if_closed) if t is not None]
        if any(inputs.is_pending(t) or levels.is_wrapped(t) for t in given):
            return _UNLIKE
        fakes = list(map(inputs.to_fake, given))
        a, b = fakes[0], torch.zeros_like(fakes[0]) if if_closed is None else fakes[1]
        if (a.dtype, a.device, a.shape) != (b.dtype, b.device, b.shape):
            return _UNLIKE
        with torch.enable_grad():
            merged = torch.where(region.gate, a, b)
        if merged.grad_fn:
            self.merges[merged.grad_fn] = region.step
        self._choices.add(merged, fakes, given, region.site)
        return merged


def _in_tuples(convert: Callable[[object], object], value: object) -> object:
    if type(value) is tuple:
        return tuple(_in_tuples(convert, item) for item in value)
    return convert(value)


def _ends_at(region: _Region, frame: FrameType, instruction: Instruction) -> bool:
    if frame is not region.frame:
        return False
    if region.end is None:
        return instruction.name in _RETURNS
    return trails.is_same_place(frame.f_code, instruction.offset, region.end)


def _is_cell_of_caller(frame: FrameType, holder: object) -> bool:
    frames = stack_from(frame) if type(holder) is CellType else ()
    slots = (trails.slots_in(each, len(variables_of(each.f_code))) for each in frames)
    return any(slot is holder for own in slots for slot in own)
