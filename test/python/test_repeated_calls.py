"""A call that repeats the one before takes a shortcut, and any change ends that."""

import gc
import math
import types
import weakref
from collections import OrderedDict, deque
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from comparing import gradients, leaf
from test_guards import CHANGES, Leaf
from test_pending_backwards import python_calls
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

import ssmc
from ssmc.recording.call import SWITCH_NAMES, Call, switches
from ssmc.state.known_arguments import ArgumentSnapshots, KnownArguments
from ssmc.state.snapshot import Snapshot
from ssmc.support import layout
from ssmc.support.signatures import Signatures


def repeat_of(fast, *args, **kwargs):
    """Calls until the calls are recognised."""
    for _ in range(4):
        fast(*args, **kwargs)
    repeat = fast._ssmc_runner._repeat
    assert repeat.tensors_of(args, kwargs) is not None
    return repeat


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_model_is_seen(change, monkeypatch):
    model, x = nn.Sequential(Leaf()).requires_grad_(False), torch.randn(3, 5)
    fast = ssmc.compile(model)
    with torch.no_grad():
        repeat_of(fast, x)
        before = fast(x)
        CHANGES[change](model[0], monkeypatch)
        assert not torch.allclose(model(x), before)
        for _ in range(5):
            assert_close(fast(x), model(x))


@contextmanager
def setting(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


@contextmanager
def autocast_on_gpus():
    with setting(lambda on: torch.set_autocast_enabled("cuda", on), True, False):
        yield


@contextmanager
def another_gpu():
    with (
        mock.patch.object(torch.cuda, "is_initialized", return_value=True),
        mock.patch.object(torch.cuda, "current_device", return_value=1),
    ):
        yield


@contextmanager
def process_group():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        yield
    finally:
        dist.destroy_process_group()


def tf32():
    matmul = torch.backends.cuda.matmul
    return setting(
        lambda how: setattr(matmul, "fp32_precision", how), "tf32", matmul.fp32_precision
    )


#: In the order of `switches()`.
SWITCHES = [
    torch.enable_grad,
    torch.inference_mode,
    lambda: torch.autocast("cpu"),
    autocast_on_gpus,
    tf32,
    lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
    lambda: torch.device("meta"),
    another_gpu,
    forward_ad.dual_level,
    process_group,
]


@pytest.mark.parametrize("position", range(len(SWITCH_NAMES)), ids=SWITCH_NAMES)
def test_each_switch_is_seen(position):
    fast, x = ssmc.compile(torch.sin), torch.randn(3, 5)
    runner = fast._ssmc_runner
    with torch.no_grad():
        repeat_of(fast, x)
        before = switches()
        with SWITCHES[position](), mock.patch.object(runner, "_run", return_value="looked up"):
            assert switches()[position] != before[position]
            assert fast(x) == "looked up"


def test_another_dtype_for_autocast_is_seen():
    fast, x = ssmc.compile(nn.Linear(5, 4).requires_grad_(False)), torch.randn(3, 5)
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast("cpu", dtype):
            assert fast(x).dtype == dtype
            repeat_of(fast, x)


def test_a_new_adapter_is_seen():
    fast, x = ssmc.compile(lambda x: F.silu(x)), torch.randn(3, 5)
    repeat_of(fast, x)
    with ssmc.register_adapter("torch.nn.functional:silu", lambda _, x: x.sin()):
        assert_close(fast(x), x.sin())


def with_attribute(x):
    x.scale = 2
    return x


def square():
    return torch.randn(4, 4, dtype=torch.complex64)


def lost_history():
    parameter = square().requires_grad_()
    with torch.no_grad():
        view = parameter[:]
        parameter.zero_()
    return view


#: Each gives two tensors, which differ from two of `square()` in one way.
OTHER_TENSORS = {
    "shape": lambda: (square()[:3], square()),
    "rank": lambda: (square()[None], square()),
    "strides": lambda: (square(), square().t()),
    "dtype": lambda: (square().to(torch.complex128), square()),
    "device": lambda: (square().to("meta"), square()),
    "leaf": lambda: (square().requires_grad_(), square()),
    "history": lambda: (square().requires_grad_().clone(), square()),
    "lost history": lambda: (lost_history(), square()),
    "conjugate": lambda: (square().conj(), square()),
    "negation": lambda: (square(), torch._neg_view(square())),
    "one tensor": lambda: (square(),) * 2,
    "one memory": lambda: (x := square(), x.detach()),
    "one element": lambda: (
        (x := square().repeat(2, 1).view(-1))[:16].view(4, 4),
        x[15:31].view(4, 4),
    ),
    "strides of one row": lambda: (square()[:1], square()),
    "other strides of one row": lambda: (square().as_strided((1, 4), (9, 1)), square()),
    "count": lambda: (square(),),
}


def test_signatures_are_told_apart():
    signatures, makers = Signatures(), [lambda: (square(), square()), *OTHER_TENSORS.values()]
    for make in makers * 2:
        tensors = make()
        assert signatures.of(tensors) == layout.signature(tensors)
    with mock.patch.object(layout, "signature", side_effect=AssertionError):
        signatures.of(square().repeat(2, 1).chunk(2))


def left_by(transform, x):
    seen = []
    transform(lambda x: seen.append(x) or x.abs().sum())(x)
    return seen[0]


OTHER_ARGUMENTS = {
    **OTHER_TENSORS,
    "attribute": lambda: (square(), with_attribute(square())),
    "parameter": lambda: (nn.Parameter(square(), False), square()),
    "sparse": lambda: (square().to_sparse(), square()),
    "nested": lambda: (torch.nested.nested_tensor([*square()]), square()),
    "wrapped": lambda: (left_by(torch.func.vmap, square()[None]), square()),
    "wrapped for a gradient": lambda: (left_by(torch.func.grad, square()), square()),
    "number": lambda: (square(), 2.0),
}


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_other_arguments_are_seen():
    fast = ssmc.compile(torch.add)
    repeat = repeat_of(fast, square(), square())
    for name, make in OTHER_ARGUMENTS.items():
        assert repeat.tensors_of(make(), {}) is None, name
    assert repeat.tensors_of((square(), square()), {"alpha": 2}) is None


def test_other_keywords_and_numbers_are_seen():
    def model(x, state, scale=1, how="add"):
        return scale * (x + state[0] if how == "add" else x - state[1])

    fast, (x, h, c) = ssmc.compile(model), torch.randn(3, 4).unbind()
    usual = {"state": (h, c), "scale": 2, "how": "add"}
    for change in (
        {"scale": 3},
        {"scale": 2.5},
        {"how": "subtract"},
        {"state": [c, h]},
        {"state": (x, c)},
    ):
        repeat_of(fast, x, **usual)
        assert_close(fast(x, **usual | change), model(x, **usual | change))
        fast = ssmc.compile(model)


class Slotted:
    __slots__ = ("first", "second")


class Foreign:
    """An installed package's class, of which only the attributes that a model read are followed."""

    __module__ = "torch"


def having(made, **attributes):
    for name, value in attributes.items():
        setattr(made, name, value)
    return made


def kinds_of_arguments():
    """Each differs from the others in one way that a key or its numbers show. All are new."""
    x, y, shared = torch.zeros(1), torch.zeros(1), []
    values = (1, 2, 1.0, True, None, "1", -0.0, math.nan, 1j, torch.int8, int, float, x)
    values += ((1,), (1, 2), [1], [1, 2], torch.Size([1]), {"a"}, {"b"}, deque([1]), deque([1], 2))
    held = [(x, y), [x, y], ((x,), y), (x, (y,)), {"a": x, "b": y}, {"b": x, "a": y}, {1: x}]
    held += [[[], []], [shared, shared], OrderedDict(a=x), having(OrderedDict(a=x), b=y)]
    held += [having(torch.zeros(1), a=1), having(torch.zeros(1), a=y), nn.Parameter(x)]
    for kind in (types.SimpleNamespace, Slotted, Foreign):
        held += [having(kind(), first=x), having(kind(), first=x, second=(y, 2.5))]
        held += [having(kind(), first=(ring := kind())), having(ring, first=ring)]
    held += [[having(Foreign(), __dict__=table) for table in ({}, {})]]
    return [
        *(((x, y), {"a": each}) for each in values),
        *(((each,), {}) for each in held),
        *(((), {a: x, b: [y, 1.5]}) for a, b in ("ab", "ba")),
    ]


def arguments_that_need_a_walk():
    x, table = torch.zeros(1), {}
    held = [nn.Tanh(), lambda: x, np.zeros(2), slice(x, None), {(1,): x}, {1}, x.to_sparse]
    held += [[having(Foreign(), __dict__=table) for _ in range(2)]]
    return [*(((each,), {}) for each in held), ((x,), {"0": x.clone()})]


def test_known_arguments_have_the_key_of_their_snapshot():
    opened = {Foreign: frozenset({"first", "second"})}
    snapshots = ArgumentSnapshots(opened)
    for turn in range(3):
        usual = kinds_of_arguments()
        for number, (args, kwargs) in enumerate(usual + arguments_that_need_a_walk()):
            take = Call(print, args, kwargs, opened=opened).arguments
            found, expected = snapshots.of(args, kwargs, take), take()
            assert turn < 2 or isinstance(found, KnownArguments) == (number < len(usual)), args
            assert (found.key, found.numbers) == (expected.key, expected.numbers)
            assert [*map(id, found.tensors)] == [*map(id, expected.tensors)]
            assert [*map(id, found.objects)] == [*map(id, expected.objects)]
            if isinstance(found, KnownArguments):
                for position, place in enumerate(expected.places):
                    made = found.pattern.place_among(found.objects, position)
                    assert (type(made), id(made.holder)) == (type(place), id(place.holder))
            assert found.tensor_names == expected.tensor_names


def moved_between_dicts(held):
    held.second.clear()
    held.first["c"] = 3
    held.second["d"] = 4


HELD_CHANGES = {
    "order": lambda held: held.ordered.move_to_end("a"),
    "key": lambda held: held.first.update(c=held.first.pop("b")),
    "boundary": moved_between_dicts,
    "set": lambda held: held.names.symmetric_difference_update("bc"),
    "rotation": lambda held: held.queue.rotate(),
    "filling": lambda held: held.empty.append(None),
    "type": lambda held: held.first.update(a=1.0),
    "class": lambda held: setattr(held.layer, "__class__", nn.Tanh),
}


@pytest.mark.parametrize("change", HELD_CHANGES)
def test_a_snapshot_sees_each_kind_of_place(change):
    held = types.SimpleNamespace(
        first={"a": 1, "b": 2},
        second={"c": 3, "d": 4},
        ordered=OrderedDict(a=None, b=None),
        names={"a", "b"},
        queue=deque("ab"),
        empty=[],
        layer=nn.Sigmoid(),
    )
    snapshot = Snapshot({"held": held})
    assert snapshot.current_numbers() == snapshot.numbers
    HELD_CHANGES[change](held)
    assert snapshot.current_numbers() is None


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layer = nn.Embedding(6, 4), nn.Linear(4, 4)

    def forward(self, tokens, bias):
        y = F.dropout(self.layer(self.table(tokens)) + bias, 0.5) * torch.tensor([1.0, 2, 3, 4])
        return {"y": y, "tokens": tokens, "rows": 3}


def test_results_and_gradients_are_those_of_a_first_call():
    model, tokens, bias = Tagger(), torch.tensor([1, 5, 1]), leaf(4)
    fast = ssmc.compile(model)

    def observed():
        torch.manual_seed(1)
        result = fast(tokens, bias.exp())
        penalty = sum(g.sum() for g in gradients(result["y"] ** 2, bias, create_graph=True))
        return result, gradients(penalty, [bias, *model.parameters()])

    first = observed()
    repeat_of(fast, tokens, bias.exp())
    assert_close(observed(), first, rtol=0, atol=0)
    assert not torch.equal(fast(tokens, bias.exp())["y"], first[0]["y"])
    with pytest.raises(IndexError):
        fast(torch.tensor([1, 6, 1]), bias.exp())


def test_saved_inputs_are_still_protected():
    model, x = nn.Linear(4, 4), torch.randn(3, 4)
    fast, overwrite = ssmc.compile(model), ssmc.compile(lambda x: x.add_(1).sum())
    repeat_of(fast, x)
    expected, y = gradients(model(x) ** 2, model.weight), fast(x)
    overwrite(x)
    assert_close(gradients(y**2, model.weight), expected)
    y = fast(x)
    x.add_(1)
    with pytest.raises(ssmc.Error, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_second_backward_raises_though_nothing_was_saved():
    fast, x = ssmc.compile(lambda x: x + 1), leaf(3)
    repeat_of(fast, x)
    y = fast(x)
    assert not y.grad_fn.saved_tensors
    gradients(y, x, retain_graph=True)
    y.backward(torch.ones(3))
    with pytest.raises(RuntimeError, match="a second time"):
        y.backward(torch.ones(3))


def test_no_argument_is_kept_alive():
    fast, x = ssmc.compile(nn.Linear(4, 4)), torch.randn(3, 4)
    repeat_of(fast, input=x)
    reference = weakref.ref(x)
    gc.disable()
    try:
        del x
        assert reference() is None
    finally:
        gc.enable()


def test_the_python_of_a_call_does_not_grow_with_the_model():
    def cost(layers, rows):
        fast = ssmc.compile(nn.Sequential(*(nn.Linear(4, 4) for _ in range(layers))))
        inputs = [torch.randn(count, 4) for count in rows]
        with torch.no_grad():
            for x in inputs * 4:
                fast(x)
            return python_calls(lambda: [fast(x) for x in inputs])

    for rows in ([3], [3, 2]):
        assert cost(12, rows) == cost(2, rows)
