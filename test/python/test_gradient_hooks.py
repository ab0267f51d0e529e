"""Tensor hooks and backward hooks inside a compiled model."""

import random
from functools import partial

import pytest
import torch
from backends import plans
from comparing import assert_same, gradients, leaf, reference, to_second_order
from random_programs import RandomProgram
from torch import nn
from torch.utils import _pytree as pytree

import ssmc

pytestmark = [
    pytest.mark.usefixtures("interpreter"),
    pytest.mark.filterwarnings("ignore:Full backward hook is firing"),
]


class Pair(nn.Module):
    def forward(self, x, scale, gain):
        return x.sin() * gain, "note", x * scale


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.pair, self.flatten = nn.Linear(3, 4), Pair(), nn.Flatten(0)
        self.last = nn.Linear(4, 4)

    def forward(self, x):
        used, _, _ = self.pair(self.first(x), 2, self.first.bias)
        return self.flatten(self.last(self.last(used).tanh()))


def step(call, model, x=None):
    model.zero_grad()
    x = leaf(2, 3) if x is None else x
    call(x).sin().sum().backward()
    return x.grad, [parameter.grad for parameter in model.parameters()]


def scaled(factor, values):
    return tuple(None if value is None else value * factor for value in values)


class TestModules:
    def test_hooks_come_and_go(self):
        def scenario(call, model):
            steps = [step(call, model)]
            with model.pair.register_full_backward_hook(lambda _, at, __: scaled(-0.5, at)):
                steps.append(step(call, model))
                with model.last.register_full_backward_pre_hook(lambda _, at: scaled(3, at)):
                    steps.append(step(call, model))
            return steps, step(call, model)

        assert_same(Net(), scenario)

    def test_global_hooks_see_each_call_in_order(self):
        def scenario(call, model):
            seen = []

            def note(module, at_inputs, at_outputs):
                if type(module) in (Net, Pair, nn.Linear, nn.Flatten):
                    seen.append((list(model.modules()).index(module), at_inputs, at_outputs))

            with nn.modules.module.register_module_full_backward_hook(note):
                return step(call, model), step(call, model, torch.randn(2, 3)), seen

        assert_same(Net(), scenario)

    def test_parallel_branches_run_their_hooks_in_eagers_order(self):
        class Branching(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(3))

            def forward(self, x):
                return self.layers[1](self.layers[0](x)) * self.layers[2](x)

        def scenario(call, model):
            order = []
            for number, layer in enumerate(model.layers):
                layer.register_full_backward_hook(lambda *_, n=number: order.append(n))
            return step(call, model), order

        assert_same(Branching(), scenario)

    def test_what_a_hook_collects_costs_no_recording(self):
        def scenario(call, model):
            norms = []
            model.last.register_full_backward_hook(lambda *at: norms.append(at[2][0].norm().item()))
            return [step(call, model) for _ in range(3)], norms

        assert len(plans(assert_same(Net(), scenario))) == 1

    def test_activations_and_their_gradients(self):
        def scenario(call, model):
            kept = {}
            model.first.register_forward_hook(lambda *args: kept.update(value=args[2]))
            model.first.register_full_backward_hook(lambda *args: kept.update(slope=args[2][0]))
            return [(step(call, model), dict(kept)) for _ in range(2)]

        assert_same(Net(), scenario)

    def test_a_result_that_is_a_view_of_the_argument(self):
        def scenario(call, model):
            model[0].register_full_backward_hook(lambda _, at, __: scaled(2, at))
            model[1].register_full_backward_pre_hook(lambda _, at: (at[0].flip(0),))
            return step(call, model)

        assert_same(nn.Sequential(nn.Identity(), nn.Flatten(0)), scenario)

    def test_to_second_order(self):
        def scenario(call, model):
            model[1].register_full_backward_hook(lambda _, at, __: (at[0].tanh(),))
            return to_second_order(call(x := leaf(2, 3)), [x, *model.parameters()])

        assert_same(nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 2), nn.SiLU()), scenario)


class Hooking(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.way, self.weight, self.log = way, nn.Parameter(torch.randn(3)), Log()

    def forward(self, x):
        h = x * self.weight
        early = h.cos()
        return early + getattr(self, self.way)(x, h).sin()

    def by_a_method(self, x, h):
        h.register_hook(self.log.note)
        return h

    def over_this_calls_tensors(self, x, h):
        mask = x > 0
        h.register_hook(lambda gradient: gradient * mask * x.detach())
        h.register_hook(partial(torch.mul, other=h.detach()))
        return h

    def with_a_list_of_its_own(self, x, h):
        self.own = []
        h.register_hook(self.own.append)
        return h

    def before_a_write(self, x, h):
        h = h * 2
        h.register_hook(self.log.note)
        h.relu_().register_hook(torch.neg)
        return h

    def on_a_view_before_a_write(self, x, h):
        h = h * 2
        row = h[0]
        row.register_hook(lambda gradient: gradient * 5)
        total = row[1:].sum()
        h.mul_(3)
        return h * total + row

    def on_an_argument(self, x, h):
        x.register_hook(lambda gradient: gradient * 2)
        return h

    def on_a_parameter_once(self, x, h):
        def hook(gradient):
            handle.remove()
            return gradient * 2

        handle = self.weight.register_hook(hook)
        return h

    def removed_again(self, x, h):
        h.register_hook(torch.neg).remove()
        return h

    def on_a_new_leaf(self, x, h):
        z = h.detach().requires_grad_()
        z.register_hook(self.log.note)
        return z * h

    def retaining(self, x, h):
        h.retain_grad()
        (h * 2).retain_grad()
        self.kept = h
        return h


class Log:
    def __init__(self):
        self.last = torch.zeros(2, 3)

    def note(self, gradient):
        self.last = gradient


@pytest.mark.parametrize(
    "way",
    [
        *("by_a_method", "over_this_calls_tensors", "with_a_list_of_its_own", "before_a_write"),
        *("on_a_view_before_a_write", "on_an_argument", "on_a_parameter_once", "removed_again"),
        *("on_a_new_leaf", "retaining"),
    ],
)
def test_a_hook_that_forward_registers(way):
    def scenario(call, model):
        def seen():
            kept = model.kept.grad if way == "retaining" else None
            return model.log.last, getattr(model, "own", None), kept

        return [(step(call, model), seen()) for _ in range(3)]

    assert_same(Hooking(way), scenario)


def test_a_forward_hook_that_hooks_the_activation():
    def scenario(call, model):
        slopes = {}

        def keep(name):
            return lambda gradient: slopes.__setitem__(name, gradient)

        model.first.register_forward_hook(lambda *args: args[2].register_hook(keep("a")) and None)
        return [(step(call, model), dict(slopes)) for _ in range(2)]

    assert_same(Net(), scenario)


def test_each_call_keeps_its_own_hooks():
    def model(x, gain):
        h = x.sin()
        h.register_hook(lambda gradient: gradient * gain)
        return h.cos()

    def scenario(call, _):
        x = leaf(3)
        return gradients(call(x, torch.randn(3)) + call(x, torch.randn(3)), x)

    assert_same(model, scenario)


def test_in_a_model_that_is_recorded_for_each_call():
    def run(wrap):
        torch.manual_seed(0)
        seen, gains = [], random.Random(0)

        def model(x):
            h = x.sin() * gains.choice([2, 3])
            h.register_hook(lambda gradient: seen.append(gradient * h.detach()))
            return h.cos()

        call = wrap(model)
        return [gradients(call(x := leaf(3)), x) for _ in range(2)], seen

    torch.testing.assert_close(run(ssmc.compile), run(lambda model: model))


class HookedProgram(RandomProgram):
    """Hooks some values as they are made, so that later writes and views meet the hooks."""

    def values_of(self, x, h):
        steps = self.steps

        def hooking(number, step):
            def run(source, values):
                made = step(source, values)
                chosen = values[number * 7 % len(values)] if made is None else made
                if chosen.grad_fn and number % 3:
                    chosen.register_hook(tripled)
                return made

            return run

        self.steps = [(source, hooking(n, step)) for n, (source, step) in enumerate(steps)]
        try:
            return super().values_of(x, h)
        finally:
            self.steps = steps


def tripled(gradient):
    return None if gradient is None else gradient * 3


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_with_hooks_inside_and_on_their_results(seed):
    program = HookedProgram(seed)

    def observe(call):
        x, h = program.reset()
        results = [y for y in pytree.tree_leaves(call(x, h)) if y.requires_grad]
        for result in results:
            result.register_hook(tripled)
            result.retain_grad()
        sum((y * y.conj().sin()).real.sum() for y in results).backward()
        return [tensor.grad for tensor in (x, program.weight, program.other, *results)]

    with reference():
        expected = observe(program)
    torch.testing.assert_close(observe(ssmc.compile(program)), expected, rtol=1e-9, atol=1e-9)


class TestRefusals:
    @pytest.mark.filterwarnings("ignore::FutureWarning")
    def test_a_hook_on_a_node(self):
        model = nn.Sequential(nn.Tanh())
        model[0].register_backward_hook(print)
        with pytest.raises(ssmc.Error, match="use register_full_backward_hook"):
            ssmc.compile(model)(leaf(3))

    def test_a_hook_that_would_run_in_forward(self):
        def model(x):
            (h := x.sin()).register_hook(torch.neg)
            return torch.autograd.grad(h.sum(), x)

        with pytest.raises(ssmc.Error, match="passes a gradient hook"):
            ssmc.compile(model)(leaf(3))

    def test_a_hook_on_several_tensors(self):
        def model(x):
            torch.autograd.graph.register_multi_grad_hook([a := x.sin(), b := x.cos()], print)
            return a * b

        with pytest.raises(ssmc.Error, match="register_multi_grad_hook"):
            ssmc.compile(model)(leaf(3))

    def test_export(self, graph_of):
        with pytest.raises(ssmc.Error, match="cannot hold a gradient hook"):
            graph_of(Hooking("by_a_method"), leaf(2, 3))
