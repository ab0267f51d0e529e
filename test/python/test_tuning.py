"""Trials on the device: a faulty algorithm is found and left out, and the fastest is kept."""

import json
import re
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from backends import EMULATOR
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


def test_a_gpu_that_cannot_be_used_settles_nothing(emulated, tmp_path):
    export_for_gpu(emulated, "attention", tmp_path / "model.json")
    cli = Command(tmp_path, SSMC_CACHE=tmp_path / "cache")
    nvcc = script(tmp_path / "nvcc", f'[ "$1" = --version ] && exec "{EMULATOR}" "$@"')
    message = cli.using(SSMC_NVCC=nvcc).finish(1, "tune", "model.json", "--target=cuda")[1]
    assert "could not be tried on this device" in message
