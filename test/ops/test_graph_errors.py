"""What the importer says of graphs that are wrong, unusual or beyond it."""

import copy
import json
import re
import subprocess

import pytest
import torch
import torch.nn.functional as F

import ssmc
from ssmc.support.installation import installed


def model(x, weight):
    y = F.layer_norm(x, (4,)).transpose(0, 1)[1:].reshape(-1, 4) @ weight
    y[0].mul_(2)
    return torch.fft.irfft(torch.fft.rfft(torch.cat([y, y], 1).sum(0)))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("graph") / "model.json"
    ssmc.export(model, (torch.randn(2, 3, 4), torch.randn(4, 4, requires_grad=True)), path)
    return json.loads(path.read_text(encoding="utf-8"))


@pytest.fixture
def graph(recorded):
    return copy.deepcopy(recorded)


@pytest.fixture
def explain(tmp_path):
    def run(content):
        text = content if isinstance(content, bytes) else json.dumps(content).encode()
        (tmp_path / "model.json").write_bytes(text)
        command = [installed("bin/ssmc"), "explain", "model.json"]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=60, check=False
        )

    return run


def assign(graph, path, value):
    for key in path[:-1]:
        graph = graph[key]
    graph[path[-1]] = value


def paths(tree, prefix=()):
    for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield (*prefix, key)
        if isinstance(child, dict | list):
            yield from paths(child, (*prefix, key))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["format"], "onnx", "at $: this is not a graph from ssmc.export"),
        (["version"], 3, "at $.version: this ssmc reads versions 1 to 2, not 3"),
        (["nodes"], {}, "at $.nodes: expected a list, but found object"),
        (["values", "x", "dtype"], "float8", 'at $.values.x.dtype: ssmc has no dtype "float8"'),
        (["values", "x", "shape", 0], -1, "at $.values.x: has a negative size"),
        (["values", "x", "shape", 0], 2**50, "at $.values.x: spans more than 2^40 elements"),
        (["values", "x", "shape", 1], 1.5, "at $.values.x.shape[1]: expected an integer"),
        (["values", "x", "strides"], [1], "at $.values.x.strides: needs one stride for each"),
        (["values", "x", "shape", 2], 5, "at $.nodes[0]: aten.native_layer_norm.default needs"),
        (["values", "x", "offset"], -1, "at $.values.x.offset: lies before the start"),
        (["values", "x", "offset"], 2**50, "at $.values.x: spans more than 2^40 elements"),
        (["values", "x", "offset"], 2**62, "at $.values.x.offset: is too large for a size"),
        (["values", "x", "shape"], [1] * 33, "at $.values.x.shape: has more than 32 dimensions"),
        (["inputs", 0, "kind"], "weight", "at $.inputs[0].kind: expected input, parameter"),
        (["inputs", 1, "value"], "x", 'at $.inputs[1].value: "x" is defined twice'),
        (["nodes", 0, "args"], {}, 'at $.nodes[0].args: "input" is missing'),
        (["nodes", 0, "args", "input", "tensor"], "?", 'at $.nodes[0].args.input: "?" is not'),
        (["nodes", 1, "args", "dim0"], 3, "at $.nodes[1]: aten.transpose.int needs an axis"),
        (["outputs", 0, "value"], "?", 'at $.outputs[0].value: "?" is not an input'),
    ],
)
def test_malformed_graph_names_the_path(graph, explain, path, value, message):
    assign(graph, path, value)
    result = explain(graph)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(f"model.json: error: {message}")


@pytest.mark.parametrize(
    "content",
    [b"", b'{"format": "ssmc-gr', b'"\xff"', b"1e999"],
    ids=["empty", "cut-short", "not-utf-8", "overflow"],
)
def test_invalid_json(explain, content):
    result = explain(content)
    assert result.returncode == 1
    assert result.stderr.startswith("model.json: error: not valid JSON: ")


def test_any_one_wrong_field_gives_a_report_or_an_error(recorded, explain):
    wrong = [None, -1, 0, 1, 7, 2**39, -(2**63), "x", [], [0], "complex64", "bool", {"tensor": "x"}]
    for index, path in enumerate(paths(recorded)):
        graph = copy.deepcopy(recorded)
        assign(graph, path, wrong[index % len(wrong)])
        result = explain(graph)
        assert result.returncode == 0 or (
            result.returncode == 1 and re.match(r".*: error: ", result.stderr)
        ), path


def test_spelling_does_not_matter(graph, explain):
    graph["nodes"][0]["source"]["file"] = "модель 模型.py"
    plain = explain(graph)
    assert "модель 模型.py" in plain.stdout
    text = json.dumps(graph | {"comment": [1]}, sort_keys=True, indent=1, ensure_ascii=False)
    assert explain(text.replace("\n", "\r\n").encode("utf-8-sig")).stdout == plain.stdout


def test_unknown_op_names_the_source_line(graph, explain):
    graph["nodes"][1] |= {
        "op": "aten.mystery.default",
        "source": {"file": "modèle.py", "line": 41, "text": "y = mystery(x)"},
    }
    result = explain(graph)
    first, line, note = result.stderr.splitlines()
    assert result.returncode == 1
    assert first.startswith("modèle.py:41: error: cannot compile aten.mystery.default")
    assert line == "    y = mystery(x)"
    assert note.startswith("note: write it with the ops that `ssmc --list-ops` prints")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.view(torch.int32) + 1, "to another dtype"),
        (lambda x: x[0].detach().as_strided((8,), (1,)) + 1, "outside the elements of its operand"),
        (lambda x: torch.complex(x, x).asin(), "on these operands"),
        (lambda x: x.long() + (2**53 + 1), "pass integers above 2^53 as tensors"),
        (lambda x: torch.rand(2, dtype=torch.complex64), "for this dtype"),
    ],
)
def test_limits_are_refused_at_their_line(function, message):
    with pytest.raises(ssmc.Error, match=re.escape(message)) as caught:
        ssmc.explain(function, (torch.ones(2, 2, 2),))
    assert str(caught.value).startswith(f"{__file__}:{function.__code__.co_firstlineno}: error: ")
