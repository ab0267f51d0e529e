"""Recordings on disk: a new process starts from them, and never from one that is stale.

A new compiled module knows only the disk, so most tests use that in place of a new process.
"""

import abc
import collections
import dataclasses
import enum
import functools
import importlib.util
import json
import os
import random
import subprocess
import sys
import types

import numpy as np
import pytest
import torch
from comparing import gradients, leaf
from einops.layers.torch import Reduce
from models import s4d
from models.interpreted import interpreted
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import ssmc


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("SSMC_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SSMC_CACHE_RECORDINGS", raising=False)
    return tmp_path / "cache"


def first_event(model, *args):
    """Makes the first call of a new compiled module, and compares it with eager."""
    fast, args = ssmc.compile(model), args or [leaf(2, 3)]
    with interpreted():
        y, expected = fast(*args), model(*args)
        torch.testing.assert_close(y, expected)
        if expected.requires_grad:
            torch.testing.assert_close(gradients(y, args[0]), gradients(expected, args[0]))
    return ssmc.stats(fast).events[0]


def is_loaded(model, *args):
    return first_event(model, *args).kind == "loaded"


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.GELU()),
        lambda: nn.TransformerEncoderLayer(3, 1, 4, dropout=0.0),
        lambda: lambda x, layer=nn.GRU(3, 2): layer(x)[0],  # noqa: B008
        lambda: lambda x, layer=s4d.S4Block(2): layer(x[None])[0],  # noqa: B008
    ],
)
def test_serves_another_instance_with_other_weights(make):
    assert [is_loaded(make()) for _ in range(2)] == [False, True]


class Mode(enum.IntEnum):
    ONE, TWO = 1, 2


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


@dataclasses.dataclass
class Settings:
    scale: float = 2.0


@functools.cache
def table():
    return TABLE


def helper(x, scale=2.0):
    return x * scale


def times(scale):
    return lambda x: x * scale


GAIN, TABLE, SETTINGS, MODE, ACTIVATION = 2.0, 2.0, Settings(), Mode.ONE, torch.sin
CLOSURE, DECORATED = times(2.0), torch.enable_grad()(helper)
Pair = collections.namedtuple("Pair", "a b")
HERE = sys.modules[__name__]


def everything(x):
    y = ACTIVATION(helper(x)) * GAIN * SETTINGS.scale * table() * int(MODE) + CLOSURE(x)
    y = y + DECORATED(x) + Doubling.apply(x) + Pair(x, y).a + torch.nn.functional.relu(x)
    return y * float(os.environ.get("TEST_GAIN", 1))


def other_table(patch):
    patch.setattr(HERE, "TABLE", 3.0)
    table.cache_clear()


CHANGES = {
    "global": lambda p: p.setattr(HERE, "GAIN", 3.0),
    "attribute": lambda p: p.setattr(SETTINGS, "scale", 3.0),
    "enum": lambda p: p.setattr(HERE, "MODE", Mode.TWO),
    "native function": lambda p: p.setattr(HERE, "ACTIVATION", torch.cos),
    "closure": lambda p: p.setattr(HERE, "CLOSURE", times(3.0)),
    "default": lambda p: p.setattr(helper, "__defaults__", (3.0,)),
    "code": lambda p: p.setattr(helper, "__code__", (lambda x, scale: x + scale).__code__),
    "decorator": lambda p: p.setattr(HERE, "DECORATED", torch.no_grad()(helper)),
    "custom backward": lambda p: p.setattr(Doubling, "backward", staticmethod(lambda _, g: g)),
    "fields": lambda p: p.setattr(HERE, "Pair", collections.namedtuple("Pair", "b a")),
    "cached function": other_table,
    "environment": lambda p: p.setenv("TEST_GAIN", "3"),
    "patch of PyTorch": lambda p: p.setattr(torch, "relu", torch.tanh),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_of_anything_that_was_read(name):
    table.cache_clear()

    def model(x):
        return HERE.everything(x)

    assert not is_loaded(model)
    with pytest.MonkeyPatch.context() as patch:
        CHANGES[name](patch)
        assert not is_loaded(model)
    table.cache_clear()
    assert is_loaded(model)


def scaling_function(scale):
    class Scaling(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return gradient * scale

    return Scaling.apply


def reading(held, read):
    return lambda x: x * read(held)


def named(name):
    def function(): ...

    function.__name__ = name
    return function


def registered_as(is_member):
    base = abc.ABCMeta("Base", (), {"__module__": __name__})
    if is_member:
        base.register(Settings)
    return base


VARIANTS = {
    "einops layer": lambda b: Reduce("a b -> a", "max" if b else "mean"),
    "closure of a custom function": lambda b: scaling_function(2 + b),
    "bound of a deque": lambda b: reading(collections.deque([1], 2 + b), lambda d: d.maxlen),
    "frozen mapping": lambda b: reading(types.MappingProxyType({"k": 2 + b}), lambda m: m["k"]),
    "factory": lambda b: reading(
        collections.defaultdict(float if b else str), lambda d: len(str(d.copy()[0]))
    ),
    "function's name": lambda b: reading(named("ab"[: 1 + b]), lambda f: len(f.__name__)),
    "field names": lambda b: reading(
        np.zeros(1, [("ab"[: 1 + b], "f4")]), lambda a: len(a.dtype.names[0])
    ),
    "virtual subclass": lambda b: reading(registered_as(b), lambda c: isinstance(SETTINGS, c)),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_models_that_differ_in_one_detail(name):
    assert [is_loaded(VARIANTS[name](b)) for b in (False, True, False)] == [False, False, True]


def test_switches_and_variables_count_only_if_they_are_read(monkeypatch):
    def model(x):
        return x * torch.backends.cuda.flash_sdp_enabled() + len(os.environ.get("TEST_GAIN", ""))

    assert not is_loaded(model)
    with sdpa_kernel(SDPBackend.MATH):
        assert not is_loaded(model)
    monkeypatch.setenv("TEST_JOB", "2")
    assert is_loaded(model)


def test_a_change_of_the_call():
    model, x = nn.Sequential(nn.Linear(3, 3), nn.LeakyReLU(0.1)), leaf(2, 3)
    assert not any(is_loaded(model, given) for given in (x, leaf(4, 3), leaf(3, 2).T))
    model[1].negative_slope = 0.5
    assert not is_loaded(model, x)
    with torch.autocast("cpu", torch.bfloat16):
        assert ssmc.compile(model)(x).dtype == torch.bfloat16
    with model[0].register_forward_hook(lambda _, __, y: y * 2):
        assert not is_loaded(model, x)
    assert is_loaded(model, x)


def test_an_adapter_counts_with_its_closure():
    def scaled(scale):
        with ssmc.register_adapter(helper, lambda original, x: original(x) * scale), interpreted():
            return ssmc.compile(lambda x: helper(x))(torch.ones(())).item()

    assert [scaled(scale) for scale in (1, 5, 1)] == [2, 10, 2]


def test_host_reads_are_checked():
    def model(x):
        return x.sin() if x.sum() > 0 else x.cos()

    signs = (1, -1, 1, -1)
    events = [first_event(model, (torch.ones(2) * sign).requires_grad_()) for sign in signs]
    assert [event.kind for event in events] == ["recorded", "loaded", "loaded", "loaded"]


@dataclasses.dataclass
class Result:
    total: torch.Tensor
    pair: Pair


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.step, self.kept = nn.BatchNorm1d(3), 0, None

    def forward(self, x, t):
        self.step += 1
        self.kept = y = self.norm(x) * t / self.step
        return Result(y.sum(), Pair(y[0], self.step))


@pytest.mark.usefixtures("interpreter")
def test_effects_results_and_changing_numbers():
    def run(wrap):
        torch.manual_seed(0)
        call, seen = wrap(model := Stateful()), []
        for t in (1.0, 2.0, 3.0, 4.0):
            result = call(leaf(2, 3), t)
            assert (type(result), type(result.pair)) == (Result, Pair)
            seen.append((vars(result), model.kept, model.step, model.norm.running_mean.clone()))
        return seen, call

    expected, _ = run(lambda model: model)
    for recordings in (2, 0):
        actual, fast = run(ssmc.compile)
        torch.testing.assert_close(actual, expected)
        assert ssmc.stats(fast).recordings == recordings


def failed_import(x):
    try:
        importlib.import_module("a_package_that_is_missing")
    except ImportError:
        return x * 2
    return x


@pytest.mark.parametrize(
    ("model", "says"),
    [
        (lambda x: x * len(os.getcwd()), "calls getcwd()"),  # noqa: PTH109
        (lambda x: x * (hash("text") % 5), "calls hash()"),
        (lambda x: torch.cat([x * len(s) for s in {"a", "bc"}]), "goes through a set"),
        (lambda x: x.clamp(max=random.random() + 9), "draws from a random generator"),
        (lambda x: x * len(max({"a", "b"}, key=len) + f"{[{'a', 'b'}]}"), "goes through a set"),
        (lambda x: x * bool(importlib.util.find_spec("missing")), "looks for a module"),
        (failed_import, "tries an import that fails"),
    ],
)
def test_what_another_process_may_see_differently_is_not_stored(model, says, cache):
    assert says in first_event(model).note
    assert not [*cache.glob("*.rec")]


def test_an_op_of_a_library_is_not_stored():
    with torch.library._scoped_library("stored", "DEF") as library:
        library.define("op(Tensor x) -> Tensor")
        library.impl("op", helper, "CompositeImplicitAutograd")
        op = torch.ops.stored.op
        assert "not stored" in first_event(lambda x: op(x)).note


def test_a_damaged_entry_is_recorded_again(cache):
    model = nn.Linear(3, 3)
    for damage in (lambda data: data[: len(data) // 2], lambda data: data.replace(b"mm", b"nn")):
        first_event(model)
        (file,) = cache.glob("*.rec")
        assert file.stat().st_mode & 0o777 == 0o600
        file.write_bytes(damage(file.read_bytes()))
        assert [is_loaded(model) for _ in range(2)] == [False, True]


def test_a_folder_that_others_can_write_to_is_refused(cache):
    first_event(model := nn.Linear(3, 3))
    cache.chmod(0o777)
    with pytest.raises(ssmc.Error, match="other users can write"):
        first_event(model)


def test_can_be_switched_off(monkeypatch):
    first_event(model := nn.Linear(3, 3))
    monkeypatch.setenv("SSMC_CACHE_RECORDINGS", "0")
    assert not is_loaded(model)


SCRIPT = """
import json, sys, torch, ssmc
from layers import Model
model, x = Model(), torch.randn(2, 3)
fast = ssmc.compile(model)
torch.testing.assert_close(fast(x), model(x))
stats = ssmc.stats(fast)
print(json.dumps([stats.recordings, stats.loads, "torch._dynamo" in sys.modules]))
"""
LAYERS = """
import torch
class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.names = {"a", "b", "c", "d", "e"}
    def forward(self, x):
        return super().forward(x).sin() if "a" in self.names else x
"""


@pytest.mark.usefixtures("unoptimised")
def test_new_processes_and_an_edit_that_keeps_the_files_size_and_time(tmp_path):
    def run():
        command = [sys.executable, "-B", "-c", SCRIPT]
        return json.loads(subprocess.check_output(command, cwd=tmp_path))

    (source := tmp_path / "layers.py").write_text(LAYERS)
    assert run() == [1, 0, True]
    assert run() == [0, 1, False]
    before = source.stat()
    source.write_text(LAYERS.replace("sin", "cos"))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run() == [1, 0, True]
