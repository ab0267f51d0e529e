"""Functions and modules that stay in eager. They are called back, so these need compiled code."""

import copy
import itertools
import pickle
import random
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import ssmc

pytestmark = pytest.mark.usefixtures("unoptimised")


def sample(*shape):
    return torch.randn(shape or (3, 4), requires_grad=True)


def gradients(y, inputs, **options):
    weights = torch.linspace(-1, 2, y.numel()).view(y.shape)
    return torch.autograd.grad(y, inputs, weights.to(y.dtype), allow_unused=True, **options)


def assert_as_eager(fast, model, *args, inputs=None):
    inputs = inputs or [*args, *(model.parameters() if isinstance(model, nn.Module) else ())]
    actual, expected = fast(*args), model(*args)
    assert_close(actual, expected)
    assert_close(gradients(actual, inputs), gradients(expected, inputs))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.unused = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(1, 1)
        self.calls, self.history = 0, []

    def forward(self, x):
        self.calls += 1
        self.history.append(x.detach())
        return self.norm(self.linear(x)) * torch.linalg.svdvals(x)[0]


class Stack(nn.Module):
    def __init__(self, depth=2):
        super().__init__()
        self.blocks = nn.ModuleList(ssmc.eager(Block()) for _ in range(depth))

    def forward(self, x):
        for block in (*self.blocks, self.blocks[0]):
            x = block(x.sin())
        return x.sin()


def test_a_module_trains_as_in_eager():
    model = Stack()
    twin, fast = pickle.loads(pickle.dumps(model)), ssmc.compile(model)
    for each in (model, twin):
        each.blocks[0].linear.weight.register_hook(lambda gradient: 2 * gradient)
    for _ in range(3):
        x = sample()
        actual, expected = fast(x), twin(x)
        assert_close(actual, expected)
        wanted = gradients(expected, [x, *twin.parameters()])
        for keep in (True, False):
            found = gradients(actual, [x, *model.parameters()], retain_graph=keep)
            assert_close(found, wanted, rtol=1e-3, atol=1e-3)
        assert_close(model.state_dict(), twin.state_dict())
    assert [block.calls for block in model.blocks] == [6, 3]
    assert all(parameter.grad is None for parameter in model.parameters())
    assert ssmc.stats(fast).recordings == 2  # The first call tells what all three return.


def test_a_copy_keeps_its_marks_and_its_own_parameters():
    model = copy.deepcopy(original := Stack())
    with torch.inference_mode():
        ssmc.compile(model)(sample())
    assert [block.calls for block in (*model.blocks, *original.blocks)] == [2, 1, 0, 0]


@dataclass
class Parts:
    values: dict
    count: int


def test_nested_arguments_and_results():
    @ssmc.eager
    def parts(given, *, scale):
        x, (z, empty) = given["x"], given["rest"]
        order = torch.from_numpy(np.argsort(x.detach().numpy()))
        values = {"sorted": x.gather(1, order) * scale, "z": z.conj() * 1j, "given": x}
        return Parts(values | {"order": order, "positive": x > 0, "empty": empty}, len(x))

    def model(x, z):
        y = x.sin()
        found = parts({"x": y, "rest": [z, x[:0]]}, scale=2.0)
        assert found.values.pop("given") is y
        return found

    x, z = sample(), torch.randn(2, dtype=torch.complex64, requires_grad=True)
    actual, expected = ssmc.compile(model)(x, z), model(x, z)
    assert actual.count == 3
    assert_close(actual.values, expected.values)
    losses = (p.values["sorted"][:, 0].sum() + p.values["z"].real.sum() for p in (actual, expected))
    assert_close(*(torch.autograd.grad(loss, [x, z]) for loss in losses))


def test_it_runs_once_a_call_whatever_fails():
    counter = itertools.count()

    @ssmc.eager
    def positives(x):
        next(counter)
        return x[x > 0]

    def model(x):
        y = positives(x.sin())
        return positives(y).sin() if y.sum() > 1 else y

    fast = ssmc.compile(model)
    for values in ([1.0, 1, -1], [0.1, 0.1, -1], [1.0, 1, 1], [1.0, 1, -1]):
        x, before = torch.tensor(values, requires_grad=True), next(counter)
        y = fast(x)
        assert next(counter) - before - 1 == (2 if values[0] == 1 else 1)
        assert_close(y, expected := model(x))
        assert_close(gradients(y, x), gradients(expected, x))
    assert "eager" in str(ssmc.stats(fast))


def test_it_is_not_called_on_a_path_that_is_not_taken():
    seen = []
    note = ssmc.eager(lambda x: seen.append(x.tolist()))

    def model(x):
        if x.sum() > 0:
            note(x.sin())
        return torch.cond(x.sum() > 5, lambda: (note(x), x.sin())[1], x.sin)

    fast = ssmc.compile(model)
    for value in (0.0, 1.0, -1.0, 1.0):
        fast(torch.full((2,), value))
    assert len(seen) == 2


def test_sizes_become_symbolic():
    spectrum = ssmc.eager(lambda x, n: torch.fft.rfft(x).abs() / n)

    def model(x):
        return spectrum(x.sin(), x.shape[1]).sin()

    fast = ssmc.compile(model)
    for length in (6, 9, 13, 20, 11):
        assert_as_eager(fast, model, sample(3, length))
    before = ssmc.stats(fast).recordings
    for length in (14, 7, 32):
        assert_as_eager(fast, model, sample(3, length))
    assert ssmc.stats(fast).recordings == before


def test_higher_derivatives():
    weight = nn.Parameter(torch.randn(3, 4))
    part = ssmc.eager(lambda x: (x * weight).lgamma())

    def model(x):
        return part(x.sin()).sin()

    x, found = sample(), []
    for each in (ssmc.compile(model), model):
        first = gradients(each(x), [x, weight], create_graph=True)
        found.append((first, gradients(first[0] * first[1], [x, weight])))
    assert_close(*found, rtol=1e-4, atol=1e-4)


def test_an_unused_result_makes_no_nan():
    both = ssmc.eager(lambda x: (x * 2, (x * 0).sqrt()))

    def model(x):
        return both(x.sin())[0].sin()

    assert_as_eager(ssmc.compile(model), model, sample())


def test_it_sees_the_models_switches():
    seen = []

    @ssmc.eager
    def product(x):
        seen.append(torch.is_grad_enabled())
        return x @ x.T

    def model(x):
        with torch.no_grad():
            plain = product(x)
        with torch.autocast("cpu", torch.bfloat16):
            return plain, product(x)

    x = sample()
    actual, expected = ssmc.compile(model)(x), model(x)
    assert seen == [False, True] * 2
    assert [y.requires_grad for y in actual] == [False, True]
    assert_close(actual, expected)
    assert_close(gradients(actual[1], x), gradients(expected[1], x))


def test_a_gradient_by_way_of_a_kept_tensor_is_not_lost_silently():
    kept = []

    @ssmc.eager
    def route(x):
        kept.append(x.square().sum())
        return x * 2

    fast = ssmc.compile(lambda x: route(x.sin()).sin())
    fast(sample()).sum().backward()
    with pytest.raises(ssmc.Error, match=r"route stays in eager.* a tensor that it kept"):
        (fast(sample()).sum() + kept[-1]).backward()


def test_a_written_argument_may_adjoin_another_but_not_overlap_it():
    shift = ssmc.eager(lambda a, b: a.add_(1) * b)

    def model(x, start):
        y = x.sin()
        return shift(y[:, :2], y[:, start : start + 2]) + y[:, :2]

    fast, x = ssmc.compile(model), torch.randn(3, 4)
    assert_close(fast(x, 2), model(x, 2))
    with pytest.raises(ssmc.Error, match="writes to an argument that overlaps another"):
        ssmc.compile(model)(x, 1)


def test_draws_repeat_from_the_first_call_on():
    noisy = ssmc.eager(lambda x: x * torch.rand_like(x))
    plain = ssmc.compile(lambda x: noisy(x.sin()).sin())
    dropping = ssmc.compile(lambda x: nn.functional.dropout(noisy(x.sin())))
    x, found = torch.randn(3, 4), []
    for model in (plain, lambda x: noisy(x.sin()).sin(), dropping, dropping):
        torch.manual_seed(1)
        found.append((model(x), model(x)))
    assert_close(found[::2], found[1::2])
    assert not torch.equal(*found[2])


def test_the_model_draws_the_same_when_it_is_recorded_again():
    seen = []
    noisy = ssmc.eager(lambda x: (seen.append(random.random()), x)[1] * 1)
    x = torch.ones(3, 4, requires_grad=True)
    y = ssmc.compile(lambda x: noisy(noisy(x * random.random())[0]))(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0][0], y)
    assert len({*seen, random.random()}) == 3


def test_writes_to_its_arguments():
    @ssmc.eager
    def overwrite(x, counts):
        x.mul_(2)
        counts.numpy()[0] += 1

    def model(x, counts):
        y = x.sin()
        overwrite(y[1], counts)
        return y

    x, counts = sample(), torch.zeros(2)
    fast = ssmc.compile(model)
    assert_as_eager(fast, model, x, counts, inputs=[x])
    fast(x, counts)
    assert counts.tolist() == [3, 0]


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.zeros(()))

    @ssmc.eager
    def scaled(self, x):
        self.last = x.detach()
        return x * self.steps.item() * self.gain

    def forward(self, x):
        self.steps += 1
        self.gain = x.sin()
        return self.scaled(x)


def test_it_sees_what_the_model_has_just_changed():
    model, twin = Counting(), Counting()
    fast = ssmc.compile(model)
    for _ in range(3):
        assert_as_eager(fast, twin, x := sample(), inputs=[x])
    assert model.steps == 3


def test_a_closure_made_by_the_call():
    def model(x):
        y = x.sin()
        return ssmc.eager(lambda: torch.linalg.svdvals(x * y))()

    fast = ssmc.compile(model)
    for _ in range(2):
        assert_as_eager(fast, model, sample())


def test_marking_by_name_and_by_class():
    def model(x):
        return torch.linalg.svdvals(x.sin()).sin()

    with pytest.raises(ssmc.Error, match=r"ssmc\.eager"):
        ssmc.compile(model)(sample())
    with ssmc.eager("torch.linalg:svdvals"):
        assert_as_eager(ssmc.compile(model), model, sample())
        assert_as_eager(ssmc.compile(model), model, sample())

    @ssmc.eager
    class Marked(Block):
        pass

    block = Marked()
    assert_as_eager(ssmc.compile(block), block, sample())
    assert block.calls == 2


def test_under_a_checkpoint():
    part = ssmc.eager(lambda x: torch.linalg.svdvals(x))

    def model(x):
        return part(x.sin()).sin()

    fast = ssmc.compile(model)
    assert_as_eager(lambda x: checkpoint(fast, x, use_reentrant=False), model, sample())
    inner = ssmc.compile(lambda x: checkpoint(model, x, use_reentrant=False))
    assert_as_eager(inner, model, sample())


def test_backward_frees_what_it_saved():
    kept = []

    @ssmc.eager
    def part(x):
        kept.append(weakref.ref(y := x.exp()))
        return y

    y = ssmc.compile(lambda x: part(x.sin()).sin())(sample())
    assert kept[0]() is not None
    y.sum().backward()
    assert kept[0]() is None


def test_its_exception_reaches_the_caller():
    model = Counting()
    model.scaled = ssmc.eager(lambda x: x[99])
    with pytest.raises(IndexError, match="99"):
        ssmc.compile(model)(sample())
    assert model.steps == 0


@pytest.mark.parametrize(
    "use",
    [
        lambda block, x: block(x) * block.calls,
        lambda block, x: block.calls * block(x),
        lambda block, x: block(x) + block.norm.running_mean,
        lambda block, x: block(x) + block.history[-1],
        lambda block, x: ssmc.eager(lambda items: items.append(1))([x]),
    ],
)
def test_state_that_both_sides_use_is_refused(use):
    block = ssmc.eager(Block())
    fast = ssmc.compile(lambda x: use(block, x))
    with pytest.raises(ssmc.Error, match=r"test_eager.py.* in eager, but compiled code uses that"):
        [fast(sample()) for _ in range(2)]


def test_a_stored_tensor_with_a_gradient_is_refused():
    class WithLoss(nn.Module):
        def forward(self, x):
            self.loss = x.square()
            return x

    part = ssmc.eager(WithLoss())
    with pytest.raises(ssmc.Error, match="loss' in eager"):
        ssmc.compile(lambda x: part(x.sin()) + part.loss)(sample())


def test_where_no_python_can_run(tmp_path):
    part = ssmc.eager(torch.sin)

    def model(x):
        return part(x).sum()

    for attempt in (
        lambda: ssmc.export(model, (sample(),), tmp_path / "model.json"),
        lambda: ssmc.stream(model, (sample(),)),
        lambda: ssmc.explain(model, (sample(),)),
        lambda: torch.func.grad(ssmc.compile(model))(sample()),
        lambda: ssmc.compile(torch.vmap(model))(sample()),
    ):
        with pytest.raises(ssmc.Error, match=r"test_eager.py:\d+: error: sin stays in eager"):
            attempt()


def test_a_size_that_stops_at_a_limit_is_not_recorded_for_each_length():
    def model(x):
        return ssmc.eager(torch.linalg.svdvals)(x.tanh()) * 2

    fast, counts = ssmc.compile(model), []
    for rows in (3, 4, 5, 6, 7, 8, 2):
        assert_as_eager(fast, model, sample(rows, 4))
        counts.append(ssmc.stats(fast).recordings)
    assert counts[3] == counts[5]
