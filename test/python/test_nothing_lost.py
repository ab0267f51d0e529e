"""No file, memory or commit is lost under default settings."""

import gc
import signal

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

import ssmc
from ssmc.execution import variant
from ssmc.execution.native.compiler import running


def export(path, model=None):
    ssmc.export(model or nn.Linear(4, 2), (torch.randn(3, 4),), path)


def assert_refused(path, says):
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    with pytest.raises(ssmc.Error, match=says):
        export(path)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_export_replaces_its_own_files_even_when_renamed(tmp_path):
    (tmp_path / "modèle.json").touch()
    export(tmp_path / "modèle.json")
    for suffix in ("json", "safetensors"):
        (tmp_path / f"modèle.{suffix}").rename(tmp_path / f"b.{suffix}")
    export(tmp_path / "b.json", model := nn.Linear(4, 5))
    assert torch.equal(load_file(tmp_path / "b.safetensors")["weight"], model.weight)


@pytest.mark.parametrize("content", [b"notes", b"\xff" * 9, None], ids=["text", "junk", "weights"])
def test_export_keeps_a_file_beside_the_graph(tmp_path, content):
    save_file(nn.Linear(4, 2).state_dict(), tmp_path / "model.safetensors")
    if content:
        (tmp_path / "model.safetensors").write_bytes(content)
    assert_refused(tmp_path / "model.json", r"replace \S*model.safetensors")


def test_export_refuses_before_it_writes_the_weights(tmp_path, monkeypatch):
    (tmp_path / "model.json").write_text("notes")
    monkeypatch.setattr("safetensors.torch.save_file", lambda *_: pytest.fail("it wrote them"))
    assert_refused(tmp_path / "model.json", r"replace \S*model.json")


def test_export_keeps_its_files_once_they_are_changed(tmp_path):
    graph, weights = tmp_path / "model.json", tmp_path / "model.safetensors"
    export(graph)
    original = graph.read_text()
    graph.write_text(original + "\n")
    assert_refused(graph, r"replace \S*model.json")
    graph.write_text(original)
    with safe_open(weights, "pt") as file:
        metadata = file.metadata()
    save_file({name: t + 1 for name, t in load_file(weights).items()}, weights, metadata)
    assert_refused(graph, r"replace \S*model.safetensors")


def test_two_graphs_do_not_share_a_weights_file(tmp_path):
    export(tmp_path / "lr0.1")
    assert_refused(tmp_path / "lr0.2", "holds the weights of lr0.1")


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient * ctx.saved_tensors[0]


class Busy(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)

    def forward(self, x, scale=1):
        y = self.norm(Doubled.apply(self.linear(x))) * scale
        return y[y > 0].sum() if x.sum() > -1e3 else y


@pytest.mark.usefixtures("interpreter")
def test_a_batch_is_freed_at_once_and_a_model_with_its_module():
    model = Busy()
    fast = ssmc.compile(model)
    weights = [StorageWeakRef(t.untyped_storage()) for t in model.state_dict().values()]
    gc.disable()
    try:
        for length, options in ((5, {}), (6, {"scale": 2})):
            x = torch.randn(length, 4)
            batch = StorageWeakRef(x.untyped_storage())
            fast(x, **options).backward()
            del x
            assert batch.expired()
    finally:
        gc.enable()
    del model, fast
    gc.collect()
    assert all(weight.expired() for weight in weights)
    assert not [o for o in gc.get_objects() if type(o).__module__ == "ssmc.recording.core.trace"]


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_waits_for_the_commit(monkeypatch, number):
    model, x = nn.Sequential(nn.BatchNorm1d(4), nn.BatchNorm1d(4)), torch.randn(5, 4)
    fast, overwriting = ssmc.compile(model), variant.overwriting

    def interrupting(*args):
        signal.raise_signal(number)
        return overwriting(*args)

    monkeypatch.setattr(variant, "overwriting", interrupting)
    before = signal.signal(number, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fast(x)
        assert signal.getsignal(number) is signal.default_int_handler
    finally:
        signal.signal(number, before)
    assert [int(layer.num_batches_tracked) for layer in model] == [1, 1]


def test_a_library_does_not_let_one_graphs_buffer_serve_another(tmp_path):
    for name, mean in (("speech", 1), ("music", 50)):
        norm = nn.BatchNorm1d(4).eval()
        norm.running_mean.fill_(mean)
        export(tmp_path / f"{name}.json", norm)
    command = ["compile", *tmp_path.glob("*.json"), "--source-only", "-o", tmp_path / "out"]
    with (
        pytest.raises(ssmc.Error, match="buffer 'running_mean' differs"),
        running(command) as lines,
    ):
        list(lines)
