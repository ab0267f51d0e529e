"""A compiled call inside autograd, and the writes and aliases that it leaves."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import ssmc


def gradients(y, inputs, cotangent=None):
    return torch.autograd.grad(y, inputs, torch.ones_like(y) if cotangent is None else cotangent)


@pytest.fixture
def x():
    return torch.randn(3, 5, requires_grad=True)


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 4))


def test_each_call_has_its_own_tape(model, x):
    leaves = [x, *model.parameters()]
    assert_close(*(gradients(f(x) * f(2 * x), leaves) for f in (ssmc.compile(model), model)))


def test_retain_graph_and_accumulation(model, x):
    loss = ssmc.compile(model)(x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    assert_close(x.grad, 2 * gradients(model(x), x)[0])
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_the_tape_is_freed_with_the_graph(model, x):
    y = ssmc.compile(model)(x)
    tape = weakref.ref(y.grad_fn.saved_tensors[0])
    gc.disable()
    try:
        assert tape().numel() > 0
        del y
        assert tape() is None
    finally:
        gc.enable()


def test_a_write_before_backward_raises(model, x):
    y = ssmc.compile(model)(x)
    with torch.no_grad():
        x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_rebinding_before_backward_keeps_the_gradient(x):
    expected = x.detach().cos()
    y = ssmc.compile(torch.sin)(x)
    x.data = torch.zeros(3, 5)
    assert_close(gradients(y, x)[0], expected)


def test_checkpoint_and_copying_hooks(model, x):
    fast, expected = ssmc.compile(model), gradients(model(x), x)
    assert_close(gradients(checkpoint(fast, x, use_reentrant=False), x), expected)
    checkpoint(fast, x, use_reentrant=True).sum().backward()
    assert_close((x.grad,), expected)

    # The copies have other strides, and the tape's copy is out of alignment.
    def pack(tensor):
        return torch.cat([tensor[..., :1], tensor], -1)[..., 1:]

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        y = fast(x)
    assert_close(gradients(y, x), expected)


@pytest.mark.parametrize(
    "lay_out", [lambda t: t.t().contiguous().t(), lambda t: t[:1].expand(3, 5), torch.conj]
)
def test_cotangent_layouts(lay_out):
    z = torch.randn(3, 5, dtype=torch.complex64, requires_grad=True)
    cotangent = lay_out(torch.randn(3, 5, dtype=torch.complex64))
    assert_close(*(gradients(f(z), z, cotangent) for f in (ssmc.compile(torch.exp), torch.exp)))


def test_unused_and_integer_outputs_and_frozen_inputs(x):
    def model(x, frozen, cut):
        return x.sin() * frozen, x.exp(), x > 0, cut.detach() * 2

    cut = x.exp()
    cut.sum().backward()  # Its history is gone, so backward must not visit it.
    x.grad = None
    frozen = torch.randn(3, 5)
    first, _, positive, constant = ssmc.compile(model)(x, frozen, cut)
    assert torch.equal(positive, x > 0)
    assert not constant.requires_grad
    first.sum().backward()
    assert_close(x.grad, x.cos() * frozen)


def test_tied_parameters(x):
    model = nn.Sequential(nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 5))
    model[2].weight = model[0].weight
    assert_close(*(gradients(f(x), model[0].weight) for f in (ssmc.compile(model), model)))


def test_a_result_can_be_written_to(model, x):
    assert_close(*(gradients(f(x).relu_(), x) for f in (ssmc.compile(model), model)))


@pytest.mark.parametrize(
    "write",
    [
        lambda h, x: h.mul_(x),
        lambda h, x: h[1].zero_(),
        lambda h, x: h.zero_(),
        lambda h, x: h.data.mul_(2),
    ],
)
def test_a_write_to_a_computed_argument_joins_its_history(write, x):
    def run(function):
        h = x * 3
        function(h, x)
        return h, gradients(h.sin() + x, x)

    assert_close(run(ssmc.compile(write)), run(write))


def test_results_that_alias_arguments(x):
    def model(x):
        return x, x[1:, ::2], x.detach().t(), x.sin()

    part = x[1:]
    same, view, detached, _ = ssmc.compile(model)(part)
    assert same is part
    assert_close(gradients(view, x), gradients(model(part)[1], x))
    assert not detached.requires_grad
    x.data.zero_()
    assert_close((view, detached), model(part)[1:3])


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("now", torch.randn(3, 5))
        self.register_buffer("before", torch.randn(3, 5))

    def forward(self, x):
        y = (x * self.now + self.before).sin()
        self.now, self.before = y.detach(), self.now
        return y


def test_assigned_buffers(x):
    model = Recurrent()
    reference, fast = copy.deepcopy(model), ssmc.compile(model)
    for _ in range(3):
        held, value = model.now, model.now.clone()
        y, expected = fast(x), reference(x)
        assert_close((y, gradients(y, x)), (expected, gradients(expected, x)))
        assert_close(model.state_dict(), reference.state_dict())
        assert torch.equal(held, value)
        assert model.now.data_ptr() == y.data_ptr()


def test_a_literal_is_fresh_on_every_call():
    fast, x = ssmc.compile(lambda x: torch.tensor([1.0, 2.0]).mul_(x)), torch.full((2,), 3.0)
    assert [fast(x).tolist() for _ in range(2)] == [[3.0, 6.0]] * 2


def test_thread_counts(model, x):
    fast, threads = ssmc.compile(model), torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert_close(gradients(fast(x), x), gradients(model(x), x))
    finally:
        torch.set_num_threads(threads)
