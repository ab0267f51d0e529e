"""Under a transform, one node makes all of a call's results, so none has a path to another.

That changes only the gradient of a result from which another was computed. Looking at such a
gradient, by a hook or by `autograd.grad`, is refused.
"""

from collections.abc import Sequence, Set
from typing import Any

import torch
from torch import Tensor

from ssmc.execution.autograd.gradient_observers import Observers
from ssmc.recording.autograd.history import Edge
from ssmc.support.errors import Source, current_source, refusal
from ssmc.support.walks import reachable


def guarded(results: Sequence[Tensor], joined: Sequence[Tensor]) -> list[Tensor]:
    """Wraps `joined`, the `results` at the transforms' levels, so that such a look is refused."""
    edges = {(y.grad_fn, y.output_nr): index for index, y in enumerate(results) if y.grad_fn}
    given = list(joined)
    if sum(y.requires_grad for y in joined) > 1:
        below = [sorted({edges[e] for e in _edges_below(y) if e in edges}) for y in results]
        for index in sorted(range(len(results)), key=lambda index: len(below[index])):
            if earlier := [given[other] for other in below[index]]:
                given[index] = _Guard.apply(current_source(), given[index], *earlier)
    return given


def _edges_below(tensor: Tensor) -> Set[Edge]:
    def following(edge: Edge) -> list[Edge]:
        return [*edge[0].next_functions] if edge[0] else []

    return reachable(following((tensor.grad_fn, 0)), following)


class _Guard(torch.autograd.Function):
    """The identity, with edges that make backward run it on the way to the earlier results."""

    @staticmethod
    def forward(source: Source | None, result: Tensor, *earlier: Tensor) -> Tensor:
        return result.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.source, _, *earlier = inputs
        ctx.observers = [Observers(tensor) if tensor.grad_fn else None for tensor in earlier]
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> Any:
        if gradient is not None and any(each and each.exist() for each in ctx.observers):
            raise refusal(
                "under torch.func, the results of this compiled call have no gradient paths to "
                "each other, and the gradient of one that has led to another is looked at",
                "compile the parts before and after that result separately",
                ctx.source,
            )
        return None, gradient, *[None] * len(ctx.observers)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        return tangents[1]

    @staticmethod
    def vmap(info: Any, axes: Any, *operands: Any) -> Any:
        return _Guard.apply(*operands), axes[1]
