"""Skips the middle steps of a long `for` loop in the model's Python.

One step must be shown to depend on nothing but the loop's variables and, linearly, its index
(proof.py), and to leave those variables as it found them (variables.py). By induction, all later
steps then do the same. A loop for which that cannot be shown runs every step.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FrameType
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from ssmc.recording.core.current import CurrentTracer
from ssmc.recording.core.skipping import Skipping, StepsNeeded
from ssmc.recording.graph import has_name
from ssmc.recording.loops import gaps, iterators
from ssmc.recording.loops.hidden_lengths import HiddenLengths
from ssmc.recording.loops.proof import Proof, Unproven, sign_of_test
from ssmc.recording.loops.variables import Variables
from ssmc.recording.observing.bytecode import Instruction, Step, instructions_of, variables_of
from ssmc.recording.observing.frames import operands

#: A shorter loop is quick enough to run.
MIN_STEPS = 64
#: A loop gets this many steps in which to be proved uniform.
_MAX_TRIES = 24


@dataclass
class _Loop:
    #: The id of its frame, which must not be kept alive.
    frame: int
    code: CodeType
    head: Instruction
    iterator: Any
    gap: gaps.Gap
    #: The number of the graph's values at the start of each step.
    starts: list[int] = field(default_factory=list)
    #: The ids of the lists that steps were seen to append to.
    grown: set[int] = field(default_factory=set)
    #: The running step's proof, unless that has failed, and how things stood at its start.
    proof: Proof | None = None
    before: tuple[Variables, Hashable] | None = None
    #: How the running step's tests of integers came out, and after the gap, how they have to.
    signs: list[int] = field(default_factory=list)
    required_signs: list[int] | None = None


class Induction:
    """Follows one loop at a time. Of nested ones, that is one over a symbolic size, or else the
    longest."""

    def __init__(self, tracer: CurrentTracer, surroundings: Callable[[], Hashable]) -> None:
        """`surroundings` describes the state that PyTorch's own code could change in a step."""
        self._tracer, self._surroundings = tracer, surroundings
        self._instructions: dict[int, dict[int, Instruction]] = {}
        self._latest: tuple[int, Instruction] | None = None
        self._loop: _Loop | None = None
        #: By id, the iterators that have had their turn.
        self._finished: dict[int, object] = {}
        #: For the iterator of each loop with a gap: the lists that lack items, where and how many.
        self._lacking: dict[int, list[tuple[list[object], int, int]]] = {}
        self._lacking_lists: set[int] = set()
        self._lengths = HiddenLengths(self._lacking_lists)

    def see(self, frame: FrameType, offset: int, step: Step | None) -> None:
        """Takes each instruction of the model's Python before it runs."""
        if id(frame.f_code) not in self._instructions:
            self._instructions[id(frame.f_code)] = instructions_of(frame.f_code)
        instruction, loop = self._instructions[id(frame.f_code)].get(offset), self._loop
        if not instruction:  # A function's prologue has no effect.
            return
        latest, self._latest = self._latest, (id(frame), instruction)
        if offset != instruction.offset and latest == self._latest:  # Its prefix was reported.
            return
        if self._lacking_lists or self._tracer.trace.loops.claimed:
            with self._tracer.trace.remembering_refusal(), torch._C.DisableTorchFunction():
                self._lengths.see(frame, instruction, step)
        if not (loop or instruction.name == "FOR_ITER"):
            return
        with torch._C.DisableTorchFunction():
            if instruction.name == "FOR_ITER" and self._at_head(frame, instruction):
                return
            if (
                loop
                and id(frame) == loop.frame
                and not loop.head.offset < offset < loop.head.target
            ):
                self._finish()
            elif loop:
                if (sign := sign_of_test(frame, instruction)) is not None:
                    loop.signs.append(sign)
                try:
                    if loop.proof:
                        loop.proof.see(frame, instruction, step)
                except Unproven:
                    loop.proof = None

    def require_complete(self) -> None:
        """Call after the run. A loop that was left after its gap was not uniform after all."""
        if self._lacking:
            raise StepsNeeded

    def _finish(self) -> None:
        if loop := self._loop:
            self._finished[id(loop.iterator)] = loop.iterator
            if loop.required_signs not in (None, loop.signs):
                self._tracer.trace.refusal = self._tracer.trace.refusal or StepsNeeded()
        self._loop = None

    def _at_head(self, frame: FrameType, head: Instruction) -> bool:
        """Returns whether this is the head of the loop that is being followed."""
        (iterator,), loop = operands(frame, head.stack[-1:]), self._loop
        if id(iterator) in self._lacking and not iterators.remaining(iterator):
            for items, place, count in self._lacking.pop(id(iterator)):
                gaps.insert_placeholders(items, place, count)
                self._lacking_lists.discard(id(items))
        if not (loop and loop.iterator is iterator):
            # The steps after a gap must run as those before it did, with their inner loops whole.
            is_barred = id(iterator) in self._finished or self._lacking
            is_sized, steps = merit = (False, 0) if is_barred else _merit(iterator)
            fewest = gaps.FEWEST_SIZED if is_sized else MIN_STEPS
            if steps < fewest or (loop and _merit(loop.iterator) >= merit):
                return False
            self._finish()
            gap = gaps.Gap(self._tracer, Skipping.ALL, is_sized)
            loop = self._loop = _Loop(id(frame), frame.f_code, head, iterator, gap)
        elif id(frame) != loop.frame or head is not loop.head:
            return False
        loop.starts.append(len(self._tracer.trace.graph.values))
        is_over = loop.required_signs is not None or len(loop.starts) > _MAX_TRIES
        if is_over or not loop.gap.is_possible() or _has_foreign_mode():
            self._finish()
        elif len(loop.starts) >= gaps.HEAD - 1:
            self._between_steps(loop, frame)
        return True

    def _between_steps(self, loop: _Loop, frame: FrameType) -> None:
        loop.grown.update(loop.proof.grown if loop.proof else ())
        slots = (operands(frame, [slot]) for slot in range(loop.head.stack.start))
        held = [found[0] if found else Unproven for found in slots]
        state = Variables(held, loop.starts, loop.grown), self._surroundings()
        signs, loop.signs = loop.signs, []
        if len(loop.starts) > gaps.HEAD and self._skip(loop, *state):
            loop.proof, loop.required_signs = None, signs
            return
        are_pieces = partial(iterators.are_pieces, self._tracer.trace.graph)
        loop.before, loop.proof = state, Proof(frame, loop.head.stack.stop, are_pieces)
        loop.gap.start_step()

    def _skip(self, loop: _Loop, now: Variables, surroundings: Hashable) -> bool:
        proof, graph = loop.proof, self._tracer.trace.graph
        if not (proof and loop.before) or loop.before[1] != surroundings:
            return False
        before = loop.before[0]
        # The step may have reached these containers by another way than their variables.
        containers = proof.changed | (proof.peeked.keys() & proof.grown.keys())
        if not containers <= before.containers.keys():
            return False
        live = {slot for slot, name in enumerate(variables_of(loop.code)) if name in proof.live}
        carries = now.carries_since(before, [*live | {before.containers[c] for c in containers}])
        if (
            carries is None
            or not proof.used.keys().isdisjoint(proof.grown)
            or not all(_is_new(item, now) for _, item in proof.grown.values())
            or not all(
                iterators.are_pieces(graph, s) for s in iterators.sequences_of(loop.iterator)
            )
        ):
            return False
        count = iterators.remaining(loop.iterator, symbolic=True) - gaps.tail_for(carries)
        if not loop.gap.skip(count):
            return False
        iterators.leap(loop.iterator, count)
        lists = [items for items, _ in proof.grown.values()]
        self._lacking_lists.update(map(id, lists))
        self._lacking[id(loop.iterator)] = [(items, len(items), count) for items in lists]
        return True


def _merit(iterator: object) -> tuple[bool, int]:
    return bool(iterators.lazy_leaves(iterator)), iterators.remaining(iterator)


def _is_new(item: object, variables: Variables) -> bool:
    return isinstance(item, FakeTensor) and has_name(item) and variables.age(item) == 0


def _has_foreign_mode() -> bool:
    """A dispatch mode runs below the recorder's function mode, where no instruction is seen."""
    modules = (type(mode).__module__ for mode in _get_current_dispatch_mode_stack())
    return not all(name.startswith(("ssmc.", "torch._subclasses.")) for name in modules)
