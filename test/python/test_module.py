"""The compiled module as an nn.Module, and the shapes that calls and results can take."""

import collections
import copy
import dataclasses
import gc
import inspect
import os
import pickle
import pty
import subprocess
import sys
import sysconfig
import termios
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ssmc
from ssmc.execution.native import host_memory


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(5))
        self.register_buffer("spare", torch.randn(2))
        self.register_buffer("unsaved", torch.randn(2), persistent=False)

    def forward(self, x):
        return x * self.gain

    def step(self, x):
        return self(self(x))


@pytest.fixture
def x():
    return torch.randn(3, 5, requires_grad=True)


def test_it_shares_parameters_and_keys(x):
    model = nn.Sequential(collections.OrderedDict(first=Scale(), second=Scale()))
    fast = ssmc.compile(model)
    assert isinstance(fast, nn.Module)
    assert list(fast.state_dict()) == list(model.state_dict())
    assert list(fast.named_parameters()) == list(model.named_parameters())
    assert fast.first is model.first
    fast(x)
    fast.load_state_dict({key: torch.full_like(t, 2) for key, t in model.state_dict().items()})
    assert_close(fast(x), x * 4)


def test_it_can_be_a_submodule(x):
    plain, parent = nn.Sequential(Scale()), nn.Sequential(ssmc.compile(Scale()))
    parent.load_state_dict(plain.state_dict())
    assert list(parent.state_dict()) == ["0.gain", "0.spare"]
    assert_close(parent(x), plain(x))
    assert_close(ssmc.compile(parent)(x), plain(x))
    assert not parent.eval()[0].training


def test_modes_attributes_and_conversions_reach_the_model(x):
    model = Scale()
    fast = ssmc.compile(model)
    assert fast.eval() is fast
    assert not model.training
    model.train()
    assert fast.training
    fast.rate = 3
    assert model.rate == 3
    fast(x)
    assert fast.to(torch.float64) is fast
    assert model.spare.dtype == torch.float64
    assert_close(fast(x.double()), model(x.double()))


def test_a_deep_copy_has_its_own_weights(x):
    fast = ssmc.compile(Scale())
    expected = fast(x)
    other = copy.deepcopy(fast)
    nn.init.zeros_(fast.gain)
    assert_close(other(x), expected)


def test_a_bound_method(x):
    model = Scale()
    fast = ssmc.compile(model.step)
    assert_close(fast(x), model.step(x))
    assert list(fast.state_dict()) == list(model.state_dict())


def test_a_compiled_method_replaces_the_models_own(x):
    model = Scale()
    expected, keys, signature = model(x), list(model.state_dict()), inspect.signature(model.forward)
    with pytest.raises(ssmc.Error, match="cannot be its own forward"):
        model.forward = ssmc.compile(model)
    model.forward = ssmc.compile(model.forward)
    assert (list(model.eval().state_dict()), inspect.signature(model.forward)) == (keys, signature)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    assert_close(model(x), expected)
    nn.init.zeros_(model.gain)
    for other in copies:
        assert_close(other(x), expected)
        assert len(other.forward._ssmc_runner.variants) == 1


def test_a_function_gets_the_tensors_that_it_reaches(x):
    model, weight = Scale(), nn.Parameter(torch.randn(5))

    def function(x):
        return model(x) * weight

    fast = ssmc.compile(function)
    parameters = [model.gain, weight]
    assert {id(p) for p in fast.parameters()} == {id(p) for p in parameters}
    assert_close(*(torch.autograd.grad(f(x).sum(), parameters) for f in (fast, function)))


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Batch:
    values: torch.Tensor
    label: str


def test_keyword_and_nested_arguments_and_results(x):
    def model(batch, *, state, missing=None):
        y = batch.values * state["pair"].right[0]
        return {"y": y, "rest": [missing, Pair(y, 7)]}, batch.label

    fast = ssmc.compile(model)
    for label in ("a", "a", "b"):
        batch, state = Batch(x + 1, label), {"pair": Pair(None, [torch.randn(5)])}
        result, returned = fast(batch, state=state)
        assert returned == label
        assert_close(result, model(batch, state=state)[0])
        assert result["rest"][1].left is result["y"]


def test_explain(x, tmp_path):
    report = ssmc.explain(Scale(), (x,), method="step", draw=tmp_path / "step.dot")
    assert Path(__file__).name in (tmp_path / "step.dot").read_text()
    assert Path(__file__).name in report
    assert report != ssmc.explain(Scale(), (x,), method="step", fuse=False)


def test_a_buffer_can_be_registered_through_it():
    model = nn.Linear(2, 2)
    ssmc.compile(model).register_buffer("mean", torch.ones(2))
    assert "mean" in model.state_dict()


def test_misuse(x, tmp_path):
    with pytest.raises(TypeError, match="expected a module"):
        ssmc.compile("model.pt")
    with pytest.raises(TypeError, match="args must be a tuple"):
        ssmc.export(Scale(), x, tmp_path / "model.json")
    with pytest.raises(RuntimeError, match="must match the size"):
        ssmc.compile(Scale())(torch.zeros(3, 4))


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], check=True, timeout=120, **options)


def test_importing_starts_nothing():
    python(
        "import sys, ssmc.commands\n"
        "assert 'torch' not in sys.modules\n"
        "import os, torch\n"
        "threads = os.listdir('/proc/self/task')\n"
        "from ssmc import compile\n"
        "compile(torch.nn.Linear(2, 2))\n"
        "assert os.listdir('/proc/self/task') == threads\n"
        "assert not torch.cuda.is_initialized()"
    )


@pytest.mark.parametrize("name", ["ssmc", "ssmc-opt"])
def test_console_scripts(name):
    script = Path(sysconfig.get_path("scripts"), name)
    assert "--help" in subprocess.check_output([script, "--help"], text=True)
    assert subprocess.run([script, "--no-such-flag"], capture_output=True).returncode > 0


def test_progress_is_drawn_on_a_terminal_alone(tmp_path, monkeypatch, capfd):
    code = "import torch, ssmc; ssmc.compile(torch.sin)(torch.zeros(3))"
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal, "wb") as stderr:
        termios.tcsetwinsize(stderr, (24, 80))
        python(code, stderr=stderr, env=os.environ | {"SSMC_CACHE": str(tmp_path / "first")})
        os.set_blocking(screen, False)
        assert b"ssmc: compiling" in (shown.read(65536) or b"")
    monkeypatch.setenv("SSMC_CACHE", str(tmp_path / "second"))
    ssmc.compile(torch.sin)(torch.zeros(3))
    assert capfd.readouterr() == ("", "")


def test_a_pickle_with_three_arguments_loads(interpreter):
    """Earlier releases wrote `CompiledModule(model, fuse, None)`."""
    model, x = nn.Linear(3, 2), torch.randn(4, 3)

    class Earlier:
        def __reduce__(self):
            return ssmc.module.CompiledModule, (model, True, None)

    assert_close(pickle.loads(pickle.dumps(Earlier()))(x), model(x))


def test_large_tapes_are_reused_but_never_shared():
    gc.collect()
    host_memory.release()
    weight = torch.randn(8, 8, requires_grad=True)

    def model(x):
        return (x @ weight).sin()

    fast, inputs = ssmc.compile(model), torch.randn(2, 1 << 16, 8)
    for _ in range(2):
        both = [fast(x) for x in inputs]
        for y, x in zip(both, inputs, strict=True):
            ours, theirs = (torch.autograd.grad(z.mean(), weight) for z in (y, model(x)))
            torch.testing.assert_close(ours, theirs)
        assert 2 <= len(host_memory._FREE) <= 3
    del fast, both, y
    gc.collect()
    assert not host_memory._FREE


def test_torch_compile_calls_it_as_it_is():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh())
    twin, x = copy.deepcopy(model), torch.randn(5, 4)
    outer = torch.compile(
        nn.Sequential(nn.ReLU(), ssmc.compile(model), nn.ReLU()), backend="aot_eager"
    )
    for _ in range(2):
        outer(x).sum().backward()
        twin(x.relu()).relu().sum().backward()
    assert_close(model.state_dict(), twin.state_dict())
    assert_close(model[0].weight.grad, twin[0].weight.grad)


def test_its_saved_state_loads_into_the_plain_model(tmp_path):
    fast, plain, x = ssmc.compile(nn.Linear(4, 4)), nn.Linear(4, 4), torch.randn(5, 4)
    torch.save(fast.state_dict(), tmp_path / "state.pt")
    plain.load_state_dict(torch.load(tmp_path / "state.pt"))
    assert_close(fast(x), plain(x))
