"""Layer drop, stochastic depth and masks that are drawn on the host, with few recordings."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ssmc

pytestmark = pytest.mark.usefixtures("interpreter")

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
    eager, fast = copy.deepcopy(model), ssmc.compile(model)
    for seed, shape in enumerate(shapes):
        x = torch.randn(shape)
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


SKIPS = [
    *(by_continue, by_flag, asked_twice, by_return, by_break, without_loop, drawn_together),
    *(by_helper, shared_weights, not_a_number),
]


@pytest.mark.parametrize("run", SKIPS)
def test_one_recording_serves_every_path(run):
    assert recordings_for(Stack(run)) == 1


def test_a_skipped_batch_norm_keeps_its_statistics():
    assert recordings_for(Stack(by_continue, lambda: nn.BatchNorm1d(3))) == 1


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


def test_a_rate_on_a_schedule_is_recorded_twice():
    model = Stack(by_continue)
    fast = ssmc.compile(model)
    for seed in range(5):
        model.p, x = 0.2 + seed / 8, torch.randn(4, 3)
        assert_close(observed(fast, model, seed, x), observed(model, model, seed, x))
    assert ssmc.stats(fast).recordings + ssmc.stats(fast).loads == 2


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
    ],
)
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
def test_masks_are_eagers_at_every_size(run):
    assert recordings_for(Stack(run), [(size, 3) for size in (4, 4, 5, 6, 7, 8)]) == 4


def test_a_helper_that_changes_state_is_not_left_out():
    calls = []

    def noisy():
        calls.append(len(calls))
        return random.random()

    fast = ssmc.compile(lambda x: x * noisy())
    seed_all(0)
    found = [fast(torch.ones(2))[0].item() for _ in range(3)]
    seed_all(0)
    assert_close(found, [random.random() for _ in range(3)], rtol=1e-6, atol=0)
    assert calls == [0, 1, 2]
