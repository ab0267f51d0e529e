"""Trials on the device: a faulty algorithm is found and left out, and the fastest is kept."""

import json
import re
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from backends import EMULATOR, plans
from cli.command import ROOT, Command, script
from models.emulated import compiling_for_emulator
from models.stacks import causal_convolution
from torch import nn

import ssmc
from ssmc.nn import functional

#: Each is the body of a template that stands in for the real one, which is `real`.
FAULTS = {
    "differs from that of fft": "return real<T, !Mode>(launch, rest...);",
    "out of bounds": """if (!launch.measure) static_cast<char *>(launch.buffers[0])[-1] = 0;
        return real<T, Mode>(launch, rest...);""",
    "Abort": "if (!launch.measure) __builtin_abort(); return nullptr;",
}
SLOW = """for (volatile int i = 0; !launch.measure && i < 100000000; i = i + 1) {}
    return real<T, Mode>(launch, rest...);"""


@pytest.fixture(autouse=True)
def _with_trials(monkeypatch):
    monkeypatch.delenv("SSMC_TUNE", raising=False)
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A compiler whose chunked kernel on the CPU does what the variable FAULT selects."""
    folder = tmp_path_factory.mktemp("planted")
    header = folder / "modal/cpu/diagonal_conv.h"
    header.parent.mkdir(parents=True)
    cases = "".join(
        f'if (fault == "{name}") {{ {body} }}\n' for name, body in (FAULTS | {"slow": SLOW}).items()
    )
    header.write_text(
        '#pragma once\n#include_next "modal/cpu/diagonal_conv.h"\n'
        "#include <cstdlib>\n#include <string>\n#define real diagonal_conv\n"
        "namespace ssmc::cpu { template <class T, bool Mode>\n"
        "Status planted(const Launch &launch, const auto &...rest) {\n"
        f'const std::string fault = getenv("FAULT");\n{cases}'
        "return real<T, Mode>(launch, rest...); } }\n#undef real\n#define diagonal_conv planted\n"
    )
    return script(folder / "c++", f'exec "{ROOT}/test/quick-c++" -iquote "{folder}" "$@"')


@pytest.fixture
def cli(planted, tmp_path, monkeypatch):
    """Kernels are shared between the tests, and the results of trials are not."""
    cache = planted.with_name("cache")
    for name, value in {"SSMC_CXX": planted, "SSMC_CACHE": cache, "FAULT": "none"}.items():
        monkeypatch.setenv(name, str(value))
    for kept in (*cache.glob("*.tune"), *cache.glob("*.plan")):
        kept.unlink()
    monkeypatch.chdir(tmp_path)
    return Command(tmp_path)


class Diagonal(nn.Module):
    """At this length the costs of its two algorithms are close, and the chunked one's is less."""

    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.randn(8, 8))
        self.rates = nn.Parameter(-torch.rand(8, 8) - 0.01)

    def forward(self, u):
        return functional.diagonal_ssm(u, self.weights, self.rates)


def signal(batch=8):
    return torch.randn(batch, 8, 16384)


def algorithm(report):
    return re.search(r"diagonal SSM .* runs as (.*)", report)[1]


def test_a_wrong_algorithm_is_reported_and_is_not_used(cli, monkeypatch):
    model, u = Diagonal(), signal()
    assert algorithm(ssmc.explain(model, (u,))).startswith("chunked")
    monkeypatch.setenv("FAULT", "differs from that of fft")
    with pytest.warns(RuntimeWarning, match=r"test_tuning.py:\d+: .*'chunked'.* differs from"):
        y = ssmc.compile(model)(u)
    taps = (model.weights[..., None] * (model.rates[..., None] * torch.arange(16384)).exp()).sum(1)
    torch.testing.assert_close(y, causal_convolution(u, taps), rtol=1e-3, atol=1e-3)
    assert "fft, because a trial of chunked failed" in ssmc.explain(model, (u,))
    assert algorithm(ssmc.explain(model, (signal(1),))).startswith("fft")


@pytest.mark.parametrize("fault", FAULTS)
def test_each_kind_of_fault_is_found(cli, fault):
    ssmc.export(Diagonal(), (signal(),), "model.json")
    printed = cli.using(FAULT=fault)("tune", "model.json")
    assert re.search(rf"chunked +FAILED in a small case, .*{fault}", printed), printed
    assert re.search("fft +the reference; chosen", printed)


def test_the_fastest_is_kept_and_a_library_can_ship_it(cli, tmp_path):
    ssmc.export(Diagonal(), (signal(),), "model.json")

    def planned(fault, *options):
        cli.using(FAULT=fault)("compile", "model.json", "--plan", "plan.json", *options)
        return algorithm("\n".join(json.loads((tmp_path / "plan.json").read_text())["raised"]))

    first = planned("slow")
    assert re.fullmatch(r"fft \(timed .* times as fast as chunked\)", first)
    assert planned("none", "--no-backward") == first

    cli.using(FAULT="slow")("tune", "model.json", "-o", "tuning.json")
    tuning = tmp_path / "tuning.json"
    tuning.write_bytes(b"\xef\xbb\xbf" + tuning.read_bytes().replace(b"\n", b"\r\n"))
    for options, template in ((), "diagonal_conv"), (("--tuning", tuning), "long_conv"):
        cli("compile", "model.json", "--source-only", "-o", "out", *options)
        assert list(tmp_path.glob(f"out/src/include/*/cpu/{template}.h"))
    assert not list(tmp_path.glob("out/src/include/*/cpu/diagonal_conv.h"))


@pytest.mark.parametrize(("setting", "batch"), [("off", 8), ("0", 8), ("20", 1)])
def test_nothing_is_timed_without_a_budget_or_for_a_quick_op(cli, setting, batch, tmp_path):
    ssmc.export(Diagonal(), (signal(batch),), "model.json")
    cli.using(FAULT="Abort", SSMC_TUNE=setting)("compile", "model.json", "--plan", "plan.json")
    assert "runs as chunked" in (tmp_path / "plan.json").read_text()


def test_a_stored_tuning_and_files_that_are_none(cli, tmp_path):
    ssmc.export(Diagonal(), (signal(),), "model.json")
    explain, stored = ("explain", "model.json", "--tuning"), ROOT / "test/formats/tuning-1.json"
    assert algorithm(cli(*explain, stored)) == "fft (timed 2.0 times as fast as chunked)"
    assert "not for `--target cuda`" in cli.error(*explain, stored, "--target=cuda")
    (tmp_path / "bad.json").write_text(stored.read_text().replace("0.002", '"soon"'))
    (tmp_path / "negative.json").write_text(stored.read_text().replace("0.002", "-0.002"))
    for name in ("model.json", "bad.json", "negative.json"):
        assert f"{name}: error: this is not a tuning" in cli.error(*explain, name)
    assert "SSMC_TUNE is neither" in cli.using(SSMC_TUNE="yes").error("run", "model.json")


def test_a_tuning_for_another_model_is_noted(cli):
    ssmc.export(Diagonal(), (signal()[..., :100].clone(),), "model.json")
    given = "model.json", "--tuning", ROOT / "test/formats/tuning-1.json"
    for command in (
        ["explain"],
        ["run", "--interpret"],
        ["compile", "--source-only", "-o", "out"],
        ["compile", "--source-only", "--plan", "plan.json"],
    ):
        _, complaint = cli.finish(0, *command, *given)
        assert complaint.count("tuning-1.json: warning: this tuning has no size class") == 1


@pytest.mark.parametrize("output", ["missing/tuning.json", "model.json/tuning.json", "."])
def test_an_output_that_cannot_be_written_is_found_before_any_trial(cli, output):
    ssmc.export(Diagonal(), (signal(),), "model.json")
    printed = cli.using(SSMC_CXX="no-such-compiler").error("tune", "model.json", "-o", output)
    assert printed.startswith(f"{output}: error: cannot write the file")


def test_a_wide_scan_on_the_cpu_takes_the_chunks_that_were_fastest(tmp_path):
    def model(x):
        return functional.chunk_gla(x, x, x, -x.exp())[0]

    ssmc.export(model, (torch.randn(1, 4096, 1, 128, requires_grad=True),), tmp_path / "model.json")
    cli, path = Command(tmp_path), tmp_path / "tuning.json"
    printed = cli("tune", "model.json", "-o", path)
    assert re.findall(r"chunks of (\d+) +[\d.]+ ms +agrees", printed) == ["32", "64"]

    def saved_bytes(fastest):
        tuning = json.loads(path.read_text())
        (trials,) = tuning["classes"].values()
        trials["seconds"] = {name: 1 if name == fastest else 2 for name in trials["seconds"]}
        path.write_text(json.dumps(tuning))
        cli("compile", "model.json", "--tuning", path, "--source-only", "--plan", "plan.json")
        return json.loads((tmp_path / "plan.json").read_text())["tape_bytes"]

    state_bytes = 128 * 128 * 4
    more_states = (saved_bytes("chunks of 32") - saved_bytes("recurrent kernels")) / state_bytes
    assert more_states == 4096 / 32 - 4096 / 128


def test_no_other_output_replaces_a_tuning(cli, tmp_path):
    ssmc.export(Diagonal(), (signal(1),), "model.json")
    for _ in range(2):
        cli("tune", "model.json", "-o", "kept.dot")
    kept = (tmp_path / "kept.dot").read_bytes()
    for command, option in ("run", "-o"), ("compile", "--plan"), ("explain", "--draw"):
        printed = cli.error(command, "model.json", "--tuning", "kept.dot", option, "kept.dot")
        assert "not an earlier output of the command" in printed
    assert (tmp_path / "kept.dot").read_bytes() == kept


def attention(x):
    mask = torch.ones(len(x[0, 0]), len(x[0, 0]), dtype=torch.bool, device=x.device).triu(-9)
    return F.scaled_dot_product_attention(x, x.flip(3), x.cos(), mask.tril())


def gated_delta_rule(x):
    x, gate = F.normalize(x.transpose(1, 2), dim=3), x[..., 0].transpose(1, 2).float()
    return functional.chunk_gated_delta_rule(x, x, x, -gate.exp(), gate.sigmoid())[0]


def linear_attention(x):
    x = x.transpose(1, 2)
    return functional.chunk_simple_gla(x, x, x, -x[..., 0].float().exp())[0]


#: Each takes [1, 2, 1024, 64], and comes with an algorithm that has to be verified.
ON_A_GPU = {
    "attention": (attention, "tiled kernels"),
    "mlstm": (lambda x: functional.mlstm(x, x, x, x[..., 0], x[..., 1]), "chunkwise kernels"),
    "delta rule": (gated_delta_rule, "tensor-core tiles"),
    "linear attention": (linear_attention, "chunkwise kernels|tensor-core tiles"),
    "long filter": (lambda x: functional.long_conv(x[..., 0], x[0, ..., 1]), "tensor-fft"),
    "diagonal": (
        lambda x: functional.diagonal_ssm(x[..., 0], x[0, :, 0, :8], -x[0, :, 1, :8].exp()),
        "chunked",
    ),
}


def export_for_gpu(backend, name, path):
    x = torch.randn(1, 2, 1024, 64, dtype=torch.bfloat16, device=backend.device, requires_grad=True)
    export = partial(ssmc.export, ON_A_GPU[name][0], (x,), path)
    with backend.autocast(torch.bfloat16):
        (compiling_for_emulator()(export) if backend.emulated else export)()


@pytest.mark.slow(name=["mlstm", "linear attention", "long filter", "diagonal"])
@pytest.mark.parametrize("name", ON_A_GPU)
def test_a_gpus_tuned_kernels_pass_their_trials(backend, name, tmp_path):
    export_for_gpu(backend, name, tmp_path / "model.json")
    target = "cuda" if backend.emulated else backend.device
    printed = Command(tmp_path)("tune", "model.json", "--target", target)
    expected = rf"({ON_A_GPU[name][1]}) +agrees; chosen" if target == "cuda" else "^No op has"
    assert re.search(expected, printed), printed


def test_a_wrong_kernel_on_a_gpu_gives_way_to_the_plain_one(emulated, tmp_path, monkeypatch):
    header = tmp_path / "attention/cuda/attention.h"
    header.parent.mkdir(parents=True)
    header.write_text(
        '#pragma once\n#include_next "attention/cuda/attention.h"\n'
        "namespace ssmc::cuda { template <bool, bool, int> Status idle(const auto &...) {\n"
        "return {}; } }\n#define attention idle\n"
    )
    nvcc = script(tmp_path / "nvcc", f'exec "{EMULATOR}" -iquote "{tmp_path}" "$@"')
    monkeypatch.setenv("SSMC_NVCC", str(nvcc))
    x = torch.randn(1, 2, 20, 8)
    with pytest.warns(RuntimeWarning, match="'tiled kernels' .* differs from"):
        y = emulated.compile(attention)(x)
    torch.testing.assert_close(y, attention(x))


def nearest_codes(x):
    return (x @ x[:20].cos().T).argmax(1)


def product_in_a_branch(x):
    x = x.bfloat16()
    return torch.cond(x.sum() < 1e4, lambda x: (x @ x[:24]).tanh(), torch.cos, (x,))


def sum_in_two_levels(x):
    x = x.bfloat16().view(4, -1, 24)
    return torch.einsum("omk,onk->mn", x, x.cos())


#: A model of [320, 24], the header of a kernel that it takes without a timing, and its algorithm.
UNTIMED = {
    "search": (nearest_codes, "search", "search"),
    "branch": (product_in_a_branch, "mma_gemm", "fused"),
    "two levels": (sum_in_two_levels, "mma_gemm", "fused"),
}


@pytest.fixture(scope="module")
def planted_nvcc(tmp_path_factory):
    """If the variable FAULT is set, its `search` and `mma_gemm` leave out a sum's last term."""
    folder = tmp_path_factory.mktemp("planted_nvcc")
    for family, name, parameters, field in (
        ("search", "search", "class A, unsigned B", "depth"),
        ("product", "mma_gemm", "int A, int B", "k"),
    ):
        header = folder / family / "cuda" / f"{name}.h"
        header.parent.mkdir(parents=True)
        header.write_text(
            f'#pragma once\n#include_next "{family}/cuda/{name}.h"\n#include <cstdlib>\n'
            f"namespace ssmc::cuda {{ template <{parameters}>\n"
            f"Status planted_{name}(const Launch &launch, auto shape, const auto &...rest) {{\n"
            f'shape.{field} -= getenv("FAULT") != nullptr;\n'
            f"return {name}<A, B>(launch, shape, rest...); }} }}\n#define {name} planted_{name}\n"
        )
    return script(folder / "nvcc", f'exec "{EMULATOR}" -iquote "{folder}" "$@"')


@pytest.mark.parametrize("name", UNTIMED)
def test_a_kernel_that_needs_no_timing_is_still_compared(
    emulated, planted_nvcc, name, tmp_path, monkeypatch
):
    (model, kernel, chosen), x = UNTIMED[name], torch.randn(320, 24)
    cache = planted_nvcc.with_name("cache")
    monkeypatch.setenv("SSMC_NVCC", str(planted_nvcc))
    monkeypatch.setenv("SSMC_CACHE", str(cache))
    for kept in cache.glob("*.tune"):
        kept.unlink()
    compiling_for_emulator()(ssmc.export)(model, (x,), tmp_path / "model.json")
    printed = Command(tmp_path)("tune", "model.json", "--target=cuda")
    assert re.search(f"{chosen} +agrees; chosen", printed), printed

    monkeypatch.setenv("FAULT", "1")
    fast = emulated.compile(model)
    with pytest.warns(RuntimeWarning, match=rf"test_tuning.py:\d+: .*'{chosen}' .* differs from"):
        y = fast(x)
    launches = plans(fast)[-1].description["forward"]["launches"]
    assert kernel not in {launch["algorithm"] for launch in launches}
    torch.testing.assert_close(y, model(x))


def test_a_kernel_that_is_not_launched_has_no_trial(emulated, tmp_path):
    def model(x):
        return x.bfloat16() @ x.bfloat16().T, x.argmax(1)

    compiling_for_emulator()(ssmc.export)(model, (torch.randn(40, 24),), tmp_path / "model.json")
    assert Command(tmp_path)("tune", "model.json", "--target=cuda").startswith("No op has")


@pytest.mark.parametrize(
    ("rows", "size", "seconds", "launched"),
    [
        (4096, "small product", {"fused-64x64": 1, "hopper-128x256": 0.5}, "mma_gemm<2, 64>"),
        (16384, "product", {"fused-64x64": 0.5, "hopper-128x256": 1}, "hopper_gemm<2, 256>"),
    ],
)
def test_a_product_takes_the_fastest_tile_that_suits_its_size(
    emulated, rows, size, seconds, launched, tmp_path
):
    x, w = torch.randn(rows, 64).bfloat16(), torch.randn(64, 512).bfloat16()
    export = compiling_for_emulator()(ssmc.export)
    export(lambda x, w: F.glu(x @ w), (x, w), tmp_path / "model.json")
    trials = {"faults": {}, "seconds": {"library": 3, "fused": 2, "hopper": 2} | seconds}
    tuning = {"format": "ssmc-tuning", "version": 1, "target": "cuda"}
    tuning["classes"] = {f"{size} in bfloat16 with a shortest side of about 256": trials}
    (tmp_path / "tuning.json").write_text(json.dumps(tuning))
    options = "--target=cuda", "--arch=sm_90a", "--tuning=tuning.json", "--source-only"
    Command(tmp_path)("compile", "model.json", *options, "-o", "out")
    assert any(launched in source.read_text() for source in tmp_path.glob("out/src/**/*.cu"))


def test_a_gpu_that_cannot_be_used_settles_nothing(emulated, tmp_path):
    export_for_gpu(emulated, "attention", tmp_path / "model.json")
    cli = Command(tmp_path, SSMC_CACHE=tmp_path / "cache")
    nvcc = script(tmp_path / "nvcc", f'[ "$1" = --version ] && exec "{EMULATOR}" "$@"')
    message = cli.using(SSMC_NVCC=nvcc).finish(1, "tune", "model.json", "--target=cuda")[1]
    assert "could not be tried on this device" in message
