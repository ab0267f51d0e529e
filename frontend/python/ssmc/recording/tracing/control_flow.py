"""PyTorch's higher-order ops. `cond` is recorded with both branches, and the loops step by step."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch._ops import HigherOrderOperator
from torch.utils import _pytree as pytree

from ssmc.recording.core.current import current_tracer
from ssmc.recording.core.host_reads import ReadInBranch, Reads
from ssmc.recording.loops import gaps
from ssmc.recording.tracing import transforms
from ssmc.recording.tracing.branches import Branches
from ssmc.support import levels
from ssmc.support.errors import refusal

_Function = Callable[..., Any]


def record(branches: Branches, op: HigherOrderOperator, *args: Any, **kwargs: Any) -> Any:
    if op.name() == "custom_function_call":
        return transforms.custom_function(op, *args, **kwargs)
    form = partial(_cond, branches) if op.name() == "cond" else _FORMS.get(op.name())
    if form is None:
        raise refusal(
            f"the higher-order op {op.name()} cannot be compiled",
            "write it with Python's loops, torch.cond and torch.where, or run it outside",
        )
    with current_tracer():  # The bodies are the model's own code.
        return form(*args, **kwargs)


def uncompiled(compile: _Function, model: Any = None, **options: Any) -> Any:
    """Replaces `torch.compile`, which each of these ops first calls on itself."""
    return model if callable(model) and options.get("fullgraph") else compile(model, **options)


def _cond(
    branches: Branches, pred: Any, if_true: _Function, if_false: _Function, operands: Sequence[Any]
) -> Any:
    if isinstance(pred, Tensor):
        pred = pred.reshape(()) != 0
        if levels.is_wrapped(levels.readable(pred)):  # Each sample takes its own branch.
            both = if_true(*operands), if_false(*operands)
            return pytree.tree_map(partial(torch.where, pred), *both)
        if not levels.are_active():
            return _gated(branches, pred, partial(if_true, *operands), partial(if_false, *operands))
    return (if_true if pred else if_false)(*operands)


@contextmanager
def _unless_guessed(reads: Reads) -> Iterator[None]:
    """Ends a branch quietly if it fails after a host read, whose value may have had no meaning."""
    before = reads.guesses
    try:
        yield
    except (ReadInBranch, Exception):
        if reads.guesses == before:
            raise
    if not reads.in_branch:
        reads.guesses = 0


def _gated(branches: Branches, holds: Tensor, if_true: _Function, if_false: _Function) -> Any:
    """Records each branch behind a gate, so that the condition need not be read on the host."""
    tracer = current_tracer()
    nodes = tracer.trace.graph.nodes
    start, gates, results = len(nodes), [], []
    used: list[Tensor] = []
    for condition, branch in ((holds, if_true), (~holds, if_false)):
        with (
            _unless_guessed(tracer.reads),
            branches.only_if(condition) as gate,
            branches.isolated(gate, used),
        ):
            guesses = tracer.reads.guesses
            result = pytree.tree_map_only(Tensor, tracer.operand, branch())
            if tracer.reads.guesses == guesses:
                results.append(result)
                gates.append(gate)
    if len(results) < 2:
        return _with_paths_to(used, (if_true if holds else if_false)())
    (a, structure), (b, other_structure) = map(pytree.tree_flatten, results)
    # A custom backward could make a NaN of the zeros that it gets when its branch is not taken.
    is_custom = any(node["op"] == "ssmc.function" for node in nodes[start:])
    if is_custom or structure != other_structure or not all(map(_are_alike, a, b)):
        return _with_paths_to(used, results[0] if holds else results[1])
    merged = [
        torch.where(gates[0], x, torch.where(gates[1], y, torch.zeros_like(y)))
        if isinstance(x, Tensor)
        else x
        for x, y in zip(a, b, strict=True)
    ]
    return pytree.tree_unflatten(merged, structure)


def _with_paths_to(used: Sequence[Tensor], result: Any) -> Any:
    """Gives zero gradients, as eager does, to the tensors that only the other branch uses."""
    if not (used and torch.is_grad_enabled()):
        return result
    totals = [tensor.sum().real for tensor in used]
    zeros = [torch.where(torch.zeros_like(t, dtype=torch.bool), t, 0) for t in totals]

    def linked(y: Tensor) -> Tensor:
        is_inexact = y.is_floating_point() or y.is_complex()
        return y - sum(zero.to(y) for zero in zeros) if is_inexact else y

    return pytree.tree_map_only(Tensor, linked, result)


def _are_alike(a: object, b: object) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device)
    return type(a) is type(b) and a == b


def _while_loop(
    goes_on: _Function, body: _Function, carried: Sequence[Any], others: Sequence[Any]
) -> Any:
    """Each test of the condition is a host read."""
    carried = [value.clone() if isinstance(value, Tensor) else value for value in carried]
    # If the loop never runs, only the body's wrapper knows how the values were nested.
    nesting = inspect.getclosurevars(body).nonlocals.get("in_spec")
    result = pytree.tree_unflatten(carried, nesting)[0] if nesting else tuple(carried)
    while goes_on(*carried, *others):
        result = body(*carried, *others)
        carried = pytree.tree_leaves(result)
    return result


def _scan(
    combine: _Function, carried: Sequence[Tensor], xs: Sequence[Tensor], others: Sequence[Any]
) -> Any:
    if not xs[0].shape[0]:
        raise refusal("scan is given no steps", "leave it out for an empty sequence")
    nestings = []

    def step(t: int, carried: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        last, output = combine(*carried, *(x.select(0, t) for x in xs), *others)
        nestings.append((last, output))
        # The copies make each result a tensor of this step, even if it is only passed on.
        leaves = pytree.tree_leaves(last), pytree.tree_leaves(output)
        return [x.clone() for x in leaves[0]], [y.clone() for y in leaves[1] if y is not None]

    made = iter(chain(*gaps.repeat(step, carried, xs[0].shape[0])))
    return pytree.tree_map_only(Tensor, lambda _: next(made), nestings[-1])


def _map(function: _Function, xs: Sequence[Tensor], others: Sequence[Any], **_: object) -> Any:
    return _stacked([function(*row, *others) for row in zip(*map(torch.unbind, xs), strict=True)])


def _stacked(trees: Sequence[Any]) -> Any:
    return pytree.tree_map(lambda *row: None if row[0] is None else torch.stack(row), *trees)


def _associative_scan(combine: Any, xs: Sequence[Tensor], additional_inputs: Sequence[Any]) -> Any:
    from torch._higher_order_ops.associative_scan import generic_associative_scan

    flat = generic_associative_scan(combine, xs, additional_inputs=additional_inputs)
    return pytree.tree_unflatten(flat, combine.keywords["spec"])


def _flex_attention(*args: Any) -> Any:
    from torch._higher_order_ops.flex_attention import sdpa_dense

    return sdpa_dense(*args)


_FORMS: dict[str, _Function] = {
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": _map,
    "associative_scan": _associative_scan,
    "flex_attention": _flex_attention,
}
