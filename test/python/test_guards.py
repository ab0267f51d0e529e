"""A call never runs a recording whose assumptions have stopped holding."""

import types

import numpy as np
import pytest
import torch
from backends import plans
from torch import nn
from torch.testing import assert_close

import ssmc
from ssmc.execution import runner

FACTOR = 2.0


class Leaf(nn.Module):
    shared = 1.5

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(5))
        self.plain = torch.randn(5)
        self.rate, self.rates = 1.5, {"all": [1.5]}
        self.settings, self.array = types.SimpleNamespace(rate=1.5), np.array([1.5])

    def factor(self):
        own = self.rate * self.rates["all"][0] * self.settings.rate * float(self.array[0])
        return own * self.shared * FACTOR * (1 + self.training)

    def forward(self, x):
        return x * self.gain * self.plain * self.factor()


CHANGES = {
    "training": lambda leaf, patch: leaf.eval(),
    "attribute": lambda leaf, patch: patch.setattr(leaf, "rate", 3.0),
    "nested list": lambda leaf, patch: leaf.rates["all"].insert(0, 3.0),
    "settings object": lambda leaf, patch: patch.setattr(leaf.settings, "rate", 3.0),
    "numpy array": lambda leaf, patch: leaf.array.fill(3.0),
    "class attribute": lambda leaf, patch: patch.setattr(Leaf, "shared", 3.0),
    "global": lambda leaf, patch: patch.setitem(globals(), "FACTOR", 3.0),
    "method": lambda leaf, patch: patch.setattr(leaf, "factor", lambda: 3.0),
    "hook": lambda leaf, patch: leaf.register_forward_hook(lambda module, args, y: y * 3),
    "parameter": lambda leaf, patch: patch.setattr(leaf, "gain", nn.Parameter(torch.randn(5))),
    "parameter's data": lambda leaf, patch: setattr(leaf.gain, "data", torch.randn(10)[::2]),
    "plain tensor": lambda leaf, patch: patch.setattr(leaf, "plain", torch.randn(5)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_a_submodule_is_seen(change, monkeypatch):
    model, x = nn.Sequential(Leaf()).requires_grad_(False), torch.randn(3, 5)
    fast = ssmc.compile(model)
    with torch.no_grad():
        before = fast(x)
        CHANGES[change](model[0], monkeypatch)
        assert not torch.allclose(model(x), before)
        assert_close(fast(x), model(x))


def test_like_calls_share_one_recording():
    model, data = Leaf(), torch.randn(9, 5)
    fast = ssmc.compile(model)
    fast(data[:3])
    first = plans(fast)
    model.eval()
    model.train()
    model.rate, model.plain = 3.0 / 2, torch.randn(5)
    for x in data.split(3):
        assert_close(fast(x), model(x))
    assert plans(fast) == first


def test_a_closure_is_read_on_every_call():
    weight, x = torch.randn(5), torch.randn(3, 5)
    fast = ssmc.compile(lambda x: x * weight)
    fast(x)
    weight.add_(1)
    assert_close(fast(x), x * weight)
    weight = torch.randn(5, requires_grad=True)
    assert_close(torch.autograd.grad(fast(x).sum(), weight)[0], x.sum(0))


def test_a_tensor_in_a_librarys_object():
    normal, x = torch.distributions.Normal(torch.randn(5), 1.0), torch.randn(3, 5)
    fast = ssmc.compile(lambda x: x * normal.loc)
    fast(x)
    normal.loc.data = torch.randn(10)[::2]
    assert_close(fast(x), x * normal.loc)


def test_shapes_strides_dtypes_and_numbers():
    fast = ssmc.compile(lambda x, factor: x * factor)
    x = torch.randn(4, 4)
    for args in [(x, 2), (x, 3), (x[:3], 3), (x.t(), 3), (x.long(), 3), (x.long(), 3.0)]:
        assert_close(fast(*args), args[0] * args[1])


def test_aliasing_among_arguments():
    def model(a, b):
        a.mul_(2)
        return b * 2

    fast = ssmc.compile(model)
    for a, b in [(0, 4), (0, 0), (0, 2), (2, 0)]:
        ours, eager = torch.arange(8.0), torch.arange(8.0)
        results = [
            f(line[a : a + 4], line[b : b + 4]) for f, line in ((fast, ours), (model, eager))
        ]
        assert_close((results[0], ours), (results[1], eager))


def test_overlapping_arguments_can_be_read():
    fast, line = ssmc.compile(torch.mul), torch.arange(8.0)
    for a, b in [(0, 4), (0, 0), (0, 2), (2, 0)]:
        windows = line[a : a + 4], line[b : b + 4]
        assert_close(fast(*windows), torch.mul(*windows))


def test_grad_mode_and_requires_grad():
    fast, x = ssmc.compile(torch.sin), torch.randn(3, 5)
    with torch.inference_mode():
        assert_close(fast(x.clone()), x.sin())
    assert not fast(x).requires_grad
    x.requires_grad_()
    with torch.no_grad():
        assert not fast(x).requires_grad
        assert plans(fast)[-1].backward == []
    assert_close(torch.autograd.grad(fast(x).sum(), x)[0], x.cos())


def test_autocast():
    model, x = nn.Linear(5, 4).requires_grad_(False), torch.randn(3, 5)
    fast = ssmc.compile(model)
    assert fast(x).dtype == torch.float32
    with torch.autocast("cpu", torch.bfloat16):
        assert fast(x).dtype == torch.bfloat16


def test_tf32(emulated):
    fast, x = emulated.compile(torch.sin), torch.randn(3, 5)
    fast(x)
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        fast(x)
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    recordings = [variant.recording for variant in fast._ssmc_runner.variants]
    assert [recording.graph["tf32"] for recording in recordings] == [False, True]


def test_the_least_recently_used_variant_is_dropped(monkeypatch):
    monkeypatch.setattr(runner, "MAX_VARIANTS", 2)
    fast = ssmc.compile(torch.sin)
    x = torch.randn(5, requires_grad=True)
    pending = fast(x)
    fast(x[:2])
    (_, kept) = plans(fast)
    fast(x[:3])
    fast(x[:2])
    fast(x[:4])
    assert len(plans(fast)) == 2
    assert plans(fast)[0] is kept
    assert_close(torch.autograd.grad(pending.sum(), x)[0], x.cos())


class Settings:
    def __init__(self, scale):
        self.scale = scale


SETTINGS = Settings(1.0)


@pytest.mark.parametrize("owner", ["layer", "settings", "global"])
def test_an_objects_whole_dict_is_replaced(owner):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.settings = nn.Linear(2, 2), Settings(1.0)

        def forward(self, x):
            return self.layer(x) * self.settings.scale + SETTINGS.scale

    model, x = Model(), torch.ones(2)
    fast, target = ssmc.compile(model), getattr(model, owner, SETTINGS)
    for scale in (2.0, 3.0, 4.0):
        for _ in range(3):
            assert_close(fast(x), model(x))
        target.__dict__ = vars(nn.Linear(2, 2) if owner == "layer" else Settings(scale))
