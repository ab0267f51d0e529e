"""Many calls that write to state before one backward."""

import sys

import pytest
import torch
from comparing import assert_same, gradients, leaf
from torch import nn

import ssmc


class Cell(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.way = way
        self.register_buffer("memory", torch.randn(2048, 8))

    def forward(self, x, row):
        y = self.memory @ x
        if self.way == "whole":
            self.memory.mul_(0.99)
        else:
            self.memory.index_copy_(0, row, x.detach()[None])
        return (x + y.mean()).sin()


def chain(call, steps):
    x = start = leaf(8)
    for step in range(steps):
        x = call(x, torch.tensor([step * 7 % 40]))
    return gradients(x, start)


def python_calls(function):
    count = 0

    def note(*_):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        function()
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("way", ["whole", "row"])
def test_a_step_costs_the_same_however_many_came_before(way):
    fast = assert_same(Cell(way), lambda call, _: chain(call, 60))
    short, long = (python_calls(lambda n=steps: chain(fast, n)) / steps for steps in (60, 300))
    assert long < 1.1 * short


def test_backwards_in_any_order_and_more_than_once():
    def scenario(call, _):
        x = leaf(8)
        results = [call(x, torch.tensor([step % 5])) for step in range(40)]
        order = [*torch.randperm(40).tolist(), 3, 3, 0, 39]
        return [gradients(results[step], x, retain_graph=True) for step in order]

    assert_same(Cell("row"), scenario)


def test_a_write_from_outside_raises_after_many_patches():
    fast = ssmc.compile(model := Cell("row"))
    results = [fast(leaf(8), torch.tensor([step])) for step in range(40)]
    model.memory.add_(1)
    with pytest.raises(ssmc.Error, match="modified by an inplace operation"):
        results[0].sum().backward()


def test_steps_that_write_the_next_row_of_one_tensor():
    def step(x, row, following):
        following.data.copy_(row * 0.9)
        return (x * row).sin()

    def run(call, steps):
        rows, x = torch.randn(steps + 1, 8), leaf(8)
        return gradients(sum(call(x, rows[i], rows[i + 1]) for i in range(steps)), x)

    fast = assert_same(step, lambda call, _: run(call, 60))
    short, long = (python_calls(lambda n=steps: run(fast, n)) / steps for steps in (60, 240))
    assert long < 1.2 * short
