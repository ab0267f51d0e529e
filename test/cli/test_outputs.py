"""A command replaces only its own outputs, and only while they are as it wrote them."""

import pytest

COMMANDS = {
    "results.safetensors": ["run", "gate.json", "--interpret", "-o"],
    "plan.json": ["compile", "gate.json", "--source-only", "--plan"],
    "fusion.dot": ["explain", "gate.json", "--draw"],
    "fusion.png": ["explain", "gate.json", "--draw"],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_file(cli, folder, name):
    command, output = [*COMMANDS[name], name], folder / name
    output.write_text("mine")
    assert "not an earlier output" in cli.error(*command)
    output.write_text("")
    cli(*command)
    cli(*command)
    content = output.read_bytes()
    output.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert "has changed" in cli.error(*command)


def test_results_replace_no_input(cli):
    assert "own inputs" in cli.error("run", "gate.json", "-o", "./gate.safetensors")
    assert "not an earlier output" in cli.error("run", "gate.json", "-o", "gate.json")
    cli("run", "gate.json", "--interpret", "-o", "results.safetensors")
    options = ["--inputs", "results.safetensors", "-o", "results.safetensors"]
    assert "own inputs" in cli.error("run", "gate.json", *options)


def test_trained_weights_in_a_library(cli, folder):
    command = ["compile", "gate.json", "--source-only", "-o", "out"]
    cli(*command)
    cli(*command)
    weights = folder / "out/gate.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"1234")
    assert "'gate.safetensors' has changed" in cli.error(*command)
