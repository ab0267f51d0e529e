"""Joins a compiled call, which has run on plain tensors, to the transforms around it.

The call and each of its derivatives is a step: a function whose graph in ordinary autograd is kept
aside. `_Joined` gives a step its place at every level, and its backward is one more step.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ssmc.execution.autograd.cotangents import sample_of, stack_samples
from ssmc.recording.tracing.transforms import nested_data
from ssmc.support.errors import Source
from ssmc.support.levels import is_wrapped

Tensors = Sequence[Tensor | None]
Axes = Sequence[int | None]
#: Plain tensors, each with a flag for each vmap, outermost first, that says whether it batches it.
Batches = Sequence[tuple[Tensor, tuple[bool, ...]]]


class Step(ABC):
    """Besides its operands, a step takes and returns a marker. That is a dummy scalar batched by
    exactly the vmaps that the step was made under, so the step can recognise a new vmap."""

    #: The step with the innermost vmap removed: one step for the batch, or one for each sample.
    below: "Step | list[Step]"
    #: Which operands and results of `below` have that vmap's axis.
    takes_axis: Sequence[bool]
    gives_axis: Sequence[bool]
    #: The lines at which `.data` has cut the path of a transform, but not of autograd around it.
    data_reads: Sequence[Source | None] = ()

    @abstractmethod
    def run(self, operands: Tensors) -> Tensors: ...

    @abstractmethod
    def under_vmap(
        self, size: int, is_new: bool, marker: Tensor, operands: Tensors, axes: Axes
    ) -> Tensors:
        """Returns the marker and the results, with the vmap's axis first in the batched ones."""

    @property
    @abstractmethod
    def graph(self) -> tuple[Tensors, Tensors]:
        """The plain operands and results, which ordinary autograd connects."""

    def is_differentiable(self, index: int) -> bool:
        return True

    def with_axis(self, size: int, operands: Tensors, axes: Axes) -> Tensors:
        """Puts the vmap's axis first. Unbatched operands expand, so their gradients sum."""
        return [
            _with_axis_first(operand, axis, size) if takes and operand is not None else operand
            for operand, axis, takes in zip(operands, axes, self.takes_axis, strict=True)
        ]


def apply(step: Step, marker: Tensor, operands: Tensors) -> Tensors:
    results: Tensors = _Joined.apply(step, marker, *operands)
    return results


def _with_axis_first(tensor: Tensor, axis: int | None, size: int) -> Tensor:
    return tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)


class Call(Step):
    def __init__(self, leaves: Batches, results: Batches) -> None:
        self._leaves, self._results = leaves, results

    def run(self, operands: Tensors) -> Tensors:
        return [result.detach() for result, _ in self._results]

    def under_vmap(
        self, size: int, is_new: bool, marker: Tensor, operands: Tensors, axes: Axes
    ) -> Tensors:
        sides = self._leaves, self._results
        self.below = Call(*([(t, flags[:-1]) for t, flags in side] for side in sides))
        self.below.data_reads = self.data_reads
        self.takes_axis, self.gives_axis = ([flags[-1] for _, flags in side] for side in sides)
        return apply(self.below, marker, self.with_axis(size, operands, axes))

    @property
    def graph(self) -> tuple[Tensors, Tensors]:
        return [leaf for leaf, _ in self._leaves], [result for result, _ in self._results]

    def is_differentiable(self, index: int) -> bool:
        return self._results[index][0].requires_grad


class _Pullback(Step):
    """A step that maps another's operands and cotangents to its `wanted` gradients."""

    def __init__(self, step: Step, wanted: Sequence[bool]) -> None:
        self._step, self._wanted, self.data_reads = step, wanted, step.data_reads
        self._cotangents: Tensors = ()

    def run(self, operands: Tensors) -> Tensors:
        self._cotangents = [t if t is None else t.detach() for t in operands[len(self._wanted) :]]
        return self._gradients(create_graph=False)

    @cached_property
    def graph(self) -> tuple[Tensors, Tensors]:
        """This is lazy, since transforms always ask for a graph but only higher orders use it."""
        self._cotangents = [t if t is None else t.requires_grad_() for t in self._cotangents]
        return [*self._step.graph[0], *self._cotangents], self._gradients(create_graph=True)

    def _gradients(self, create_graph: bool) -> Tensors:
        leaves, results = self._step.graph
        pairs = [
            (result, cotangent)
            for result, cotangent in zip(results, self._cotangents, strict=True)
            if cotangent is not None and result is not None and result.requires_grad
        ]
        wanted = [t for t, keep in zip(leaves, self._wanted, strict=True) if keep and t is not None]
        if not (pairs and wanted):
            return [None] * len(leaves)
        outputs, cotangents = zip(*pairs, strict=True)
        found = torch.autograd.grad(
            outputs, wanted, cotangents, True, create_graph, allow_unused=True
        )
        by_leaf = dict(zip(map(id, wanted), found, strict=True))
        return [by_leaf.get(id(leaf)) for leaf in leaves]

    def under_vmap(
        self, size: int, is_new: bool, marker: Tensor, operands: Tensors, axes: Axes
    ) -> Tensors:
        step, count = self._step, len(self._wanted)
        if is_new or isinstance(step.below, list):
            # Forward knew nothing of this vmap, so each cotangent needs a backward of its own.
            parts: Any = [step] * size if is_new else step.below
            self.below = [_Pullback(part, self._wanted) for part in parts]
            pairs = list(zip(operands, axes, strict=True))
            samples = [
                apply(part, marker[i], [sample_of(operand, axis, i) for operand, axis in pairs])
                for i, part in enumerate(self.below)
            ]
            results = stack_samples(samples)
        else:
            self.below = _Pullback(step.below, self._wanted)
            self.takes_axis = [*step.takes_axis, *step.gives_axis]
            # The wanted operands are batched, so an unbatched result cannot depend on them.
            given = zip(operands[count:], step.gives_axis, strict=True)
            operands = [*operands[:count], *(t if has_axis else None for t, has_axis in given)]
            results = apply(self.below, marker, self.with_axis(size, operands, axes))
        self.gives_axis = [result is not None for result in results[1:]]
        return results


class _Joined(torch.autograd.Function):
    @staticmethod
    def forward(step: Step, marker: Tensor, *operands: Tensor | None) -> Any:
        return marker.clone(), *step.run(operands)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        # Only the operands' histories matter, so it does no harm if they are overwritten.
        (ctx.step, _, *ctx.operands), (ctx.marker, *results) = inputs, output
        ctx.kinds = [
            (y.shape, y.dtype, y.device)
            if y is not None and ctx.step.is_differentiable(i)
            else None
            for i, y in enumerate(results)
        ]
        fixed = (y for y, kind in zip(results, ctx.kinds, strict=True) if not kind)
        ctx.mark_non_differentiable(ctx.marker, *(y for y in fixed if y is not None))
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, _: None, *cotangents: Tensor | None) -> Any:
        if ctx.step.data_reads and not is_wrapped(ctx.marker):  # This is ordinary autograd's node.
            raise nested_data(ctx.step.data_reads[0])
        pullback = _Pullback(ctx.step, ctx.needs_input_grad[2:])
        return None, None, *apply(pullback, ctx.marker, [*ctx.operands, *cotangents])[1:]

    @staticmethod
    def jvp(ctx: Any, *given: Tensor | None) -> Any:
        """The pullback is linear in the cotangents, so differentiating it by them gives the jvp."""
        tangents = given[2:]
        zeros = [k and torch.zeros(k[0], dtype=k[1], device=k[2]) for k in ctx.kinds]
        pullback = _Pullback(ctx.step, [tangent is not None for tangent in tangents])
        operands = [*ctx.operands, *zeros]
        marker: Any = apply(pullback, ctx.marker, operands)[0]
        push = _Pullback(pullback, [False] * len(tangents) + [True] * len(zeros))
        found = apply(push, marker, [*operands, *tangents])[1 + len(tangents) :]
        return None, *(zero if t is None else t for t, zero in zip(found, zeros, strict=True))

    @staticmethod
    def vmap(info: Any, axes: Any, step: Step, marker: Tensor, *operands: Tensor | None) -> Any:
        size, marker = info.batch_size, _with_axis_first(marker, axes[1], info.batch_size)
        results = step.under_vmap(size, axes[1] is None, marker, operands, axes[2:])
        return tuple(results), (0, *(0 if has_axis else None for has_axis in step.gives_axis))
