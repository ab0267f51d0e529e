"""The models of the xlstm package, unmodified."""

import copy
import sys
import typing
from contextlib import nullcontext
from functools import partial, wraps

import pytest
import speech_xlstm as speech
import torch
from backends import CPU, plans
from comparing import reference
from mlstm_kernels.torch.backend_module import ChunkwiseKernelType, mLSTMBackend, mLSTMBackendConfig
from models.precision import Yardstick, observe, relative_error
from models.xlstms import NATIVE
from torch.utils import _pytree as pytree
from xlstm import mLSTMBlockConfig, mLSTMLayerConfig, xLSTMBlockStack, xLSTMBlockStackConfig
from xlstm.blocks.mlstm.cell import mLSTMCell, mLSTMCellConfig
from xlstm.xlstm_large.model import xLSTMLarge, xLSTMLargeConfig

import ssmc


def large(**options):
    return xLSTMLarge(xLSTMLargeConfig(80, 2, 1, 29, return_last_states=True, **options))


@pytest.mark.slow(backend=["cpu"], dtype=[torch.bfloat16])
@pytest.mark.slow(backend=["emulated"], dtype=[None])
@pytest.mark.parametrize("dtype", [None, torch.bfloat16], ids=str)
def test_a_model_configured_for_triton(backend, dtype):
    # The Triton kernels have the gradient of this one.
    native = large(**NATIVE | {"chunkwise_kernel": "chunkwise--native_custbw"}).to(backend.device)
    model = large().to(backend.device)
    model.load_state_dict(native.state_dict())
    tokens = [torch.randint(29, (3, 128), device=backend.device)]
    eager = partial(torch.autocast, backend.device, dtype, enabled=dtype is not None)
    fast = backend.compile(model)
    ours = observe(fast, model, tokens, partial(backend.autocast, dtype))
    worst = Yardstick(native, tokens, eager).worst(ours)
    assert worst.share <= 1, worst
    if backend is CPU or dtype:
        launches = plans(fast)[-1].description["forward"]["launches"]
        place = [step["algorithm"] for step in launches].index("mlstm_read")
        # Nothing that is as large as h runs between it and the product after the gate.
        after = next(
            step
            for step in launches[place + 1 :]
            if step["algorithm"] != "mlstm_states" and step["bytes_moved"] > 3 * 128 * 80 * 2
        )
        assert "rsqrt" in launches[place]["fused"]
        assert after["module"].endswith("out_proj")
        assert after["algorithm"] in ("gemm", "matmul")
        # On a GPU, what follows cuBLASLt's product is a map.
        epilogues = {
            step["module"].rpartition(".")[2]: step["fused"]
            for step in launches
            if step["algorithm"] == ("gemm" if backend is CPU else "map")
        }
        assert "tanh" in epilogues["lm_head"], "its soft cap"
        assert {"silu", "mul"} <= {*epilogues["proj_up"], *epilogues.get("proj_up_gate", ())}


def backend_of(kernel, **options):
    options = {"chunk_size": 4, "return_last_states": False, "eps": 0.1} | options
    return mLSTMBackend(mLSTMBackendConfig(kernel, **options))


def sequences(length=8, batch=2, state=False):
    sizes = [(length, 4)] * 3 + [(length,)] * 2 + [(4, 4), (4,), (1,)] * state
    return [torch.randn(batch, 2, *size, dtype=torch.float64) for size in sizes]


def with_gradients(call, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    results = pytree.tree_leaves(call(*inputs))
    loss = sum((y * torch.arange(y.numel()).view(y.shape).cos()).sum() for y in results)
    return results, torch.autograd.grad(loss, inputs, materialize_grads=True)


def has_mlstm(model, inputs):
    return "mLSTM of length" in ssmc.explain(model, inputs)


@pytest.mark.parametrize("kernel", typing.get_args(ChunkwiseKernelType))
def test_every_kernel_is_replaced_and_keeps_its_gradient(kernel, interpreter):
    form, _, name = kernel.partition("--")
    twin = "parallel--native_siging_custbw" if "siging" in name else f"{form}--native_custbw"
    eps = 1e-6 if "headdim" in name else 0.1
    model, inputs = backend_of(kernel, eps=eps), sequences()
    expected = with_gradients(backend_of(twin if "triton" in name else kernel, eps=eps), inputs)
    torch.testing.assert_close(with_gradients(ssmc.compile(model), inputs), expected)
    assert has_mlstm(model, inputs)


@pytest.mark.parametrize("kernel", ["chunkwise--native_autograd", "chunkwise--native_custbw"])
@pytest.mark.parametrize(
    ("mode", "length"), [("train", 72), ("train", 1), ("inference", 7), ("inference", 1)]
)
def test_gradients_through_both_states(kernel, mode, length, interpreter):
    chunk = 1 if mode == "train" and length == 1 else 4
    model = backend_of(kernel, mode=mode, chunk_size=chunk, return_last_states=True)
    inputs = sequences(length, state=True)
    inputs[4] += 3
    expected = with_gradients(model, inputs)
    for fuse in (True, False):
        actual = with_gradients(ssmc.compile(model, fuse=fuse), inputs)
        torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("gates", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("kernel", ["chunkwise--native_autograd", "parallel--native_custbw"])
def test_results_have_the_kernels_dtypes(kernel, gates, interpreter):
    model, inputs = backend_of(kernel, return_last_states="chunk" in kernel), sequences()
    inputs = [x.bfloat16() for x in inputs[:3]] + [x.to(gates) for x in inputs[3:]]
    with torch.autocast("cpu", torch.bfloat16):
        ours, theirs = (pytree.tree_leaves(call(*inputs)) for call in (ssmc.compile(model), model))
    assert [x.dtype for x in ours] == [x.dtype for x in theirs]


def test_an_empty_batch(interpreter):
    model = backend_of("chunkwise--native_autograd", return_last_states=True)
    inputs = sequences(batch=0)
    torch.testing.assert_close(
        with_gradients(ssmc.compile(model), inputs), with_gradients(model, inputs)
    )


def test_a_patched_kernel_runs_as_written(monkeypatch, interpreter):
    model, inputs = backend_of("chunkwise--native_autograd"), sequences()
    forward = sys.modules["mlstm_kernels.torch.chunkwise.native.fw"]
    stock = forward.mlstm_chunkwise__parallel_fw_H

    @wraps(stock)
    def doubled(**operands):
        return stock(**operands | {"matV": 2 * operands["matV"]})

    fast = ssmc.compile(model)
    fast(*inputs)
    monkeypatch.setattr(forward, stock.__name__, doubled)
    torch.testing.assert_close(fast(*inputs), model(*inputs))


def test_a_transform_inside_the_model_keeps_the_kernels_gradient(interpreter):
    model = backend_of("chunkwise--native_custbw", return_last_states=True)
    inputs = sequences(4, state=True)

    def loss(*x):
        return sum(y.sin().sum() for y in pytree.tree_leaves(model(*x)))

    leaves = [x.clone().requires_grad_() for x in inputs]
    actual = ssmc.compile(lambda *x: torch.func.grad(loss, tuple(range(8)))(*x))(*inputs)
    torch.testing.assert_close(actual, torch.autograd.grad(loss(*leaves), leaves))


def test_the_backend_uses_the_functions_that_it_holds(interpreter):
    model, inputs = backend_of("chunkwise--native_autograd"), sequences()
    model.config.eps = 5.0  # Too late: the backend has bound the old one.
    torch.testing.assert_close(ssmc.compile(model)(*inputs), model(*inputs))
    model._train_fn = lambda q, **_: q + 1
    torch.testing.assert_close(ssmc.compile(model)(*inputs), inputs[0] + 1)


def test_a_cell_keeps_an_edited_mask(interpreter):
    cell, inputs = mLSTMCell(mLSTMCellConfig(6, 8, 2)), [*torch.randn(3, 2, 6, 8)]
    fast = ssmc.compile(cell)
    assert has_mlstm(cell, inputs)
    for _ in range(2):
        torch.testing.assert_close(fast(*inputs), cell(*inputs), rtol=1e-4, atol=1e-4)
        cell.causal_mask.triu_(-2)


@pytest.mark.slow(backend=["emulated"])
@torch.no_grad()
def test_generation_agrees_with_prefill(backend):
    model = large(mode="inference", weight_mode="fused", **NATIVE).to(backend.device)
    tokens, fast = torch.randint(29, (2, 45), device=backend.device), backend.compile(model)
    exact = copy.deepcopy(model).double()(tokens)[0]
    pieces, state = [], None
    for piece in tokens.split([41, 1, 1, 1, 1], 1):
        logits, state = fast(piece, state)
        pieces.append(logits)
    assert relative_error(torch.cat(pieces, 1), exact) < 1e-5
    assert relative_error(pieces[-1], exact[:, -1:]) < 1e-5


def test_the_older_block_stack():
    block = mLSTMBlockConfig(mLSTMLayerConfig(num_heads=2))
    model = xLSTMBlockStack(xLSTMBlockStackConfig(block, context_length=50, embedding_dim=32))
    fast = CPU.assert_precise(model, torch.randn(2, 45, 32))
    launches = plans(fast)[-1].description["forward"]["launches"]
    assert "mlstm_read" in [step["algorithm"] for step in launches]


def test_explain_names_the_overwritten_state():
    model, tokens = large(**NATIVE), torch.randint(29, (2, 7))
    state = {0: (torch.zeros(2, 2, 20, 40), torch.zeros(2, 2, 20), torch.zeros(2, 2, 1))}
    report = ssmc.explain(model, (tokens, state))
    assert "mLSTM of length 7 runs as chunkwise kernels" in report
    assert "copy_(block_state_new" in report


def gradients(model, loss_of, data, autocast=nullcontext, scale=1.0):
    model.zero_grad()
    speech.accumulate(
        loss_of, data, torch.GradScaler(data[0].features.device.type, scale), autocast
    )
    return [parameter.grad / scale for parameter in model.parameters()]


@pytest.mark.slow(backend=["emulated"])
@pytest.mark.slow(backend=["cpu"], ctc=["inside"])
@pytest.mark.skipif(not speech.TRANSCRIPTS[0].exists(), reason="needs pocketsphinx-testdata")
@pytest.mark.parametrize("ctc", ["outside", "inside"])
def test_speech_with_carried_state(backend, ctc):
    """Eager needs a chunk that divides every length, and hooks that keep what it overwrites."""
    data = speech.segments(speech.TRANSCRIPTS[:1], backend.device, noise=(0, 0))
    assert len({segment.features.shape[1] for segment in data}) >= 4
    kernels = NATIVE | {"chunkwise_kernel": "chunkwise--native_custbw"}
    eager = speech.Recogniser(depth=1, chunk_size=1, **kernels).to(backend.device)
    model, wide = speech.Recogniser(depth=1).to(backend.device), copy.deepcopy(eager).double()
    model.load_state_dict(eager.state_dict())
    with reference():
        exact = gradients(wide, wide.loss, [s._replace(features=s.features.double()) for s in data])
        half = partial(torch.autocast, backend.device, torch.float16)
        theirs = gradients(eager, eager.loss, data, half, 1024.0)

    loss_of = (
        backend.compile(model.loss) if ctc == "inside" else speech.outside(backend.compile(model))
    )
    half = partial(backend.autocast, torch.float16)
    for ours, other, wanted in zip(
        gradients(model, loss_of, data, half, 1024.0), theirs, exact, strict=True
    ):
        ratio = relative_error(ours, wanted) / relative_error(other, wanted)
        assert ratio <= 2, (
            f"a gradient of {ours.numel()} values has {ratio:.3f} times eager's error"
        )

    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    scaler, losses, scales = (
        torch.GradScaler(backend.device, 2.0**24, backoff_factor=2**-14),
        [],
        [],
    )
    for _ in range(6):
        optimizer.zero_grad()
        losses.append(speech.accumulate(loss_of, data, scaler, half))
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    assert scales == [1024] * 6, "the first step overflows, and no other does"
    assert losses[1] == losses[0], "so it is skipped"
    assert losses[-1] < 0.7 * losses[0]
