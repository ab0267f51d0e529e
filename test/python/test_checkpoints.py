"""Eager's backward runs a checkpointed function again, so its changes to state happen twice."""

import contextlib
from functools import partial

import pytest
import torch
from comparing import assert_same, leaf
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import ssmc

pytestmark = pytest.mark.usefixtures("interpreter")


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].cos()


class Model(nn.Module):
    def __init__(self, part, **options):
        super().__init__()
        self.part, self.options = part, {"use_reentrant": False} | options
        self.linear, self.norm = nn.Linear(3, 3), nn.BatchNorm1d(3)
        self.total, self.log = nn.Buffer(torch.zeros(())), []

    def forward(self, x):
        return checkpoint(getattr(self, self.part), x * 2, **self.options)

    def normed(self, x):
        return self.norm(self.linear(x))

    def squashed(self, x):
        return self.normed(x).tanh()

    def rooted(self, x):
        return self.normed(x).sigmoid().sqrt()

    def projected(self, x):
        return self.linear(self.norm(x))

    def two_results(self, x):
        y = self.normed(x)
        return y.sin(), y.cos()

    def around_the_last_save(self, x):
        self.total += 1
        y = Sine.apply(x)
        self.total += 10
        return y

    def in_python(self, x):
        self.total = self.total / 2 + x.detach().sum()
        return x.tanh()

    def nested(self, x):
        self.total += 1
        return checkpoint(self.normed, x.sin(), use_reentrant=False)

    def nested_and_saved(self, x):
        return self.nested(x).sin()

    def in_sequence(self, x):
        return checkpoint_sequential([self.linear, self.norm, torch.sin], 2, x, use_reentrant=False)


def two_steps(call, model):
    seen = []
    for x in (leaf(4, 3), leaf(4, 3)):
        y = call(x)
        seen.append([state.clone() for state in model.buffers()])
        sum(y).sin().sum().backward()
        seen += [x.grad, [state.clone() for state in model.buffers()]]
    return seen


@pytest.mark.parametrize(
    ("part", "options"),
    [
        ("normed", {}),
        ("normed", {"use_reentrant": True}),
        ("two_results", {}),
        ("around_the_last_save", {}),
        ("around_the_last_save", {"early_stop": False}),
        ("in_python", {}),
        ("nested", {}),
        ("nested_and_saved", {}),
        ("in_sequence", {}),
    ],
)
def test_backward_changes_the_state_again(part, options):
    assert_same(Model(part, **options), two_steps)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("is_last", [True, False])
@pytest.mark.parametrize("part", ["normed", "squashed", "rooted", "projected"])
def test_a_second_backward_runs_it_again_where_eager_does(part, is_last):
    def penalties(call, model):
        seen, weights = [], torch.randn(4, 3)
        for penalised in (0, 1):
            inputs = leaf(4, 3), model.get_parameter("0.linear.weight")
            first = torch.autograd.grad(call(inputs[0]), inputs, weights, create_graph=True)
            penalty = first[penalised].square().sum()
            seen += [torch.autograd.grad(penalty, inputs, materialize_grads=True)]
            seen += [state.clone() for state in model.buffers()]
        return seen

    assert_same(nn.Sequential(Model(part), *[nn.Linear(3, 3)] * (not is_last)), penalties)


def test_only_the_callers_own_hook_stops_a_second_derivative():
    y = ssmc.compile(Model("squashed"))(x := leaf(4, 3))
    y.register_hook(lambda _: None)
    (gradient,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    with pytest.raises(ssmc.Error, match="has a hook"):
        gradient.sum().backward()


def test_a_gradient_inside_the_model_names_the_checkpoint():
    model = Model("normed")
    with pytest.raises(ssmc.Error, match=r"checkpointed function.*autograd.grad inside"):
        ssmc.compile(lambda x: torch.autograd.grad(model(x).sin().sum(), x))(leaf(4, 3))


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_a_cumulative_average_is_not_recorded_for_each_count(is_checkpointed):
    model = Model("normed")
    model.norm.momentum = None
    model = model if is_checkpointed else model.norm
    fast = assert_same(model, lambda *both: [two_steps(*both) for _ in range(2)])
    assert ssmc.stats(fast).recordings == 1 + is_checkpointed


def test_the_second_run_is_in_its_own_context():
    @contextlib.contextmanager
    def frozen(norm):
        before, norm.momentum = norm.momentum, 0.0
        try:
            yield
        finally:
            norm.momentum = before

    class Frozen(Model):
        def forward(self, x):
            def contexts():
                return contextlib.nullcontext(), frozen(self.norm)

            return checkpoint(self.normed, x, use_reentrant=False, context_fn=contexts)

    assert_same(Frozen("normed"), two_steps)


def test_an_argument_may_be_refilled_before_backward():
    norms, x = [nn.BatchNorm1d(3) for _ in range(2)], torch.randn(4, 3)
    checkpoint(norms[0], x, use_reentrant=False).sum().backward()
    y = ssmc.compile(partial(checkpoint, norms[1], use_reentrant=False))(x)
    x.data.zero_()
    y.sum().backward()
    torch.testing.assert_close(norms[1].state_dict(), norms[0].state_dict())


def test_a_graph_cannot_hold_the_second_run(graph_of):
    model = Model("normed")
    with pytest.raises(ssmc.Error, match=r"checkpoint.*changes state.*\n.*return checkpoint"):
        graph_of(model, torch.randn(4, 3))
    assert graph_of(model.eval(), torch.randn(4, 3))["nodes"]
