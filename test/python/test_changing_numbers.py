"""Python numbers that change between calls: which need no new recording, and that all are right."""

import collections
import copy
import json
import math
import os
import random
import threading
from math import cos

import numpy as np
import pytest
import torch
from comparing import assert_same, gradients, leaf, to_second_order
from models.interpreted import interpreted
from torch import nn
from torch.nn import functional as F

import ssmc

FLOATS = [0.5, 0.75, 1.0, 0.0, 2.0, -1.5, 0.3]
INTEGERS = [1, 2, 3, 0, 7, -2, 4]


@pytest.fixture(autouse=True)
def _recorded_here(monkeypatch):
    monkeypatch.setenv("SSMC_CACHE_RECORDINGS", "0")


def recordings(fast):
    return ssmc.stats(fast).recordings


def over(numbers, dtype=torch.float32):
    def scenario(call, _):
        seen = []
        for number in numbers:
            x = torch.tensor([[0.5, -1.5, 2.0], [0.75, 1.0, 0.25]], dtype=dtype)
            y = call(x.requires_grad_(x.is_floating_point()), number)
            seen.append((y, y.requires_grad and gradients(y, x)))
        return seen

    return scenario


def assert_right(function, scenario):
    fast = ssmc.compile(function)
    actual, expected = scenario(fast, None), scenario(function, None)
    torch.testing.assert_close(actual, expected, equal_nan=True)
    return fast


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -ctx.strength * gradient, None


def hooked(x, t):
    y = x.sin()
    y.register_hook(lambda gradient: gradient * (t + 1))
    return y.cos()


def assigned(x, t):
    y = x.clone()
    y[0, 1:], y[y > 0.9] = t, t / 2
    return y


ARITHMETIC = {
    "assignment": assigned,
    "operators": lambda x, t: (t + x) * t - x / (t + 3) + (t - x) * (2 / (t + 3)) + t / x,
    "in place": lambda x, t: x.clone().mul_(t).add_(x, alpha=t).sub_(t).div_(t + 4),
    "powers": lambda x, t: x.abs() ** t + (t + 2) ** x,
    "remainders": lambda x, t: x % (t + 3) + torch.fmod(x, t + 3) + x.detach() // (t + 3),
    "comparisons": lambda x, t: x * (x > t) + x * (t >= x) * 2 + (x == t),
    "clamps at ties": lambda x, t: x.clamp(min=t) + x.clamp_max(t) * 2 + x.clip(t - 1, t) * 4,
    "fills": lambda x, t: x.masked_fill(x > 0.6, t) * torch.full_like(x, t) + x.new_full((3,), t),
    "where": lambda x, t: torch.where(x > 0.6, x, t) + torch.where(x > 0, t, x),
    "literals": lambda x, t: x * torch.tensor(t) + x.new_tensor(t),
    "blends": lambda x, t: x.lerp(x.sin(), t) + torch.addcmul(x, x, x, value=t),
    "functional": lambda x, t: F.leaky_relu(x, t) + F.softmax(x / (t + 2), -1),
    "math": lambda x, t: x * math.exp(-t) * math.sqrt(t + 2) + math.cos(t) + abs(t) + round(t, 1),
    "type test": lambda x, t: x * t if isinstance(t, float) else x - t,
    "custom function": lambda x, t: Reversal.apply(x.sin(), t * 2),
    "hook": hooked,
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_needs_two_recordings(name):
    with interpreted():
        assert recordings(assert_right(ARITHMETIC[name], over(FLOATS))) == 2


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int64])
def test_compiled_code_keeps_eagers_types_and_precision(dtype):
    def function(x, t):
        return torch.stack([x * t, (x < t) * x + t])

    numbers = [0.5, 0.1, 0.751, 1 / 3, 1e-30]
    assert recordings(assert_right(function, over(numbers, dtype))) == 2


def test_on_a_gpu(backend):
    def function(x, t):
        return (x / t).softmax(-1)

    fast, x = backend.compile(function), leaf(3, 5, device=backend.device)
    for t in (1.0, 2.0, 0.3):
        y, expected = fast(x, t), function(x, t)
        torch.testing.assert_close((y, gradients(y, x)), (expected, gradients(expected, x)))
    assert len(fast._ssmc_runner.variants) == 2


def caught(x, t):
    try:
        return x * (1 / t)
    except ZeroDivisionError:
        return x - 1


def caught_type_error(x, t):
    try:
        return x * len(json.dumps([t]))
    except TypeError:
        return x - 1


def grown_in_place(x, n):
    alias = items = [x]
    items *= abs(n) + 1
    return torch.stack(alias).sum(0)


VALUES = {
    "branch": (lambda x, t: x * t if t > 0.6 else x.sin(), FLOATS),
    "branch behind a type test": (lambda x, t: x + 1 if type(t) is float and t > 1 else x, FLOATS),
    "identity": (lambda x, t: x * ((t + 0) is t) + (t is FLOATS[2]), FLOATS),
    "truth": (lambda x, t: x * t if t else x.cos(), FLOATS),
    "extremes": (lambda x, t: x * max(min(t, 1), 0.4), FLOATS),
    "conversions": (lambda x, t: x * float(t) + int(t) + len(f"{t:.3g}"), FLOATS),
    "imported by name": (lambda x, t: x * cos(t), FLOATS),
    "numpy": (lambda x, t: x * float(np.exp(t)) + float(np.float32(2) * t), FLOATS),
    "method": (lambda x, t: x * t.is_integer(), FLOATS),
    "other op": (lambda x, t: F.elu(x, t) + F.pad(x, (1, -1), value=t), FLOATS),
    "caught error": (caught, FLOATS),
    "caught type error": (caught_type_error, FLOATS),
    "complex root": (lambda x, t: (x * (t**0.5)).real, FLOATS),
    "signed zero": (lambda x, t: 1 / (x.detach() * t), [1.0, 2.0, 0.0, -0.0, math.nan, 0.0]),
    "infinity": (lambda x, t: x.clamp(max=t) + 1 / (x + t), [1.0, 2.0, math.inf, 3.0]),
    "transform": (lambda x, t: torch.func.grad(lambda z: (z * t).sin().sum())(x), FLOATS),
    "host read": (lambda x, t: x * 2 if torch.ones(()) * t > 0.6 else x, FLOATS),
    "types in turn": (lambda x, t: x * t / 2, [1, 2, 2.5, True, 3, np.float64(4), 0.5, 1j]),
    "index": (lambda x, n: x[:, n % 3] * x[0, : abs(n)].sum(), INTEGERS),
    "range": (lambda x, n: sum((x * i for i in range(n)), x), INTEGERS),
    "key": (lambda x, n: x * {1: 5, 2: 6}.get(n, 7) * (n in {0, 3}), INTEGERS),
    "repeated list": (grown_in_place, INTEGERS),
    "power's type": (lambda x, n: x.long() * 2**n, INTEGERS),
    "narrow integers": (lambda x, n: x.to(torch.int8) * (n * 20 % 127), INTEGERS),
}


@pytest.mark.filterwarnings("ignore::ssmc.RecordingWarning")
@pytest.mark.parametrize("name", VALUES)
def test_what_needs_the_value_gets_it(name):
    function, numbers = VALUES[name]
    with interpreted():
        assert_right(function, over(numbers))


@pytest.mark.usefixtures("interpreter")
def test_each_side_of_a_branch_is_recorded_once():
    fast = assert_right(VALUES["branch"][0], over([*FLOATS, 0.1, 0.9, 5.0]))
    assert recordings(fast) == 3


@pytest.mark.usefixtures("interpreter")
def test_eagers_errors_are_raised():
    fast, x = ssmc.compile(lambda x, t: x.half().masked_fill(x > 0, t) * (1 / t)), torch.ones(2)
    for t in (1.0, 2.0):
        fast(x, t)
    with pytest.raises(ZeroDivisionError):
        fast(x, 0.0)
    with pytest.raises(RuntimeError, match="overflow"):
        fast(x, 1e6)
    before = recordings(fast)
    assert fast(x, 4.0).tolist() == [1, 1]
    assert recordings(fast) == before


Schedule = collections.namedtuple("Schedule", "rate floor")
GAIN = 1.0


class Scheduled(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.step, self.history = nn.Linear(3, 3), 0, {"rates": [0.5, 1.0]}
        self.schedule, self.temperature = Schedule(0.1, 0.2), np.float64(1)

    def forward(self, x, *, shift):
        self.step += 1
        self.rate = self.schedule.floor + math.exp(-self.schedule.rate * self.step)
        y = self.linear(x) * self.rate * GAIN / self.temperature + self.history["rates"][1]
        return (y + shift[0]).tanh(), {"next": self.step + 1, "rate": self.rate}


@pytest.mark.usefixtures("interpreter")
def test_attributes_globals_items_and_counters(monkeypatch):
    def scenario(call, model):
        seen = []
        for step in range(8):
            monkeypatch.setitem(globals(), "GAIN", 1 + step / 8)
            model.schedule, model.temperature = Schedule(0.1 + step / 50, 0.2), np.exp(-step / 9)
            model.history["rates"][1] = step / 7
            schedule = model.schedule
            y, numbers = call(x := leaf(2, 3), shift=(step / 3, "unused"))
            assert model.schedule is schedule
            assert [*map(type, (model.step, model.rate, *numbers.values()))] == [int, float] * 2
            seen.append((to_second_order(y, [x]), numbers, model.step, model.rate))
        return seen

    assert recordings(assert_same(Scheduled(), scenario)) <= 3


@pytest.mark.usefixtures("interpreter")
def test_backward_uses_the_number_of_its_own_call():
    fast, x = ssmc.compile(lambda x, t: (x * t).sin()), leaf(3)
    results = {t: fast(x, t) for t in (1.0, 2.0, 3.0, 4.0)}
    for t, y in results.items():
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], t * (x * t).cos())


@pytest.mark.usefixtures("interpreter")
def test_no_symbol_outlives_a_recording():
    model = nn.Module()

    def function(x, t):
        model.later, model.window = (lambda: t * 2), slice(None, t)
        return x * t

    fast = ssmc.compile(function)
    for t in (1.0, 2.0, 3.0):
        fast(torch.ones(1), t)
        assert (model.later(), model.window.stop) == (t * 2, t)
        assert type(model.later()) is type(model.window.stop) is float


@pytest.mark.usefixtures("interpreter")
def test_another_thread_computes_with_the_number_during_a_recording():
    dropout, seen = nn.Dropout(0.1), []

    def look():
        seen.append((dropout.p * 2, (torch.ones(()) * dropout.p).item()))

    def looking(original, *args):
        if ssmc.stats(fast).recordings == 1:
            with torch._C.DisableTorchFunction():
                start.set()
                done.wait()
        return original(*args)

    start, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (start.wait(), look(), done.set()))
    thread.start()
    fast = ssmc.compile(dropout)
    fast(torch.ones(4))
    dropout.p = 0.25
    with pytest.MonkeyPatch.context() as patch:
        record = ssmc.recording.recorder.Recorder.record
        patch.setattr(ssmc.recording.recorder.Recorder, "record", lambda r: looking(record, r))
        fast(torch.ones(4))
    thread.join()
    assert seen == [(0.5, 0.25)]
    assert type(seen[0][0]) is type(dropout.p) is float


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("layer", [nn.Dropout(), nn.Dropout(inplace=True), nn.Dropout1d()], ids=str)
def test_a_dropout_rate(layer):
    model = nn.Sequential(nn.Tanhshrink(), copy.deepcopy(layer))
    fast, x = ssmc.compile(model), (torch.rand(50, 40, 2) + 1).requires_grad_()
    for p in (0.1, 0.2, 0.5, 0.9):
        model[1].p = p
        y = fast(x)
        kept = y != 0
        assert kept.float().mean().item() == pytest.approx(1 - p, abs=0.05)
        assert torch.equal(kept[..., 0], kept[..., 1]) == isinstance(layer, nn.Dropout1d)
        expected = F.tanhshrink(x) * kept / (1 - p)
        torch.testing.assert_close((y, gradients(y, x)), (expected, gradients(expected, x)))
    assert recordings(fast) == 2
    model[1].p = 1.5
    with pytest.raises(ValueError, match="between 0 and 1"):
        fast(x)


def decaying(x, decay):
    state, states = torch.zeros_like(x[0]), []
    for step in range(len(x)):
        state = decay * state + (1 - decay) * x[step]
        states.append(state)
    return torch.stack(states)


def annealed(x, decay):
    return torch.stack([x[step] * decay**step for step in range(len(x))])


def cut_off(x, decay):
    state = x[0]
    for step in range(len(x)):
        state = state * 0 if step == int(decay * 100) else state + x[step]
    return state


@pytest.mark.parametrize("function", [decaying, annealed, cut_off])
def test_loops_stay_folded(function):
    def scenario(call, _):
        x = torch.linspace(-1, 1, 160).view(80, 2).requires_grad_()
        return [(y := call(x, decay), gradients(y, x)) for decay in (0.9, 0.95, 0.5, 0.7)]

    with interpreted():
        fast = assert_right(function, scenario)
    assert all(len(v.recording.graph["nodes"]) < 60 for v in fast._ssmc_runner.variants)
    assert recordings(fast) == (2 if function is decaying else 4)


def random_number(draw, depth=2):
    if not depth or draw.random() < 0.3:
        return draw.choice(["t", "n", "self.rate", "self.step", "0.5", "2"])
    a, b = random_number(draw, depth - 1), random_number(draw, depth - 1)
    forms = [f"({a} {sign} {b})" for sign in "+-*"]
    forms += [f"({a} / (abs({b}) + 1))", f"({a} % 3)", f"({a} // 2)", f"min({a}, {b})"]
    forms += [f"math.tanh({a})", f"int({a})", f"({a} if {b} > 1 else 0.25)", f"math.floor({a})"]
    return draw.choice(forms)


def random_program(draw):
    lines = ["def forward(self, x, t, n):"]
    for _ in range(draw.randint(2, 5)):
        a = random_number(draw)
        forms = [f"x = (x * {a}).sin() + self.weight", f"x = ({a} - x).cos()", "self.step += 1"]
        forms += [f"x = x.clamp(max={a}) + x", f"x = torch.where(x > {a}, x, {a} * 1.0)"]
        forms += [f"x = x.roll(int({a}), -1)", f"x = x.flip(0) if {a} < 1 else x * 2"]
        lines.append(draw.choice([*forms, f"self.rate = math.sin({a})"]))
    return "\n    ".join([*lines, f"return x * self.weight, {random_number(draw)}"])


@pytest.mark.filterwarnings("ignore::ssmc.RecordingWarning")
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    "seed", range(*map(int, os.environ.get("SSMC_NUMBER_PROGRAMS", "0:10").split(":")))
)
def test_random_programs_agree_with_eager(seed):
    scope = {"__name__": __name__, "math": math, "torch": torch}
    exec(random_program(random.Random(seed)), scope)
    model = type("Model", (nn.Module,), {"forward": scope["forward"]})()
    model.weight, model.rate, model.step = nn.Parameter(torch.randn(3)), 0.5, 0

    def scenario(call, model):
        draw, seen = random.Random(seed), []
        for _ in range(8):
            x = leaf(draw.choice([2, 2, 2, 1]), 3)
            y, number = call(x, draw.choice([*FLOATS, draw.random()]), draw.choice(INTEGERS))
            numbers = number, type(number) is int, model.rate, model.step
            seen.append((y, gradients(y, [x, model.weight]), numbers))
            model.rate = draw.choice([model.rate, draw.random()])
        return seen

    with interpreted():
        assert_same(model, scenario)
