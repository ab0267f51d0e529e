"""Files that earlier releases wrote. They never change, and every release must open them.

Each folder of test/formats has a graph with its weights, the state that its C library saved after
two calls, and what eager PyTorch gave from the start ("fresh") and from that state ("resumed").
From version 2 on, that state is eager's, and comes with an input of other sizes.
"""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from cli.command import ROOT


@pytest.mark.parametrize("start", ["fresh", "resumed"])
@pytest.mark.parametrize("files", sorted((ROOT / "test/formats").glob("*/")), ids=lambda p: p.name)
def test_stored_files_give_what_they_gave(cli, files, start):
    state = ["--inputs", files / "state.safetensors"] if start == "resumed" else []
    results = cli.results(files / "model.json", "--backward", *state)
    stored = load_file(files / "expected.safetensors").items()
    expected = {n.removeprefix(f"{start}/"): t for n, t in stored if n.startswith(start)}
    assert expected
    for name, tensor in expected.items():
        np.testing.assert_allclose(results[name], tensor, 1e-4, 1e-4, err_msg=name)


def test_an_integer_may_be_written_with_a_point(cli, folder):
    files = ROOT / "test/formats/1"
    graph = json.loads((files / "model.json").read_text())

    def with_points(value, key=None):
        if isinstance(value, dict):
            return {key: with_points(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [with_points(item, key) for item in value]
        # An operand's spelling tells its type.
        return float(value) if type(value) is int and key != "other" else value

    (folder / "model.json").write_text(json.dumps(with_points(graph)))
    shutil.copy(files / "model.safetensors", folder)
    np.testing.assert_equal(cli.results("model.json"), cli.results(files / "model.json"))
    (folder / "model.json").write_text(json.dumps(graph | {"version": 1.5}))
    assert "$.version: expected an integer" in cli.error("explain", "model.json")
