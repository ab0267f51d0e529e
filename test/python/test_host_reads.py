"""Values that a model reads on the host, shapes that follow from them, and checks that can fail."""

import inspect
import random
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from backends import plans
from comparing import assert_same, gradients, leaf
from torch import nn
from torch.testing import assert_close

import ssmc
from ssmc.execution.recorders import recorder_for
from ssmc.recording.call import Call
from ssmc.recording.core.evaluator import Evaluator
from ssmc.state.recipes import Filler
from ssmc.support.modes import on_real_tensors


def filled(x, mask, values):
    y = x * 1
    y[mask] = values
    return y


READS = {
    "item": lambda x: x * x.sum().item(),
    "bool": lambda x: x.sin() if x.sum() > 0 else x.cos(),
    "two branches": lambda x: x.sin() if x[0] > 0 else x.cos() if x[1] > 0 else x.exp(),
    "tolist": lambda x: x * x.tolist()[0],
    "numpy": lambda x: x * float(np.abs(x.detach().numpy()).max()),
    "index": lambda x: x[: x.argmax() + 1] * 2,
    "equal": lambda x: x * torch.equal(x.abs(), x),
    "allclose": lambda x: x * torch.allclose(x.abs(), x),
    "literal": lambda x: x * torch.tensor([x[2].detach(), x[1].detach(), x[0].detach()]),
    "after a write": lambda x: x * (x * 1)[1:].mul_(3).argmin().item(),
    "mask": lambda x: x[x > 0] * 2,
    "masked_select": lambda x: x.masked_select(x > 0).exp(),
    "nonzero": lambda x: x.sum() * (x > 0).nonzero(),
    "assignment by mask": lambda x: filled(x, x > 0, x[x > 0].sin()),
    "repeat_interleave": lambda x: x.repeat_interleave((x > 0) + 1),
}
SAMPLES = [[1.0, 2.0, 3.0], [-1.0, 2.0, -3.0], [-2.0, -1.0, -0.5], [1.0, 2.0, 3.0]]


def over_samples(call, _):
    inputs = [torch.tensor(sample, requires_grad=True) for sample in SAMPLES]
    return [(y := call(x), gradients(y, x)) for x in inputs]


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize("read", READS)
def test_each_value_takes_its_own_path(read):
    fast = assert_same(READS[read], over_samples)
    assert 1 < len(plans(fast)) < len(SAMPLES)


def test_guards_in_compiled_code(backend):
    fast = backend.compile(READS["two branches"])
    for sample in SAMPLES:
        x = torch.tensor(sample, device=backend.device)
        assert_close(fast(x), READS["two branches"](x))


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize(
    "model",
    [lambda x: x * torch.arange(3).tolist()[2], lambda x: filled(x, x > 0, 0.5)],
    ids=["constant", "one value by mask"],
)
def test_what_needs_no_guard_has_none(model):
    (plan,) = plans(assert_same(model, over_samples))
    assert plan.checks == []


@pytest.mark.usefixtures("interpreter")
def test_a_wrong_guess_is_corrected(monkeypatch):
    value = Evaluator.value
    monkeypatch.setattr(Evaluator, "value", on_real_tensors()(lambda *args: ~value(*args)))
    assert_same(READS["two branches"], over_samples)


def record(model, *args):
    return recorder_for(Call(model, args, {})).record()


@pytest.mark.parametrize("in_place", [False, True])
def test_a_read_at_every_step_runs_each_node_once(monkeypatch, in_place):
    def model(xs):
        inputs, h, c = xs.sin(), torch.zeros(3), torch.zeros(3)
        for x in inputs:
            scale = 0.5 if torch.all(h == 0) else 0.25
            c = c.add_(x + h) if in_place else c + x + h
            h = (c * scale).tanh() if c.sum() > 0 else c.cos()
        return h

    positions, most_held, run = [], [], Evaluator._run

    def counted(self, step):
        positions.append(step.position)
        most_held.append(sum(map(bool, self._held.values())))
        run(self, step)

    monkeypatch.setattr(Evaluator, "_run", counted)
    assert len(record(model, torch.randn(40, 3)).expected_values()) == 79
    assert len(positions) == len(set(positions)) > 40 * 8
    assert in_place or max(most_held) < 20, "the results of earlier steps are freed"


@pytest.mark.parametrize("seed", range(4))
def test_reads_in_any_order_see_the_writes_before_them(seed):
    """Values that follow from constants have no guard, so these must be exact."""

    def model():
        choose, seen = random.Random(seed).choice, []
        tensors = [torch.arange(4) + start for start in range(3)]
        for _ in range(120):
            a, b = choose(tensors), choose(tensors)
            match choose(["new", "new", "view", "write", "write part", "drop", "read"]):
                case "new":
                    tensors.append((a + b) % 17)
                case "view":
                    tensors.append(a.view(2, 2).view(4))
                case "write":
                    a.add_(b % 5)
                case "write part":
                    a[1:3] = b[:2] % 7
                case "drop" if len(tensors) > 2:
                    del tensors[choose(range(len(tensors)))]
                case "read":
                    seen.append(a.tolist())
        return seen

    recording = record(model)
    assert not recording.guards
    assert Filler((), {}, ())(recording.result) == model()


@pytest.mark.parametrize(("count", "paths"), [(1, 1), (1000, 3)])
def test_a_read_of_a_draw_agrees_with_the_draw(count, paths):
    """The host makes a small draw itself, and compiled code a large one."""

    def model(x):
        draw = (torch.rand(count)[0] * 3).long()
        return x * draw, int(draw)

    fast = ssmc.compile(model)
    seen = [fast(torch.ones(())) for _ in range(30)]
    assert {(float(y), number) for y, number in seen} == {(0, 0), (1, 1), (2, 2)}
    assert len(plans(fast)) == paths


class Table(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.Embedding(4, 2)
        self.register_buffer("calls", torch.tensor(0))
        self.last = None

    def forward(self, index):
        self.calls += 1
        self.last = self.rows(index)
        return self.last.sum() * (1 if index[0] else 2)


def test_a_failed_call_changes_nothing_and_a_failed_guard_counts_once(backend):
    model = Table().to(backend.device)
    fast = backend.compile(model)
    for index in ([0, 1], [1, 1], [0, 3]):
        fast(torch.tensor(index, device=backend.device))
    last = model.last
    for index in ([0, 4], [0, -1], [0, 2**62]):
        with pytest.raises(
            IndexError, match=r"of embedding is out of range .* size 4\n.*self.rows"
        ):
            fast(torch.tensor(index, device=backend.device))
    assert model.calls == 3
    assert model.last is last


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize(
    "model",
    [
        lambda x, i: x[i],
        lambda x, i: x.gather(0, i),
        lambda x, i: x.index_put((i,), x[:2]),
        lambda x, i: x.scatter_add(0, i, x),
        lambda x, i: x.index_fill(0, i, 1.0),
        lambda x, i: F.one_hot(i, 3),
        lambda x, i: F.cross_entropy(x.expand(2, 3), i),
    ],
)
def test_an_index_out_of_range(model):
    with pytest.raises(ssmc.Error, match="out of range") as caught:
        ssmc.compile(model)(leaf(3), torch.tensor([1, 3]))
    assert inspect.getsource(model).strip() in str(caught.value)


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps, self.rate = 0, 0.0

    def read(self, x):
        scale = x.max().item()
        return x / scale

    def count(self, x):
        y = x * 2
        self.steps = f"{self.steps}."
        return y

    def scale(self, x):
        y = x * 2
        return y * float(self.rate)

    def plain(self, x):
        return x * len(str(len(x)))


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize(
    ("method", "line", "says"),
    [
        ("read", "x.max().item()", "reads a changing value"),
        ("count", 'self.steps = f"', "changes 'steps' on every call"),
        ("scale", "y * float(self.rate)", "Python number that keeps changing"),
        ("plain", "fast(x)", "shapes keep changing"),
    ],
)
def test_one_warning_names_the_line(method, line, says):
    model = Restless()
    fast = ssmc.compile(getattr(model, method))
    with warnings.catch_warnings(record=True, action="always") as caught:
        for step in range(20):
            x = torch.rand(step + 1 if method == "plain" else 3)
            model.rate = step / 2 if method == "scale" else 0
            fast(x)
    (warning,) = (w for w in caught if w.category is ssmc.RecordingWarning)
    assert says in str(warning.message)
    assert warning.filename == __file__
    assert line in inspect.getsource(inspect.getmodule(Restless)).splitlines()[warning.lineno - 1]
