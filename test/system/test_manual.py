"""The manual's snippets, run as they are printed.

Those that install or measure are left to test_install.py, test_benchmarks.py and the GPU tests, and
the C++ examples to cli/test_embedding.py.
"""

import os
import re
import shutil

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from cli import graphs
from cli.command import BINARY, ROOT, tool
from models import xlstms
from models.interpreted import interpreted
from models.s4d import S4Block
from models.stacks import GatedConv, S4Stack, causal_convolution
from test_generation import model_of
from test_install import assert_agrees_with_eager
from test_soundstream import BothLosses

import ssmc

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page):
    """The language and the text of each fenced block."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def snippet(page, words):
    """The one fenced block of the page that holds these words."""
    (block,) = (block for _, block in blocks_of(page) if words in block)
    return block


def python(page, words, **names):
    names |= {"ssmc": ssmc, "torch": torch}
    exec(snippet(page, words), names)
    return names


def shell(page, words):
    return tool("bash", "-ec", snippet(page, words))


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def interpreter():
    with interpreted():
        yield


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def test_the_demo():
    printed = tool(ROOT / snippet("README.md", "tools/demo").split()[0], "--seconds=0.5")
    assert_agrees_with_eager(printed)
    assert list((ROOT / printed.split()[-1]).glob("*.cu"))


def test_the_tutorial_and_its_report(tmp_path, capsys):
    names = {}
    for language, block in blocks_of("docs/tutorial.md"):
        if language == "python":
            exec(block, names)
        elif language == "cpp":
            (tmp_path / "main.cpp").write_text(block)
        else:
            tool("bash", "-ec", block)
    assert names["loss"] < 0.03
    model, signal = names["model"], names["signal"]
    close(torch.from_numpy(np.fromfile("clean.raw", np.float32)), model(signal).flatten())
    printed = capsys.readouterr().out
    assert "is linear in its state, and becomes a scan" in printed
    assert set(snippet("docs/explain.md", "Forward:").splitlines()) <= set(printed.splitlines())

    python("docs/explain.md", "time=True", model=model, x=signal)
    assert capsys.readouterr().out.count("The slowest lines") == 1


def test_a_library_with_its_tuning(tmp_path):
    graphs.gate().write(tmp_path / "model.json")
    assert "model_forward" in shell("docs/tuning.md", "ssmc tune")


def test_the_first_screen():
    q, k, v, decay = torch.rand(4, 2, 12, 2, 3).requires_grad_()
    found = python("README.md", "def gated_memory", q=q, k=k, v=v, decay=decay)
    close(found["y"], found["gated_memory"](q, k, v, decay))


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_compile_explain_and_export(page, capsys):
    model, x = GatedConv(4, 16), torch.randn(2, 16, 4)
    expected = torch.autograd.grad(model(x).sum(), list(model.parameters()))
    python(page, "ssmc.compile(model)", model=model, x=x)
    close(tuple(weight.grad for weight in model.parameters()), expected)
    assert "stacks.py" in capsys.readouterr().out
    assert "gradient.conv.taps" in tool("ssmc", "run", "model.json", "--backward", "--interpret")


@pytest.mark.usefixtures("interpreter")
def test_per_sample_gradients():
    model = torch.nn.Linear(3, 2)
    given = {"weights": dict(model.named_parameters()), "batch": torch.randn(4, 3)}
    found = [
        python("docs/transforms.md", "per_sample", fast=fast, **given)["per_sample"]
        for fast in (ssmc.compile(model), model)
    ]
    close(*found)


@pytest.mark.usefixtures("interpreter")
def test_a_cache_of_ones_own():
    inputs, keys = torch.randn(9, 8), torch.zeros(64, 8)
    names = python("docs/generation.md", "def step", inputs=inputs)
    close(names["outputs"], [names["step"](x, keys, at) for at, x in enumerate(inputs)])
    close(names["keys"], keys)
    assert ssmc.stats(names["fast"]).resizes >= 3


@pytest.mark.slow
def test_generation():
    model, prompts = model_of("Mamba"), [torch.tensor([[3, 4, 5]])]
    names = python("docs/generation.md", "fast.generate", model=model, prompts=prompts)
    assert torch.equal(names["tokens"], model.generate(prompts[0], max_new_tokens=8))


@pytest.mark.usefixtures("interpreter")
def test_an_adapter(tmp_path, monkeypatch):
    (tmp_path / "metrics").mkdir()
    (tmp_path / "metrics/losses.py").write_text(
        "class Triplet:\n"
        "    def average(self, losses, valid):\n"
        "        return losses[valid].clone().apply_(float).mean()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from metrics.losses import Triplet

    def loss(x):
        return Triplet().average(x, x > 0)

    x = torch.randn(9)
    fixed_shape = python("docs/python.md", "register_adapter")["fixed_shape"]
    with pytest.raises(ssmc.Error, match="memory directly"):
        ssmc.compile(loss)(x)
    with ssmc.register_adapter("metrics.losses:Triplet.average", fixed_shape):
        close(ssmc.compile(loss)(x), loss(x))


@pytest.mark.usefixtures("interpreter")
@pytest.mark.filterwarnings("ignore")
def test_a_trainer():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1, n_positions=4)
    model, tokens = transformers.GPT2LMHeadModel(config), torch.arange(4)
    before = model.lm_head.weight.clone()
    arguments = transformers.TrainingArguments(max_steps=1, use_cpu=True)
    rows = [{"input_ids": tokens, "labels": tokens}]
    python("docs/training.md", "Trainer", model=model, arguments=arguments, rows=rows)
    close(type(model).from_pretrained("tuned").state_dict(), model.state_dict())
    assert not torch.equal(model.lm_head.weight, before)


@pytest.mark.usefixtures("interpreter")
def test_sharded_blocks(monkeypatch):
    model, x = S4Stack(S4Block, 4, 8, depth=2), torch.randn(2, 8, 4)
    expected = model(x)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        mesh = dist.device_mesh.init_device_mesh("cpu", (1,))
        block = python("docs/training.md", "fully_shard", model=model, mesh=mesh)["block"]
        close(model(x), expected)
        assert ssmc.stats(block).events
    finally:
        dist.destroy_process_group()


def test_a_part_in_eager():
    x = torch.randn(3, 4, requires_grad=True)
    low_rank = python("docs/eager.md", "low_rank", x=x)["low_rank"]
    close(x.grad, torch.autograd.grad(low_rank(x.tanh(), 2).square().sum(), x)[0])


@pytest.mark.usefixtures("interpreter")
def test_draws_on_the_host():
    layers, x = [torch.nn.Linear(3, 3) for _ in range(2)], torch.randn(4, 3, requires_grad=True)
    fast = python("docs/random-draws.md", "continue", layers=layers, x=x, np=np)["fast"]
    assert ssmc.stats(fast).recordings + ssmc.stats(fast).loads == 1


def test_steps_and_streams():
    model, x = S4Block(5, d_state=8, transposed=False).eval(), torch.randn(2, 164, 5)
    with interpreted():
        y = python("docs/s4.md", "setup_step", model=model, x=x, batch=2)["y"]
    close(y, model(x)[0][:, 0])
    model = S4Stack(S4Block, 5, 164, depth=1)
    close(python("docs/streaming.md", "ssmc.stream", model=model, x=x)["y"], model(x)[:, 100:])


def test_the_cpp_programs(tmp_path):
    layers = torch.nn.ConstantPad1d((2, 0), 0), torch.nn.Conv1d(1, 1, 3)
    ssmc.export(
        torch.nn.Sequential(*layers).requires_grad_(False), (torch.ones(1, 1, 5),), "model.json"
    )
    shell("docs/streaming.md", "--stream 512")
    (tmp_path / "stream.cpp").write_text(snippet("docs/streaming.md", "stream.process"))
    include, body = snippet("docs/library.md", "ssmc::model::Model").split("\n", 1)
    (tmp_path / "whole.cpp").write_text(
        f"#include <cstdio>\n{include}\nint main() {{\nfloat x[5] = {{1, 1, 1, 1, 1}}, output[5];\n"
        f'{body}std::printf("%.9g", output[4]);\n}}\n'
    )
    build = ["c++", "-std=c++20", "-Iout/include", "-Lout/lib", "-Wl,-rpath,out/lib"]
    tool(*build, "stream.cpp", "-lmodel")
    tool("./a.out")
    tool("ssmc", "compile", "model.json", "-o", "out")
    tool(*build, "whole.cpp", "-lmodel")
    close(float(tool("./a.out")), layers[1](torch.ones(1, 3)).item())


@pytest.mark.usefixtures("interpreter")
def test_a_checkpoint():
    block = python("docs/layers.md", "use_reentrant=False")["block"]
    close(block[2].bias.grad, torch.full((8,), 4.0))


@pytest.mark.usefixtures("interpreter")
def test_xlstm_segments():
    model, tokens = xlstms.Logits(32, depth=1).model, torch.randint(29, (1, 128))
    names = {"model": model, "segments": tokens.split(64, 1), "loss_of": torch.mean}
    close(python("docs/xlstm.md", "segments", **names)["logits"], model(tokens)[0][:, 64:])
    assert all(weight.grad is not None for weight in model.parameters())


@pytest.mark.usefixtures("interpreter")
def test_the_operations_themselves():
    names = dict(zip("qkv", torch.randn(3, 1, 2, 6, 4), strict=True))
    names |= dict(zip("if", torch.randn(2, 1, 2, 6), strict=True))
    u, taps, weights = torch.randn(2, 3, 8), torch.randn(3, 8), torch.randn(3, 4) * 1j + 1
    rates = torch.randn(3, 4) * 1j - 0.5
    found = python(
        "docs/xlstm.md", "diagonal_ssm", u=u, taps=taps, weights=weights, rates=rates, **names
    )
    assert found["h"].shape == names["v"].shape
    close(found["y"], causal_convolution(u, taps))
    response = (weights[..., None] * (rates[..., None] * torch.arange(8)).exp()).sum(1).real
    close(found["z"], causal_convolution(u, response))


@pytest.mark.usefixtures("interpreter")
def test_a_recurrence_as_a_loop(capsys):
    page, (q, k, v, decay) = "docs/recurrences.md", torch.rand(4, 2, 12, 2, 3)
    state = torch.randn(2, 2, 3, 3, requires_grad=True)
    found = python(page, "gated_memory", q=q, k=k, v=v, decay=decay, state=state)
    y, last = found["gated_memory"](q, k, v, decay, state)
    (gradient,) = torch.autograd.grad(y.square().mean(), state)
    close((found["y"], found["last"], state.grad), (y, last, gradient))
    assert "scan" in capsys.readouterr().out

    gates = {"g": decay[..., 0].log(), "beta": decay[..., 1]}
    found = python(page, "linear_scan", q=q, k=k, v=v, a=decay, b=v, **gates)
    assert (found["y"].shape, found["last"].shape) == (v.shape, state.shape)
    close(found["h"][:, 1:], decay[:, 1:] * found["h"][:, :-1] + v[:, 1:])


@pytest.mark.usefixtures("interpreter")
def test_a_quantiser():
    from vector_quantize_pytorch import ResidualVQ

    def small(dim, **options):
        return ResidualVQ(dim=dim, **options | {"num_quantizers": 2, "codebook_size": 4})

    x = torch.randn(1, 32, 128)
    found = python("docs/quantisers.md", "ResidualVQ(", ResidualVQ=small, x=x)
    assert F.mse_loss(found["quantised"], x) < F.mse_loss(0 * x, x)


@pytest.mark.slow
def test_a_codec():
    codec = BothLosses().codec
    python("docs/quantisers.md", "codec", codec=codec, wave=torch.randn(2, 256))
    for part in (codec.encoder, codec.discriminators):
        assert next(part.parameters()).grad.abs().sum() > 0


def test_the_c_program_and_both_cmake_packages(tmp_path):
    graphs.stateful().write(tmp_path / "model.json")
    tool("ssmc", "compile", "model.json", "-o", "out")
    include, body = snippet("docs/library.md", "model_weights_load").split("\n", 1)
    (tmp_path / "main.c").write_text(
        f"#include <stdio.h>\n#include <stdlib.h>\n{include}\n"
        f"int main(void) {{\nfloat x[5] = {{1, 1, 1, 1, 1}}, output[5];\n{body}"
        'for (int i = 0; i < 5; ++i) printf("%.9g ", output[i]);\nreturn status.code;\n}\n'
    )
    package = tool("ssmc", "--cmake-dir").strip()
    for name, words in [("speech", "ssmc_add_model"), ("model", "model::static")]:
        source = (tmp_path / "main.c").read_text().replace("model/model.h", f"{name}/{name}.h")
        (tmp_path / "app.c").write_text(source.replace("model_", f"{name}_"))
        (tmp_path / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.25)\nproject(app C CXX)\nadd_executable(app app.c)\n"
            + snippet("docs/library.md", words)
        )
        paths = [f"-Dssmc_DIR={package}", f"-DCMAKE_PREFIX_PATH={tmp_path / 'out'}"]
        tool("cmake", "-G", "Ninja", "-B", name, *paths)
        tool("cmake", "--build", name)
        np.testing.assert_allclose(np.array(tool(f"{name}/app").split(), float), graphs.GAIN)


def test_two_graphs_in_one_library(tmp_path):
    graphs.gate().write(tmp_path / "train.json")
    graphs.gate(requires_grad=False).write(tmp_path / "infer.json")
    shell("docs/library.md", "--name speech")
    header = (tmp_path / "out/include/speech/speech.h").read_text()
    assert {"train_backward", "infer_forward"} <= set(re.findall(r"\w+", header))


def test_the_example_graph_and_the_commands_for_developers(tmp_path):
    graph = snippet("docs/graph-format.md", '"format"')
    (tmp_path / "model.json").write_text(graph)
    assert "Forward: 1 launch" in tool("ssmc", "explain", "model.json")

    graphs.gate().write(tmp_path / "model.json")
    shutil.copy(ROOT / "test/dialect/ops/pointwise/real.mlir", "op.mlir")
    (tmp_path / "test").symlink_to(ROOT / "test")
    shell("docs/cli.md", "--draw")
    assert "After fusion" in (tmp_path / "fusion.svg").read_text()
    assert "ssm.tanh" in shell("docs/adding-an-op.md", "--ssm-test-gradients")
    assert "gradient.mixer.gain" in shell("docs/emulator.md", "emulator/nvcc")


def test_one_model_through_the_passes():
    page = "docs/architecture.md"
    python(page, "def layer")
    dumps = re.split(
        r"^(?=// -----// IR Dump|// kernel )", shell(page, "ssmc-opt /dev"), flags=re.M
    )
    excerpts = re.findall(r"^```\w+\n// (.*?)\n(.*?)^```$", (ROOT / page).read_text(), re.M | re.S)
    assert len(excerpts) > 5
    for title, excerpt in excerpts:
        dump = next(dump for dump in dumps if title in dump.partition("\n")[0])
        printed = (line.strip() for line in dump.splitlines())
        for line in excerpt.splitlines():
            assert any(found.startswith(line.strip()) for found in printed), f"{title}: {line}"


def test_a_source_package_for_arm(tmp_path):
    graphs.gate().write(tmp_path / "model.json")
    shell("docs/platforms.md", "--source-only")
    for library in ("libmodel.a", "libmodel.so"):
        assert "AArch64" in tool("readelf", "--file-header", tmp_path / "arm" / library)
