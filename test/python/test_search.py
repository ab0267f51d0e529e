"""What searches and branches store, move and skip."""

import re

import pytest
import torch
import torch.nn.functional as F
from backends import plans
from comparing import gradients, leaf, reference
from models.losses import HardTriplets
from test_memories import WithMemory
from test_quantisers import CASES
from torch.testing import assert_close
from vector_quantize_pytorch import ResidualVQ

import ssmc

ROWS, CODES, WIDTH = 512, 1024, 8


def launches_in(report):
    """Each launch's template, and whether it can be skipped."""
    found = re.findall(r"^ +\d+  \S+: (\w+), [^,\n]+(, only if)?", report, re.MULTILINE)
    return [(algorithm, bool(conditional)) for algorithm, conditional in found]


def always_run(fast):
    plan = plans(fast)[-1].description
    launches = [launch for entry in ("forward", "backward") for launch in plan[entry]["launches"]]
    return [launch for launch in launches if not launch["conditional"]]


@pytest.mark.parametrize("cosine", [False, True])
def test_a_quantiser_stores_no_distances(cosine):
    fast = ssmc.compile(
        ResidualVQ(dim=WIDTH, codebook_size=CODES, num_quantizers=2, use_cosine_sim=cosine)
    )
    fast(leaf(1, ROWS, WIDTH))
    plan = plans(fast)[-1].description
    arenas = [plan[entry]["scratch_bytes"] for entry in ("forward", "backward")]
    assert plan["tape_bytes"] + sum(arenas) < ROWS * CODES
    algorithms = [launch["algorithm"] for launch in always_run(fast)]
    assert algorithms.count("search") == 2
    assert "gemm" not in algorithms


def test_dropped_stages_and_k_means_are_skipped():
    def always(stages):
        model = ResidualVQ(
            dim=WIDTH,
            codebook_size=32,
            num_quantizers=stages,
            quantize_dropout=True,
            kmeans_init=True,
            kmeans_iters=1,
        )
        launches = launches_in(ssmc.explain(model, (leaf(1, 64, WIDTH),)))
        assert launches.count(("search", True)) == 2 * stages
        return {algorithm for algorithm, conditional in launches if not conditional}

    assert always(3) <= {"map", "transpose"}


@pytest.mark.parametrize("tied", [False, True])
def test_tied_extremes_share_their_gradient(backend, tied):
    model = HardTriplets(64, WIDTH)
    if tied:
        model.memory[32:], model.groups[32:] = model.memory[:32], model.groups[:32]
    model.to(backend.device).memory.requires_grad_()
    x, groups = leaf(30, WIDTH).to(backend.device), model.groups[:30].clone()
    fast = backend.compile(model)
    actual, expected = (
        (y := call(x, groups), gradients(y, [x, model.memory])) for call in (fast, model)
    )
    assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    algorithms = [launch["algorithm"] for launch in always_run(fast)]
    assert algorithms.count("search") == 1
    assert "gemm" not in algorithms


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_a_memory_is_not_copied(metric):
    size, width, count = 256, 128, 5
    model = WithMemory(size, width, distance_metric_name=metric)
    fast = ssmc.compile(model)
    loss = fast(leaf(count, width), torch.arange(count) % 2)[1]
    (plan,) = plans(fast)
    (name,) = {a.name for a in plan.forward if a.role == "patch"}
    arenas = [plan.description[entry]["scratch_bytes"] for entry in ("forward", "backward")]
    assert plan.tape_bytes + max(arenas) < model.buffer._embeddings.nbytes / 2
    kept = loss.grad_fn.call.inputs._kept.get(name)
    assert not kept or kept.copy is None
    assert "search" in [launch["algorithm"] for launch in always_run(fast)]


def test_an_exported_memory_has_its_cursor_as_state(graph_of):
    graph = graph_of(WithMemory(mining="semi_hard"), torch.randn(7, 6), torch.arange(7) % 2)
    cursors = {entry["value"] for entry in graph["inputs"] if "_pointer" in entry["value"]}
    writes = [node for node in graph["nodes"] if node["op"].split(".")[1].endswith("_")]
    assert len(cursors) == 1
    assert cursors <= {node["args"]["self"]["tensor"] for node in writes}
    assert "ssmc.guard" not in [node["op"] for node in graph["nodes"]]


@pytest.mark.parametrize("name", ["cross_entropy", "diversity", "indices"])
def test_the_report_names_the_line_that_corrupts_eager(name):
    make, batch = CASES[name]
    x, *rest = batch()

    def gradient_of_eager():
        torch.manual_seed(0)
        return torch.autograd.grad(make()(x.requires_grad_(), *rest)[-1], x)[0]

    wrong = gradient_of_eager()
    with reference():
        assert not torch.allclose(wrong, gradient_of_eager(), rtol=1e-2)
    assert re.search(
        r"overwrites '\S*embed', which backward needs; eager would be silently wrong\n"
        r" +writes .*vector_quantize_pytorch.py:\d+: self.embed.data.copy_",
        ssmc.explain(make(), (x, *rest)),
    )


@pytest.mark.usefixtures("interpreter")
def test_the_mean_of_a_selection_needs_no_count():
    def model(x):
        return F.softplus(x)[x[:, 0] > 0].mean() + x.masked_select(x < 1).sum()

    fast = ssmc.compile(model)
    for _ in range(3):
        x = leaf(20, 3)
        assert_close(*((y := call(x), gradients(y, [x])) for call in (fast, model)))
    assert len(plans(fast)) == 1


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_selection_can_be_a_result_or_be_kept(mode):
    kept = []

    def model(x):
        kept[:] = [x.detach()[x < 0]]
        return (2 * x)[x > 0]

    fast = ssmc.compile(model)
    for x in (leaf(6), leaf(6)):
        with mode():
            y = fast(x)
        assert_close((y, kept), (2 * x[x > 0], [x[x < 0]]))
        if mode is torch.enable_grad:
            assert_close(torch.autograd.grad(y.sum(), x)[0], 2.0 * (x > 0))
