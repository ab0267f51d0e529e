"""Checkpointed regions save only their inputs, and backward computes the rest again."""

import re
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from backends import plans
from comparing import assert_same, gradients, leaf, to_second_order
from models.recurrent import Hidden
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import ssmc


def memory(model, *inputs):
    """The bytes of the tape, and of backward's scratch."""
    line = ssmc.explain(model, inputs).splitlines()[-1]
    units = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
    tape, _, scratch = (float(n) * units[unit] for n, unit in re.findall(r"([\d.]+) (\w*B)", line))
    return tape, scratch


def block(width):
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
    )


class Stack(nn.Module):
    def __init__(self, depth, width, run):
        super().__init__()
        self.blocks, self.run = nn.ModuleList(block(width) for _ in range(depth)), run

    def forward(self, x):
        for each in self.blocks:
            x = self.run(lambda x, each=each: x + each(x), x)
        return x


@pytest.mark.parametrize("reentrant", [False, True])
def test_only_the_inputs_of_regions_are_saved(reentrant):
    x, run = leaf(4, 256, 32), partial(checkpoint, use_reentrant=reentrant)
    (_, shallow), (tape, scratch) = (memory(Stack(depth, 32, run), x) for depth in (3, 12))
    assert tape <= 12 * x.nbytes
    assert scratch < 1.2 * shallow


def test_an_outer_region_keeps_only_the_inputs_of_those_in_it():
    x, run = leaf(4, 256, 32), partial(checkpoint, use_reentrant=False)
    stack = Stack(12, 32, run)
    (_, apart), (tape, scratch) = memory(stack, x), memory(lambda x: run(stack, x), x)
    assert tape <= x.nbytes
    assert scratch <= apart + 13 * x.nbytes


@pytest.mark.parametrize("name", ["Llama", "Mamba"])
def test_transformers_switch(name):
    def make(depth):
        options = {"intermediate_size": 64, "num_attention_heads": 2} if name == "Llama" else {}
        model = Hidden(name, 32, depth, **options)
        model.model.gradient_checkpointing_enable()
        return model

    x = leaf(2, 256, 32)
    (tape, scratch), (more, deep) = (memory(make(depth), x) for depth in (2, 4))
    assert more - tape <= 2.2 * x.nbytes
    assert deep < 1.2 * scratch


def chunked_loss(x, w):
    """Each chunk's logits are gone before the next is computed."""
    return sum(
        checkpoint(lambda x: (x @ w + w[0]).logsumexp(-1).sum(), part, use_reentrant=False)
        for part in x.unbind()
    )


@pytest.mark.parametrize(("chunks", "rows"), [(16, 64), (100, 512)])
def test_a_loop_of_regions_is_not_merged(chunks, rows):
    x, w = leaf(chunks, rows, 8), leaf(8, 2048)
    assert sum(memory(chunked_loss, x, w)) < 5 * rows * 2048 * 4


def test_the_places_of_a_pooling_are_not_saved():
    def pooled(x):
        for _ in range(3):
            x = checkpoint(lambda x: F.max_pool2d(x.sin(), 3, 1, 1), x, use_reentrant=False)
        return x

    x = leaf(2, 4, 32, 32)
    assert memory(pooled, x)[0] <= 3 * x.nbytes


def recurrence(x, w):
    h, steps = x[0], []
    for t in range(len(x)):
        h = checkpoint(lambda h, x: (h @ w + x).tanh(), h, x[t], use_reentrant=False)
        steps.append(h)
    return torch.stack(steps)


def test_a_long_loop_of_regions_still_folds(graph_of):
    sizes = [len(graph_of(recurrence, leaf(n, 3), leaf(3, 3))["nodes"]) for n in (100, 200)]
    assert sizes[0] == sizes[1]


def region(function):
    return lambda x, w: checkpoint(function, x, w, use_reentrant=False) @ w


def with_loop(x, w):
    h = x[0]
    for t in range(len(x)):
        h = (h @ w).sin() + x[t]
    return h * x


MODELS = {
    "maximum": region(lambda x, w: (x @ w).amax(0, keepdim=True)),
    "search": region(lambda x, w: w[(x @ w).argmax(1)] * (x @ w)),
    "nested": region(lambda x, w: region(lambda x, w: (x @ w).tanh())(x, w).softmax(-1)),
    "loop inside": region(with_loop),
    "loop outside": lambda x, w: recurrence(x.repeat(6, 1), w),
    "complex": region(lambda x, w: torch.fft.ifft(torch.fft.fft(x @ w).square()).real),
    "sequential": lambda x, w: checkpoint_sequential(
        [lambda x: x @ w, torch.tanh] * 3, 3, x, use_reentrant=False
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_gradients(interpreter, name):
    def scenario(call, _):
        inputs = [leaf(12, 3, dtype=torch.float64), leaf(3, 3, dtype=torch.float64)]
        first = gradients(call(*inputs), inputs)
        return first, name == "nested" and to_second_order(call(*inputs), inputs)

    assert_same(MODELS[name], scenario)


def test_dropout_is_drawn_once(backend):
    x, w = leaf(20, 6, device=backend.device), leaf(6, 6, device=backend.device)
    drop = partial(checkpoint, lambda x: F.dropout(x @ w).sin(), use_reentrant=False)
    fast = backend.compile(drop)
    y = fast(x)
    expected = (x @ w * 2 * (y != 0)).sin()
    torch.testing.assert_close(gradients(y, [x, w]), gradients(expected, [x, w]))
    assert plans(fast)[-1].tape_bytes <= 256


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("stash", [torch.sum, lambda h: h.square()[0]])
def test_a_tensor_that_leaves_a_region_on_the_side(interpreter, stash, reentrant):
    """It has a gradient only if the checkpoint is not reentrant."""

    def model(x, w):
        losses = []

        def part(x):
            losses.append(stash(h := (x @ w).tanh()))
            return (h @ w).view(-1), h[1:]

        y, rest = checkpoint(part, x, use_reentrant=reentrant)
        return y.sum() + rest.sum() + losses[0].sum()

    def scenario(call, _):
        x, w = leaf(4, 3), leaf(3, 3)
        call(x, w).backward()
        return x.grad, w.grad

    assert_same(model, scenario)


def test_a_reentrant_region_returns_a_selection(interpreter):
    def model(x):
        return checkpoint(lambda x: (y := x.sin())[y > 0], x, use_reentrant=True).mean()

    def scenario(call, _):
        call(x := leaf(9)).backward()
        return x.grad

    assert_same(model, scenario)
