"""Streams of causal models, cut into random blocks, give the whole sequence's result."""

import copy
import os
import random

import pytest
import torch
import torch.nn.functional as F
from models.causal import LAYERS, WIDTH, Attention, LongFilter, Wrapped, conv, random_model
from models.precision import relative_error
from models.recurrent import Hidden
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

import ssmc

SEEDS = range(*map(int, os.environ.get("SSMC_CAUSAL_MODELS", "0:4").split(":")))


@pytest.fixture(autouse=True)
def _quick(unoptimised):
    with torch.no_grad():
        yield


def in_random_blocks(stream, x, seed=0, axis=2, sizes=(1, 2, 3, 5, 16, 37, 70)):
    draw, state, outputs, start = random.Random(seed), None, [], 0
    while start < x.shape[axis]:
        steps = min(draw.choice(sizes), x.shape[axis] - start)
        y, state = stream(x.narrow(axis, start, steps), state=state)
        outputs.append(y)
        start += steps
    return outputs


def assert_streams(model, x, example, stream=None, axis=2, **options):
    """The stream gives zeros for its delay, and then what the model gives."""
    stream = stream or ssmc.stream(model, (x.narrow(axis, 0, example),))
    blocks = torch.cat(in_random_blocks(stream, x, axis=axis, **options), axis)
    late = blocks.narrow(axis, stream.delay, blocks.shape[axis] - stream.delay)
    whole = copy.deepcopy(model).double()(x.double() if x.is_floating_point() else x)
    assert not blocks.narrow(axis, 0, stream.delay).any()
    assert late.shape[axis] > whole.shape[axis] // 2
    assert relative_error(late, whole.narrow(axis, 0, late.shape[axis])) < 1e-5
    return stream


@pytest.mark.parametrize("name", LAYERS)
def test_the_hop_and_the_delay_of_a_layer(name):
    make, hop, delay = LAYERS[name]
    stream = ssmc.stream(make().eval(), (torch.randn(2, WIDTH, 48),))
    assert (stream.hop, stream.delay) == (hop, delay)
    assert stream.limit is None


@pytest.mark.parametrize("names", [list(LAYERS)[i::4] for i in range(4)], ids=", ".join)
def test_layers_that_start_late(names):
    """Each layer follows one that looks ahead, and so must skip the steps before the start."""
    late = nn.Sequential(conv(3, padding=1), *(LAYERS[name][0]() for name in names))
    assert_streams(late.eval(), torch.randn(2, WIDTH, 240), 48)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_model(seed):
    x = torch.randn(1 + seed % 2, WIDTH, 320)
    assert_streams(random_model(seed), x, 64, seed=seed)


def test_attention_and_a_long_filter_on_each_target(backend):
    names = ("codec", "window", "long filter", "rnn")
    model = nn.Sequential(*(LAYERS[name][0]() for name in names)).to(backend.device)
    x = torch.randn(1, WIDTH, 200, device=backend.device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_streams(model, x, 48, backend.stream(model, x[..., :48]), sizes=(20,))


def test_a_block_longer_than_a_part_of_the_filter():
    assert_streams(LongFilter(2500), torch.randn(1, WIDTH, 6000), 64, sizes=(5, 700, 1300))


def test_convolutions_without_padding_lag_and_an_encoder_is_slower():
    model = nn.Sequential(
        weight_norm(conv(3, dilation=4)), nn.BatchNorm1d(WIDTH), conv(3, stride=3)
    )
    stream = assert_streams(model.eval(), torch.randn(3, WIDTH, 200), 61)
    assert (stream.hop, stream.delay) == (3, 3)


def test_stft_and_istft():
    window = torch.hann_window(16)

    def gate(x):
        spectra = torch.stft(x, 16, 4, window=window.to(x.dtype), return_complex=True)
        return torch.istft(spectra * spectra.abs().sigmoid(), 16, 4, window=window.to(x.dtype))

    assert_streams(Wrapped(gate), torch.randn(1, 300), 64, axis=1)


def test_time_is_the_axis_that_can_be_streamed():
    def dual_path(across, along, x):
        y = across(x[0].permute(2, 1, 0))[0]
        return along(y.transpose(0, 1))[0].permute(2, 0, 1)[None]

    across = nn.GRU(2, 3, bidirectional=True, batch_first=True)
    model = Wrapped(dual_path, across, nn.RNN(6, 2, batch_first=True))
    assert_streams(model, torch.randn(1, 2, 9, 100), 40, axis=3)


def test_a_sliding_window_of_transformers():
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    model = Hidden("Mistral", 8, 1, intermediate_size=8, sliding_window=9, **heads).eval()
    assert_streams(model, torch.randn(1, 100, 8), 32, axis=1, sizes=(3, 16))


def test_an_lstm_gives_its_state_so_far():
    model, x = nn.LSTM(3, 5, 2), torch.randn(60, 2, 3)
    stream = ssmc.stream(model, (x[:40],))
    blocks = in_random_blocks(stream, x, axis=0)
    y, last = model(x)
    torch.testing.assert_close((torch.cat([y for y, _ in blocks]), blocks[-1][1]), (y, last))


def test_a_stream_ends_with_its_table_of_positions():
    table, layer = torch.randn(WIDTH, 50), LAYERS["cropped"][0]()
    model = Wrapped(lambda layer, x: layer(x + table[:, : x.shape[2]]), layer)
    x = torch.randn(1, WIDTH, 51)
    stream = assert_streams(model, x[..., :50], 20)
    with pytest.raises(ssmc.Error, match="cannot go past 50 steps"):
        stream(x)


def test_steps_that_the_model_replaces_at_its_end_are_held_back():
    model = Wrapped(lambda x: F.pad(x.cumsum(2)[..., :-3], (0, 3)))
    assert assert_streams(model, torch.randn(1, WIDTH, 90), 30).delay == 3


def test_a_mask_in_a_buffer_is_refused():
    mask = torch.ones(64, 64, dtype=torch.bool).tril().triu(-5)
    model = Attention(lambda i, j: mask[: len(j), : len(j)])
    with pytest.raises(ssmc.Error, match=r"causal.py:\d+: error: (?s:.*)one in a buffer") as caught:
        ssmc.stream(model, (torch.randn(1, WIDTH, 32),))
    assert "scaled_dot_product_attention" in str(caught.value)


def test_an_lstm_beside_a_host_read_is_exported(graph_of):
    model = Wrapped(lambda rnn, x: rnn(x)[0] * int(x.ne(0).all()), nn.LSTM(3, 3))
    assert any(
        node["op"] == "ssmc.guard" for node in graph_of(model, torch.randn(9, 1, 3))["nodes"]
    )
