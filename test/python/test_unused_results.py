"""What a custom function's backward gets for the results that nothing uses."""

import pytest
import torch
from comparing import assert_same, gradients, leaf, to_second_order

import ssmc

pytestmark = pytest.mark.usefixtures("interpreter")


class Telling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.set_materialize_grads(False)
        return x * 2, y * 3

    @staticmethod
    def backward(ctx, first, second):
        if second is None:
            return first * 10, None
        return (second if first is None else first * 2), second * 3


class Unprepared(Telling):
    @staticmethod
    def backward(ctx, first, second):
        return first * 2, second * 3


class Reusing(torch.autograd.Function):
    """Its backward reads the second result, which a second derivative then uses."""

    @staticmethod
    def forward(ctx, x):
        ctx.set_materialize_grads(False)
        results = x.sin(), x.cos()
        ctx.save_for_backward(*results)
        return results

    @staticmethod
    def backward(ctx, first, second):
        sine, cosine = ctx.saved_tensors
        return (0 if first is None else first * cosine) - (0 if second is None else second * sine)


class Normalised(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / gradient.norm()


def of_each_choice(call, _):
    inputs = leaf(3), leaf(3)
    results = call(*inputs)
    losses = [*results, sum(results)]
    return [gradients(loss, inputs, allow_unused=True, retain_graph=True) for loss in losses]


@pytest.mark.parametrize("used", [0, 1])
def test_none_for_a_result_that_the_model_drops(used):
    assert_same(lambda x, y: [Telling.apply(x, y)[used].sin()], of_each_choice)


def test_none_for_a_result_that_the_loss_drops():
    assert_same(lambda x, y: [t.sin() for t in Telling.apply(x, y)], of_each_choice)


@pytest.mark.parametrize("count", [1, 2])
def test_a_second_derivative_through_an_unused_result(count):
    def scenario(call, _):
        return to_second_order(call(x := leaf(3))[0], [x])

    assert_same(lambda x: Reusing.apply(x)[:count], scenario)


def test_a_backward_does_not_run_if_no_result_is_used():
    assert_same(lambda x, y: [x * y, Normalised.apply(x).sin()], of_each_choice)


def test_a_backward_that_cannot_take_none_fails_only_if_it_gets_one():
    first, second = ssmc.compile(lambda x, y: Unprepared.apply(x, y))(x := leaf(3), leaf(3))
    assert torch.autograd.grad((first + second).sum(), x, retain_graph=True)[0].tolist() == [2] * 3
    with pytest.raises(ssmc.Error, match="fails on a cotangent of None"):
        first.sum().backward()
