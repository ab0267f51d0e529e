"""`ssmc.export` with `dynamic_shapes`: one of the file's graphs is the model at each size."""

import copy
import itertools
import json
import math
import subprocess

import pytest
import safetensors.torch
import torch
from models.interpreted import substituted
from torch import nn
from torch.export import Dim

import ssmc
from ssmc.support.installation import installed

BATCH, LENGTH = Dim("batch", max=64), Dim("length")
BOTH = {0: BATCH, 1: LENGTH}


class Exported:
    def __init__(self, folder, model, args, shapes, **options):
        self._model, self._path = model, folder / "model.json"
        ssmc.export(model, args, self._path, dynamic_shapes=shapes, **options)
        self.graph = json.loads(self._path.read_text())
        self.count = 1 + len(self.graph.get("alternatives", ()))

    def at(self, **sizes):
        return substituted(self._path.read_text(), sizes)

    def check(self, inputs, **sizes):
        """Interprets the graph for these sizes on the model's arguments, by name."""
        graph, given, results = map(self._path.with_name, ("at.json", "at.safetensors", "results"))
        graph.write_text(json.dumps(self.at(**sizes)))
        weights = safetensors.torch.load_file(self._path.with_suffix(".safetensors"))
        safetensors.torch.save_file(weights | inputs, given)
        command = [installed("bin/ssmc"), "run", graph, "--interpret", "-o", results]
        subprocess.run(command, check=True, capture_output=True)
        expected = copy.deepcopy(self._model)(*inputs.values())
        actual = safetensors.torch.load(results.read_bytes())["output"]
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


class Branching(nn.Module):
    """Each path has a constant of its own, and only one has the weights."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        if x.shape[1] > 300:
            return self.linear(x) * torch.tensor([1.0, 2, 3, 4])
        return x.softmax(1) / len(x) + torch.tensor([5.0, 6, 7, 8])


@pytest.mark.parametrize("example", [(4, 4), (1, 400)])
def test_each_path_and_each_size_of_one_has_a_graph(tmp_path, example):
    exported = Exported(tmp_path, Branching(), (torch.randn(*example, 4),), {"x": BOTH})
    assert exported.graph["sizes"] == {
        "batch": {"min": 1, "max": 64, "example": example[0]},
        "length": {"min": 1, "max": None, "example": example[1]},
    }
    assert exported.count == 6
    assert exported.graph["values"]["x"]["shape"][:2] == [
        {"formula": n} for n in ("batch", "length")
    ]
    assert all(
        each["inputs"] == exported.graph["inputs"] for each in exported.graph["alternatives"]
    )
    for batch, length in itertools.product((1, 5), (1, 5, 300, 301)):
        exported.check({"x": torch.randn(batch, length, 4)}, batch=batch, length=length)


def recurrence(x):
    state, outputs = x.new_zeros(len(x), 4), []
    for step, row in enumerate(x.unbind(1)):
        if torch.all(state < 100):
            state = (state + row).tanh() / (step + 1)
        outputs.append(state)
    return torch.stack(outputs, 1)


def test_a_loop_has_one_graph_for_all_but_the_shortest_lengths(tmp_path):
    shapes = [{1: Dim("length", min=8)}]
    exported = Exported(tmp_path, recurrence, (torch.randn(2, 20, 4),), shapes)
    assert exported.count <= 5
    assert len(exported.graph["nodes"]) < 50
    for length in (8, 10, 11, 12, 90):
        exported.check({"x": torch.randn(2, length, 4)}, length=length)


def test_shared_and_derived_sizes(tmp_path):
    half = Dim("half", max=50)

    def model(x, y):
        return x.unflatten(0, (-1, 2)).sum(1) * y[1:]

    shapes = {"x": [2 * half], "y": {0: half + 1}}
    exported = Exported(tmp_path, model, (torch.randn(6), torch.randn(4)), shapes)
    for size in (1, 2, 50):
        exported.check({"x": torch.randn(2 * size), "y": torch.randn(size + 1)}, half=size)


def test_automatic_sizes_are_fixed_shared_or_limited_as_the_model_needs(tmp_path):
    linear = nn.Linear(4, 2)

    def model(x, y):
        return linear(x).unflatten(1, (-1, 3)).sum(2) + y[:, None]

    shapes = [Dim.AUTO] * 3, [Dim.DYNAMIC, Dim.STATIC]
    exported = Exported(tmp_path, model, (torch.randn(2, 6, 4), torch.randn(2, 2)), shapes)
    assert exported.graph["sizes"].keys() == {"x_0", "x_1"}
    assert exported.at(x_0=2, x_1=7) is None
    for batch, length in ((1, 3), (5, 12)):
        inputs = {"x": torch.randn(batch, length, 4), "y": torch.randn(batch, 2)}
        exported.check(inputs, x_0=batch, x_1=length)


def test_the_inputs_tell_each_size_even_if_no_graph_has_a_symbol_for_it(tmp_path):
    def model(x, y):
        return x.flatten() * y * len(str(len(x)))

    shapes = [Dim("rows", min=9, max=10), Dim.DYNAMIC], [Dim.DYNAMIC]
    Exported(tmp_path, model, (torch.ones(9, 2), torch.ones(18)), shapes)
    inputs, given = {"x": torch.randn(10, 3), "y": torch.randn(30)}, tmp_path / "given.safetensors"
    safetensors.torch.save_file(inputs, given)
    command = [installed("bin/ssmc"), "run", tmp_path / "model.json", "--interpret"]
    subprocess.run([*command, "--inputs", given, "-o", tmp_path / "results"], check=True)
    results = safetensors.torch.load_file(tmp_path / "results")
    torch.testing.assert_close(results["output"], model(**inputs))


def test_nested_arguments_and_keywords(tmp_path):
    def model(pair, *, extra):
        return pair[0] + pair[1]["b"] * extra

    args, kwargs = ([torch.ones(3), {"b": torch.ones(3)}],), {"extra": torch.ones(1)}
    shapes = {"pair": [[BATCH], {"b": [BATCH]}], "extra": None}
    graph = Exported(tmp_path, model, args, shapes, kwargs=kwargs).graph
    shapes = [graph["values"][entry["value"]]["shape"] for entry in graph["inputs"]]
    assert shapes == [[{"formula": "batch"}], [{"formula": "batch"}], [1]]


@pytest.mark.parametrize("shapes", [None, [None], [{0: Dim.STATIC, 1: 3}], [{1: Dim.AUTO}]])
def test_a_graph_with_no_dynamic_size_has_version_1(tmp_path, shapes):
    graph = Exported(tmp_path, nn.Linear(3, 2), (torch.ones(2, 3),), shapes).graph
    assert (graph["version"], "sizes" in graph) == (1, False)


TABLE = torch.ones(40)


@pytest.mark.parametrize(
    ("model", "dim", "message"),
    [
        (lambda x: x + TABLE[: len(x)], LENGTH, "cannot be exported where 'length' is 41"),
        (lambda x: x * len(str(len(x))), LENGTH, "'length' cannot be dynamic, since this line"),
        (lambda x: x * len(str(len(x))), Dim.DYNAMIC, "'x_0' cannot be dynamic"),
        (lambda x: x * {20: 2}.get(x.shape[0], 1), LENGTH, "this line takes no symbols"),
        (lambda x: x[:, None].squeeze(), LENGTH, "numbers of axes where 'length' is 1"),
    ],
)
def test_a_size_that_cannot_be_dynamic_is_refused_with_its_line(tmp_path, model, dim, message):
    with pytest.raises(ssmc.Error, match=rf"(?s)export\.py:\d+: error: [^\n]*{message}.*\nnote: "):
        Exported(tmp_path, model, (torch.ones(20),), [[dim]])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([None], "has 1 entries"),
        ({"z": None}, "names 'z'"),
        ({"x": [BATCH]}, "a list of 2 entries"),
        ({"x": {2: BATCH}}, "a dict by axis"),
        ({"x": {0: "batch"}}, "no torch.export.Dim"),
        ({"x": {0: 5}}, "fixes axis 0 of 'x' at 5"),
        ({"x": {0: Dim("few", max=3)}}, "'few' is from 1 to 3"),
        ({"x": [BATCH, BATCH]}, "an axis of 7 where 'batch' makes it 4"),
        ({"x": {1: 2 * BATCH}}, "an axis of 7 where 'batch' makes it 6"),
        ({"scale": Dim.DYNAMIC}, "only a tensor's axes"),
    ],
)
def test_a_wrong_declaration_is_refused(tmp_path, shapes, message):
    with pytest.raises(ssmc.Error, match=message):
        Exported(tmp_path, lambda x, scale: x * scale, (torch.ones(4, 7), 2), shapes)


def test_a_tensor_that_is_passed_twice_has_one_shape(tmp_path):
    x = torch.randn(3, 4)
    for shapes in [(None, {0: LENGTH}), ({0: BATCH}, {0: LENGTH}), ({0: BATCH}, {})]:
        with pytest.raises(ssmc.Error, match="passed more than once"):
            Exported(tmp_path, lambda q, k: q @ k.T, (x, x), shapes)
    exported = Exported(tmp_path, lambda q, k: q @ k.T, (x, x), [{0: Dim.DYNAMIC}] * 2)
    assert [*exported.graph["sizes"]] == ["q_0"]


def test_an_integer_from_a_size_is_exact(tmp_path):
    x, shapes = torch.ones(5, dtype=torch.int64), [{0: Dim("int", min=2, max=3000)}]
    ssmc.export(lambda x: x * -(len(x) ** 5), (x,), tmp_path / "model.json", dynamic_shapes=shapes)
    run = [installed("bin/ssmc"), "run", "model.json", "--sizes", "int=2999", "-o", "results"]
    subprocess.run(run, check=True, capture_output=True, cwd=tmp_path)
    assert safetensors.torch.load_file(tmp_path / "results")["output"][-1].item() == -(2999**5)


def bounds_of(folder, model, args, shapes):
    sizes = Exported(folder, model, args, shapes).graph.get("sizes", {})
    return {name: (size["min"], size["max"]) for name, size in sizes.items()}


def test_automatic_sizes_have_the_values_that_the_model_takes(tmp_path):
    def up_to(most, hint=Dim.DYNAMIC):
        return {0: hint(max=most)}

    def compares(q, k):
        return q * k if q.shape == k.shape else q + k.sum(0)

    def pins_when_long(x):
        return x * 2 if len(x) < 10 else x * math.log(len(x))

    pair, x = (torch.randn(3, 4), torch.randn(3, 4)), torch.randn(5, 4)
    assert bounds_of(tmp_path, compares, pair, [up_to(9), up_to(5)]) == {
        "q_0": (1, 9),
        "k_0": (1, 5),
    }
    assert bounds_of(tmp_path, lambda q, k: q.T @ k, pair, [up_to(9), up_to(5)]) == {"q_0": (1, 5)}
    assert bounds_of(tmp_path, lambda x: x.unfold(0, 4, 1) * 2, (x,), [up_to(9)]) == {"x_0": (4, 9)}
    assert bounds_of(tmp_path, pins_when_long, (x,), [up_to(200, Dim.AUTO)]) == {}


def test_a_short_example_leaves_a_loop_dynamic(tmp_path):
    def decay(x):
        h = x[0]
        for t in range(len(x)):
            h = (h + x[t]).tanh()
        return h

    exported = Exported(tmp_path, decay, (torch.randn(5, 2),), [{0: Dim.DYNAMIC(min=5)}])
    exported.check({"x": torch.randn(50, 2)}, x_0=50)


def test_pooling_and_a_spectrogram_take_any_length(tmp_path):
    def features(x):
        spectra = torch.stft(x, 8, 2, window=torch.hann_window(8), return_complex=True)
        return nn.MaxPool1d(3, 2, 1)(spectra.abs())

    shapes = [{1: Dim("lambda", min=16, max=400)}]
    exported = Exported(tmp_path, features, (torch.randn(2, 20),), shapes)
    exported.check({"x": torch.randn(2, 333)}, **{"lambda": 333})
