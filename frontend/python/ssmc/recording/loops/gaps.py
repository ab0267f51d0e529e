"""Leaves steps out of a recording, for folding to put back.

The steps before and after a gap run as usual, one after the other, so autograd, the hazards and the
model's own variables see a true but shorter loop. Folding then checks that those steps are one loop
whose indices leap over the gap. If they are not, the model is recorded again in full.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ssmc.recording.core.current import CurrentTracer, current_tracer
from ssmc.recording.core.sizes import hint
from ssmc.recording.core.skipping import GAP, SKIPPED, STEP, Placeholder, Skipping, StepsNeeded
from ssmc.recording.graph import GUARD, name_of
from ssmc.support import levels
from ssmc.support.modes import on_real_tensors

JOINING = (torch.stack, torch.cat, torch.concat, torch.concatenate)
#: How many steps run before a gap, at least. The first may differ, and the rest give the strides.
HEAD = 4
#: Fewer steps than these are not worth a gap.
_MIN_SKIPPED = 16
#: The same for a loop over a symbolic size. PyTorch would guard whether fewer are none or one.
_MIN_SKIPPED_SIZED = 2
#: No loop with fewer steps has a gap.
FEWEST_SIZED = HEAD + _MIN_SKIPPED_SIZED + 2


def tail_for(carries: int) -> int:
    """How many steps run after a gap: enough for each carry to pass through all the others."""
    return carries + 2


class Gap:
    """Make this where a loop starts."""

    def __init__(self, tracer: CurrentTracer, kind: Skipping, is_sized: bool = False) -> None:
        """`is_sized` tells whether it is one of the trace's `loops`."""
        self.fewest = _MIN_SKIPPED_SIZED if is_sized else _MIN_SKIPPED
        self._trace, self._reads, self._kind = tracer.trace, tracer.reads, kind
        self._loop_start = self._step_start = len(self._trace.graph.nodes)
        self._unguarded = 0

    def is_possible(self) -> bool:
        trace = self._trace
        return trace.skipping >= self._kind and not (
            trace.graph.depth
            or trace.is_in_branch()
            or trace.paused
            or levels.are_active()
            or trace.observer.calls.controls_torch_rng
        )

    def start_step(self) -> None:
        """Marks the start of the step that the skipped ones may repeat."""
        self._trace.note(STEP, {}, None)
        self._step_start = len(self._trace.graph.nodes)
        self._unguarded = self._reads.unguarded

    def skip(self, steps: int) -> bool:
        """Lets the step that has just ended stand for that many more, if the graph can say so."""
        nodes = self._trace.graph.nodes
        ops = [node["op"] for node in nodes[self._step_start :]]
        if not ops or STEP in ops or not self.is_possible() or steps < self.fewest:
            return False
        if self._reads.unguarded != self._unguarded:
            return False
        regions = self._trace.checkpoints  # A step that starts one of its own is like no other.
        if any(node.get("checkpoints", []) != regions for node in nodes[self._step_start :]):
            return False
        count = ops.count(GUARD)
        guards = (node for node in nodes[self._loop_start :] if node["op"] == GUARD)
        read = [self._trace.inputs.constants[node["args"]["expected"]["tensor"]] for node in guards]
        earlier, values = read[-2 * count : len(read) - count], read[len(read) - count :]
        with on_real_tensors():  # Values that differ between two steps will hardly stay the same.
            if not all(map(torch.equal, earlier, values)):
                return False
        if not self._reads.may_skip(values, hint(steps)):
            return False
        args = {"steps": steps, "reads": count * hint(steps), "loop_start": self._loop_start}
        self._trace.note(GAP, args, None)
        self._trace.skipped = max(self._trace.skipped, self._kind)
        return True


def insert_placeholders(items: list[Any], place: int, count: int) -> None:
    neighbours = list(map(name_of, items[place - 1 : place + 1]))
    with on_real_tensors():
        blank = torch.empty(0, device="meta")
        made = tuple(Tensor._make_subclass(Placeholder, blank) for _ in range(hint(count)))
    for each in made:
        each.siblings, each.neighbours, each.steps = made, neighbours, count
    items[place:place] = made


def is_join_over_gap(function: object, args: Sequence[object]) -> bool:
    tensors = args[0] if args and any(function is each for each in JOINING) else None
    return isinstance(tensors, list | tuple) and Placeholder in map(type, tensors)


def join(
    function: Callable[..., Tensor], tensors: Sequence[Tensor], dim: int = 0, **others: Any
) -> Tensor:
    """`stack` or `cat` of a list that has each run of placeholders whole, forwards or backwards."""
    tracer, dim = current_tracer(), others.pop("axis", dim)
    present, skipped, at = list[Tensor](), [], 0
    while at < len(tensors):
        if isinstance(first := tensors[at], Placeholder):
            order = 1 if first is first.siblings[0] else -1
            run, end = first.siblings[::order], at + len(first.siblings)
            around = [*present[-1:], *map(tracer.operand, tensors[end : end + 1])]
            is_whole = all(map(operator.is_, run, tensors[at:end]))
            if not is_whole or list(map(name_of, around)) != first.neighbours[::order]:
                raise StepsNeeded
            skipped.append((len(present), first.steps))
            at += len(run)
        present.append(tracer.operand(tensors[at]))
        at += 1
    if others or not Gap(tracer, Skipping.NONE).is_possible():
        raise StepsNeeded
    return _joined(function is torch.stack, present, skipped, dim)


def _joined(
    is_stack: bool, present: list[Tensor], skipped: list[tuple[int, int]], dim: int
) -> Tensor:
    tracer = current_tracer()
    with tracer.trace.unrecorded():
        if len({tensor.dtype for tensor in present}) > 1:
            raise StepsNeeded
        parts = [tensor.unsqueeze(dim) for tensor in present] if is_stack else list(present)
        for place, count in reversed(skipped):
            shape = list(parts[place].shape)
            shape[dim] *= count
            parts.insert(place, parts[place].new_empty(shape))
        result = torch.cat(parts, dim)
    name = "stack" if is_stack else "cat"
    guess = partial(_guess, getattr(torch, name), skipped)
    tracer.reads.evaluator.log(f"aten.{name}.default", guess, (present, dim), {})
    node = tracer.trace.note(f"aten.{name}.default", {"tensors": present, "dim": dim}, result)
    node[SKIPPED] = skipped
    return result


def _guess(
    function: Callable[..., Tensor], skipped: list[tuple[int, int]], parts: list[Tensor], dim: int
) -> Tensor:
    for place, count in reversed(skipped):
        parts = [*parts[:place], *[parts[place]] * hint(count), *parts[place:]]
    return function(parts, dim)


#: Maps a step's index and the carries to the next carries and the step's outputs, all new tensors.
#: The index may be symbolic, which PyTorch 2.11 takes in `select` but not in a subscript.
Step = Callable[[int, Sequence[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


def repeat(
    step: Step, carries: Sequence[Tensor], steps: int, reverse: bool = False
) -> tuple[Sequence[Tensor], list[Tensor]]:
    """Records a loop whose steps are known to be alike, in a time that does not depend on their
    number. Returns the last carries, and each output stacked by index."""
    tracer, unskipped = current_tracer(), HEAD + tail_for(len(carries))
    is_sized = hint(steps) >= unskipped + _MIN_SKIPPED_SIZED and tracer.trace.loops.claims(steps)
    gap, rows, skipped = Gap(tracer, Skipping.OWN, is_sized), list[Sequence[Tensor]](), 0
    steps = steps if is_sized and gap.is_possible() else int(steps)
    count = steps - unskipped
    while (done := len(rows) + skipped) < steps:
        is_model = len(rows) == HEAD - 1 and count >= gap.fewest and gap.is_possible()
        if is_model:
            gap.start_step()
        carries, outputs = step(steps - 1 - done if reverse else done, carries)
        rows.append(outputs)
        if is_model:
            steps, skipped = (steps, count) if gap.skip(count) else (int(steps), 0)
    columns = map(list, zip(*(rows[::-1] if reverse else rows), strict=True))
    if not skipped:
        return carries, [torch.stack(column) for column in columns]
    place = len(rows) - HEAD if reverse else HEAD
    return carries, [_joined(True, column, [(place, skipped)], 0) for column in columns]
