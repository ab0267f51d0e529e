"""A built-in adapter replaces only the code that it is known to equal."""

import functools
import importlib
import sys
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from bare_import import module_alone
from pytorch_metric_learning import distances, losses, reducers
from pytorch_metric_learning.utils import loss_and_miner_utils
from torch import nn
from vector_quantize_pytorch import ResidualVQ, VectorQuantize

import ssmc
from ssmc.adapters.libraries.sources import digest

pytestmark = pytest.mark.usefixtures("interpreter")

xbm = module_alone("quaterion.train.xbm.xbm_buffer")
triplets = module_alone("quaterion.loss.triplet_loss")
quantiser = sys.modules[VectorQuantize.__module__]

SOURCE = '''
import torch

GAIN = 2


def helper(x, shift=1):
    return torch.tanh(x) * GAIN + shift


class Base:
    def inner(self, x):
        return [helper(each) for each in x]


class Layer(Base):
    def forward(self, x: list) -> str:
        """Says what it does."""
        return f"{self.inner(x)!r:>{GAIN}}"  # Python 3.12 parses this anew.
'''


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def module(name, text):
        (tmp_path / f"{name}.py").write_text(text, encoding="utf-8")
        importlib.invalidate_caches()
        made = importlib.import_module(name)
        del sys.modules[name]
        return made

    return module


def doubled(function):
    @functools.wraps(function)
    def call(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return call


def test_a_digest_is_the_same_in_every_python_and_whatever_the_comments(load):
    tidied = SOURCE.replace('        """Says what it does."""\n', "").replace(": list", "")
    for name, text in (("first", SOURCE), ("second", tidied)):
        assert digest(load(name, text).Layer().forward) == "5f40c5d3dd0f"


def test_a_digest_follows_every_kind_of_patch(load):
    module = load("patched", SOURCE)
    layer = module.Layer()
    subclass = type("Subclass", (module.Layer,), {"inner": lambda _, x: x})
    for patch in (
        mock.patch.object(module, "GAIN", 3),
        mock.patch.object(module, "helper", doubled(module.helper)),
        mock.patch.object(module, "helper", torch.no_grad()(module.helper)),
        mock.patch.object(module.Base, "inner", mock.Mock()),
        mock.patch.object(module.Layer, "inner", doubled(module.Base.inner)),
        mock.patch.object(layer, "inner", lambda x: x),
        mock.patch.object(torch, "tanh", torch.sigmoid),
        mock.patch.object(torch, "tanh", doubled(torch.tanh)),
        ssmc_adapter(torch.tanh),
        assigned(layer, "__class__", subclass),
        assigned(module.helper, "__defaults__", (2,)),
        assigned(module.helper, "__code__", module.helper.__code__.replace(co_names=("a",) * 3)),
    ):
        before = digest(layer.forward), digest(layer)
        with patch:
            assert digest(layer.forward) != before[0]
            assert digest(layer) != before[1]
        assert (digest(layer.forward), digest(layer)) == before


@contextmanager
def assigned(owner, name, value):
    old = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, old)


@contextmanager
def ssmc_adapter(function):
    with (
        ssmc.register_adapter(f"torch:{function.__name__}", lambda _, x: x),
        ssmc.adapters.registry.adapted(),
    ):
        yield


def test_source_that_was_restored_after_the_import_does_not_count(load, tmp_path):
    stock, edited = load("stock", SOURCE), load("edited", SOURCE.replace("+ shift", "- shift"))
    (tmp_path / "edited.py").write_text(SOURCE, encoding="utf-8")
    assert digest(edited.helper) != digest(stock.helper)


def squared(*arguments):
    return arguments[-2].square()


def without_first_pair(stock):
    return lambda *given: tuple(indices[1:] for indices in stock(*given))


@contextmanager
def hooked(register):
    with register(lambda _module, _inputs, result: 2 * result):
        yield


def doubling(owner, name):
    return mock.patch.object(owner, name, doubled(getattr(owner, name)))


MEMORY_PATCHES = {
    "class": lambda _: mock.patch.object(losses.ContrastiveLoss, "pos_calc", squared),
    "instance": lambda loss: mock.patch.object(loss, "pos_calc", squared),
    "wrapper": lambda _: doubling(losses.CrossBatchMemory, "forward"),
    "base": lambda _: doubling(losses.BaseMetricLossFunction, "forward"),
    "held": lambda loss: assigned(loss, "loss_method", lambda *_: loss.zero_losses()),
    "reducer": lambda _: doubling(reducers.ThresholdReducer, "element_reduction_helper"),
    "distance": lambda _: mock.patch.object(
        distances.LpDistance, "compute_mat", lambda _, x, y: (x @ y.T).softmax(1)
    ),
    "helper": lambda _: mock.patch.object(
        loss_and_miner_utils,
        "get_all_pairs_indices",
        without_first_pair(loss_and_miner_utils.get_all_pairs_indices),
    ),
    "torch": lambda _: mock.patch.object(F, "relu", F.softplus),
    "hook": lambda loss: hooked(loss.reducer.register_forward_hook),
    "global hook": lambda _: hooked(nn.modules.module.register_module_forward_hook),
}


@pytest.mark.parametrize("name", MEMORY_PATCHES)
def test_a_patched_metric_loss_is_kept(name):
    loss, x, labels = losses.ContrastiveLoss(), torch.randn(8, 6), torch.arange(8) % 3
    ours, theirs = (losses.CrossBatchMemory(loss, 6, 32) for _ in range(2))
    with MEMORY_PATCHES[name](loss):
        # A global hook would run for the compiled module too.
        torch.testing.assert_close(ssmc.compile(ours).forward(x, labels), theirs(x, labels))


@pytest.mark.parametrize("name", ["class", "instance", "helper", "hook"])
def test_a_patch_after_the_first_calls_is_kept(name):
    loss, x, labels = losses.ContrastiveLoss(), torch.randn(8, 6), torch.arange(8) % 3
    ours, theirs = (losses.CrossBatchMemory(loss, 6, 32) for _ in range(2))
    fast = ssmc.compile(ours)
    for _ in range(2):
        torch.testing.assert_close(fast(x, labels), theirs(x, labels))
    with MEMORY_PATCHES[name](loss):
        torch.testing.assert_close(fast(x, labels), theirs(x, labels))


@pytest.mark.parametrize(
    "patch",
    [
        lambda _: doubling(triplets.TripletLoss, "xbm_loss"),
        lambda loss: doubling(loss, "_hard_triplet_loss"),
        lambda _: doubling(triplets, "get_anchor_positive_mask"),
        lambda loss: mock.patch.object(
            loss.distance_metric, "distance_matrix", lambda x, y: (x @ y.T).softmax(1)
        ),
    ],
    ids=["wrapper", "instance", "helper", "distance"],
)
def test_a_patched_triplet_loss_is_kept(patch):
    loss, buffer = triplets.TripletLoss(), xbm.XbmBuffer(xbm.XbmConfig(buffer_size=20), 6)
    buffer.queue(torch.randn(9, 6), torch.arange(9) % 3)

    def step(memory, x):
        return loss.xbm_loss(x, torch.arange(5) % 3, *memory.get())

    x = torch.randn(5, 6)
    with patch(loss):
        torch.testing.assert_close(ssmc.compile(step)(buffer, x), step(buffer, x))


def test_a_patched_kmeans_is_kept():
    model = VectorQuantize(4, 3, kmeans_init=True, freeze_codebook=True)

    @functools.wraps(quantiser.kmeans)
    def first_rows(samples, count, *_, **__):
        return samples[:, :count], samples.new_ones(1, count)

    x = torch.randn(1, 9, 4)
    with mock.patch.object(quantiser, "kmeans", first_rows):
        ssmc.compile(model)(x)
    torch.testing.assert_close(model.codebook, x[0, :3])


def test_a_patched_stage_is_not_run_when_it_is_dropped():
    model, calls = ResidualVQ(dim=4, num_quantizers=3, codebook_size=4, quantize_dropout=True), []
    stock, x = model.layers[2].forward, torch.randn(1, 5, 4)
    model.layers[2].forward = lambda *args, **kwargs: calls.append(1) or stock(*args, **kwargs)
    fast, runs = ssmc.compile(model), 0
    for _ in range(2):
        runs += int((fast(x)[1][..., 2] >= 0).all())
    assert len(calls) == runs < 2


def log_vandermonde_keops(v, x, length):
    return (v[..., None] * torch.exp(x[..., None] * torch.arange(length))).sum(-2).real


def test_a_function_is_not_taken_for_s4s_by_its_name():
    v, x = torch.randn(2, 4, 8, dtype=torch.cfloat) * 0.2
    fast = ssmc.compile(lambda: log_vandermonde_keops(v, x, 9))
    torch.testing.assert_close(fast(), log_vandermonde_keops(v, x, 9))


def test_a_wrapper_of_checkpoint_is_kept():
    x = torch.randn(3)
    with doubling(torch.utils.checkpoint, "checkpoint"), torch.no_grad():
        fast = ssmc.compile(
            lambda: torch.utils.checkpoint.checkpoint(F.silu, x, use_reentrant=False)
        )
        torch.testing.assert_close(fast(), 2 * F.silu(x))


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_reentrant_checkpoint_has_paths_only_through_its_arguments(reentrant):
    layer = nn.Linear(3, 3)
    fast = ssmc.compile(
        lambda x: torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=reentrant)
    )
    assert fast(torch.randn(3)).requires_grad != reentrant
