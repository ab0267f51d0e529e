"""Whole layers against the precision rule, on every backend."""

import pytest
import torch
from models import s4d, upstream
from models.stacks import GatedConv

LENGTHS = [1, 127, 784, 1000, 4096]
WIDTH, STATE = 13, 8

_UPSTREAM = pytest.mark.skipif(not upstream.CHECKOUT, reason="SSMC_S4 names no checkout")


@pytest.fixture(params=["ours", pytest.param("upstream", marks=_UPSTREAM)])
def origin(request):
    return request.param


@pytest.fixture
def block(origin):
    layer = s4d.S4Block if origin == "ours" else upstream.s4_block()
    return lambda **options: layer(WIDTH, d_state=STATE, transposed=False, **options)


@pytest.fixture
def minimal(origin):
    return (s4d.S4D if origin == "ours" else upstream.s4d())(WIDTH, d_state=STATE)


@pytest.mark.parametrize("length", LENGTHS)
def test_block(backend, block, length):
    backend.assert_precise(block(), torch.randn(1, length, WIDTH))


@pytest.mark.parametrize("length", LENGTHS)
def test_minimal(backend, minimal, length):
    backend.assert_precise(minimal, torch.randn(1, WIDTH, length))


@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16], ids=str)
def test_block_on_a_batch(backend, block, dtype):
    backend.assert_precise(block(), torch.randn(3, 784, WIDTH), autocast=dtype)


def test_minimal_on_a_batch_under_autocast(backend, minimal):
    backend.assert_precise(minimal, torch.randn(3, WIDTH, 784), autocast=torch.bfloat16)


@pytest.mark.parametrize(
    "options",
    [{"bidirectional": True}, {"channels": 2, "disc": "bilinear"}, {"l_max": 100}],
    ids=lambda options: "-".join(options),
)
def test_block_options(backend, block, options):
    backend.assert_precise(block(**options), torch.randn(3, 784, WIDTH))


def test_block_unfused(backend, block):
    backend.assert_precise(block(), torch.randn(3, 127, WIDTH), fuse=False)


@pytest.mark.parametrize("dtype", [None, torch.bfloat16], ids=str)
def test_gated_convolution(backend, dtype):
    backend.assert_precise(GatedConv(WIDTH, 1000), torch.randn(3, 1000, WIDTH), autocast=dtype)
