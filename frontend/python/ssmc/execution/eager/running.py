"""Makes one eager call on real tensors, and describes what it gave."""

import gc
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssmc.execution.eager.gradients import leaves_behind
from ssmc.recording.core.eager_calls import EagerCall, MadeCall, Returned, Switches, TensorType
from ssmc.recording.eager import skeletons
from ssmc.state.objects import is_plain_tensor
from ssmc.state.places import MISSING, UNCHANGED, Place, Table, same
from ssmc.state.recipes import Built, Filler, Recipe
from ssmc.support import layout
from ssmc.support.errors import Error, Source, refusal
from ssmc.support.modes import autocast_dtype


def shared_state(calls: Sequence[EagerCall], what: str) -> Error:
    """The error for a change that one of `calls` has made."""
    names = " or ".join(dict.fromkeys(call.name for call in calls))
    return refusal(
        f"{names} changes {what} in eager, but compiled code uses that too",
        "return the new value instead, or keep all code that uses it in eager",
        calls[0].source,
    )


def run(
    call: EagerCall, sent: Sequence[Tensor], fill: Filler, inputs: Mapping[str, Tensor]
) -> MadeCall:
    """`sent` has the values of `call.given`, and `inputs` the model's own tensors."""
    count = len(sent) - len(call.updated)
    with _switched(call.switches), ExitStack() as stack:
        leaves = [
            x.requires_grad_(t.requires_grad)
            for x, t in zip(sent[:count], call.given, strict=False)
        ]
        for leaf in (leaf for leaf in leaves if leaf.requires_grad):
            leaf.register_post_accumulate_grad_hook(partial(_refuse_stray, call.name, call.source))
        # The function may write to these copies, which the leaves then show.
        with torch.enable_grad():
            given = [leaf.clone() for leaf in leaves]
        histories = [x.grad_fn for x in given]
        outputs = {("output", str(index)): x for index, x in enumerate(given)}
        fill = Filler(fill.tensors, outputs, fill.snapshots, fill.values)
        function, args, kwargs = fill(call.invocation)
        for each in call.assignments:
            place = fill.snapshot(each.snapshot).places[each.place]
            stack.enter_context(_assigned(call, place, fill(each.content)))
        for name, value in zip(call.updated, sent[count:], strict=True):
            stack.enter_context(_holding(call, name, inputs[name], value))
        rebuilt = [fill(recipe) for recipe in _built(call.invocation)]
        before = list(map(_contents, rebuilt))

        result = function(*args, **kwargs)

        for value, contents in zip(rebuilt, before, strict=True):
            if not _are_same(contents, _contents(value)):
                raise shared_state([call], f"a {type(value).__name__} that it is given")
        written = [
            index
            for index, (x, leaf) in enumerate(zip(given, leaves, strict=True))
            if x.grad_fn is not histories[index] or not have_same_bits(x, leaf)
        ]
        for index in written:
            if given[index].shape != leaves[index].shape:
                raise shared_state([call], "the shape of a tensor that it is given")
        skeleton, tensors, shared = _taken_apart(call, result, given, fill)
        paths = [x.requires_grad for x in tensors]
        paths += (given[index].grad_fn is not histories[index] for index in written)
        tensors += (given[index] for index in written)
        paths = [
            call.switches.grad and has_path and x.numel() > 0
            for x, has_path in zip(tensors, paths, strict=True)
        ]
        ends = leaves_behind([x for x, has_path in zip(tensors, paths, strict=True) if has_path])
    ends = [end for end in ends if end.numel()]
    found, own = set(map(id, ends)), set(map(id, leaves))
    reached = tuple(index for index, leaf in enumerate(leaves) if id(leaf) in found)
    types = tuple(
        TensorType(tuple(x.shape), x.dtype, x.device, has_path and bool(ends))
        for x, has_path in zip(tensors, paths, strict=True)
    )
    returned = Returned(skeleton, tuple(shared), types, tuple(written), reached)
    parameters = [end for end in ends if id(end) not in own]
    arguments = [leaves[index] for index in reached]
    return MadeCall(call.name, call.given, returned, tensors, arguments, parameters)


def _refuse_stray(name: str, source: Source | None, _: Tensor) -> None:
    """A gradient that comes to an argument's copy by way of no result would end there."""
    raise refusal(
        f"{name} stays in eager, so a gradient reaches its arguments only through its results, but "
        "backward has come by a tensor that it kept",
        "return that tensor, detach it, or mark all code that leads to it",
        source,
    )


def have_same_bits(a: Tensor, b: Tensor) -> bool:
    """A write through NumPy or `.data` advances no version counter."""
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    return torch.equal(layout.bytes_of(a), layout.bytes_of(b))


@contextmanager
def _switched(switches: Switches) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(switches.inference))
        stack.enter_context(torch.set_grad_enabled(switches.grad))
        for device, dtype in (("cpu", switches.cpu_autocast), ("cuda", switches.cuda_autocast)):
            if dtype != autocast_dtype(device):
                stack.enter_context(torch.autocast(device, dtype, enabled=dtype is not None))
        yield


@contextmanager
def _assigned(call: EagerCall, place: Place, content: Any) -> Iterator[None]:
    """Shows the function one of the model's assignments, which the commit will make for good."""
    if isinstance(place, Table):  # Its other entries are the function's to change.
        table, new = place.holder, {k: v for k, v in content.items() if v is not UNCHANGED}
        old = {key: table.get(key, MISSING) for key in new}
        table.update(new)
        try:
            yield
            if not _are_same([table.get(key) for key in new], [*new.values()]):
                raise shared_state([call], f"'{place.path or 'the model'}'")
        finally:
            for key, value in old.items():
                table.pop(key, None) if value is MISSING else table.update({key: value})
        return
    before = place.content()
    place.assign(content)
    shown = _contents(place.content())
    try:
        yield
        if not _are_same(shown, _contents(place.content())):
            raise shared_state([call], f"'{place.path}'")
    finally:
        place.assign(before)


@contextmanager
def _holding(call: EagerCall, name: str, tensor: Tensor, value: Tensor) -> Iterator[None]:
    """Shows the function one of the model's writes, likewise."""
    before, tensor.data = tensor.data, value.clone()
    try:
        yield
        if not have_same_bits(tensor, value):
            raise shared_state([call], f"'{name}'")
    finally:
        tensor.data = before


def _built(recipe: Recipe) -> Iterator[Recipe]:
    if isinstance(recipe, Built):
        yield recipe
        for part in recipe.parts:
            yield from _built(part)


def _contents(value: Any) -> list[object]:
    """What an object holds directly."""
    if isinstance(value, np.ndarray):
        return [value.tobytes().hex()]
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        return [*value, *value.values()]
    attributes = getattr(value, "__dict__", None)
    return [*attributes.values()] if attributes is not None else gc.get_referents(value) or [value]


def _are_same(before: Sequence[object], after: Sequence[object]) -> bool:
    return len(before) == len(after) and all(map(same, before, after))


def _taken_apart(
    call: EagerCall, result: object, given: Sequence[Tensor], fill: Filler
) -> tuple[bytes, list[Tensor], list[object]]:
    known = [snapshot.object_ids() for snapshot in fill.snapshots if snapshot]
    try:
        parts = skeletons.taken_apart(result, given, lambda x: any(id(x) in i for i in known))
    except (pickle.PicklingError, TypeError, ValueError, AttributeError, RecursionError) as error:
        problem = f"{call.name} returns something that compiled code cannot take ({error})"
        advice = "return tensors and plain values, in containers or objects of your own"
        raise refusal(problem, advice, call.source) from None
    if not all(is_plain_tensor(x) and x.device.type in ("cpu", "cuda") for x in parts[1]):
        problem = f"{call.name} returns a tensor that is not dense, or not on the CPU or a GPU"
        raise refusal(problem, "convert it inside the function", call.source)
    return parts
