"""What a model depends on without reading it in an instruction of its own, or holds only weakly."""

import gc
import weakref

import einops
import pytest
import torch
import torch.nn.functional as F
from backends import plans
from comparing import gradients, leaf
from torch import nn
from torch.testing import assert_close

import ssmc

pytestmark = pytest.mark.usefixtures("interpreter")


@pytest.mark.parametrize(
    ("owner", "name", "model"),
    [
        (torch, "relu", nn.ReLU()),
        (torch, "max_pool1d", lambda x: F.max_pool1d(x, 2)),
        (torch, "stft", lambda x: torch.stft(x, 2, 1, window=x[0, :2], return_complex=True)),
        (torch, "frobenius_norm", lambda x: x.norm()),
        (torch, "einsum", lambda x: einops.einsum(x, x, "a b, a b -> a")),
        (torch.Tensor, "softmax", lambda x: F.softmax(x, 0)),
        (torch.Tensor, "__add__", lambda x: x + 1),
        (torch.Tensor, "__rsub__", lambda x: 1 - x),
    ],
)
def test_a_patch_that_only_pytorch_calls(owner, name, model, monkeypatch):
    fast, x, gain = ssmc.compile(model), torch.randn(2, 4), [2.0]
    original = getattr(owner, name)
    assert_close(fast(x), model(x))
    monkeypatch.setattr(owner, name, lambda *a, **k: original(*a, **k) * gain[0])
    assert_close(fast(x), model(x))
    gain[0] = 3.0
    assert_close(fast(x), model(x))
    monkeypatch.undo()
    assert_close(fast(x), model(x))


def test_such_a_patch_may_have_weights(monkeypatch):
    x, gain, original = leaf(3), leaf(3), torch.relu
    monkeypatch.setattr(torch, "relu", lambda x: original(x) * gain)
    assert_close(*(gradients(f(x), (x, gain)) for f in (ssmc.compile(nn.ReLU()), F.relu)))


@pytest.mark.parametrize(
    ("name", "method"), [("__bool__", lambda _: False), ("__len__", lambda _: 0)]
)
@pytest.mark.parametrize("is_held", [True, False])
def test_a_special_method_that_is_added_later(name, method, is_held):
    class Base:
        pass

    class Option(Base):
        pass

    held, x = Option(), torch.ones(2)
    fast = ssmc.compile(lambda x: x * 2 if (held if is_held else Option()) else x * 3)
    assert_close(fast(x), x * 2)
    Base.unread = 1
    assert_close(fast(x), x * 2)
    assert len(plans(fast)) == 1
    setattr(Base, name, method)
    assert_close(fast(x), x * 3)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x * 2 if x._base is None else x._base * 3,
        lambda x: x[1:]._base + 1,
        lambda x: x + x._is_view(),
        lambda x: x + x[1:].storage_offset(),
        lambda x: x + x.is_inference(),
        lambda x: x + x.is_shared(),
    ],
)
def test_how_a_tensor_came_to_be(model):
    with torch.inference_mode():
        inferred = torch.randn(3)
    fast, views = ssmc.compile(model), (torch.randn(5)[2:], torch.randn(5)[1:4])
    for x in (torch.randn(3), *views, inferred, torch.randn(3).share_memory_()):
        if x is not inferred or "_base" not in model.__code__.co_names:
            assert_close(fast(x), model(x))


def test_inference_mode_shows():
    def model(x):
        return x + 1, torch.is_inference_mode_enabled(), x.is_inference(), x.sin().is_inference()

    fast, x = ssmc.compile(model), torch.ones(2)
    assert fast(x)[1:] == (False, False, False)
    with torch.inference_mode():
        assert fast(x)[1:] == model(x)[1:] == (True, False, True)


class Owner:
    def __init__(self):
        self.gain = 2.0

    def __call__(self, x):
        return x * self.gain


class Layer(nn.Module):
    gain = 2.0

    def forward(self, x):
        return x * self.gain


def through_proxy(proxy, x):
    try:
        return proxy(x)
    except ReferenceError:
        return -x


@pytest.mark.parametrize("kind", [Owner, Layer])
@pytest.mark.parametrize(
    ("hold", "use"),
    [
        (weakref.ref, lambda ref, x: -x if ref() is None else ref()(x)),
        (weakref.proxy, through_proxy),
        (lambda o: weakref.WeakValueDictionary(a=o), lambda d, x: d.get("a", torch.neg)(x)),
    ],
)
def test_a_weakly_held_object_is_followed_but_not_kept(kind, hold, use):
    owner, x = kind(), torch.ones(2)
    held, alive = hold(owner), weakref.ref(owner)
    fast = ssmc.compile(lambda x: use(held, x))
    gc.disable()
    try:
        assert_close([fast(x), fast(x)], [x * 2, x * 2])
        assert len(plans(fast)) == 1
        owner.gain = 3.0
        assert_close(fast(x), x * 3)
        del owner
        assert alive() is None
    finally:
        gc.enable()
    assert_close(fast(x), -x)
