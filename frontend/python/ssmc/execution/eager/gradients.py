"""Finds where an eager call's gradients end, and computes them from the graph that it left."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from ssmc.recording.core.eager_calls import MadeCall
from ssmc.recording.eager.transfers import as_real, unpacked
from ssmc.support.walks import reachable


def leaves_behind(results: Sequence[Tensor]) -> list[Tensor]:
    """The leaves that get a gradient from these, except any that only autograd's graph holds."""
    starts = [torch.autograd.graph.get_gradient_edge(result).node for result in results]
    nodes: Any = reachable(starts, lambda node: [n for n, _ in node.next_functions if n])
    ends = [node for node in nodes if type(node).__name__ == "AccumulateGrad"]
    return [
        end.variable
        for end in ends
        if isinstance(end.variable, nn.Parameter) or _references(end) > _references_of_none()
    ]


def _references(end: Any) -> int:
    return sys.getrefcount(end.variable)


@cache
def _references_of_none() -> int:
    with torch.inference_mode(False), torch.enable_grad():
        node: Any = torch.zeros(1, requires_grad=True).clone().grad_fn
    return _references(node.next_functions[0][0])


def sizes_of_derivative(made: MadeCall, order: int) -> tuple[list[Tensor], list[Tensor]]:
    """Tensors with the types of the cotangents of all orders so far, and of the gradients."""
    results, inputs = _tracked(made), [*made.arguments, *made.parameters]
    cotangents: list[Tensor] = []
    for _ in range(order):
        cotangents, results, inputs = cotangents + results, inputs, inputs + results
    return cotangents, results


def derivative(made: MadeCall, order: int, given: Tensor, target: Tensor) -> None:
    """Fills the end of `target` with the gradients for the cotangents at the start of `given`."""
    likes, _ = sizes_of_derivative(made, order)
    start = sum(as_real(like).numel() for like in likes)
    waiting = unpacked(given[:start], likes)
    results, inputs = _tracked(made), [*made.arguments, *made.parameters]
    with _without_hooks(made.parameters):
        for step in range(1, order + 1):
            cotangents, waiting = waiting[: len(results)], waiting[len(results) :]
            for cotangent in cotangents:
                cotangent.requires_grad_(step < order)
            results = _gradients(results, inputs, cotangents, create_graph=step < order)
            inputs += cotangents
    for gradient in map(as_real, results):
        target[start : start + gradient.numel()].view(gradient.shape).copy_(gradient)
        start += gradient.numel()


def _tracked(made: MadeCall) -> list[Tensor]:
    pairs = zip(made.values, made.returned.tensors, strict=True)
    return [value for value, kind in pairs if kind.requires_grad]


def _gradients(
    results: Sequence[Tensor], inputs: Sequence[Tensor], given: Sequence[Tensor], create_graph: bool
) -> list[Tensor]:
    # Compiled code has zeros for an unused result, whose own backward might make NaNs of them.
    is_used = [create_graph or len(given) == 1 or bool(each.any()) for each in given]
    used = [i for i, result in enumerate(results) if result.requires_grad and is_used[i]]
    if not used:
        return list(map(torch.zeros_like, inputs))
    gradients = torch.autograd.grad(
        [results[i] for i in used],
        inputs,
        [given[i] for i in used],
        retain_graph=True,
        create_graph=create_graph,
        materialize_grads=True,
    )
    return [each.to_dense() if each.is_sparse else each for each in gradients]


@contextmanager
def _without_hooks(parameters: Sequence[Tensor]) -> Iterator[None]:
    """A parameter's hooks run once, when the compiled call gives it its whole gradient."""
    tables = [(hooks, dict(hooks)) for each in parameters if (hooks := each._backward_hooks)]
    for hooks, _ in tables:
        hooks.clear()
    try:
        yield
    finally:
        for hooks, saved in tables:
            hooks.update(saved)
