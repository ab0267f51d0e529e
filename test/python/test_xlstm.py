"""The models of the xlstm package, unmodified."""

import copy
import typing
from contextlib import nullcontext
from functools import partial

import pytest
import speech_xlstm as speech
import torch
from backends import CPU, plans
from comparing import reference
from mlstm_kernels.torch.backend_module import ChunkwiseKernelType, mLSTMBackend, mLSTMBackendConfig
from models.precision import Yardstick, observe, relative_error
from models.xlstms import NATIVE
from xlstm import mLSTMBlockConfig, mLSTMLayerConfig, xLSTMBlockStack, xLSTMBlockStackConfig
from xlstm.xlstm_large.model import xLSTMLarge, xLSTMLargeConfig

import ssmc


def large(**options):
    return xLSTMLarge(xLSTMLargeConfig(80, 2, 1, 29, return_last_states=True, **options))


@pytest.mark.parametrize("dtype", [None, torch.bfloat16], ids=str)
def test_a_model_configured_for_triton(backend, dtype):
    native, model = large(**NATIVE).to(backend.device), large().to(backend.device)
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


@pytest.mark.parametrize("kernel", typing.get_args(ChunkwiseKernelType))
def test_every_kernel_is_replaced(kernel, interpreter):
    def backend(name):
        return mLSTMBackend(
            mLSTMBackendConfig(name, chunk_size=4, return_last_states=False, eps=0.1)
        )

    form, _, name = kernel.partition("--")
    twin = "parallel--native_siging_autograd" if "siging" in name else f"{form}--native_autograd"
    inputs = *torch.randn(3, 2, 2, 8, 4, dtype=torch.float64), *torch.randn(2, 2, 2, 8).double()
    torch.testing.assert_close(ssmc.compile(backend(kernel))(*inputs), backend(twin)(*inputs))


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


@pytest.mark.skipif(not speech.TRANSCRIPTS[0].exists(), reason="needs pocketsphinx-testdata")
@pytest.mark.parametrize("ctc", ["outside", "inside"])
def test_speech_with_carried_state(backend, ctc):
    """Eager needs a chunk that divides every length, and hooks that keep what it overwrites."""
    data = speech.segments(speech.TRANSCRIPTS[:1] * 2, backend.device)
    assert len({segment.features.shape[1] for segment in data}) >= 4
    data = data[:2] if ctc == "inside" else data  # There each length has a graph of its own size.
    eager = speech.Recogniser(depth=1, chunk_size=1, **NATIVE).to(backend.device)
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
