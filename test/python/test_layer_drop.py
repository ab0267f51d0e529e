"""Layer drop, stochastic depth and masks that are drawn on the host, with few recordings."""

import contextlib
import copy
import math
import random

import numpy as np
import pytest
import torch
from backends import plans
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import ssmc

PYTHON, NUMPY = random.Random(), np.random.default_rng()


def seed_all(seed):
    for each in (random.seed, np.random.seed, torch.manual_seed, PYTHON.seed):
        each(seed)
    NUMPY.bit_generator.state = np.random.default_rng(seed).bit_generator.state


def next_draws():
    return random.random(), np.random.rand(), PYTHON.random(), NUMPY.random(), torch.rand(())


class Stack(nn.Module):
    def __init__(self, run, layer=lambda: nn.Linear(3, 3)):
        super().__init__()
        self.run, self.p, self.synced = run, 0.5, False
        self.layers = nn.ModuleList(layer() for _ in range(3))

    def forward(self, x):
        return self.run(self, x)


def observed(call, model, seed, x):
    """Results, gradients (some of them None), state, and the state of the generators."""
    seed_all(seed)
    model.zero_grad()
    x = x.clone().requires_grad_()
    result = call(x)
    (result[0] if isinstance(result, tuple) else result).square().sum().backward()
    gradients = [x.grad, *(parameter.grad for parameter in model.parameters())]
    return result, gradients, dict(model.named_buffers()), next_draws()


def recordings_for(model, shapes=((4, 3),) * 5):
    """Compares each call with eager's."""
    eager, fast = copy.deepcopy(model.double()), ssmc.compile(model)
    for seed, shape in enumerate(shapes):
        x = torch.randn(shape, dtype=torch.float64)
        assert_close(observed(fast, model, seed, x), observed(eager, eager, seed, x))
    return ssmc.stats(fast).recordings + ssmc.stats(fast).loads


def by_continue(self, x):
    for layer in self.layers:
        if torch.rand([]) < self.p:
            continue
        x = layer(x).tanh()
    return x


def by_flag(self, x):
    for layer in self.layers:
        to_drop = False
        if self.training and np.random.uniform(0, 1) < self.p:
            to_drop = True
        if not to_drop:
            x = layer(x)
    return x


def asked_twice(self, x):
    for layer in self.layers:
        skip = True if self.training and random.random() < self.p else False  # noqa: SIM210
        if not skip or self.synced:
            outputs = layer(x), None
            x = outputs[0]
        if skip:
            outputs = None, None
    return x


def by_return(self, x):
    def block(layer, x):
        if torch.empty(1).uniform_().item() < self.p:
            return x, None
        return x + layer(x).relu_(), None

    for layer in self.layers:
        x, _ = block(layer, x)
    return x


def by_break(self, x):
    for layer in self.layers:
        if NUMPY.random() < 0.3:
            break
        x = layer(x)
    return x * 2


def without_loop(self, x):
    x = x if PYTHON.random() < self.p else self.layers[0](x)
    if torch.bernoulli(torch.tensor(0.5)):
        x = self.layers[1](x)
        if float(torch.rand(1)) > 0.3:
            x = self.layers[2](x) * np.random.normal()
    return x.sin()


def drawn_together(self, x):
    draws, count = torch.rand(len(self.layers)), 1
    for layer, draw in zip(self.layers, draws, strict=True):
        if draw > self.p:
            x, count = layer(x) * draw, count + 1
    return x / count


def keeps(p):
    return random.random() >= p


def by_helper(self, x):
    for layer in self.layers:
        x = layer(x) if keeps(self.p) else x
    return x


def shared_weights(self, x):
    for _ in range(3):
        if random.random() < 0.4:
            x = self.layers[0](x)
    return x + 1


def not_a_number(self, x):
    for layer in self.layers:
        if random.random() < 0:
            x = layer(x - torch.inf).sqrt()
    return x * 2


def with_else(self, x):
    for layer in self.layers:
        if torch.equal(torch.bernoulli(torch.tensor([0.5])), torch.ones(1)):
            half = x / 2
            x = half.sin()
        else:
            y = layer(x)
            x = x + y
    return x


SKIPS = [
    *(by_continue, by_flag, asked_twice, by_return, by_break, without_loop, drawn_together),
    *(by_helper, shared_weights, not_a_number, with_else),
]


@pytest.mark.parametrize("run", SKIPS)
@pytest.mark.usefixtures("interpreter")
def test_one_recording_serves_every_path(run):
    assert recordings_for(Stack(run)) == 1


class Block(nn.Linear):
    """Stochastic depth, with work for both outcomes."""

    def __init__(self):
        super().__init__(3, 3)
        self.shortcut, self.norm = nn.Linear(3, 3), nn.BatchNorm1d(3)

    def forward(self, x, *, gain=2):
        if self.training and torch.rand(1) < 0.5:
            return self.shortcut(x).relu(), x.sum()
        y = self.norm(super().forward(x)) * gain
        y += x
        return y.relu_(), y.sum()


@pytest.mark.usefixtures("interpreter")
def test_blocks_with_two_outcomes_are_recorded_once():
    def run(self, x):
        for block in self.layers:
            x, total = block(x)
        return x + total

    assert recordings_for(Stack(run, Block)) == 1


@pytest.mark.usefixtures("interpreter")
def test_a_skipped_batch_norm_keeps_its_statistics():
    assert recordings_for(Stack(by_continue, lambda: nn.BatchNorm1d(3))) == 1


@pytest.mark.usefixtures("interpreter")
def test_a_skipped_layer_is_missing_from_a_cache():
    def run(self, x):
        keys = {}
        for i, layer in enumerate(self.layers):
            if random.random() < self.p:
                continue
            keys[i] = layer(x)
            x = keys[i].tanh()
        return x, keys

    assert recordings_for(Stack(run)) == 1


@pytest.mark.usefixtures("interpreter")
def test_a_rate_on_a_schedule_is_recorded_twice():
    model = Stack(by_continue)
    fast = ssmc.compile(model)
    for seed in range(5):
        model.p, x = 0.2 + seed / 8, torch.randn(4, 3)
        assert_close(observed(fast, model, seed, x), observed(model, model, seed, x))
    assert ssmc.stats(fast).recordings + ssmc.stats(fast).loads == 2


@pytest.mark.usefixtures("interpreter")
def test_a_loop_that_may_be_skipped_is_folded():
    def run(self, x):
        for layer in self.layers:
            if random.random() < self.p:
                x = layer(x)[0]
        return x

    model = Stack(run, lambda: nn.GRU(3, 3))
    fast = ssmc.compile(model)
    for seed in range(3):
        x = torch.randn(40, 2, 3)
        assert_close(observed(fast, model, seed, x), observed(model, model, seed, x))
    (variant,) = fast._ssmc_runner.variants
    assert [node["op"] for node in variant.recording.graph["nodes"]].count("ssmc.loop") == 3


@pytest.mark.usefixtures("interpreter")
def test_a_skipped_index_is_not_checked():
    def look_up(x, index, p):
        return x if torch.rand(()) < p else x[index]

    fast, x, index = ssmc.compile(look_up), torch.randn(2), torch.tensor([1, 2])
    assert_close(fast(x, index, torch.tensor(1.0)), x)
    with pytest.raises(ssmc.Error, match="out of range"):
        fast(x, index, torch.tensor(0.0))


@pytest.mark.usefixtures("interpreter")
def test_second_derivatives_and_transforms_skip_the_same_layers():
    def derivatives(call, seed):
        seed_all(seed)
        model.zero_grad()
        (gradient,) = torch.autograd.grad(call(x).sin().sum(), x, create_graph=True)
        gradient.square().sum().backward()
        gradients = [parameter.grad for parameter in model.parameters()]
        return gradients, torch.func.grad(lambda x: call(x).sum())(x.detach())

    model, x = Stack(by_flag), torch.randn(4, 3, requires_grad=True)
    fast = ssmc.compile(model)
    for seed in range(3):
        assert_close(derivatives(fast, seed), derivatives(model, seed))


@pytest.mark.usefixtures("interpreter")
def test_a_failed_guard_draws_nothing_twice():
    def run(self, x):
        x = by_continue(self, x) * np.random.rand()
        return x.exp() if x.sum() > 0 else x * random.random()

    assert recordings_for(Stack(run)) == 2


def collects(self, x):
    states = [x]
    for layer in self.layers:
        if random.random() < self.p:
            states.append(layer(states[-1]))
    return torch.stack(states)


def counts(self, x):
    if random.random() < self.p:
        self.p += 0.125
        x = self.layers[0](x)
    return x * self.p


def either(self, x):
    return self.layers[0](x) if torch.rand(()) < self.p else self.layers[1](x)


def in_place(self, x):
    y = x * 2
    if random.random() < self.p:
        y += self.layers[0](x)
    return y


def through_alias(self, x):
    y = z = x * 2
    if random.random() < self.p:
        y = self.layers[0](x)
    y.add_(1)
    return y + z


def other_shape(self, x):
    if random.random() < self.p:
        x = x[:2]
    return x * len(x)


def next_layer(self, x):
    layers = iter(self.layers)
    if random.random() < self.p:
        x = next(layers)(x)
    return next(layers)(x)


def in_closure(self, x):
    scale = 1

    def double():
        nonlocal scale
        scale = 2

    if random.random() < self.p:
        double()
    return x * scale


def reshapes(self, x):
    y = x * 2
    if random.random() < self.p:
        y.unsqueeze_(0)
    return y


def detaches(self, x):
    y = x * 2
    if random.random() < self.p:
        y.detach_()
    return x * y


def chosen(self, x):
    return self.layers[random.randint(0, 1)](x)


@pytest.mark.parametrize(
    "run",
    [
        collects,
        counts,
        either,
        in_place,
        through_alias,
        other_shape,
        next_layer,
        in_closure,
        chosen,
        reshapes,
        detaches,
    ],
)
@pytest.mark.usefixtures("interpreter")
def test_what_cannot_be_merged_still_follows_eager(run):
    most = 4 if run in (collects, counts) else 2
    assert 2 <= recordings_for(Stack(run)) <= most + (run is counts)


def spans(shape, lengths):
    mask = np.zeros(shape, bool)
    for row, length in zip(mask, lengths.tolist(), strict=True):
        start = np.random.randint(length)
        row[start : start + random.randint(1, 2)] = True
    return mask


def masked_by_helper(self, x):
    lengths = torch.arange(x.shape[0]) % 3 + 1
    return x.masked_fill(torch.tensor(spans(x.shape, lengths)), 0) * 2


def masked_in_line(self, x):
    mask = np.ones(3, np.float32)
    mask[np.random.choice(3, 2, replace=False)] = 0
    return x * torch.from_numpy(mask)


def masked_by_comparison(self, x):
    x = x.clone()
    x[np.logical_not(np.random.rand(*x.shape) < 0.5)] = 0
    return x + torch.as_tensor(NUMPY.normal(size=3).astype(np.float32) * 2)


@pytest.mark.parametrize("run", [masked_by_helper, masked_in_line, masked_by_comparison])
@pytest.mark.usefixtures("interpreter")
def test_masks_are_eagers_at_every_size(run):
    assert recordings_for(Stack(run), [(size, 3) for size in (4, 4, 5, 6, 7, 8)]) == 4


def noting(self):
    self.p = random.random()
    return self.p


def reading(self):
    return random.random() * self.p


def with_weights(self):
    return self.layers[0].bias * np.random.rand()


@pytest.mark.parametrize("helper", [noting, reading, with_weights])
@pytest.mark.usefixtures("interpreter")
def test_a_helper_that_needs_the_model_is_compiled_with_it(helper):
    def run(self, x):
        self.p += 1
        return x * helper(self) * self.p

    assert recordings_for(Stack(run)) <= 2


@pytest.mark.usefixtures("interpreter")
def test_a_reentrant_checkpoint_can_be_skipped():
    def block(layer, x, kept):
        kept.append(layer(x))
        return kept[-1].tanh()

    def run(self, x):
        for layer in self.layers:
            if random.random() < self.p:
                x = checkpoint(block, layer, x, [], use_reentrant=True)
        return x

    assert recordings_for(Stack(run)) == 1


def catching(self, x):
    with contextlib.suppress(ValueError):
        x = x * math.sqrt(random.random() - 0.5)
    return x * 2


def asking_identity(self, x):
    y = x
    if random.random() < self.p:
        y = self.layers[0](x)
    return y * 2 if y is x else y * 3


def asking_path(self, x):
    y = x.detach()
    for layer in self.layers[:2]:
        if random.random() < self.p:
            y = layer(y)
    return x * 2 if y.sin().requires_grad else x * 3


def writing_to_a_twin(self, x):
    y = z = x * 2
    if random.random() < self.p:
        y, z = y + 1, z + 2
    y.add_(1)
    return z * 2


@pytest.mark.parametrize("run", [catching, asking_identity, asking_path, writing_to_a_twin])
@pytest.mark.usefixtures("interpreter")
def test_what_the_model_learns_of_an_outcome_holds_for_no_other(run):
    assert recordings_for(Stack(run)) >= 2


@pytest.mark.usefixtures("interpreter")
def test_a_path_that_every_outcome_has_needs_no_recording():
    def run(self, x):
        y = by_flag(self, x.detach()) + x
        return y * 2 if y.requires_grad and y is not x else y

    def in_blocks(self, x):
        def block(layer, x):
            assert x.requires_grad
            return layer(x) if random.random() < self.p else x * 2

        for layer in self.layers:
            x = block(layer, x)
        return x

    assert recordings_for(Stack(run)) == recordings_for(Stack(in_blocks)) == 1


@pytest.mark.usefixtures("unoptimised")
def test_no_product_of_a_skipped_layer_is_launched(backend):
    model = Stack(by_flag, lambda: nn.Linear(32, 32)).to(backend.device)
    fast = backend.compile(model)
    for seed in range(4):
        x = torch.randn(16, 32, device=backend.device)
        assert_close(observed(fast, model, seed, x), observed(model, model, seed, x))
    (plan,) = plans(fast)
    for entry in ("forward", "backward"):
        launches = plan.description[entry]["launches"]
        products = [launch for launch in launches if launch["algorithm"] != "map"]
        assert products
        assert all(launch["conditional"] for launch in products)
