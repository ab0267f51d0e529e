"""Whatever the model's Python reads, wherever that is kept, a later call sees its new value."""

import array
import collections
import contextvars
import copy
import dataclasses
import enum
import functools
import gc
import logging
import operator
import os
import sys
import threading
import types
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from backends import plans
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint
from torch.utils.weak import WeakTensorKeyDictionary

import ssmc

pytestmark = pytest.mark.usefixtures("interpreter")

LIBRARY = """
import functools

RATE = 1.0
TABLE = {"rates": [1.0]}
CACHE = {}


def rate(default=1.0):
    return RATE * default


def scaled(function):
    factor = 1.0

    @functools.wraps(function)
    def call(*args):
        return factor * function(*args)

    return call


class Settings:
    shared = 1.0

    def __init__(self):
        self.own, self.child = 1.0, None

    @property
    def derived(self):
        return self.child.own

    @scaled
    def __getitem__(self, key):
        return self.own

    @functools.cached_property
    def ones(self):
        import torch

        return torch.ones(3) * self.own


class Slotted:
    __slots__ = ("own",)


class History:
    def __init__(self):
        self.layers = []

    def update(self, x):
        if not self.layers:
            self.layers.append(Slotted())
            self.layers[0].own = x * 0
        self.layers[0].own = self.layers[0].own + x
        return self.layers[0].own
"""


@pytest.fixture
def library(monkeypatch):
    """An installed package, whose objects no walk enters."""
    module = types.ModuleType("installed")
    module.__file__ = "/site-packages/installed.py"
    monkeypatch.setitem(sys.modules, "installed", module)
    exec(compile(LIBRARY, module.__file__, "exec"), vars(module))
    return module


@pytest.fixture
def world(library):
    settings, slotted = library.Settings(), library.Slotted()
    settings.child, slotted.own = library.Settings(), 1.0
    settings.library, settings.slotted, settings.local = library, slotted, threading.local()
    settings.variable = contextvars.ContextVar("rate", default=1.0)
    settings.chain = collections.ChainMap({}, {"rate": 1.0})
    settings.reference, settings.proxy = weakref.ref(settings.child), weakref.proxy(settings.child)
    settings.array, settings.tensor = np.ones(1), torch.ones(3)
    settings.view = types.MappingProxyType(library.TABLE)
    settings.buffer, settings.member = array.array("f", [1]), enum.Enum("Mode", "ONE").ONE
    settings.number = type("Number", (float,), {})(1)
    settings.member.rate = settings.number.rate = 1.0
    settings.options, settings.logger = types.SimpleNamespace(rate=1), logging.Logger("model")
    return settings


def _set_closure(world):
    function = type(world).__getitem__
    function.__closure__[function.__code__.co_freevars.index("factor")].cell_contents = 3.0


def _match(world):
    match world:
        case object(own=own):
            return own


def _set_child(world):
    world.child.own = 3.0


def _set_own(world):
    world.own = 3.0


READS = {
    "global": (lambda w: w.library.rate(), lambda w: setattr(w.library, "RATE", 3.0)),
    "function": (lambda w: w.library.rate(), lambda w: setattr(w.library, "rate", lambda: 3.0)),
    "code": (
        lambda w: w.library.rate(),
        lambda w: setattr(w.library.rate, "__code__", (lambda _: 3.0).__code__),
    ),
    "default": (
        lambda w: w.library.rate(),
        lambda w: setattr(w.library.rate, "__defaults__", (3,)),
    ),
    "nested": (lambda w: sum(w.library.TABLE["rates"]), lambda w: w.view["rates"].append(2.0)),
    "proxy of a dict": (lambda w: w.view["rates"][-1], lambda w: w.view["rates"].append(2.0)),
    "class": (lambda w: w.shared, lambda w: setattr(type(w), "shared", 3.0)),
    "shadowed": (lambda w: w.shared, lambda w: setattr(w, "shared", 3.0)),
    "another class": (
        lambda w: w.shared,
        lambda w: setattr(w, "__class__", type("Other", (type(w),), {"shared": 3.0})),
    ),
    "property": (lambda w: w.derived, _set_child),
    "operator": (lambda w: w[0], _set_own),
    "patched operator": (lambda w: w[0], lambda w: setattr(type(w), "__getitem__", lambda *_: 3.0)),
    "decorator": (lambda w: w[0], _set_closure),
    "computed name": (lambda w: getattr(w, "OWN".lower()), _set_own),
    "absent": (lambda w: getattr(w, "late", 1.0), lambda w: setattr(w, "late", 3.0)),
    "vars": (lambda w: vars(w)["own"], _set_own),
    "vars of a class": (lambda w: vars(type(w))["shared"], lambda w: setattr(type(w), "shared", 3)),
    "vars of a module": (
        lambda w: vars(sys.modules["installed"]).get("RATE"),
        lambda w: setattr(w.library, "RATE", 3.0),
    ),
    "copy": (lambda w: copy.copy(w.child).own, _set_child),
    "attrgetter": (lambda w: operator.attrgetter("child.own")(w), _set_child),
    "match": (_match, _set_own),
    "slot": (lambda w: w.slotted.own, lambda w: setattr(w.slotted, "own", 3.0)),
    "thread": (lambda w: getattr(w.local, "rate", 1.0), lambda w: setattr(w.local, "rate", 3.0)),
    "context": (lambda w: w.variable.get(), lambda w: w.variable.set(3.0)),
    "chain": (lambda w: w.chain["rate"], lambda w: w.chain.update(rate=3.0)),
    "weak reference": (lambda w: w.reference().own, _set_child),
    "weak proxy": (lambda w: w.proxy.own, _set_child),
    "array": (lambda w: float(w.array.sum()), lambda w: w.array.fill(3.0)),
    "buffer": (lambda w: sum(w.buffer), lambda w: w.buffer.append(2)),
    "member": (lambda w: w.member.rate, lambda w: setattr(w.member, "rate", 3.0)),
    "on a number": (lambda w: w.number.rate, lambda w: setattr(w.number, "rate", 3.0)),
    "format": (lambda w: float("{0.child.own}".format(w)), _set_child),  # noqa: UP030, UP032
    "mapped": (lambda w: sum(map(operator.attrgetter("own"), [w])), _set_own),
    "reduced": (lambda w: functools.reduce(getattr, ["child", "own"], w), _set_child),
    "compared": (
        lambda w: 1 + (w.options == types.SimpleNamespace(rate=1)),
        lambda w: setattr(w.options, "rate", 3),
    ),
    "log level": (
        lambda w: 1 + w.logger.isEnabledFor(logging.INFO),
        lambda w: setattr(w.logger, "disabled", True),
    ),
    "tensor": (lambda w: w.tensor, lambda w: setattr(w, "tensor", torch.randn(3))),
    "on a tensor": (lambda w: getattr(w.tensor, "step", 1), lambda w: setattr(w.tensor, "step", 3)),
    "environment": (
        lambda w: float(os.getenv("MODEL_RATE", "1")),
        lambda w: os.environ.update(MODEL_RATE="3"),
    ),
}


@pytest.mark.parametrize("name", READS)
def test_a_change_is_seen_and_nothing_else_is(name, world, monkeypatch):
    monkeypatch.setenv("MODEL_RATE", "1")
    (read, change), x = READS[name], torch.randn(3)

    def model(x):
        return x * read(world)

    fast, before = ssmc.compile(model), model(x)
    assert_close(fast(x), before)
    if name != "vars":
        world.unread = world.library.UNREAD = 5
    assert_close(fast(x), before)
    assert len(plans(fast)) == 1
    change(world)
    assert not torch.allclose(model(x), before)
    assert_close(fast(x), model(x))
    assert len(plans(fast)) == (1 if name == "tensor" else 2)


@pytest.mark.parametrize(
    ("owner", "name", "patch"),
    [
        (nn.Tanh, "forward", lambda self, x: x.cos()),
        (F, "linear", lambda x, weight, bias: x @ weight),
        (torch, "tanh", torch.cos),
        (torch, "tanh", lambda x, stock=torch.tanh: stock(x) + 1),
        (F, "relu", lambda x, inplace, stock=F.relu: stock(x - 1)),
        (F, "linear", functools.partial(lambda stock, *args: 2 * stock(*args), F.linear)),
    ],
)
def test_a_patch_of_pytorch_is_seen_while_it_lasts(owner, name, patch, monkeypatch):
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.ReLU()), torch.randn(2, 3)
    fast = ssmc.compile(model)
    before = fast(x)
    with monkeypatch.context() as patches:
        patches.setattr(owner, name, patch)
        assert not torch.allclose(model(x), before)
        assert_close(fast(x), model(x))
    assert_close(fast(x), before)
    assert len(plans(fast)) == 2


@pytest.mark.parametrize(
    "read",
    [
        lambda self: self.rate,
        lambda self: self.__dict__["rate"],
        lambda self: vars(self).get("rate"),
        lambda self: copy.copy(self).rate,
        lambda self: {**vars(self)}["rate"],
    ],
)
def test_only_the_attributes_that_a_module_reads_matter(read):
    class Scale(nn.Module):
        def forward(self, x):
            return x * read(self.inner)

    model = Scale()
    model.inner, model.steps, model.losses = Scale(), 0, []
    fast = ssmc.compile(model)
    for model.steps, model.inner.rate in enumerate([1.0, 1.0, 2.0, 2.0, 1.0]):
        model.losses.append(fast(torch.ones(1)).item())
        assert model.losses[-1] == model.inner.rate
    assert len(plans(fast)) == 2


def test_a_compiled_function_inside_another():
    rate = 1.0
    inner = ssmc.compile(lambda x: x * rate)
    outer = ssmc.compile(nn.Sequential(inner))
    for value in (1.0, 2.0):
        rate = value
        assert outer(torch.ones(1)).item() == value


def test_pytorchs_own_switches(monkeypatch):
    def model(x):
        torch.set_grad_enabled(False)
        return x * (1 + torch.backends.cudnn.deterministic)

    fast = ssmc.compile(model)
    for deterministic in (False, False, True):
        monkeypatch.setattr(torch.backends.cudnn, "deterministic", deterministic)
        with torch.enable_grad():
            assert fast(torch.ones(1)).item() == 1 + deterministic
            assert not torch.is_grad_enabled()


def test_caches_keyed_on_a_version_or_an_identity():
    weight, folded, seen = torch.ones(1), {}, WeakTensorKeyDictionary()

    def model(x):
        if weight._version not in folded:
            folded[weight._version] = weight * 2
        if x not in seen:
            seen[x] = x * 3
        return folded[weight._version] + seen[x]

    fast, inputs = ssmc.compile(model), [torch.tensor([1.0]), torch.tensor([2.0])]
    assert [fast(x).item() for x in inputs] == [5, 8]
    for tensor in (weight, *inputs):
        tensor.add_(10)
    assert [fast(x).item() for x in inputs] == [25, 28]


def test_an_adapted_global_is_no_change():
    fast = ssmc.compile(lambda x: checkpoint(torch.tanh, x, use_reentrant=False))
    for x in torch.randn(3, 2):
        assert_close(fast(x), x.tanh())
    assert len(plans(fast)) == 1


def test_a_global_hook_runs_once_for_each_module():
    fast, x = ssmc.compile(nn.Tanh()), torch.ones(2)
    fast(x)
    with nn.modules.module.register_module_forward_hook(lambda module, args, y: y * 2):
        assert_close(fast(x), 2 * x.tanh())


def test_a_schedulers_rate():
    layer, x = nn.Linear(3, 3), torch.randn(3)
    optimiser = torch.optim.SGD(layer.parameters(), 0.4)
    layer.schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.5)
    fast = ssmc.compile(lambda x: layer(x) * layer.schedule.get_last_lr()[0])
    for rate in (0.4, 0.2, 0.1):
        assert_close(fast(x), layer(x) * rate)
        optimiser.step()
        layer.schedule.step()


def test_attributes_of_arguments_parameters_and_results():
    weight = nn.Parameter(torch.randn(3))

    def model(x):
        y = x * weight * weight.step * getattr(x, "gain", 1)
        y.lengths, x.seen = x + 1, True
        return y

    fast = ssmc.compile(model)
    for weight.step, gain in [(0.5, 1), (0.25, 1), (0.25, 3), (0.25, 1)]:
        x = torch.randn(3)
        if gain != 1:
            x.gain = gain
        y = fast(x)
        assert_close((y, y.lengths), (x * weight * weight.step * gain, x + 1))
        assert x.seen


def test_a_librarys_object_as_an_argument(library):
    fast = ssmc.compile(lambda x, history: history.update(x * 2))
    for _ in range(3):
        history, x = library.History(), torch.randn(3)
        for count in (1, 2, 3):
            assert_close(fast(x, history), 2 * count * x)
        assert type(history.layers[0].own) is torch.Tensor
    assert len(plans(fast)) <= 3
    kept = weakref.ref(history.layers[0].own)
    del history
    gc.collect()
    assert kept() is None


def test_caches_hold_real_tensors(world):
    @functools.lru_cache
    def projection(size):
        return torch.randn(size, size)

    @functools.lru_cache
    def doubled(x):
        return x * 2

    def model(x):
        if len(x) not in world.library.CACHE:
            world.library.CACHE[len(x)] = torch.arange(3.0)
        return doubled(x + 1) @ projection(3) * world.ones + world.library.CACHE[len(x)]

    fast = ssmc.compile(model)
    for rows in (2, 2, 4):
        x = torch.randn(rows, 3)
        y = fast(x)
        assert doubled.cache_info().currsize == 0
        kept = (projection(3), world.ones, world.library.CACHE[rows])
        assert set(map(type, kept)) == {torch.Tensor}
        assert_close(y, model(x))
        doubled.cache_clear()
    projection.cache_clear()
    assert_close(fast(x), model(x))


def test_a_module_that_forward_imports_sees_no_fake_tensor(tmp_path, monkeypatch):
    (tmp_path / "late_table.py").write_text("import torch\nTABLE = torch.arange(3.0)\n")
    monkeypatch.syspath_prepend(tmp_path)

    def model(x):
        from late_table import TABLE

        return x * TABLE

    assert ssmc.compile(model)(torch.ones(3)).tolist() == [0, 1, 2]
    assert type(sys.modules.pop("late_table").TABLE) is torch.Tensor


def test_a_cached_parametrisation():
    def train(wrap):
        torch.manual_seed(0)
        layer, seen = parametrizations.weight_norm(nn.Linear(3, 3)), []
        step, optimiser = wrap(layer), torch.optim.SGD(layer.parameters(), 0.1)
        for state in torch.randn(2, 3):
            with parametrize.cached():
                for _ in range(3):
                    state = step(state).tanh()
            optimiser.zero_grad()
            state.sum().backward()
            optimiser.step()
            seen.append((state, [parameter.grad for parameter in layer.parameters()]))
        return seen

    assert_close(train(ssmc.compile), train(lambda layer: layer))


def test_writes_outside_are_repeated(world):
    def model(x):
        world.child.last, type(world).shared, world.local.last = x * 2, 2.0, x * 3
        world.variable.set(x * 4)
        world.library.RATE = min(world.library.RATE + 1, 3)
        return x * world.library.RATE

    fast = ssmc.compile(model)
    for rate in (2, 3, 3, 3):
        x = torch.randn(3)
        assert_close(fast(x), x * rate)
        assert_close(
            (world.child.last, world.local.last, world.variable.get()), (2 * x, 3 * x, 4 * x)
        )
        assert world.shared == 2


def test_export_leaves_the_outside_as_it_was(world, graph_of):
    def model(x):
        return x * world.ones

    assert [entry["value"] for entry in graph_of(model, torch.ones(3))["inputs"]] == [
        "x",
        "world.ones",
    ]
    assert "ones" not in vars(world)


class Reversal(torch.autograd.Function):
    strength = 1.0

    @staticmethod
    def forward(ctx, x, world):
        ctx.world = world
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return -Reversal.strength * ctx.world.own * gradient, None


def test_what_a_custom_backward_reads(world, monkeypatch):
    fast, x = ssmc.compile(lambda x: Reversal.apply(x, world).sum()), torch.ones(1).requires_grad_()
    for strength, world.own in [(1.0, 1.0), (2.0, 1.0), (2.0, 3.0)]:
        monkeypatch.setattr(Reversal, "strength", strength)
        assert torch.autograd.grad(fast(x), x)[0].item() == -strength * world.own
    loss = fast(x)
    world.own = 4.0
    with pytest.raises(ssmc.Error, match=r"compiled for 3.0, which has since changed\n.*world.own"):
        loss.backward()


@dataclasses.dataclass
class Rounding(TorchFunctionMode):
    steps: int

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is F.linear:
            args = (args[0], (self.steps * args[1]).round() / self.steps, *args[2:])
        return function(*args, **(kwargs or {}))


def test_a_function_mode_is_honoured():
    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    fast = ssmc.compile(model)
    fast(x)
    for steps in (4, 2, 4):
        with Rounding(steps):
            assert_close(fast(x), model(x))
    assert_close(fast(x), model(x))
    assert len(plans(fast)) == 3


def test_a_dispatch_mode_is_refused():
    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            return function(*args, **(kwargs or {}))

    fast, x = ssmc.compile(torch.sin), torch.ones(3)
    fast(x)
    with (
        Watching(),
        pytest.raises(ssmc.Error, match=r"Watching is a TorchDispatchMode.*\n.*fast\(x"),
    ):
        fast(x)


def test_a_tensor_subclass_is_refused():
    class Tagged(torch.Tensor):
        pass

    fast, x = ssmc.compile(torch.sin), torch.ones(3)
    fast(x)
    with pytest.raises(ssmc.Error, match="is a Tagged, whose __torch_function__"):
        fast(x.as_subclass(Tagged))
