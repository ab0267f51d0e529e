"""Changes that a model makes to Python objects, lazy first calls, and adapters."""

import collections
import copy
import dataclasses
import json
import random
import subprocess
import sys
import types

import numpy as np
import pytest
import safetensors.torch
import torch
from backends import plans
from comparing import assert_same, gradients, leaf
from torch import nn
from torch.testing import assert_close

import ssmc
from ssmc.support.installation import installed


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(3))
        self.register_buffer("state", torch.randn(3))
        self.register_buffer("ready", torch.tensor(False))
        self.cursor, self.cache, self.pair = 0, None, (torch.zeros(3), torch.ones(3))
        self.queue, self.counts = collections.deque(maxlen=2), np.zeros(2)

    def ring(self, x):
        self.state[self.cursor] = x[0].detach()
        self.cursor = (self.cursor + 1) % 3
        return x * self.state

    def enqueue(self, x):
        self.queue.append(x * self.gain)
        return sum(self.queue)

    def lazy(self, x):
        if self.cache is None:
            self.cache = {"table": torch.arange(3.0) + self.state}
            self.register_buffer("late", x.detach() * 2)
        return x * self.cache["table"] * self.late

    def initialise(self, x):
        if not self.ready:
            self.gain.data.copy_(1 / x.detach())
            self.ready.fill_(True)
        return x * self.gain

    def carry(self, x):
        self.state = (self.state + x * self.gain).tanh()
        return self.state * 2

    def swap(self, x):
        self.pair = (self.pair[1], self.pair[0] + x.detach())
        return x * self.pair[0]

    def truncate(self, x):
        self.state.detach_()
        self.state.add_(x * self.gain)
        return self.state.sin()

    def tally(self, x):
        self.counts[0] = min(self.counts[0] + 1, 2)
        return x * self.counts[0]

    def forward(self, x, method):
        return getattr(self, method)(x)


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize(
    "method", ["ring", "enqueue", "lazy", "initialise", "carry", "swap", "truncate", "tally"]
)
def test_state_is_as_in_eager(method):
    def scenario(call, model):
        inputs = [leaf(3) for _ in range(7)]
        outputs = torch.stack([call(x, method) for x in inputs])
        state = [model.cursor, list(model.queue), model.pair, model.counts, model.state_dict()]
        return outputs, state, gradients(outputs, [*inputs, model.gain], materialize_grads=True)

    assert len(plans(assert_same(Stateful(), scenario))) <= 3


@pytest.mark.usefixtures("interpreter")
def test_a_cache_that_validation_fills_serves_training():
    model, x = Stateful(), leaf(3)
    fast = ssmc.compile(model.lazy)
    with torch.inference_mode():
        fast(x)
    assert_close(torch.autograd.grad(fast(x).sum(), x)[0], model.cache["table"] * model.late)


@dataclasses.dataclass
class Box:
    value: torch.Tensor
    note: str = "kept"


@pytest.mark.usefixtures("interpreter")
def test_arguments_closures_and_returned_objects():
    calls = 0

    def model(x, state):
        nonlocal calls
        calls += 1
        state["h"] = Box(x + state["h"].value if "h" in state else x * 2)
        return state, state["h"], torch.distributions.Normal(x * 3, 1.0, validate_args=False)

    fast, x = ssmc.compile(model), torch.ones(2)
    for _ in range(2):
        state = {}
        for expected in (2, 3):
            same, box, normal = fast(x, state)
            assert same is state
            assert box is state["h"]
            assert (box.value.tolist(), box.note) == ([expected] * 2, "kept")
            assert normal.mean.tolist() == [3, 3]
    assert calls == 4


@pytest.mark.parametrize("method", ["lazy", "initialise"])
def test_export_stores_the_steady_state(method, tmp_path):
    model, x, path = Stateful(), leaf(3), tmp_path / "model.json"
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    ssmc.export(model, (x,), path, method=method)
    assert model.cache is None
    assert_close(model.state_dict(), before, rtol=0, atol=0)

    subprocess.run([installed("bin/ssmc"), "run", path, "-o", tmp_path / "out"], check=True)
    getattr(model, method)(x)
    results = safetensors.torch.load_file(tmp_path / "out")
    assert_close(results["output"], getattr(model, method)(x))
    assert not any(name.startswith("update") for name in results)


def test_export_makes_state_of_assigned_tensors(graph_of):
    nodes = graph_of(Stateful(), leaf(3), method="swap")["nodes"]
    assigned = [node["args"]["self"]["tensor"] for node in nodes if node["op"] == "ssmc.set_data"]
    assert assigned == ["pair.0", "pair.1"]


@pytest.mark.parametrize(
    ("method", "says"),
    [
        ("ring", r"every call changes 'cursor'.*\n.*self.cursor = "),
        ("carry", r"'state' is assigned a tensor that requires a gradient\n.*self.state = "),
    ],
)
def test_export_refuses_what_a_graph_cannot_hold(graph_of, method, says):
    model = Stateful()
    state = model.state
    with pytest.raises(ssmc.Error, match=says):
        graph_of(model, leaf(3), method=method)
    assert model.cursor == 0
    assert model.state is state


def test_an_exported_guard_fails_the_command(tmp_path):
    ssmc.export(lambda x: x.sin() if x.sum() > 0 else x, (torch.ones(2),), tmp_path / "m.json")
    assert json.loads((tmp_path / "m.json").read_bytes())["outputs"][0]["name"] == "output"
    safetensors.torch.save_file({"x": -torch.ones(2)}, tmp_path / "other")
    command = [installed("bin/ssmc"), "run", "m.json", "--inputs", "other", "-o", "out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "read a value on the host" in done.stderr
    assert "x.sum() > 0" in done.stderr
    assert not (tmp_path / "out").exists()


def jitter(x):
    return x + random.random()


class Noisy(nn.Module):
    def forward(self, x):
        return self.shake(x) + self.still(x)

    def shake(self, x):
        return jitter(x)

    @staticmethod
    def still(x):
        return x * 0


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize(
    ("target", "replacement", "expected"),
    [
        (jitter, lambda original, x: x + 1, 2),
        (Noisy.shake, lambda original, self, x: x + 2, 3),
        ("*:Noisy.shake", lambda original, self, x: x + 3, 4),
    ],
)
def test_an_adapter_stands_in_only_while_recording(target, replacement, expected):
    model, x = Noisy(), torch.ones(1)
    fast = ssmc.compile(model)
    with ssmc.register_adapter(target, replacement):
        assert fast(x).item() == expected
        assert 1 <= model(x).item() < 2
        with ssmc.register_adapter(Noisy.still, lambda original, x: original(x) + 10):
            assert fast(x).item() == expected + 10
    assert 1 <= fast(x).item() < 2


@pytest.mark.usefixtures("interpreter")
def test_an_adapter_waits_for_its_module_and_follows_imports(monkeypatch):
    with ssmc.register_adapter("not_yet:jitter", lambda original, x: x * 5):
        monkeypatch.setitem(sys.modules, "not_yet", types.SimpleNamespace(jitter=jitter))
        assert ssmc.compile(Noisy())(torch.ones(1)).item() == 5
    with pytest.raises(ValueError, match="module:function"):
        ssmc.register_adapter("not_yet.jitter", print)


class KeepsViews(nn.Module):
    """As upstream's DPLR kernel does, it keeps views of a parameter that only its `step` reads."""

    def __init__(self, tracked):
        super().__init__()
        self.weight, self.tracked = nn.Parameter(torch.randn(2, 3)), tracked
        self.rows = self.scale = None

    def forward(self, x, step=False):
        if self.rows is None:
            with torch.set_grad_enabled(self.tracked):
                self.rows = self.weight.unbind()
        if self.scale is None:
            self.scale = torch.ones(3)
        return x * self.scale * (self.rows[1] if step else self.weight.sum(0))


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("made_by", ["eager", "ssmc"])
def test_kept_views_of_a_parameter_outlive_an_optimisers_step(tracked, made_by, tmp_path):
    reference, x = KeepsViews(tracked), torch.randn(3)
    model = copy.deepcopy(reference)
    if made_by == "eager":
        model(x)
    fast = ssmc.compile(model)
    for call in (reference, fast):
        optimiser = torch.optim.SGD(call.parameters(), 0.1)
        for _ in range(3):
            optimiser.zero_grad()
            call(x).square().sum().backward()
            optimiser.step()
    assert_close(model.weight, reference.weight)
    with torch.no_grad():
        assert_close(fast(x, step=True), reference(x, step=True))
        ssmc.export(model, (x, True), tmp_path / "step.json")
    model.scale = None  # Its next call is lazy, so an export rehearses it on copies.
    ssmc.export(model, (x,), tmp_path / "model.json")
    if made_by == "eager":
        for call in (reference, fast):
            with pytest.raises(RuntimeError, match="view"):
                call(x, step=True)
    elif tracked:
        (gradient,) = torch.autograd.grad(fast(x, step=True).sum(), model.weight)
        assert_close(gradient, torch.stack([0 * x, x]))


def test_export_runs_a_first_call_that_only_fills_a_table(graph_of):
    parsed = {}

    def scaled(x):
        return x * parsed.setdefault("scale", float("2.5"))

    (node,) = graph_of(scaled, leaf(3))["nodes"]
    assert (node["args"]["other"], parsed) == (2.5, {})
