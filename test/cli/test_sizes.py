"""`run`, `check`, `bench`, `explain` and plans on graphs with symbolic sizes."""

import ctypes
import json

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import ssmc
from cli import graphs
from cli.command import BINARY
from cli.graphs import assert_close, gate_results, numbers
from cli.sized_graphs import bounds, edit


@pytest.fixture
def rows(folder):
    """gate.json takes 2 to 50 rows."""
    edit(folder / "gate.json", {3: "rows"}, sizes=bounds(rows=(2, 3, 50)))


@pytest.fixture
def odd(folder):
    """In odd.json, two inputs each have 2 * d + 1 rows."""
    graph = graphs.Graph()
    x, y = (graph.input(name, numbers(7, 5)) for name in "xy")
    graph.output(graph.op("aten.mul.Tensor", self_=x, other=y))
    path = graph.write(folder / "odd.json")
    edit(path, {7: ["+", ["*", 2, "d"], 1]}, sizes=bounds(d=(1, 3, 10)))


@pytest.mark.usefixtures("rows")
def test_commands_take_the_sizes_from_the_inputs(cli, folder):
    x, given = numbers(17, 5), ("gate.json", "--inputs", "in.safetensors")
    save_file({"x": x}, folder / "in.safetensors")
    for options in ([], ["--interpret"], ["--sizes", "rows=17"]):
        assert_close(cli.results(*given, "--backward", *options), gate_results(x))
    assert "float32 [17, 5]" in cli("check", *given)
    assert "at rows = 17:" in cli("bench", *given, "--seconds", "0")
    assert "Compiled at rows = 17. The plan holds wherever:\n  rows is from 2 to 50\n" in cli(
        "explain", *given
    )
    assert "Compiled at rows = 3." in cli("explain", "gate.json")


def test_explain_gives_the_conditions_that_the_bounds_do_not(cli, folder):
    conditions = [["<", 1, "rows"], ["<", "rows", 20]]
    edit(folder / "gate.json", {3: "rows"}, conditions, sizes=bounds(rows=(2, 3, 50)))
    assert "wherever:\n  rows is from 2 to 50\n  rows < 20\n\n" in cli("explain", "gate.json")


@pytest.mark.usefixtures("rows")
@pytest.mark.parametrize("count", [2, 8])
def test_the_example_is_cut_or_repeated_to_given_sizes(cli, count):
    results = cli.results("gate.json", "--sizes", f"rows={count}", "--backward")
    assert_close(results, gate_results(np.resize(numbers(3, 5), (count, 5))))


@pytest.mark.usefixtures("odd")
def test_a_size_is_solved_from_its_formula(cli, folder):
    x, y = numbers(21, 5), numbers(21, 5, seed=1)
    save_file({"x": x, "y": y}, folder / "in.safetensors")
    assert_close(cli.results("odd.json", "--inputs", "in.safetensors"), {"output": x * y})


@pytest.mark.usefixtures("odd")
@pytest.mark.parametrize(
    ("lengths", "options", "messages"),
    [
        ({"x": 5, "y": 9}, [], ["'y' has length 9, but should have 2 * d + 1 = 5", "tensor 'x'"]),
        ({"x": 5}, [], ["odd.safetensors: error: axis 0 of tensor 'y' has length 7", "d = 2"]),
        ({"x": 5}, ["--sizes", "d=4"], ["'x' has length 5", "d = 4 comes from --sizes"]),
        ({"x": 6}, [], ["'x' has length 6, but 2 * d + 1 is not that at any 'd'"]),
        ({"x": 23}, [], ["makes the size 'd' 11, but that must be from 1 to 10"]),
        ({}, ["--sizes", "d=11"], ["the size 'd' is 11"]),
        ({}, ["--sizes", "e=1"], ["no symbolic size 'e'"]),
    ],
)
def test_shapes_that_fit_no_sizes(cli, folder, lengths, options, messages):
    save_file({name: numbers(n, 5) for name, n in lengths.items()}, folder / "in.safetensors")
    complaint = cli.error("run", "odd.json", "--inputs", "in.safetensors", *options)
    assert all(message in complaint for message in messages), complaint


@pytest.mark.parametrize("text", ["rows", "rows=x", "=3", "rows=3,rows=4", "rows=3,"])
def test_sizes_must_be_names_and_integers(cli, text):
    assert "--sizes" in cli.finish(2, "explain", "gate.json", "--sizes", text)[1]


@pytest.mark.usefixtures("rows")
def test_the_plan_cache_tells_sizes_apart(cli, folder):
    for count in (4, 9, 4):
        cli("compile", "gate.json", "--plan", "plan.json", "--sizes", f"rows={count}")
        plan = json.loads((folder / "plan.json").read_text())
        assert (plan["sizes"], plan["compiled_sizes"]) == (["rows"], [count])
        length, width = plan["forward"]["arguments"][0]["shape"]
        assert (plan["formulas"][length["formula"]], width) == (["Size", 0, 0], 5)


def heap_bytes():
    class Usage(ctypes.Structure):
        _fields_ = (("fields", ctypes.c_size_t * 10),)

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Usage
    fields = mallinfo().fields
    return fields[4] + fields[7]  # In mapped blocks, and in the others.


def test_closing_a_plan_frees_its_tables(cli, folder):
    ssmc.export(torch.fft.fft, (torch.randn(11, dtype=torch.cfloat),), folder / "fft.json")
    edit(folder / "fft.json", {11: "n"}, sizes=bounds(n=(2, 11, None)))
    cli("compile", "fft.json", "--plan", "plan.json", "--sizes", "n=5000")
    runtime = ctypes.CDLL(BINARY.parents[1] / "lib/libssmc_runtime.so")
    plan, resized, scratch = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t()
    values = (ctypes.c_int64 * len(json.loads((folder / "plan.json").read_text())["formulas"]))()
    assert not runtime.ssmc_plan_open(bytes(folder / "plan.json"), ctypes.byref(plan))
    before = heap_bytes()
    for n in range(5000, 5100):  # Their tables take over 10 MB in all.
        runtime.ssmc_plan_resize(plan, (ctypes.c_int64 * 1)(n), values, ctypes.byref(resized))
        assert not runtime.ssmc_plan_scratch_bytes(resized, 0, 1, ctypes.byref(scratch))
        runtime.ssmc_plan_close(resized)
    assert heap_bytes() - before < 1e6
    runtime.ssmc_plan_close(plan)
