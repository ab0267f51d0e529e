"""`ssmc.stats`: what a module has recorded and compiled, and why."""

import linecache

import pytest
import torch
from comparing import to_second_order
from torch import nn

import ssmc


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.activation, self.repeats = nn.Linear(2, 2), "sin", 1

    def forward(self, x, mode="plain"):
        y = getattr(self.linear(x), self.activation)()
        y = y.repeat_interleave(self.repeats, 0)
        return y * 2 if mode == "plain" and x.sum() > 0 else y


@pytest.fixture(autouse=True)
def _recorded_here(monkeypatch):
    monkeypatch.setenv("SSMC_CACHE_RECORDINGS", "0")


@pytest.mark.usefixtures("interpreter")
def test_each_recording_has_its_cause_and_line():
    fast, x = ssmc.compile(model := Model()), torch.ones(3, 2)

    def last(*args):
        fast(*args)
        event = [event for event in ssmc.stats(fast).events if event.kind == "recorded"][-1]
        return event.cause, linecache.getline(event.file, event.line).strip()

    assert last(x, "plain") == ("this is the first call", "fast(*args)")
    cause, line = last(-x, "plain")
    assert (cause, line[:12]) == ("this line reads False on the host", "return y * 2")
    assert last(x, "other")[0] == "'mode' has changed"
    assert last(x[:2], "other") == ("'x' has the shape [2, 2], not [3, 2]", "fast(*args)")
    model.linear.bias.requires_grad = False
    assert last(x[:2], "other")[0] == "'linear.bias' has requires_grad False, not True"
    model.activation = "cos"
    cause, line = last(x[:2], "other")
    assert (cause, line[:11]) == ("'activation' has changed", "y = getattr")
    for model.repeats in (2, 3):
        cause, line = last(x[:2], "other")
    assert cause == "'repeats' is 3, not 2, and this line depends on its value"
    assert line == "y = y.repeat_interleave(self.repeats, 0)"
    model.eval()
    assert last(x[:2], "other")[0] == "'training' has changed"
    with torch.no_grad():
        assert last(x[:2], "other")[0] == "grad mode is False, not True"
    assert ssmc.stats(fast).recordings == 10


@pytest.mark.usefixtures("unoptimised")
def test_counts_and_times(monkeypatch, tmp_path):
    monkeypatch.setenv("SSMC_CACHE", str(tmp_path))
    fast, x = ssmc.compile(lambda x: x.sin()), torch.ones(3, requires_grad=True)
    assert (ssmc.stats(fast).recordings, ssmc.stats(fast).seconds) == (0, 0)
    for _ in range(2):
        to_second_order(fast(x), [x])
    stats = ssmc.stats(fast)
    assert (stats.recordings, stats.loads, stats.compilations) == (1, 0, 2)
    assert stats.seconds == pytest.approx(sum(event.seconds for event in stats.events))
    assert stats.events[2].cause == "a derivative of order 2 is taken"
    kernels = sum(int(event.note.split()[0]) for event in stats.events[1:])
    assert kernels == len([*tmp_path.glob("*.cpp")]) > 0
    assert str(stats).startswith("1 recorded, 0 loaded, 0 resized, 2 compiled, in ")
    assert len(str(stats).splitlines()) == 4


def test_needs_a_compiled_module():
    with pytest.raises(TypeError, match="not Linear"):
        ssmc.stats(nn.Linear(1, 1))
