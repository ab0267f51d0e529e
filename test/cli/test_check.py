import re

import numpy as np
import pytest

from cli import graphs
from cli.command import EMULATOR, script
from cli.graphs import numbers


def rows(report):
    """Each tensor's error, bound and verdict."""
    found = re.findall(r"^(\S+) .*\] +(\S+(?: differ)?) +(\S+(?: differ)?) +(\w+)$", report, re.M)
    return {name: rest for name, *rest in found}


def miscompiling(cli, tmp_path, right, wrong):
    """With a compiler that makes one substitution in each kernel."""
    body = f"""for a; do case $a in *.cpp) sed -i 's/{right}/{wrong}/g' "$a";; esac; done"""
    return cli.using(SSMC_CXX=script(tmp_path / "c++", f'{body}\nexec c++ "$@"'))


def test_a_derivatives_cotangents_are_drawn(cli):
    table = rows(cli("check", "gate.json", "--derivative", "1", "--no-backward"))
    assert {verdict for _, _, verdict in table.values()} == {"ok"}


@pytest.mark.parametrize("options", [[], ["--no-fuse"]])
def test_outputs_and_gradients_pass(cli, options):
    table = rows(cli("check", "gate.json", *options))
    assert table.keys() == {"output", "gradient.x", "gradient.mixer.gain"}
    for error, bound, verdict in table.values():
        assert 0 < float(error) < 1e-6
        assert (float(bound), verdict) == (1e-5, "ok")


@pytest.mark.parametrize(
    ("dtype", "least", "most"), [("float64", 1e-10, 1e-10), ("float16", 1e-4, 5e-3)]
)
def test_the_bound_follows_the_dtype(cli, folder, dtype, least, most):
    x, gain, shift = (t.astype(dtype) for t in (numbers(3, 5), graphs.GAIN, graphs.SHIFT))
    graphs.gate(x, gain=gain, shift=shift).write(folder / "typed.json")
    _, bound, _ = rows(cli("check", "typed.json", "--no-backward"))["output"]
    assert least <= float(bound) <= most


@pytest.mark.parametrize("wrong", ["sin(", "log("])
def test_wrong_numbers_and_nan_fail(cli, tmp_path, wrong):
    cli = miscompiling(cli, tmp_path, "tanh(", wrong)
    report, complaint = cli.finish(1, "check", "gate.json", "--no-backward")
    assert rows(report)["output"][2] == "FAILED"
    assert "1 of 1 tensor failed" in complaint


def test_nan_in_the_reference_is_allowed(cli, folder):
    x = numbers(3, 5)
    x[0, :2] = np.nan, np.inf
    graphs.gate(x).write(folder / "nan.json")
    assert rows(cli("check", "nan.json", "--no-backward"))["output"][2] == "ok"


def test_bool_must_be_exact(cli, folder, tmp_path):
    graph = graphs.Graph()
    x = graph.input("x", np.array([1, 2, 4], np.float32))
    y = graph.op("aten.tanh.default", self_=x)
    graph.output(graph.op("aten.gt.Scalar", self_=y, other=0.0, dtype="bool"))
    graph.write(folder / "sign.json")
    assert rows(cli("check", "sign.json"))["output"] == ["0 differ", "0 differ", "ok"]
    report, _ = miscompiling(cli, tmp_path, "tanh(", "sin(").finish(1, "check", "sign.json")
    assert rows(report)["output"] == ["1 differ", "0 differ", "FAILED"]


def test_cuda_under_the_emulator(cli, tmp_path):
    cli = cli.using(SSMC_NVCC=EMULATOR, SSMC_EMULATOR_LOG=tmp_path / "log")
    table = rows(cli("check", "gate.json", "--target", "cuda"))
    assert [verdict for *_, verdict in table.values()] == ["ok"] * 3
    assert "kernel " in (tmp_path / "log").read_text()


@pytest.mark.usefixtures("real_nvcc")
def test_cuda_without_a_gpu_says_so(cli):
    error = cli.using(CUDA_VISIBLE_DEVICES="").error("check", "gate.json", "--target", "cuda")
    assert "no GPU is available" in error
