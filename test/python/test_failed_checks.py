"""What raises in eager because of a tensor's values raises when compiled, in backward too."""

import operator
from functools import partial

import pytest
import torch
from comparing import leaf
from torch.testing import assert_close

import ssmc

DIVISIONS = {
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "fmod": torch.fmod,
    "floor": partial(torch.div, rounding_mode="floor"),
    "trunc": partial(torch.div, rounding_mode="trunc"),
    "in_place": lambda a, b: a.clone().floor_divide_(b),
    "of_a_number": lambda _, b: 7 % torch.as_tensor(b),
}


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize("divide", DIVISIONS.values(), ids=DIVISIONS)
def test_integer_division_by_zero(divide):
    totals, counts = torch.tensor([[12, -7, 9]] * 2), torch.tensor([4, 2, -3], dtype=torch.int8)
    fast = ssmc.compile(lambda a, b: divide(a, b))
    assert_close(fast(totals, counts), divide(totals, counts))
    counts[1] = 0
    for divisor in (counts, 0):
        with pytest.raises(ssmc.Error, match=r"test_failed_checks.py:\d+: .* divided by zero"):
            fast(totals, divisor)


def test_the_lowest_integer_divided_by_minus_one_wraps(backend):
    def model(a, b):
        return [f(a.to(t), b.to(t)) for f in (operator.floordiv, operator.mod) for t in types]

    types = (torch.int32, torch.int64)
    results = backend.compile(model)(
        torch.tensor([-(2**31), -(2**63)], device=backend.device),
        torch.tensor([-1, -1], device=backend.device),
    )
    assert [r.tolist() for r in results] == [[-(2**31), 0], [2**31, -(2**63)], [0, 0], [0, 0]]


@pytest.mark.usefixtures("interpreter")
def test_an_integer_to_a_negative_power():
    with pytest.raises(ssmc.Error, match="a negative exponent"):
        ssmc.compile(lambda x: x**-1)(torch.tensor([2]))


class Lookup(torch.autograd.Function):
    """Counts its tokens from one in forward, but from zero in backward."""

    @staticmethod
    def forward(ctx, table, tokens):
        ctx.save_for_backward(tokens)
        ctx.rows = len(table)
        return table[tokens - 1]

    @staticmethod
    def backward(ctx, gradient):
        (tokens,) = ctx.saved_tensors
        return gradient.new_zeros(ctx.rows).index_add(0, tokens, gradient), None


def squared_lookup(table, tokens):
    return Lookup.apply(table, tokens).square().sum()


GOOD, BAD = torch.tensor([1, 3, 3]), torch.tensor([1, 4, 4])
OUT_OF_RANGE = r"test_failed_checks.py:\d+: error: an index of index_add is out of range"


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_bad_index_in_a_custom_backward(backend, create_graph):
    table, fast = leaf(4, device=backend.device), backend.compile(squared_lookup)
    good, bad = GOOD.to(backend.device), BAD.to(backend.device)
    found, expected = (
        torch.autograd.grad(call(table, good), table, create_graph=create_graph)
        for call in (fast, squared_lookup)
    )
    assert_close(found, expected)
    loss = fast(table, bad)
    with pytest.raises(IndexError, match=OUT_OF_RANGE):
        torch.autograd.grad(loss, table, create_graph=create_graph)


def test_the_kind_of_check_and_not_its_message_chooses_the_exception():
    def model(level, label):
        torch._assert_async(level < 9, "the level is out of range")
        return torch.nn.functional.one_hot(label, 3) * level

    fast = ssmc.compile(model)
    with pytest.raises(IndexError, match="a class of one_hot is out of range"):
        fast(torch.tensor(1.0), torch.tensor(3))
    with pytest.raises(ssmc.Error, match="the level is out of range") as caught:
        fast(torch.tensor(10.0), torch.tensor(2))
    assert not isinstance(caught.value, IndexError)


@pytest.mark.usefixtures("interpreter")
def test_a_custom_backward_that_forward_runs():
    def model(table, tokens):
        return torch.autograd.grad(squared_lookup(table, tokens), table)[0]

    table, fast = leaf(4), ssmc.compile(model)
    assert_close(fast(table, GOOD), model(table, GOOD))
    with pytest.raises(ssmc.Error, match=OUT_OF_RANGE):
        fast(table, BAD)


@pytest.mark.usefixtures("interpreter")
def test_a_custom_backward_that_the_loss_does_not_reach():
    table = leaf(4)
    looked_up, doubled = ssmc.compile(lambda t, i: (squared_lookup(t, i), 2 * t))(table, BAD)
    doubled.sum().backward(retain_graph=True)
    assert_close(table.grad, torch.full((4,), 2.0))
    with pytest.raises(ssmc.Error, match=OUT_OF_RANGE):
        looked_up.backward()
