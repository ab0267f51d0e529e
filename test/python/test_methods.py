"""The methods of a compiled module: which are compiled whole, and what drivers run compiled."""

import asyncio
import copy
import functools
import inspect
import threading
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import ssmc

pytestmark = pytest.mark.usefixtures("interpreter")


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 4) / 2)

    def forward(self, x):
        return (x @ self.weight).sin()

    def step(self, x, state):
        return (x @ self.weight + state).sin()


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.layers = Cell(), nn.ModuleList([Cell(), Cell()])
        self.head = nn.Parameter(torch.randn(4, 4) / 2)
        self.seen = []

    def forward(self, x, scale=1.0):
        return self.encoder(x) @ self.head * scale

    def roll(self, x, count):
        for _ in range(count):
            x = self(x)
        return x


def through_helper(model, x):
    return model.get_encoder()(x)


def checkpoint_encoder(model, x):
    return checkpoint(model.encoder, x, use_reentrant=True)


def negated(method):
    return lambda *args: -method(*args)


class Model(Base):
    def get_encoder(self):
        return self.encoder

    def forward(self, x, scale=1.0):
        return super().forward(x, scale) + 1

    def encode(self, x):
        return self.encoder(x) @ self.head

    def step(self, x):
        for layer in self.layers:
            x = layer.step(x, x)
        return x

    @negated
    def decorated(self, x):
        return x @ self.head

    def inherited(self, x):
        return super().forward(x)

    def roll(self, x, count=3):
        return super().roll(x, count)

    def until(self, x):
        count = 0
        while count < 2 or x.sum().item() > 1e9:
            x, count = self.forward(self.encode(x)), count + 1
        return x

    def stepwise(self, x):
        for _ in range(3):
            for index, layer in enumerate(self.layers):
                assert isinstance(layer, Cell)
                assert layer is self.layers[index]
                x = layer.step(x, x)
        return x

    def indirect(self, x):
        return through_helper(self, x)

    def logged(self, x):
        y = self.encoder(x)
        self.seen.append(y.sum().item())
        return y

    def checkpointed(self, x):
        self.seen.append(0)
        return checkpoint(self.encoder, x, use_reentrant=False)

    def stream(self, x):
        while True:
            x = self(x)
            yield x

    async def later(self, x):
        await asyncio.sleep(0)
        return self(x)

    async def stream_later(self, x):
        yield await self.later(x)

    def checkpointed_elsewhere(self, x):
        return checkpoint_encoder(self, x)

    @ssmc.eager
    def marked(self, x):
        return self.encoder(x).unique()

    def introspect(self, x):
        self.seen.append(self.encode(x))
        return type(self)(), copy.deepcopy(self), self.__class__

    def doubled(self, x):
        return 2 * self(x)

    @property
    def origin(self):
        return self.encoder(torch.ones(4))

    def mixed(self, x):
        return x @ self.head * x.sum().item()

    def spectrum(self, x):
        return torch.linalg.svdvals(self.encoder(x))

    def run(self, function):
        return function()

    def reset(self):
        for module in self.modules():
            if type(module) is Cell and module is not self.encoder:
                nn.init.zeros_(module.weight)
        return self


@contextmanager
def eager_products():
    """Lists the matrix products that PyTorch itself computes."""
    found = []
    with torch.profiler.profile() as profile:
        yield found
    found += [event.name for event in profile.events() if event.name == "aten::matmul"]


@pytest.mark.parametrize(
    ("name", "recordings"),
    [
        *[("encode", 1), ("step", 1), ("inherited", 1), ("roll", 1), ("until", 2)],
        *[("stepwise", 2), ("indirect", 1), ("logged", 1), ("checkpointed", 1)],
        ("decorated", 1),
    ],
)
def test_a_method_runs_compiled_code(name, recordings):
    model, x = Model(), torch.randn(3, 4, requires_grad=True).clone()
    fast = ssmc.compile(model)

    def observe(module):
        y = getattr(module, name)(x)
        return y, torch.autograd.grad(y.sum(), [x, *model.parameters()], materialize_grads=True)

    assert_close(observe(fast), observe(model))
    with eager_products() as products:
        observe(fast)
    assert not products
    stats = ssmc.stats(fast)
    assert stats.recordings + stats.loads == recordings
    with eager_products() as products:
        observe(model)
    assert products


def test_a_driver_shares_the_recordings_of_plain_calls():
    fast, x = ssmc.compile(Model().requires_grad_(False)), torch.randn(3, 4)
    assert_close(fast(fast(x)), fast.roll(x, 2))
    assert ssmc.stats(fast).recordings + ssmc.stats(fast).loads == 1


def test_a_generator_and_a_property():
    model, x = Model().requires_grad_(False), torch.randn(3, 4)
    fast = ssmc.compile(model)
    steps, expected = fast.stream(x), (model(model(x)), model.origin)
    next(steps), fast.origin
    with eager_products() as products:
        assert_close((next(steps), fast.origin), expected)
    assert not products
    with eager_products() as products:
        model(x)
    assert products
    steps.close()


def test_coroutines_and_attributes_that_serve_as_methods():
    model, x = Model(), torch.randn(3, 4)
    model.partial, model.closure = functools.partial(through_helper, model), lambda x: model(x)

    async def observe(module):
        streamed = [y async for y in module.stream_later(x)]
        return await module.later(x), *streamed, module.partial(x), module.closure(x)

    actual, expected = asyncio.run(observe(ssmc.compile(model))), asyncio.run(observe(model))
    assert_close(actual, expected)
    assert not any(
        a.grad_fn.name() == b.grad_fn.name() for a, b in zip(actual, expected, strict=True)
    )


def test_a_submodules_own_call_runs_once():
    class Shifted(Cell):
        def __call__(self, x):
            return super().__call__(x + 1)

    model, x = Model(), torch.randn(3, 4)
    fast = ssmc.compile(model)
    fast.stepwise(x)
    model.encoder = model.layers[1] = Shifted()
    for name in ("indirect", "checkpointed", "stepwise"):
        assert_close(getattr(fast, name)(x), getattr(model, name)(x))
        with eager_products() as products:
            getattr(fast, name)(x)
        assert not products


def test_methods_pass_through_what_wraps_the_compiled_call():
    def wrapped(module):
        forward = module.forward
        module.forward = lambda x: forward(x) + 1
        module.register_forward_pre_hook(lambda _, args: -args[0])
        return module

    model, x = Model(), torch.randn(3, 4)
    twin, fast = wrapped(copy.deepcopy(model)), wrapped(ssmc.compile(model))
    for name in ("doubled", "roll", "until"):
        assert_close(getattr(fast, name)(x), getattr(twin, name)(x))


def test_other_threads_and_other_models_stay_eager():
    model, x = Model(), torch.randn(3, 4)
    fast, other, results = ssmc.compile(model), copy.deepcopy(model), []

    def elsewhere():
        thread = threading.Thread(target=lambda: results.append(model(x)))
        thread.start()
        thread.join()
        results.append(other(x))

    fast.run(elsewhere)
    assert [y.grad_fn.name() for y in results] == ["AddBackward0"] * 2
    assert not ssmc.stats(fast).events


def test_it_says_what_it_cannot_compile():
    model, x = Model(), torch.randn(3, 4)
    fast = ssmc.compile(model)
    with pytest.warns(ssmc.RecordingWarning, match="'mixed' as Python.*uses 'item'.*'head'"):
        assert_close(fast.mixed(x), model.mixed(x))
    with pytest.raises(ssmc.Error, match="'spectrum' is compiled whole"):
        fast.spectrum(x)
    with pytest.raises(ssmc.Error, match="call checkpoint in the method itself"):
        fast.checkpointed_elsewhere(x.requires_grad_())


class Collecting(Base):
    def collect(self, x):
        self.seen.append({"y": self(x)})
        self.latest = [len(self.seen)]  # A new object, for which the model is walked again.

    def total(self, x):
        return self.encoder(x) + sum(entry["y"] for entry in self.seen)

    def forward(self, x, with_total=False):
        return self.total(x) if with_total else super().forward(x)

    def as_number(self, x):
        return int((1e4 * self(x).sum()).long())

    def score(self, x):
        return self.as_number(x) + 1

    def extend(self, x):
        self.seen += [self(x)]
        return self.seen[-1]

    def cleared(self, x):
        self.zero_grad()
        return self(x)


def recordings_of(fast):
    return ssmc.stats(fast).recordings + ssmc.stats(fast).loads


def test_collected_results_cost_no_recording_until_they_are_read():
    model, x = Collecting(), torch.randn(3, 4)
    model.latest = None
    fast = ssmc.compile(model)
    for _ in range(4):
        fast.collect(torch.randn(3, 4))
    assert recordings_of(fast) == 1
    for _ in range(2):
        actual, expected = fast(x, True), model(x, True)
        gradients = [
            torch.autograd.grad(y.sum(), model.head, retain_graph=True) for y in (actual, expected)
        ]
        assert_close((actual, gradients[0]), (expected, gradients[1]))
        model.seen[0]["y"] = model(-x)
        fast.collect(x)


@pytest.mark.parametrize("name", ["score", "extend"])
def test_a_method_that_keeps_being_recorded_becomes_a_driver(name):
    model = Collecting().requires_grad_(False)
    fast, twin = ssmc.compile(model), copy.deepcopy(model)

    def call(count):
        for x in torch.randn(count, 3, 4):
            slack = {"atol": 1, "rtol": 0} if name == "score" else {}  # It truncates.
            assert_close(getattr(fast, name)(x), getattr(twin, name)(x), **slack)
        return recordings_of(fast)

    with pytest.warns(ssmc.RecordingWarning, match="keeps recording"):
        settled = call(14)
    with eager_products() as products:
        getattr(fast, name)(torch.randn(3, 4))
    assert not products
    assert call(3) == settled


def test_a_method_may_clear_gradients():
    model, x = Collecting(), torch.randn(3, 4)
    model(x).sum().backward()
    assert_close(ssmc.compile(model).cleared(x), model(x))
    assert model.head.grad is None


def test_what_is_marked_stays_in_eager():
    model, x = Model(), torch.randn(3, 4)
    fast = ssmc.compile(model)
    assert_close(fast.marked(x), model.marked(x))
    ssmc.eager(model.encoder)
    for name in ("logged", "checkpointed"):
        assert_close(getattr(fast, name)(x), model.encoder(x))
    assert not ssmc.stats(fast).events


def test_torch_compile_still_traces_other_models_after_a_driver():
    model, x = Model(), torch.randn(3, 4)
    ssmc.compile(model).reset()
    assert_close(torch.compile(model, backend="eager", fullgraph=True)(x), model(x))


def test_other_methods_see_the_model_itself():
    model = Model()
    fast = ssmc.compile(model)
    assert fast.reset() is fast
    assert fast.get_encoder() is model.encoder
    assert [bool(cell.weight.any()) for cell in (model.encoder, *model.layers)] == [1, 0, 0]
    with torch.no_grad():
        new, copied, kind = fast.introspect(torch.ones(4))
    assert (type(new), type(copied), kind) == (Model,) * 3
    assert copied.head is not model.head
    fast.roll = fast.roll
    assert model.roll.__self__ is model


def test_it_passes_for_the_model():
    model = Model()
    fast = ssmc.compile(model)
    assert isinstance(fast, Model)
    for name in ("forward", "roll"):
        assert inspect.signature(getattr(fast, name)) == inspect.signature(getattr(model, name))
    for kind in (fast.__class__, type(fast)):
        assert (kind.__name__, inspect.signature(kind.forward)) == (
            "Model",
            inspect.signature(Model.forward),
        )
    with pytest.raises(ssmc.Error, match="use DistributedDataParallel"):
        fast._replicate_for_data_parallel()
    layers = copy.deepcopy(ssmc.compile(nn.Sequential(nn.ReLU(), nn.Tanh())))
    assert (len(layers), type(layers[1]), len(list(layers))) == (2, nn.Tanh, 2)
    same = layers
    layers += nn.Sequential(nn.ELU())
    assert layers is same
    assert (len(layers), len(layers + layers), len(2 * layers)) == (3, 6, 6)
    assert fast.roll in [fast.roll]
