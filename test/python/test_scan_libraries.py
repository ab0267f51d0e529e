"""Scans that other libraries have written by hand: their adapters, and whole models."""

import importlib
import sys
from pathlib import Path

import pytest
import torch
from backends import plans
from comparing import gradients, leaf
from models import recurrent
from models.precision import Yardstick, observe
from test_scans import flat, scans_in

import ssmc

#: A whole chunk of 4 steps, and part of another.
T = 7


def modeling(name):
    return importlib.import_module(f"transformers.models.{name}.modeling_{name}")


def assert_adapted(model, inputs, scans, graph_of, **tolerances):
    assert scans_in(graph_of(model, *inputs)) == scans
    actual, expected = ssmc.compile(model)(*inputs), model(*inputs)
    torch.testing.assert_close(actual, expected, **tolerances)
    torch.testing.assert_close(
        *(gradients(flat(y), inputs) for y in (actual, expected)), **tolerances
    )


@pytest.mark.usefixtures("interpreter", "float64")
def test_pscan_and_s5s_associative_scan(graph_of):
    from mambapy import mamba

    s5 = recurrent.import_s5()

    def model(a, b, z):
        def scan(b, reverse):
            return s5.associative_scan(s5.binary_operator, (z, b * z), reverse=reverse)[1]

        each = (torch.vmap(scan, (0, None))(b[..., 0], reverse) for reverse in (False, True))
        return mamba.pscan(a, b), *each

    inputs = leaf(2, T, 3, 2), leaf(2, T, 3, 2), leaf(T, 3, dtype=torch.complex128)
    # Each of S5's scans also gives the products of its factors.
    assert_adapted(model, inputs, ["linear_scan"] * 5, graph_of)


@pytest.mark.usefixtures("interpreter", "float64")
def test_the_chunked_scans_of_transformers(graph_of):
    mamba2, qwen, kimi = map(modeling, ("bamba", "qwen3_5", "kimi_linear"))

    def model(q, k, v, g, beta, state, A):
        options = {"initial_state": state, "output_final_state": True, "chunk_size": 4}
        options["use_qk_l2norm_in_kernel"] = True
        g, beta, grouped = -g.exp(), beta.sigmoid(), (q[:, :, :2], k[:, :, :2], v)
        return (
            *mamba2.mamba2_chunk_scan(
                *(v, beta, -A.exp(), *grouped[:2], 4, A, A.sin(), state.mT, True, (0.3, 1.2), True)
            ),
            *qwen.torch_chunk_gated_delta_rule(*grouped, g[..., 0], beta, **options),
            *qwen.torch_recurrent_gated_delta_rule(*grouped, g[..., 0], beta, **options),
            *kimi.chunk_kimi_delta_attention(q, k, v, g, beta, **options),
            *kimi.recurrent_kimi_delta_attention(q, k, v, g, beta, **options),
        )

    q, k, g = (leaf(2, T, 4, 3) for _ in range(3))
    inputs = q, k, leaf(2, T, 4, 2), g, leaf(2, T, 4), leaf(2, 4, 3, 2), leaf(4)
    # Whatever they are given, these functions compute in float32.
    assert_adapted(model, inputs, ["matrix_scan"] * 5, graph_of, rtol=1e-5, atol=1e-5)


@pytest.fixture
def copy_of(tmp_path, monkeypatch):
    """Imports a copy of a module's file, with some of its text replaced."""
    monkeypatch.syspath_prepend(tmp_path)

    def load(name, module, old="", new=""):
        text = Path(module.__file__).read_text(encoding="utf-8")
        assert old in text
        if module.__name__.startswith("transformers"):  # Only the plain functions are copied.
            start, end = text.index("def pad_tensor_by_size"), text.index("def mamba2_scan_forward")
            lines = (line for line in text[start:end].splitlines() if not line.startswith("@"))
            text = "\n".join(["import torch", "import torch.nn.functional as F", *lines])
        (tmp_path / f"{name}.py").write_text(text.replace(old, new), encoding="utf-8")
        importlib.invalidate_caches()
        monkeypatch.setitem(sys.modules, name, None)
        del sys.modules[name]
        return importlib.import_module(name)

    return load


@pytest.mark.usefixtures("interpreter")
def test_a_copy_is_adapted_unless_a_helper_of_it_is_edited(copy_of, graph_of):
    sources = {
        "pscan": (importlib.import_module("mambapy.pscan"), '"constant", 0)', '"constant", 0.5)'),
        "jax_compat": (recurrent.import_s5().jax_compat, "stack([a, b]", "stack([a, 2 * b]"),
        "ssd": (modeling("mamba2"), "diagonal=0)", "diagonal=-1)"),
    }

    def model_of(tree, s5, ssd):
        return lambda a, x: (
            tree.pscan(a, x),
            s5.associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (a, x), 1)[1],
            ssd.mamba2_chunk_scan(x, a[..., 0], -a[0, 0, :, 0].exp(), a, a, 4),
        )

    inputs = leaf(1, T, 2, 2), leaf(1, T, 2, 2)
    copies = model_of(*(copy_of(f"copied_{name}", found[0]) for name, found in sources.items()))
    assert scans_in(graph_of(copies, *inputs)) == [*["linear_scan"] * 3, "matrix_scan"]
    edits = model_of(*(copy_of(f"edited_{name}", *found) for name, found in sources.items()))
    assert_adapted(edits, inputs, [], graph_of, rtol=1e-5, atol=1e-5)


def test_what_only_shares_a_name_is_left_alone(graph_of, monkeypatch):
    class Scan:
        apply = torch.sin

    module = type(sys)("namesakes")
    module.pscan, module.mamba2_chunk_scan = type("pscan", (Scan,), {}), None
    monkeypatch.setitem(sys.modules, module.__name__, module)
    graph = graph_of(lambda x: (module.mamba2_chunk_scan or module.pscan.apply)(x), torch.ones(2))
    assert [node["op"] for node in graph["nodes"]] == ["aten.sin.default"]


def test_an_installed_kernel_is_not_called(graph_of, monkeypatch):
    """Where mamba_ssm is installed, transformers would call its kernels, which no graph holds."""
    from transformers.integrations import use_kernel_func_from_hub_with_fallback

    package = type(sys)("fast_convolutions")
    package.kernel = lambda x: pytest.fail("the kernel was called")
    monkeypatch.setitem(sys.modules, package.__name__, package)
    wrapped = use_kernel_func_from_hub_with_fallback("kernel", package.__name__)(lambda x: x.sin())
    mamba = modeling("mamba")
    monkeypatch.setattr(mamba, "causal_conv1d_fn", wrapped)
    graph = graph_of(lambda x: mamba.causal_conv1d_fn(x), torch.ones(2))
    assert [node["op"] for node in graph["nodes"]] == ["aten.sin.default"]


@pytest.mark.usefixtures("interpreter")
def test_the_ops_of_a_mixture_of_experts():
    def model(x, weights, choices):
        counts = torch.histc(choices, 4, 0, 3)
        return torch._grouped_mm(x, weights, counts.cumsum(0, dtype=torch.int32))

    fast, inputs = ssmc.compile(model), (leaf(9, 4), leaf(4, 4, 8))
    for choices in ([0, 0, 0, 0, 1, 2, 2, 3, 3], [2] * 9, [0, 1, 1, 1, 1, 1, 1, 1, 3]):
        results = (call(*inputs, torch.tensor(choices).float()) for call in (fast, model))
        torch.testing.assert_close(*((y, gradients(y, inputs)) for y in results))
    assert len(plans(fast)) == 1


@pytest.mark.slow
@pytest.mark.usefixtures("interpreter")
def test_qwen3_next_with_its_experts():
    sizes = dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), 8)
    sizes |= dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim", "num_experts"), 4)
    sizes |= dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2)
    model, inputs = (
        recurrent.Hidden("Qwen3Next", 8, 1, num_experts_per_tok=2, **sizes),
        [leaf(2, 9, 8)],
    )
    actual, expected = (observe(call, model, inputs) for call in (ssmc.compile(model), model))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


MODELS = {name: recurrent.MODELS[name] for name in recurrent.MODELS if name not in ("loop", "lstm")}
MODELS["falcon_mamba"] = lambda *sizes: recurrent.Hidden("FalconMamba", *sizes, state_size=4)


def check_model(name, width, depth, length):
    model, inputs = MODELS[name](width, depth), [leaf(2, length, width)]
    fast = ssmc.compile(model)
    worst = Yardstick(model, inputs, widens=True).worst(observe(fast, model, inputs))
    assert worst.share <= 1, worst


@pytest.mark.slow(name=["falcon_mamba"])
@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize("name", MODELS)
def test_a_model(name):
    check_model(name, 8, 1, 9)


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("name", MODELS)
def test_a_compiled_model(name):
    check_model(name, 16, 4 if name == "gdn" else 2, 70)


@pytest.mark.slow
def test_the_example_learns():
    import pixel_mamba

    images = pixel_mamba.shades("t10k")[:, 392:448]
    model = pixel_mamba.PixelModel(8, 1, images.shape[1]).to(images.device)
    before = pixel_mamba.bits_per_pixel(model, images[:32])
    pixel_mamba.train(ssmc.compile(model), images[32:], 60)
    assert pixel_mamba.bits_per_pixel(model, images[:32]) < 0.6 * before
