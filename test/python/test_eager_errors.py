"""A wrong width, rank or dtype raises eager's own exception, at the user's line."""

import traceback

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch import randn as floats

import ssmc


def of(dtype):
    return lambda *shape: torch.ones(shape, dtype=dtype)


doubles, halves, longs, bools = map(of, (torch.float64, torch.bfloat16, torch.int64, torch.bool))
attention = F.scaled_dot_product_attention
HEADS = floats(1, 2, 3, 4)

#: A layer, and the arguments of each wrong call.
MISTAKES = [
    (nn.Linear(4, 3), [floats(2, 3, 5)], [doubles(2, 4)], [longs(2, 4)], [floats(())]),
    (nn.Conv1d(4, 3, 3), [floats(2, 5, 8)], [floats(2, 4, 2)], [floats(8)], [doubles(2, 4, 8)]),
    (nn.Conv2d(4, 4, 3, groups=4), [floats(2, 3, 8, 8)], [halves(2, 4, 8, 8)]),
    (nn.ConvTranspose1d(4, 3, 3), [floats(2, 5, 8)], [doubles(2, 4, 8)]),
    (nn.LayerNorm(4), [floats(2, 5)], [doubles(2, 4)], [longs(2, 4)]),
    (nn.LayerNorm(4).bfloat16(), [floats(2, 4)]),
    (nn.GroupNorm(2, 4), [floats(2, 6, 3)], [doubles(2, 4, 3)]),
    (nn.BatchNorm1d(4), [floats(3, 5)], [doubles(3, 4)], [floats(1, 4)]),
    (nn.Embedding(5, 4), [floats(2)], [bools(2)]),
    (
        nn.LSTM(4, 3),
        [floats(5, 2, 6)],
        [doubles(5, 2, 4)],
        [floats(5, 2, 4), [floats(1, 3, 3)] * 2],
    ),
    (nn.GRU(4, 3), [floats(5, 2, 4), doubles(1, 2, 3)]),
    (nn.MultiheadAttention(4, 2), [floats(2, 3, 5)] * 3, [doubles(2, 3, 4)] * 3),
    (attention, [HEADS, floats(1, 2, 3, 5), HEADS], [HEADS, HEADS.double(), HEADS]),
    (attention, [*[HEADS] * 3, longs(3, 3)], [*[HEADS] * 3, bools(5, 5)], [floats(4)] * 3),
    (torch.matmul, [floats(2, 3), floats(4, 5)], [floats(2, 2, 3), doubles(2, 3, 5)]),
    (torch.matmul, [floats(2, 2, 3), floats(3, 3, 5)], [bools(2, 2), bools(2, 2)]),
    (torch.cat, [[floats(2, 3), floats(2, 4)]], [[floats(2, 3), floats(3)]]),
    (torch.sub, [floats(2, 3), floats(2, 4)], [bools(2), bools(2)], [floats(2), bools(2)]),
    (torch.bitwise_and, [floats(2), floats(2)]),
    (torch.Tensor.add_, [longs(3), floats(3)], [floats(3), floats(3).cfloat()]),
    (torch.index_select, [floats(3), 0, floats(2)]),
    (F.cross_entropy, [floats(2, 3), longs(4)], [floats(2, 3), longs(2).int()]),
    (F.cross_entropy, [floats(2, 3), longs(2), doubles(3)], [longs(2, 3), longs(2)]),
    (F.binary_cross_entropy, [torch.rand(2), longs(2)], [torch.rand(2), doubles(2)]),
    (F.ctc_loss, [floats(5, 2, 3), longs(2, 2), floats(2), longs(2)]),
    (F.ctc_loss, [floats(5, 2, 3), longs(2, 2), longs(2), longs(1)]),
    (F.ctc_loss, [floats(5, 2, 3), longs(2, 2), longs(1), longs(2)]),
    (torch.Tensor.__setitem__, [floats(3), longs(2), doubles(2)], [floats(3), longs(2), longs(2)]),
    (torch.put, [floats(3), longs(2).int(), floats(2)]),
    (torch.mode, [floats(3).cfloat()]),
    (torch.median, [floats(3).cfloat()]),
    (torch.var, [longs(3)]),
    (torch.softmax, [longs(3), 0]),
    (F.gelu, [longs(3)]),
    (F.relu, [bools(3)]),
    (F.max_pool1d, [floats(2, 3, 2), 4]),
    (F.grid_sample, [floats(1, 1, 3, 3), doubles(1, 2, 2, 2), "bilinear", "zeros", False]),
    (torch.linalg.det, [floats(3, 4)], [halves(3, 3)]),
]


def raised(model, *args):
    try:
        model(*args)
    except Exception as error:
        return error
    pytest.fail("the call was accepted")


def assert_raises_as_eager(fast, model, *args):
    actual, expected = raised(fast, *args), raised(model, *args)
    assert (type(actual), str(actual)) == (type(expected), str(expected))
    frames, eager_frames = (traceback.extract_tb(e.__traceback__) for e in (actual, expected))
    assert len(frames) <= len(eager_frames) + 6
    assert eager_frames[1] in frames


@pytest.mark.parametrize("mistakes", MISTAKES, ids=lambda m: getattr(m[0], "__name__", str(m[0])))
def test_on_the_first_call(mistakes):
    layer, *calls = mistakes

    def model(*args):
        return layer(*args)

    for args in calls:
        assert_raises_as_eager(ssmc.compile(model), model, *args)


@pytest.mark.usefixtures("interpreter")
def test_once_sizes_are_symbolic():
    linear, norm = nn.Linear(4, 3), nn.LayerNorm(3)

    def model(x, y):
        return norm(linear(x)) + y

    fast = ssmc.compile(model)
    with torch.no_grad():
        for batch in (5, 6, 7, 8):
            fast(floats(batch, 4), floats(batch, 3))
        assert ssmc.stats(fast).resizes == 1
        for x, y in (
            (floats(9, 5), floats(9, 3)),
            (floats(9, 4), floats(10, 3)),
            (doubles(9, 4), floats(9, 3)),
        ):
            assert_raises_as_eager(fast, model, x, y)
        x, y = floats(9, 4), floats(9, 3)
        torch.testing.assert_close(fast(x, y), model(x, y))


@pytest.mark.usefixtures("interpreter")
def test_the_model_can_catch_it():
    def model(x):
        try:
            return x.softmax(0)
        except RuntimeError:
            return x + 1

    assert ssmc.compile(model)(longs(2)).tolist() == [2, 2]
