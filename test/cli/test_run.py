import json
import struct

import numpy as np
import pytest
from safetensors.numpy import save_file

from cli import graphs
from cli.graphs import assert_close, gate_results, numbers

X = numbers(3, 5)


def test_forward_takes_the_file_beside_the_graph(cli):
    assert_close(cli.results("gate.json"), {"output": gate_results(X)["output"]})


def test_backward_defaults_to_ones(cli):
    assert_close(cli.results("gate.json", "--backward"), gate_results(X))


def test_summary(cli):
    name, *_, least, mean, most = cli("run", "gate.json").splitlines()[1].split()
    output = gate_results(X)["output"]
    assert name == "output"
    expected = [output.min(), output.mean(), output.max()]
    assert [float(least), float(mean), float(most)] == pytest.approx(expected, rel=1e-4)


def test_inputs_and_cotangents_override_by_name(cli, folder):
    x, cotangent = numbers(3, 5, seed=3), numbers(3, 5, seed=4)
    save_file({"x": x, "cotangent.output": cotangent}, folder / "in.safetensors")
    results = cli.results("gate.json", "--inputs", "in.safetensors", "--backward")
    assert_close(results, gate_results(x, cotangent))


def test_updates_are_written_and_backward_sees_the_old_state(cli, folder):
    graphs.stateful().write(folder / "state.json")
    level = graphs.GAIN
    expected = {"output": numbers(5) * level, "update.level": level + 1, "gradient.x": level}
    assert_close(cli.results("state.json", "--backward"), expected)


@pytest.mark.parametrize("strides", [[1, 3], [16, 2], [0, 1]])
def test_inputs_are_laid_out_to_the_recorded_strides(cli, folder, strides):
    x = X if strides[0] else np.tile(X[0], (3, 1))
    graphs.gate(x, strides=strides).write(folder / "strided.json")
    assert_close(cli.results("strided.json", "--backward"), gate_results(x))
    assert ": ok" in cli("check", "strided.json")


def test_rows_that_share_memory_must_agree(cli, folder):
    graphs.gate(X, strides=[0, 1]).write(folder / "expanded.json")
    assert "tensor 'x' was recorded with strides [0, 1]" in cli.error("run", "expanded.json")


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"x": numbers(4, 5)}, "'x' is float32 [4, 5], but the graph needs float32 [3, 5]"),
        ({"x": X.astype(np.float64)}, "'x' is float64 [3, 5], but the graph needs float32 [3, 5]"),
        ({"cotangent.output": X[0]}, "'cotangent.output' is float32 [5], but"),
        ({"input": X}, "'input' is not an input of the graph\nnote: the graph takes 'x'"),
    ],
)
def test_wrong_inputs_name_the_tensor_and_the_file(cli, folder, tensors, message):
    save_file(tensors, folder / "in.safetensors")
    error = cli.error("run", "gate.json", "--inputs", "in.safetensors", "--backward", "-o", "out")
    assert error.startswith(f"in.safetensors: error: tensor {message}")


def test_missing_tensors_and_files(cli, folder):
    save_file({"x": X}, folder / "gate.safetensors")
    assert "gate.safetensors: error: tensor 'mixer.gain' is missing" in cli.error(
        "run", "gate.json"
    )
    assert cli.error("run", "gate.json", "--inputs", "absent").startswith("absent: error")
    (folder / "gate.safetensors").unlink()
    assert cli.error("run", "gate.json").startswith("gate.safetensors: error: cannot read")
    save_file(graphs.gate().tensors, folder / "all.safetensors")
    assert "output" in cli.results("gate.json", "--inputs", "all.safetensors")


def packed(header, data=bytes(60)):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


GOOD = {"dtype": "F32", "shape": [3, 5], "data_offsets": [0, 60]}
BROKEN_FILES = {
    "not a safetensors file": b"",
    "or a truncated one": b"\xff" * 64,
    "not a JSON object": packed([1]),
    "may be truncated": packed({"x": GOOD}, bytes(59)),
    'needs "shape"': packed({"x": GOOD | {"shape": [-3, -5]}}),
    "tensor 'x' needs": packed({"x": 7}),
    'needs "dtype"': packed({"x": GOOD | {"dtype": None}}),
    "unsupported dtype": packed({"x": GOOD | {"dtype": "F8_E4M3"}}),
    "its first byte": packed({"x": GOOD | {"data_offsets": [60, 0]}}),
    "overflows": packed({"x": GOOD | {"shape": [2**62, 4]}}),
    "but has 56 bytes": packed({"x": GOOD | {"data_offsets": [4, 60]}}),
    "unclaimed bytes": packed({"x": GOOD | {"data_offsets": [4, 64]}}, bytes(64)),
    "64 dimensions": packed({"x": GOOD | {"shape": [15] + [1] * 64}}),
    "overlaps": packed({"x": GOOD, "y": GOOD}),
    "neither 0 nor 1": packed({"x": GOOD | {"dtype": "BOOL", "shape": [60]}}, b"\2" * 60),
}


@pytest.mark.parametrize("message", BROKEN_FILES)
def test_broken_safetensors(cli, folder, message):
    (folder / "in.safetensors").write_bytes(BROKEN_FILES[message])
    error = cli.error("run", "gate.json", "--inputs", "in.safetensors", "-o", "out")
    assert error.startswith("in.safetensors: error: ")
    assert message in error


@pytest.mark.parametrize("output", ["absent/results", "gate.json/results", "."])
def test_unwritable_output(cli, output):
    assert cli.error("run", "gate.json", "-o", output).startswith(f"{output}: error: cannot write")


def test_backward_needs_a_gradient_path(cli, folder):
    graphs.gate(requires_grad=False).write(folder / "frozen.json")
    assert "there is no backward" in cli.error("run", "frozen.json", "--backward")
