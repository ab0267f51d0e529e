"""Whole layers against the precision rule, on every backend."""

import pytest
import torch
from backends import plans
from models import s4d, upstream
from models.stacks import GatedConv

import ssmc

LENGTHS = [1, 127, 784, 1000, 4096]
WIDTH, STATE = 13, 8


@pytest.fixture
def block(s4_block):
    return lambda **options: s4_block(WIDTH, d_state=STATE, transposed=False, **options)


@pytest.fixture
def minimal(origin):
    return (s4d.S4D if origin == "ours" else upstream.s4d())(WIDTH, d_state=STATE)


@pytest.mark.parametrize("length", LENGTHS)
def test_block(backend, block, length):
    backend.assert_precise(block(), torch.randn(1, length, WIDTH))


@pytest.mark.slow(backend=["emulated"])
@pytest.mark.parametrize("length", LENGTHS)
def test_minimal(backend, minimal, length):
    backend.assert_precise(minimal, torch.randn(1, WIDTH, length))


@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16], ids=str)
def test_block_on_a_batch(backend, block, dtype):
    backend.assert_precise(block(), torch.randn(3, 784, WIDTH), autocast=dtype)


def test_minimal_on_a_batch_under_autocast(backend, minimal):
    backend.assert_precise(minimal, torch.randn(3, WIDTH, 784), autocast=torch.bfloat16)


@pytest.mark.slow(backend=["emulated"])
@pytest.mark.parametrize(
    "options",
    [{"bidirectional": True}, {"channels": 2, "disc": "bilinear"}, {"l_max": 100}],
    ids=lambda options: "-".join(options),
)
def test_block_options(backend, block, options):
    backend.assert_precise(block(**options), torch.randn(3, 784, WIDTH))


def test_a_new_batch_or_length_in_a_known_size_class_compiles_no_kernel(backend, block):
    fast = backend.compile(block().to(backend.device))
    kernels = []
    for batch, length in [(3, 784), (7, 784), (3, 1000), (20, 613)]:
        fast(torch.randn(batch, length, WIDTH, device=backend.device, requires_grad=True))
        kernels.append({kernel["symbol"] for kernel in plans(fast)[-1].description["kernels"]})
    assert len(plans(fast)) == 4
    assert [later - kernels[0] for later in kernels[1:]] == [set()] * 3


@pytest.mark.slow(backend=["emulated"])
def test_block_unfused(backend, block):
    backend.assert_precise(block(), torch.randn(3, 127, WIDTH), fuse=False)


@pytest.mark.parametrize("dtype", [None, torch.bfloat16], ids=str)
def test_gated_convolution(backend, dtype):
    backend.assert_precise(GatedConv(WIDTH, 1000), torch.randn(3, 1000, WIDTH), autocast=dtype)


@pytest.mark.gpu
def test_a_step_replays_in_a_cuda_graph():
    model = s4d.S4Block(16, transposed=False).cuda()
    x, fast = torch.randn(2, 100, 16, device="cuda"), ssmc.compile(model)

    def gradients():
        return torch.autograd.grad(fast(x)[0].square().sum(), list(model.parameters()))

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        gradients()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = gradients()
    x.normal_()
    graph.replay()
    torch.testing.assert_close(replayed, gradients(), rtol=0, atol=0)
