"""Double backward, `autograd.grad` inside a model, and custom functions."""

import pytest
import torch
import torch.nn.functional as F
from comparing import assert_same, gradients, leaf, to_second_order
from models.s4d import S4D
from torch import nn
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

import ssmc


@pytest.mark.slow(backend=["emulated"])
def test_double_backward_through_raised_ops(backend):
    def scenario(call, model):
        x = leaf(2, 3, 20, device=backend.device)
        y = call(x)
        return to_second_order(y[0] if isinstance(y, tuple) else y, [x, *model.parameters()])

    with torch.device(backend.device):
        assert_same(S4D(3, 4), scenario, backend.compile)


@pytest.mark.usefixtures("interpreter")
class TestAroundTheModel:
    def test_gradcheck_to_the_third_order(self):
        fast = ssmc.compile(lambda x, y: (x * y.exp()).sin().cumsum(0))
        inputs = [leaf(2, dtype=torch.float64) for _ in range(2)]
        assert torch.autograd.gradgradcheck(fast, inputs, fast_mode=True)
        assert torch.autograd.gradgradcheck(
            lambda *x: gradients(fast(*x), x, create_graph=True), inputs, fast_mode=True
        )

    def test_a_product_by_a_zero_cotangent(self):
        def scenario(call, _):
            return torch.autograd.functional.jvp(call, leaf(3), torch.randn(3))

        assert_same(lambda x: x.sin() * x, scenario)

    def test_dropout_keeps_its_mask(self):
        x = leaf(50)
        y, (first,), _ = to_second_order(ssmc.compile(lambda x: F.dropout(x.exp()))(x), [x])
        assert torch.equal(first == 0, y == 0)

    def test_only_the_inputs_of_used_results_get_gradients(self):
        def scenario(call, _):
            x, y, z = leaf(3), leaf(3), leaf(3)
            return gradients(call(x, y, z)[0], [x, y, z], allow_unused=True)

        assert_same(lambda x, y, z: (x * z.sign(), y * x), scenario)


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv1d(2, 4, 3, stride=2), nn.Linear(4, 1)

    def score(self, x):
        spectrum = torch.stft(
            x.flatten(0, 1), 4, 2, window=torch.hann_window(4), return_complex=True
        )
        return (
            self.head(self.conv(x).tanh().mean(-1))
            + (spectrum.abs() * spectrum.angle().cos()).mean()
        )

    def slope(self, x, by=None, **options):
        y = self.score(x)
        return torch.autograd.grad(y, x if by is None else by, torch.ones_like(y), **options)[0]

    def by_the_input(self, x):
        return self.slope(x, create_graph=True).norm(dim=1)

    def by_a_new_leaf(self, x):
        return self.slope((x * 0.5).detach().requires_grad_(), create_graph=True) * x

    def by_a_copy(self, x):
        copy = x.clone()
        (slope,) = torch.autograd.grad(
            (self.score(copy) * self.score(x)).sum(), copy, create_graph=True
        )
        return slope

    def by_a_parameter(self, x):
        return self.slope(x, self.conv.weight, create_graph=True)

    def without_a_graph(self, x):
        return self.slope(x).sum() * self.score(x)

    def twice(self, x):
        return torch.autograd.grad(self.by_the_input(x).sum(), x, create_graph=True)[0]

    def after_writes(self, x):
        h = x * 2
        older = h[:, :, 1:]
        h.sin_()
        y = self.score(older).sum() + h.square().sum()
        h.data.mul_(0.5)
        return torch.autograd.grad(y + h.cos().sum(), h, create_graph=True)[0]

    def while_frozen(self, x):
        self.requires_grad_(False)
        y = self.score(x)
        self.requires_grad_(True)
        return y * self.score(x.detach())

    def checkpointed(self, x):
        return checkpoint(self.score, x, use_reentrant=False)

    def forward(self, x, method):
        return getattr(self, method)(x)


@pytest.mark.usefixtures("interpreter")
class TestInsideTheModel:
    @pytest.mark.parametrize(
        "method",
        [
            "by_the_input",
            "by_a_new_leaf",
            "by_a_copy",
            "by_a_parameter",
            "without_a_graph",
            "twice",
            "after_writes",
            "while_frozen",
            "checkpointed",
        ],
    )
    def test_gradients_of_a_gradient(self, method):
        def scenario(call, model):
            x = leaf(2, 2, 9, dtype=torch.float64)
            y = call(x, method)
            return y, gradients(y, [x, *model.parameters()], materialize_grads=True)

        torch.set_default_dtype(torch.float64)
        try:
            assert_same(Critic(), scenario)
        finally:
            torch.set_default_dtype(torch.float32)

    def test_an_argument_that_is_made_to_require_a_gradient(self):
        def model(x):
            with torch.enable_grad():
                energy = x.requires_grad_().sin().square().sum()
                return torch.autograd.grad(energy, x, create_graph=True)[0]

        def scenario(call, _):
            x, y = torch.randn(3), torch.randn(3)
            with torch.no_grad():
                force = call(y)
            return force, gradients(call(x), x), x.requires_grad

        assert_same(model, scenario)

    def test_an_unused_input(self):
        def model(x, y):
            used, unused = torch.autograd.grad(x.sin().sum(), [x, y], allow_unused=True)
            return used, unused is None

        assert_same(model, lambda call, _: call(leaf(3), leaf(3)))


class Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, rate):
        ctx.rate = rate
        return x

    @staticmethod
    def backward(ctx, gradient):
        return Reverse.apply(-ctx.rate * gradient, 1.0), None


class Clip(torch.autograd.Function):
    """Its backward is not linear, and joins two cotangents."""

    @staticmethod
    def forward(ctx, x):
        order = x.argsort()
        ctx.mark_non_differentiable(order)
        return x * 2, order, x * 3, "note"

    @staticmethod
    def backward(ctx, first, _, second, __):
        total = first + second
        total[0] = 0
        return total.clamp(-0.3, 0.3)


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(x, gain, shift=1.0):
        return (x * gain).exp() + shift

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs[:2], output)
        ctx.shift = inputs[2]

    @staticmethod
    def backward(ctx, gradient):
        x, gain, y = ctx.saved_tensors
        inner = gradient * (y - ctx.shift)
        return inner * gain, inner * x if ctx.needs_input_grad[1] else None, None


class Dirty(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 5


class Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    @once_differentiable
    def backward(ctx, gradient):
        with torch.enable_grad():
            x = ctx.saved_tensors[0].detach().requires_grad_()
            return torch.autograd.grad(x.tanh(), x, gradient)[0]


class WithOut(Recomputed):
    @staticmethod
    def backward(ctx, gradient):
        return torch.mul(gradient.mul_(2), ctx.saved_tensors[0].cos(), out=torch.empty(3))


bound_early = Round.apply


def overwrites_what_was_saved(x, gain):
    h = x * 2
    y = Exp.apply(h, gain)
    h.data.zero_()
    return y.mul_(x)


def dirties_a_view(x, gain):
    h = x * gain
    Dirty.apply(h[1:])
    return h.sin()


FUNCTIONS = {
    "straight through": lambda x, gain: bound_early(x * 3).sin() * gain,
    "identity": lambda x, gain: Reverse.apply(x, 0.5).sin() * Reverse.apply(gain, 2.0),
    "several results": lambda x, gain: (lambda a, order, b, _: (a * gain * b)[order])(
        *Clip.apply(x)
    ),
    "equal calls": lambda x, gain: Clip.apply(x)[0] * gain + Clip.apply(x)[0],
    "setup_context": lambda x, gain: Exp.apply(x, gain) * Exp.apply(x, gain.detach(), 2.0),
    "overwritten": overwrites_what_was_saved,
    "dirty": dirties_a_view,
}


@pytest.mark.usefixtures("interpreter")
class TestCustomFunctions:
    @pytest.mark.parametrize("name", FUNCTIONS)
    def test_it_keeps_its_backward(self, name):
        def scenario(call, _):
            inputs = [leaf(4), leaf(1)]
            with torch.no_grad():
                plain = call(*inputs)
            first = gradients(call(*inputs), inputs)
            return plain, first, to_second_order(call(*inputs), inputs), [x.grad_fn for x in inputs]

        assert_same(FUNCTIONS[name], scenario)

    @pytest.mark.parametrize("function", [Recomputed, WithOut])
    def test_once_differentiable(self, function):
        fast = assert_same(function.apply, lambda call, _: gradients(call(x := leaf(3)), x))
        with pytest.raises(ssmc.Error, match="has a backward that is not differentiable"):
            to_second_order(fast(x := leaf(3)), [x])

    def test_a_backward_with_a_side_effect_is_refused(self):
        seen, total = [], torch.zeros(3)

        class Log(Round):
            @staticmethod
            def backward(ctx, gradient):
                seen.append(gradient)
                return gradient

        class Tally(Round):
            @staticmethod
            def backward(ctx, gradient):
                total.add_(gradient)
                return gradient

        for function in (Log, Tally):
            with pytest.raises(ssmc.Error, match="changes something besides its gradients"):
                ssmc.compile(lambda x, function=function: function.apply(x))(leaf(3))
        assert seen == []


@pytest.mark.parametrize(
    ("function", "curvature"),
    [
        (F.softplus, 0.25),
        (F.logsigmoid, -0.25),
        (lambda x: F.binary_cross_entropy_with_logits(x, torch.ones_like(x)), 0.25),
        (lambda x: F.huber_loss(x, torch.zeros_like(x), delta=0.5), 1),
        (lambda x: F.smooth_l1_loss(x, torch.zeros_like(x), beta=0.5), 2),
        (torch.sinc, -(torch.pi**2) / 3),
    ],
)
def test_a_function_that_is_written_in_pieces_curves_at_zero(function, curvature, interpreter):
    x = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(ssmc.compile(function)(x).sum(), x, create_graph=True)
    assert torch.autograd.grad(slope, x)[0].item() == pytest.approx(curvature)


@pytest.mark.parametrize(
    "model",
    [
        nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1)),
        nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3), nn.Linear(3, 1)),
        nn.Sequential(nn.Conv1d(2, 2, 2), nn.Conv1d(2, 1, 1)),
    ],
)
def test_a_penalty_gives_no_gradient_where_eager_gives_none(model, interpreter):
    def scenario(call, model):
        x = leaf(2, 3)
        (slope,) = torch.autograd.grad(call(x).sum(), x, create_graph=True)
        return torch.autograd.grad(
            slope.square().sum(), [x, *model.parameters()], allow_unused=True
        )

    assert_same(model, scenario)


@pytest.mark.parametrize(
    "model",
    [lambda x: [x.tanh()], lambda x: [y := x.exp().sqrt(), y * 3]],
    ids=["last", "inner"],
)
def test_a_hook_that_a_second_derivative_would_run_again_is_refused(model, interpreter):
    def second(call, hooked):
        results = call(x)
        if hooked:
            results[0].register_hook(torch.neg)
        (slope,) = torch.autograd.grad(results.pop().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    fast, x = ssmc.compile(model), leaf(3)
    torch.testing.assert_close(second(fast, False), second(model, False))
    with pytest.raises(ssmc.Error, match=r"has a hook.*\n.*lambda x"):
        second(fast, True)
