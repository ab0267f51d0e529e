"""The gradient paths among a call's results, and who may look at them."""

import copy
import gc
import weakref

import pytest
import torch
from comparing import assert_same, gradients, leaf, to_second_order
from torch import nn
from torch.utils.checkpoint import checkpoint

import ssmc
from ssmc.execution.native import compiler


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.mix, self.head = nn.Linear(3, 4), nn.Linear(4, 4), nn.Linear(4, 2)

    def forward(self, x):
        first = self.encode(x).cumsum(1).sin()
        second = self.mix(first) + first
        return first, second, self.head(second.sin().mean(1)).sin() * first.sum()


def retained(first, second, logits):
    first.retain_grad()
    second.retain_grad()
    (logits.logsumexp(-1).sum() + first.square().sum()).backward()
    return first.grad, second.grad


def hooked(first, second, logits):
    seen = []
    first.register_hook(lambda gradient: seen.append(gradient.clone()))
    second.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
    logits.register_hook(torch.neg)
    del first, second
    logits.sum().backward()
    return seen


def written_in_a_hook(first, second, logits):
    def halve(gradient):
        gradient.data.mul_(0.5)

    second.register_hook(halve)
    logits.sum().backward()


def hooked_at_the_node(first, second, logits):
    second.grad_fn.register_prehook(lambda given: (given[0] * 3,))
    logits.sum().backward()


def asked_for(first, second, logits):
    alone = gradients(logits, second, retain_graph=True)
    return alone, gradients(second, first, retain_graph=True), gradients(logits, [first, second])


def named_as_inputs(first, second, logits):
    logits.sum().backward(inputs=[first])
    return first.grad


def penalised(first, second, logits):
    (slope,) = gradients(logits, second, create_graph=True)
    curvature = gradients(slope, [first, second], retain_graph=True)
    first.retain_grad()
    slope.square().sum().backward()
    return slope, curvature, first.grad


def overwritten(first, second, logits):
    seen = []
    second.register_hook(seen.append)
    (second.mul_(2).sum() + logits.sum()).backward()
    return seen


def batched(first, second, logits):
    second.register_hook(torch.neg)
    return torch.autograd.grad(logits, first, torch.randn(3, 2, 2), is_grads_batched=True)


def not_reached(first, second, logits):
    seen = []
    logits.register_hook(seen.append)
    first.sum().backward()
    return len(seen)


USES = [
    *(retained, hooked, written_in_a_hook, hooked_at_the_node, asked_for, named_as_inputs),
    *(penalised, overwritten, batched, not_reached),
]


def observe(call, model, use):
    model.zero_grad()
    x = leaf(2, 5, 3)
    return use(*call(x)), x.grad, [parameter.grad for parameter in model.parameters()]


@pytest.mark.parametrize("use", USES)
def test_an_intermediate_result_has_its_whole_gradient(use, interpreter):
    assert_same(Classifier(), lambda call, model: observe(call, model, use))


def test_in_compiled_kernels(backend):
    def scenario(call, model):
        return observe(lambda x: call(x, x.cos()), nn.Module(), hooked)

    def model(x, gain):
        return (first := x.sin()), (second := first * gain), second.cos() * first

    with torch.device(backend.device):
        assert_same(model, scenario, backend.compile)


@pytest.mark.usefixtures("interpreter")
class TestCost:
    @pytest.fixture
    def runs(self, monkeypatch):
        """Whether each run of a plan was a backward."""
        runs, run = [], compiler.compile_graph.run
        monkeypatch.setattr(
            compiler.compile_graph, "run", lambda *args: (runs.append(args[1]), run(*args))[1]
        )
        return runs

    def test_an_unobserved_step_is_one_backward(self, runs):
        model = Classifier()
        fast = ssmc.compile(model)
        first, _, logits = fast(leaf(2, 5, 3))
        (logits.sum() + first.sum()).backward(retain_graph=True)
        gradients(logits, list(model.parameters()))
        assert runs == [False, True, True]

    def test_inputs_that_only_some_results_use_cost_no_second_backward(self, runs):
        results = ssmc.compile(lambda x, y: (x.sin(), y.cos()))(leaf(3).exp(), leaf(3).exp())
        sum(results).sum().backward()
        assert runs == [False, True]

    def test_observers_that_change_nothing_share_one_backward(self, runs):
        first, second, logits = ssmc.compile(Classifier())(leaf(2, 5, 3))
        first.retain_grad()
        second.retain_grad()
        logits.sum().backward()
        assert sum(runs) == 1

    def test_the_graph_is_freed_without_the_collector(self):
        fast = ssmc.compile(Classifier())
        fast(leaf(2, 5, 3))
        gc.disable()
        try:
            first, second, logits = fast(x := leaf(2, 5, 3))
            first.register_hook(lambda _: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                logits.sum().backward()
            alive = weakref.ref(x)
            del first, second, logits, x
            assert alive() is None
        finally:
            gc.enable()


def a_view_of_a_hidden_tensor(x, w):
    h = x * w
    part = h[1:]
    return part, part.sin().sum() + h.cos().sum()


def views_of_each_other(x, w):
    h = x * w
    flat = h.view(-1)
    part = flat[2:]
    return part, flat, h, part.sin().sum() * flat.cos().sum() * h.square().sum()


def a_view_of_an_argument(x, w):
    row = x[0]
    return row, row.sin().sum() * (x * w).sum()


def written_between(x, w):
    h = x * w
    early, row = h.cos().sum(), h[0]
    h.mul_(x)
    with torch.no_grad():
        h.add_(1)
    return h, early * row.sin().sum() * h.square().sum()


def written_through_a_view(x, w):
    h = (x * w).view(-1)
    h[:2].sin_()
    return h, h.cos().sum()


def one_of_several(x, w):
    a, b = (x * w).chunk(2, 1)
    largest = a.max(0).values
    return a, largest, largest.sin().sum() * (a * b).sum()


def a_new_leaf(x, w):
    z = (x * 2).detach().requires_grad_()
    return z, (z * w).sin().sum()


def a_leaf_in_an_argument(x, w):
    z = x.detach().requires_grad_()
    return z, z[0], (z * z[0]).sin().sum()


def a_leaf_from_a_factory(x, w):
    z = torch.ones(3, 4, requires_grad=True)
    return z, (z * x.detach()).sin().sum()


def a_force(x, w):
    z = x.detach().requires_grad_()
    h = z * w
    (force,) = torch.autograd.grad(h.sin().sum(), z, create_graph=True)
    return z, h, force.square().sum()


def complex_values(x, w):
    z = torch.complex(x, w * x)
    return z, z.real, (z * z).abs().sum()


def no_elements(x, w):
    none = (x * w)[:0].sin()
    return none, torch.cat([none, x]).sin().sum()


@pytest.mark.usefixtures("interpreter")
class TestKindsOfResult:
    @pytest.mark.parametrize(
        "model",
        [
            *(a_view_of_a_hidden_tensor, views_of_each_other, a_view_of_an_argument),
            *(written_between, written_through_a_view, one_of_several, a_new_leaf),
            *(a_leaf_in_an_argument, a_leaf_from_a_factory, a_force, complex_values, no_elements),
        ],
    )
    def test_each_can_be_hooked(self, model):
        def scenario(call, _):
            inputs = leaf(3, 4), leaf(4)
            *results, loss = call(*inputs)
            for number, result in enumerate(results):
                result.retain_grad()
                result.register_hook(lambda gradient, scale=number + 2: gradient * scale)
            loss.backward()
            return [t.grad for t in (*results, *inputs)], [t.is_leaf for t in results]

        assert_same(model, scenario)

    def test_an_argument_that_is_written(self):
        def scenario(call, _):
            x, w = leaf(3), leaf(3)
            h = x * 2
            return gradients(call(h, w), [h, x, w])

        assert_same(lambda h, w: h.mul_(w).sin(), scenario)

    def test_attributes_and_what_a_forward_hook_collects(self):
        class Keeping(Classifier):
            def forward(self, x):
                self.given = x.detach().requires_grad_()
                *_, logits = super().forward(self.given)
                return logits

        def scenario(call, model):
            features = []
            model.mix.register_forward_hook(lambda _, given, result: features.append(result))
            return gradients(call(leaf(2, 5, 3)), [*features, model.given])

        assert_same(Keeping(), scenario)

    def test_a_gradient_that_needs_more_than_the_inputs_gradients_do(self):
        def model(x, gain):
            h = x.round()
            y = h * gain.clone()
            gain.add_(1)
            return h, y

        def scenario(call, _):
            h, y = call(leaf(3), torch.randn(3))
            return gradients(y, h)

        assert_same(model, scenario)

    def test_under_a_checkpoint(self):
        def scenario(call, model):
            return observe(lambda x: checkpoint(call, x, use_reentrant=False), model, retained)

        assert_same(Classifier(), scenario)

    def test_state_that_has_moved_on(self):
        class Counting(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("scale", torch.ones(3))

            def forward(self, x):
                h = x * self.scale.add_(1)
                return h, (h * self.scale).sin()

        def scenario(call, _):
            h, y = call(x := leaf(3))
            call(x)
            return gradients(y, [h, x])

        assert_same(Counting(), scenario)

    @pytest.mark.parametrize("name", ["tanh", "sigmoid", "exp", "softmax", "log_softmax"])
    def test_a_second_derivative_passes_through_a_result_that_is_saved(self, name):
        def model(x):
            h = getattr(x * 0.5, name)(*([-1] if "softmax" in name else []))
            return h, h.sin()

        def scenario(call, _):
            h, y = call(x := leaf(2, 3))
            (slope,) = gradients(y, x, create_graph=True)
            return slope, gradients(slope, [h, x])

        assert_same(model, scenario)

    @pytest.mark.parametrize("keeps_all", [False, True])
    def test_a_second_derivative_of_an_intermediate_result_alone(self, keeps_all):
        def model(x):
            (hooked := x * 0.5).register_hook(torch.neg)
            return (h := hooked.tanh()), h.sin()

        def scenario(call, _):
            results = call(x := leaf(3))[: 2 if keeps_all else 1]
            return to_second_order(results[0], [x])

        assert_same(model, scenario)

    def test_a_force_has_no_path_to_its_energy(self):
        def model(x):
            energy = x.sin().square().sum()
            return energy, *torch.autograd.grad(energy, x, create_graph=True)

        def scenario(call, _):
            energy, force = call(x := leaf(3))
            return gradients(force, [x, energy], allow_unused=True)

        assert_same(model, scenario)

    def test_results_that_share_nothing_have_a_backward_each(self):
        def scenario(call, _):
            x, w = leaf(3), leaf(3)
            h, y, probe = call(x, w)
            probe.sum().backward()
            y.sum().backward()
            with pytest.raises(RuntimeError, match="second time"):
                h.sum().backward()
            return x.grad, w.grad

        assert_same(lambda x, w: (h := x.sin(), h.cos(), (h.detach() * w).sin()), scenario)

    def test_an_input_of_an_unused_result_is_not_visited(self):
        def scenario(call, _):
            x, w, seen = leaf(3), leaf(3), []
            w.register_hook(lambda gradient: gradient * 2)
            w.register_post_accumulate_grad_hook(lambda w: seen.append(w.grad.clone()))
            call(x, w)[0].sum().backward()
            sum(call(x, w)).sum().backward()
            return x.grad, seen

        assert_same(lambda x, w: (x.sin(), w.cos()), scenario)

    def test_the_two_losses_of_an_adversarial_step(self):
        def losses(fake, critic):
            return (fake.detach() * critic).sin().sum(), (h := fake * critic), h.cos().sum()

        def scenario(call, _):
            noise, critic = leaf(3), leaf(3)
            for_critic, h, for_generator = call(noise.exp(), critic)
            h.register_hook(torch.neg)
            for_critic.backward()
            for_generator.backward()
            again = call(noise.exp(), critic)[-1]
            return noise.grad, critic.grad, to_second_order(again, [noise, critic])

        assert_same(losses, scenario)

    def test_dropout_keeps_its_mask(self):
        fast = ssmc.compile(lambda x: (h := x.exp(), nn.functional.dropout(h)))
        h, y = fast(leaf(50))
        assert torch.equal(gradients(y, h)[0] == 0, y == 0)

    def test_a_hook_on_an_unused_result_does_not_run(self):
        used, unused = ssmc.compile(lambda x: (x.sin(), x.cos()))(x := leaf(3))
        unused.register_hook(lambda gradient: gradient * 2)
        used.sum().backward()
        torch.testing.assert_close(x.grad, x.cos())

    def test_results_can_be_copied(self):
        y, _ = ssmc.compile(lambda x: (x.sin(), x.cos()))(leaf(3))
        assert torch.equal(copy.copy(y), y)
