"""Loops over a length that changes: which keep it symbolic, and that all are right."""

import os
import random

import pytest
import torch
from comparing import assert_same, gradients, leaf
from models.interpreted import interpreted
from models.outputs import Outputs
from torch import nn

import ssmc

pytestmark = pytest.mark.filterwarnings("ignore::ssmc.RecordingWarning")

#: The third is the one with symbols. Its batch size equals an index of the first steps.
SIZES = [(2, 2), (5, 3), (3, 20), (2, 13), (4, 41)]


@pytest.fixture(autouse=True)
def _recorded_here(monkeypatch):
    monkeypatch.setenv("SSMC_CACHE_RECORDINGS", "0")


def stats_of(model, sizes=SIZES):
    def scenario(call, _):
        return [(y := call(x := leaf(*size, 4)), gradients(y, x)) for size in sizes]

    with interpreted():
        return ssmc.stats(assert_same(model, scenario))


def function(*lines):
    scope = {"__name__": __name__, "torch": torch}
    start = ["def model(x):", "h, ys, n = x.new_zeros(len(x), 4), [], x.shape[1]"]
    exec("\n    ".join([*start, *lines]), scope)
    return scope["model"]


def loop(head, step, result="torch.stack(ys, 1)", before="pass"):
    return function(before, f"for {head}:", f"    {step}", "    ys.append(h)", f"return {result}")


OVER_TIME, STEP = "t in range(n)", "h = (h + x[:, t]).tanh()"


FREE = {
    "range": loop(OVER_TIME, STEP),
    "backwards": loop("t in reversed(range(1, n))", STEP, "torch.cat([x[:, 0], *ys[::-1]])"),
    "pieces": loop("a, b in zip(x.unbind(1), x.cos().transpose(0, 1))", "h = h * b + a"),
    "counted": loop("t, a in enumerate(x.transpose(0, 1), 1)", "h = h / t + a * (n - t)", "h"),
    "subscripts": loop(OVER_TIME, "h = h * xs[t] + xs[t]", "ys[-1] + ys[0]", "xs = x.unbind(1)"),
    "buffer": loop(OVER_TIME, f"{STEP}; y[:, t] = h", "y", "y = torch.empty_like(x)"),
    "last step": loop(OVER_TIME, f"{STEP} * (2 if t == n - 1 else 1)"),
    "host read": loop(OVER_TIME, f"{STEP} if torch.all(h < 2) else h"),
    "a range that is needed whole": loop(OVER_TIME, STEP, before="x = x[:, :, range(4)]"),
    "two directions": Outputs(nn.LSTM(4, 3, batch_first=True, bidirectional=True)),
}


@pytest.mark.parametrize("name", FREE)
def test_one_recording_serves_all_lengths(name):
    stats = stats_of(FREE[name])
    assert (stats.recordings, stats.resizes, stats.compilations) == (4, 2, 3), str(stats)


#: Each is like a uniform loop at 20 steps, or gives no sign of the length that it uses.
FIXED = {
    "length of the list": loop(OVER_TIME, STEP, "h * len(ys)"),
    "length of a copy": loop(OVER_TIME, STEP, "h * sum(map(len, [ys[::-1] + [h]]))"),
    "count of the list": loop(OVER_TIME, STEP, "h * sum(1 for _ in ys)"),
    "item of the list": loop(OVER_TIME, STEP, "ys[18 if n > 18 else 0]"),
    "start of the list": loop(OVER_TIME, STEP, "torch.stack(ys[:19])"),
    "rare step": loop(OVER_TIME, f"{STEP} * (0 if t % 32 == 31 else 1)"),
    "late step": loop(OVER_TIME, f"{STEP} * (0 if t == 30 else 1)"),
    "late steps": loop(OVER_TIME, f"{STEP} * (2 if t > 18 else 1)"),
    "last index": loop(OVER_TIME, STEP, "h * t * len(str(t))"),
    "window": loop(OVER_TIME, "h = h / 2 + x[:, t : t + 2].sum(1) + x[:, :25][:, t - n :].sum(1)"),
    "shorter partner": loop("a, _ in zip(x.unbind(1), range(30))", "h = h / 2 + a"),
    "range as a value": loop("t in r", STEP, "h * r.stop * (15 in r)", "r = range(n)"),
    "pieces as a tuple": loop(
        "a in xs", "h = h + a", "torch.cat(xs[9:] + (h,))", "xs = x.unbind(1)"
    ),
    "hook on a piece": loop(
        "a in xs", "h = h / 2 + a", before="xs = x.unbind(1); xs[n // 2].register_hook(torch.neg)"
    ),
    "size of positions": lambda x: x * torch.ones(x.shape[1]).sum().item(),
}


@pytest.mark.parametrize("name", FIXED)
def test_what_could_tell_the_length_guards_it(name):
    stats_of(FIXED[name])


@pytest.mark.parametrize("use", ["h * len(ys)", "torch.stack([*ys]).sum(0)"])
def test_the_last_step_sees_the_whole_list(use):
    stats_of(loop(OVER_TIME, f"{STEP}; y = {use} if t == n - 1 else None", "y"), [(2, 70)])


def test_a_length_that_was_too_short_at_first_becomes_free():
    stats = stats_of(FREE["range"], [(2, 2), (2, 3), (2, 4), (2, 30), (2, 17), (2, 12)])
    assert (stats.recordings, stats.resizes) == (6, 2), str(stats)


HEADS = [
    *("t in range(n)", "t in range(1, n)", "t in range(n - 1, -1, -1)", "t in range(0, n, 2)"),
    *("t in reversed(range(n - 1))", "t, _ in enumerate(x.unbind(1))", "t in range(n // 2)"),
]
STEPS = [
    *(STEP, "h = h.sin() * x[:, n - 1 - t]", "h = h + x[:, -t] / (t + 2)", "h = h / n + x[:, 0]"),
    *("h = h + x[:, t : t + 2].mean(1)", "h = h * 0.5 if t < n - 2 else h.cos() + x[:, t]"),
    *("h = h.cos() * (t < 16) + x[:, t]", "h = (ys[-1] if ys else h) / 2 + x[:, t - 1]"),
    *("h = h.cos() + x[:, t] * torch.tensor([1.0, 2, 3, 4])", "h = h + x[:, t] * (t == 0)"),
]
RESULTS = ["h", "torch.stack([h, *ys])", "torch.cat(ys[::-1] + [h], 1)", "h * len(ys)"]


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    "seed", range(*map(int, os.environ.get("SSMC_SIZE_PROGRAMS", "0:4").split(":")))
)
def test_random_loops_agree_with_eager(seed):
    draw = random.Random(seed)
    steps = "; ".join(draw.choices(STEPS, k=draw.randint(1, 2)))
    model = loop(draw.choice(HEADS), steps, f"{draw.choice(RESULTS)} + x.sum()")
    sizes = [(2, 2), (3, 1), *((draw.randint(1, 5), draw.randint(8, 36)) for _ in range(6))]
    stats_of(model, sizes)
