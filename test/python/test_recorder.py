"""What `ssmc.export` writes."""

import functools
import inspect
import json
import random
from contextlib import nullcontext

import psutil
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from models.s4d import S4D
from torch import nn

import ssmc
from ssmc.execution.recorders import recorder_for
from ssmc.recording.call import Call, model_state
from ssmc.recording.recorder import Recorder


def ops(graph):
    return [node["op"].removeprefix("aten.").removesuffix(".default") for node in graph["nodes"]]


def kinds(graph):
    return {entry["value"]: entry["kind"] for entry in graph["inputs"]}


def node_of(graph, op):
    return graph["nodes"][ops(graph).index(op)]


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        self.register_buffer("total", torch.zeros(3))
        self.register_buffer("last", torch.zeros(2, 3))

    def forward(self, x):
        y = F.dropout(self.linear(x))
        self.total += y.detach().sum(0)
        self.last = y.detach() * 2
        self.linear.bias.data.mul_(0.5)
        x.mul_(2)
        return y

    def step(self, x, *, scale):
        return self.linear(x) * scale


def test_nodes_carry_every_argument_with_module_and_line(graph_of):
    class Inner(nn.Module):
        def forward(self, x):
            return x.add(2.5j).real.clamp(max=float("inf"))

    graph = graph_of(nn.Sequential(nn.Identity(), Inner()), torch.zeros(2, 3))
    add = node_of(graph, "add.Tensor")
    assert add["args"] == {"self": {"tensor": "input"}, "other": {"complex": [0, 2.5]}, "alpha": 1}
    assert add["module"] == "1"
    assert add["source"] == {
        "file": __file__,
        "line": inspect.getsourcelines(Inner.forward)[1] + 1,
        "text": 'return x.add(2.5j).real.clamp(max=float("inf"))',
    }
    assert graph["values"][add["results"][0]]["dtype"] == "complex64"
    assert node_of(graph, "clamp")["args"]["max"] == {"float": "inf"}


def test_recording_has_no_side_effect(graph_of):
    model, x = Counter(), torch.randn(2, 3)
    tensors = {**model.state_dict(keep_vars=True), "x": x}
    before = {name: (tensor.clone(), tensor._version) for name, tensor in tensors.items()}
    generators = torch.get_rng_state(), random.getstate()
    graph_of(model, x)
    for name, tensor in {**model.state_dict(keep_vars=True), "x": x}.items():
        assert tensor is tensors[name]
        assert torch.equal(tensor, before[name][0])
        assert (tensor._version, tensor.grad_fn) == (before[name][1], None)
    assert torch.equal(torch.get_rng_state(), generators[0])
    assert random.getstate() == generators[1]


def test_recording_needs_no_memory_for_activations(graph_of):
    graph = graph_of(lambda x: (x[:, None] * x).exp().sum(), torch.zeros(2**20))
    assert graph["values"][node_of(graph, "exp")["results"][0]]["shape"] == [2**20, 2**20]
    assert psutil.Process().memory_info().rss < 2**33


def test_writes_keep_their_views_and_storage(graph_of):
    def model(x):
        y = x * 2
        with torch.no_grad():
            y[1, ::2].zero_()
        return y

    graph = graph_of(model, torch.zeros(2, 5, requires_grad=True))
    assert ops(graph) == ["mul.Tensor", "select.int", "slice.Tensor", "zero_"]
    assert [node["no_grad"] for node in graph["nodes"]] == [False, True, True, True]
    whole, *_, written = (graph["values"][node["results"][0]] for node in graph["nodes"])
    assert written == whole | {"shape": [3], "strides": [2], "offset": 5}


def test_data_and_rebinding(graph_of):
    graph = graph_of(Counter(), torch.randn(2, 3))
    assert node_of(graph, "ssmc.data")["args"] == {"self": {"tensor": "linear.bias"}}
    (rebind,) = (node for node in graph["nodes"] if node["op"] == "ssmc.set_data")
    assert rebind["args"]["self"] == {"tensor": "last"}
    assert rebind["source"]["text"] == "self.last = y.detach() * 2"


def test_metadata_ops_rename_their_tensor(graph_of):
    def model(x):
        y = x * 2
        y.transpose_(0, 1)
        return y.sin()

    graph = graph_of(model, torch.zeros(2, 3))
    (turned,) = node_of(graph, "transpose_")["results"]
    assert graph["values"][turned]["strides"] == [1, 3]
    assert node_of(graph, "sin")["args"]["self"] == {"tensor": turned}


def test_only_the_models_own_detaches_remain(graph_of):
    x = torch.zeros(2, 3, requires_grad=True)
    assert ops(graph_of(lambda x: x.exp().tanh() * torch.ones(3), x)) == [
        *("exp", "tanh", "ones", "mul.Tensor")
    ]
    assert ops(graph_of(lambda x: x.exp().detach() * x, x)) == ["exp", "detach", "mul.Tensor"]
    # This one is inside a function of PyTorch's, where the function mode cannot see it.
    assert "detach" in ops(graph_of(functools.partial(F.gumbel_softmax, hard=True), x))


def test_autocast_casts_a_weight_on_every_use(graph_of):
    linear, x = nn.Linear(3, 3, bias=False), torch.zeros(2, 3)
    with torch.autocast("cpu", torch.bfloat16):
        linear(x)
        graph = graph_of(lambda x: linear(linear(x)), x)
        assert torch.is_autocast_cache_enabled()
    casts = [n["args"]["self"]["tensor"] for n in graph["nodes"] if "_to_copy" in n["op"]]
    assert graph["autocast"] == "bfloat16"
    assert casts.count("linear.weight") == 2


def test_inputs_are_named_and_saved(graph_of, tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False)
            self.second.weight = self.first.weight
            self.phase = torch.randn(2, 2, dtype=torch.complex64).t()

        def forward(self, x, state):
            return self.second(self.first(x)) * self.phase + state["h"][0] * torch.tensor([1, 2])

    model, x, h = Model(), torch.randn(2, 2), torch.randn(2)
    graph = graph_of(model, x, kwargs={"state": {"h": [h]}})
    expected = {
        "x": ("input", x),
        "state.h.0": ("input", h),
        "first.weight": ("parameter", model.first.weight),
        "phase": ("buffer", torch.view_as_real(model.phase)),
        "constant.0": ("constant", torch.tensor([1, 2])),
    }
    assert kinds(graph) == {name: kind for name, (kind, _) in expected.items()}
    saved = safetensors.torch.load_file(tmp_path / "model.safetensors")
    torch.testing.assert_close(
        saved, {name: t for name, (_, t) in expected.items()}, rtol=0, atol=0
    )


def test_only_overlapping_inputs_share_a_storage(graph_of):
    line = torch.zeros(20)
    values = graph_of(lambda a, b, c: a + b + c, line[2:6], line[4:8], line[10:14])["values"]
    assert [(values[n]["storage"], values[n]["offset"]) for n in "abc"] == [(0, 0), (0, 2), (1, 0)]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_grad_modes_record_the_same_ops(graph_of, mode):
    model = S4D(3, 4)
    expected = ops(graph_of(model, torch.zeros(2, 3, 8)))
    with mode():
        graph = graph_of(model, torch.zeros(2, 3, 8))
    assert ops(graph) == expected
    assert {"_fft_r2c", "_fft_c2r"} <= set(expected)
    assert all(node["no_grad"] for node in graph["nodes"])


def test_inference_mode_inside_the_model_is_expanded_too(graph_of):
    model = torch.inference_mode()(lambda x: F.linear(x, x))
    assert ops(graph_of(model, torch.zeros(2, 2))) == ["t", "mm"]


def test_method_and_keywords(graph_of):
    graph = graph_of(Counter(), torch.zeros(2, 3), method="step", kwargs={"scale": 3})
    assert set(kinds(graph)) == {"x", "linear.weight", "linear.bias"}
    assert node_of(graph, "mul.Tensor")["args"]["other"] == 3


@pytest.mark.parametrize(
    ("listed", "expanded"),
    [({"aten.sigmoid", "aten.mul", "aten._to_copy"}, True), ({"aten.silu"}, False), (set(), False)],
)
def test_an_op_is_expanded_only_into_importable_ops(listed, expanded):
    call = Call(lambda x: F.silu(x), (torch.zeros(3),), {})
    graph = Recorder(call, model_state(call.model), listed, nullcontext).record().graph
    assert ops(graph) == (["sigmoid", "mul.Tensor"] if expanded else ["silu"])


def test_a_failed_export_leaves_the_old_files(tmp_path):
    path = tmp_path / "model.json"
    ssmc.export(torch.sin, (torch.zeros(2),), path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ssmc.Error):
        ssmc.export(lambda x: x * random.random(), (torch.zeros(3),), path)
    with pytest.raises(ssmc.Error, match=r"cannot write .*missing"):
        ssmc.export(torch.sin, (torch.zeros(2),), tmp_path / "missing" / "model.json")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
    assert json.loads(before[path])["format"] == "ssmc-graph"


@pytest.mark.parametrize("training", [True, False])
def test_a_batch_norm_writes_its_statistics_in_training(training):
    norm = nn.BatchNorm1d(4).train(training)
    written = recorder_for(Call(norm, [torch.ones(2, 4)], {})).record().written
    assert (written.keys() >= {"running_mean", "running_var"}) == training
