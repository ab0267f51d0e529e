"""The transforms of `torch.func`, over a compiled module and inside one."""

import copy
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from comparing import gradients, leaf, to_second_order
from torch import nn
from torch.func import functional_call, grad, hessian, jacfwd, jacrev, jvp, vjp, vmap

import ssmc
from ssmc.nn.functional import mlstm


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.GELU(), nn.Linear(4, 2))


def assert_alike(model, scenario, wrap=ssmc.compile):
    """As `assert_same`, whose hooks the transforms do not allow."""
    found = []
    for each in (lambda same: same, wrap):
        own = copy.deepcopy(model)
        torch.manual_seed(1)
        found.append(scenario(each(own), own))
    torch.testing.assert_close(found[1], found[0], rtol=1e-4, atol=1e-5)


def per_sample_gradients(call, model):
    def loss(weights, x):
        return functional_call(call, weights, (x,)).square().mean()

    weights = {name: value.detach() for name, value in model.named_parameters()}
    return vmap(grad(loss), in_dims=(None, 0))(weights, torch.randn(5, 2, 3))


def ensemble(call, model):
    weights, _ = torch.func.stack_module_state([network() for _ in range(3)])
    x = leaf(2, 3)
    y = vmap(lambda own: functional_call(call, own, (x,)))(weights)
    return y, gradients(y, [x, *weights.values()])


def meta_learning(call, model):
    def loss(weights, x):
        return functional_call(call, weights, (x,)).square().mean()

    def after_a_step(x):
        weights = dict(model.named_parameters())
        step = grad(loss)(weights, x)
        return loss({name: weights[name] - 0.1 * step[name] for name in weights}, x.flip(-1))

    return gradients(vmap(after_a_step)(torch.randn(2, 4, 3)), list(model.parameters()))


def backward_through_vmaps(call, model):
    x = leaf(3, 2, 4)
    return to_second_order(vmap(vmap(call, 1), 2, 1)(x), [x, *model.parameters()])


def rows_by_vmap(call, model):
    x = leaf(3)
    y = call(x)
    return vmap(lambda v: torch.autograd.grad(y, x, v))(torch.eye(2))


def batched_gradients(call, model):
    x = leaf(3)
    options = {"is_grads_batched": True, "create_graph": True}
    (rows,) = torch.autograd.grad(call(x), x, torch.eye(2), **options)
    return rows, gradients(rows, model[0].weight)


def pulled_twice(call, model):
    y, pull = vjp(call, torch.randn(3))
    return y, pull(torch.randn(2)), grad(lambda v: pull(v)[0].square().sum())(torch.randn(2))


def total(function):
    return lambda x: function(x).sin().sum()


#: Each makes a function of a vector of three from another.
TRANSFORMS = {
    "grad": lambda f: grad(total(f)),
    "jacrev": jacrev,
    "jacfwd": jacfwd,
    "jvp": lambda f: lambda x: jvp(f, (x,), (x.cos(),))[1],
    "hessian": lambda f: hessian(total(f)),
    "jacrev twice": lambda f: jacrev(jacrev(f)),
    "vmap of jacrev": lambda f: lambda x: vmap(jacrev(f), 1)(x.outer(x[:2])),
    "grad of vmap": lambda f: grad(total(lambda x: vmap(f)(x.outer(x)))),
}


@pytest.mark.parametrize(
    "scenario",
    [
        ensemble,
        meta_learning,
        backward_through_vmaps,
        rows_by_vmap,
        batched_gradients,
        pulled_twice,
        lambda call, _: torch.autograd.functional.jacobian(call, torch.randn(3), vectorize=True),
        lambda call, _: torch.autograd.functional.hessian(total(call), leaf(3), vectorize=True),
    ],
)
def test_over_a_compiled_module(interpreter, scenario):
    assert_alike(network(), scenario)


def test_per_sample_gradients(backend):
    with torch.device(backend.device):
        assert_alike(network(), per_sample_gradients, backend.compile)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_each_transform_over_and_inside(interpreter, name):
    transform, x = TRANSFORMS[name], leaf(3)
    model = nn.Sequential(nn.Linear(3, 2), nn.Tanh())
    observed = []
    for function in (
        transform(model),
        transform(ssmc.compile(model)),
        ssmc.compile(lambda x: transform(model)(x)),
    ):
        y = function(x)
        observed.append((y, gradients(y, [x, *model.parameters()])))
    torch.testing.assert_close(observed[1:], observed[:1] * 2, rtol=1e-4, atol=1e-5)


def test_a_batch_is_one_call_of_one_recording(interpreter):
    fast = ssmc.compile(network())
    with ThreadPoolExecutor(1) as other:
        other.submit(int)  # With it, a change that the model did not make would count as its.
        for _ in range(2):
            per_sample_gradients(fast, fast)
    (variant,) = fast._ssmc_transformed.variants
    assert not variant.recording.unguarded
    assert not variant.recording.edits
    assert variant.recording.graph["values"][variant.recording.outputs[0]["value"]]["shape"][0] == 5


def test_a_parameters_hook_runs_once(interpreter):
    def scenario(call, model):
        model[0].bias.register_hook(lambda gradient: gradient * 3)
        vmap(call)(torch.randn(4, 3)).square().sum().backward()
        return [parameter.grad for parameter in model.parameters()]

    assert_alike(network(), scenario)


GLOBALS = SimpleNamespace(gain=None, kept=None)


class Globalist(nn.Module):
    def forward(self, x):
        y = x * GLOBALS.gain
        if GLOBALS.kept is not None:
            GLOBALS.kept.append(y)
        return y


def test_tensors_beyond_the_model(interpreter, monkeypatch):
    fast, x, gain = ssmc.compile(Globalist()), torch.randn(2, 3), leaf(3)
    monkeypatch.setattr(GLOBALS, "gain", gain)
    torch.testing.assert_close(torch.autograd.grad(vmap(fast)(x).sum(), gain)[0], x.sum(0))
    GLOBALS.gain = gain * 2
    with pytest.raises(ssmc.Error, match="with a history"):
        vmap(fast)(x)
    with pytest.raises(ssmc.Error, match="left behind or hidden"):
        grad(lambda gain: setattr(GLOBALS, "gain", gain) or fast(x).sum())(gain)
    GLOBALS.gain = gain
    monkeypatch.setattr(GLOBALS, "kept", [])
    with pytest.raises(ssmc.Error, match=r"hands on a tensor.*\n.*append\(y\)"):
        grad(total(fast))(x)


def test_a_model_that_holds_a_weak_proxy(interpreter):
    model, x = network(), torch.randn(2, 3)
    model.first = [weakref.proxy(model[0])]
    torch.testing.assert_close(vmap(ssmc.compile(model))(x), model(x))


def test_a_model_sees_that_its_batch_is_differentiated(interpreter):
    def scaled(x):
        return (x * (2 if x.requires_grad else 3)).sum()

    def hooked(x):
        x.register_hook(torch.neg)
        return x.sum()

    x = torch.ones(2, 1)
    assert vmap(grad(ssmc.compile(scaled)))(x).tolist() == [[2], [2]]
    with pytest.raises(ssmc.Error, match=r"batched tensor\n.*register_hook"):
        vmap(grad(ssmc.compile(hooked)))(x)


def test_the_gradient_of_one_result_through_another_is_refused(interpreter):
    def model(x):
        return (hidden := x.sin()), hidden.square()

    def saliency(x):
        hidden, y = fast(x)
        return torch.autograd.grad((y + hidden).sum(), hidden, create_graph=True)[0].sum()

    fast, x = ssmc.compile(model), torch.randn(2, 3)
    torch.testing.assert_close(vmap(jacrev(fast))(x), vmap(jacrev(model))(x))
    with pytest.raises(ssmc.Error, match=r"no gradient paths.*\n.*fast\(x\)"):
        grad(saliency)(x)


def test_randomness(interpreter):
    fast, x = ssmc.compile(nn.Dropout()), torch.ones(2, 64)
    with pytest.raises(RuntimeError, match="randomness"):
        vmap(fast)(x)
    assert torch.equal(*vmap(fast, randomness="same")(x))
    assert not torch.equal(*vmap(lambda _: fast(x[0]), randomness="different")(x))
    masks, y = vmap(
        grad(lambda x: ((y := fast(x)).sum(), y), has_aux=True), randomness="different"
    )(x)
    assert torch.equal(masks, y)
    assert not torch.equal(*y)


def test_each_member_of_an_ensemble_keeps_its_statistics(interpreter):
    def scenario(call, model):
        state = torch.func.stack_module_state([nn.BatchNorm1d(3), nn.BatchNorm1d(3)])
        y = vmap(lambda own, x: functional_call(call, own, (x,)))(state, torch.randn(2, 5, 3))
        return y, state[1], model.state_dict()

    assert_alike(nn.BatchNorm1d(3), scenario)


@dataclass
class Pair:
    value: torch.Tensor
    spread: torch.distributions.Normal


class Untidy(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(3, 3)

    def forward(self, x):
        y = self.mix(x.mul_(self.mix.bias))
        self.penalty = y.square().sum()
        return Pair(y, torch.distributions.Normal(y.cos(), y.exp(), validate_args=False))


@pytest.mark.parametrize("transform", [grad, lambda f: vmap(grad(f))])
def test_writes_attributes_and_objects_keep_their_paths(interpreter, transform):
    def scenario(call, model):
        def loss(x):
            pair = call(x := x.sin())
            return (pair.value + pair.spread.loc * pair.spread.scale + x).sum() + model.penalty

        first, second = (transform(loss)(torch.randn(2, 3)) for _ in range(2))
        return first, second, call(torch.randn(3)).value

    assert_alike(Untidy(), scenario)


class Reversed(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x * 2

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient * ctx.saved_tensors[0]


def test_a_custom_function_keeps_its_backward(interpreter):
    def model(x):
        return Reversed.apply(x.sin()).square().sum()

    x = leaf(2, 3)
    expected = vmap(grad(model))(x)
    torch.testing.assert_close(vmap(grad(ssmc.compile(model)))(x), expected)
    torch.testing.assert_close(ssmc.compile(lambda x: vmap(grad(model))(x))(x), expected)
    torch.testing.assert_close(grad(lambda x: ssmc.compile(vmap(model))(x).sum())(x), expected)


class Inside(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.network, self.body = network(), body

    def forward(self, x):
        return self.body(self.network, x)


def adapted_weights(model, x):
    weights = dict(model.named_parameters())
    step = grad(lambda own: functional_call(model, own, (x,)).square().sum())(weights)
    return functional_call(model, {name: weights[name] - step[name] for name in weights}, (x,))


@pytest.mark.parametrize(
    "body",
    [
        adapted_weights,
        lambda model, x: grad(lambda x: (model(x) * (1 + 2j)).exp().real.sum())(x),
        lambda model, x: vmap(torch.mv, (None, 0))(x, model[0].weight),
        lambda model, x: grad(lambda x: model(x).sum() * (2 if x.sum() > 0 else 3))(x),
        lambda model, x: grad(lambda x: model(x)[x[:, 0] > 0].sum() * x[0].tolist()[0])(x),
        lambda model, x: vmap(grad(lambda x: (model(x) * torch.tensor([1.0, 2.0])).sum()))(x),
        lambda model, x: vmap(lambda x: mlstm(x, x, x, x[..., 0], x[..., 1])[0])(
            x[None, None, None]
        ),
    ],
)
def test_inside_a_compiled_module(interpreter, body):
    def scenario(call, model):
        x = leaf(4, 3)
        y = call(x)
        return y, gradients(y, [x, *model.parameters()], materialize_grads=True)

    assert_alike(Inside(body), scenario)


@pytest.mark.gpu
def test_inside_on_a_gpu():
    with torch.device("cuda"):
        assert_alike(Inside(adapted_weights), lambda call, _: call(torch.randn(4, 3)))


def test_forward_mode_is_refused_where_it_would_differ_from_backward(interpreter):
    def model(x):
        with torch.no_grad():
            scale = x.norm()
        return x / scale

    with pytest.raises(ssmc.Error, match=r"forward-mode.*\n.*x\.norm\(\)"):
        jacfwd(ssmc.compile(model))(torch.ones(3))


def test_a_tensor_that_outlives_its_transform(interpreter):
    def model(x):
        kept = []
        grad(lambda x: kept.append(x.sin()) or x.sum())(x)
        return kept[0]

    x = torch.ones(3)
    torch.testing.assert_close(ssmc.compile(model)(x), x.sin())
    with pytest.raises(ssmc.Error, match="has left behind"):
        ssmc.compile(torch.cos)(model(x))


def test_a_functions_own_parameter_cannot_be_exchanged(interpreter):
    gain = nn.Parameter(torch.ones(3))
    with pytest.raises(ssmc.Error, match="'gain' has been replaced"):
        functional_call(ssmc.compile(lambda x: x * gain), {"gain": leaf(3)}, (torch.ones(3),))


@pytest.mark.parametrize("transform", [vmap, jacfwd, hessian, lambda f: vmap(grad(f))])
def test_numbers_meet_a_batch_of_numbers(interpreter, transform):
    def model(x):
        y = x.sin().sum()
        return (y * 3 + 0.1) / 2 + (1 - y) ** 2 + 2 / (y + 9) + 2**y + (y > 0) * 1.5 + y % 7

    x = torch.randn(2, 3)
    # In forward mode, eager makes a double of the tangent of one number times a Python number.
    found, expected = (transform(each)(x).float() for each in (ssmc.compile(model), model))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("transform", [jacfwd, lambda f: vmap(grad(f))])
def test_data_of_a_differentiated_tensor(interpreter, transform):
    def model(x):
        return (x.sin() * x.data).sum()

    x = torch.randn(2, 3)
    torch.testing.assert_close(transform(ssmc.compile(model))(x), transform(model)(x))
    with pytest.raises(ssmc.Error, match=r"innermost one's path.*\n.*x.data"):
        hessian(ssmc.compile(model))(x)


def test_forward_mode_shows_a_model_no_gradient_path(interpreter):
    gain, x = leaf(2), torch.randn(2)

    def model(x):
        hidden = x * gain
        if hidden.requires_grad:
            hidden.register_hook(torch.neg)
        return hidden.square() * (1 + x.requires_grad + 2 * gain.requires_grad)

    fast = ssmc.compile(model)
    torch.testing.assert_close(jvp(fast, (x,), (x,)), jvp(model, (x,), (x,)))
    torch.testing.assert_close(jacfwd(fast)(x), jacfwd(model)(x))
    with pytest.raises(ssmc.Error, match=r"forward-mode.*\n.*register_hook"):
        jvp(grad(total(fast)), (x,), (x,))


def test_forward_mode_under_no_grad(interpreter):
    model, x = network(), leaf(3)
    with torch.no_grad():
        found = jvp(ssmc.compile(model), (x,), (x,))
        torch.testing.assert_close(found, jvp(model, (x,), (x,)))
        with pytest.raises(ssmc.Error, match="reads the grad mode"):
            jvp(ssmc.compile(lambda x: x * torch.is_grad_enabled()), (x,), (x,))
    assert not any(tensor.requires_grad for tensor in found)


@pytest.mark.parametrize("batch", [lambda f: f, torch.vmap])
def test_data_under_autograd_around_a_transform(batch, interpreter):
    def slope(call):
        return batch(torch.func.grad(call))(x)

    x, weight = torch.randn(2, 3, requires_grad=True), torch.nn.Parameter(torch.randn(3))
    model = lambda x: (x.sin().data * x).sum()  # noqa: E731
    found = slope(ssmc.compile(model))
    torch.testing.assert_close(found, slope(model))
    with pytest.raises(ssmc.Error, match=r"innermost.*\n.*sin\(\).data"):
        found.sum().backward()
    models = (plain := lambda x: (x.sin() * weight.data).sum(), ssmc.compile(plain))
    torch.testing.assert_close(*(torch.autograd.grad(slope(f).sum(), x) for f in models))
