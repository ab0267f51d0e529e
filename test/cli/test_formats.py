"""Files that earlier releases wrote. They never change, and every release must open them.

Each folder of test/formats has a graph with its weights, the state that its C library saved after
two calls, and what eager PyTorch gave from the start ("fresh") and from that state ("resumed").
"""

import numpy as np
import pytest
from safetensors.numpy import load_file

from cli.command import ROOT


@pytest.mark.parametrize("start", ["fresh", "resumed"])
@pytest.mark.parametrize("files", sorted((ROOT / "test/formats").iterdir()), ids=lambda p: p.name)
def test_stored_files_give_what_they_gave(cli, files, start):
    state = ["--inputs", files / "state.safetensors"] if start == "resumed" else []
    results = cli.results(files / "model.json", "--backward", *state)
    stored = load_file(files / "expected.safetensors").items()
    expected = {n.removeprefix(f"{start}/"): t for n, t in stored if n.startswith(start)}
    assert expected
    for name, tensor in expected.items():
        np.testing.assert_allclose(results[name], tensor, 1e-4, 1e-4, err_msg=name)
