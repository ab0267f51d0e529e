"""Streams of causal models, cut into random blocks, give the whole sequence's result."""

import copy
import os
import random

import pytest
import torch
import torch.nn.functional as F
from models.causal import LAYERS, WIDTH, Attention, LongFilter, Wrapped, conv, random_model
from models.precision import relative_error
from torch import nn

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


def assert_streams(model, x, example, stream=None, axis=2, tolerance=1e-5, **options):
    """The stream gives zeros for its delay, and then what the model gives."""
    stream = stream or ssmc.stream(model, (x.narrow(axis, 0, example),))
    blocks = torch.cat(in_random_blocks(stream, x, axis=axis, **options), axis)
    late = blocks.narrow(axis, stream.delay, blocks.shape[axis] - stream.delay)
    whole = copy.deepcopy(model).double()(x.double() if x.is_floating_point() else x)
    assert not blocks.narrow(axis, 0, stream.delay).any()
    assert late.shape[axis] > whole.shape[axis] // 2
    assert relative_error(late, whole.narrow(axis, 0, late.shape[axis])) < tolerance
    return stream


@pytest.mark.parametrize("name", LAYERS)
def test_the_hop_and_the_delay_of_a_layer(name, graph_of):
    make, hop, delay = LAYERS[name]
    stream = ssmc.stream(make().eval(), (torch.randn(2, WIDTH, 48),))
    assert (stream.hop, stream.delay) == (hop, delay)
    assert "stream_limit" not in stream._graph


@pytest.mark.parametrize("names", [list(LAYERS)[i::4] for i in range(4)], ids=", ".join)
def test_layers_that_start_late(names):
    """Each layer follows one that looks ahead, and so must skip the steps before the start."""
    late = nn.Sequential(conv(3, padding=1), *(LAYERS[name][0]() for name in names))
    assert_streams(late.eval(), torch.randn(2, WIDTH, 240), 48)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_model(seed):
    x = torch.randn(1 + seed % 2, WIDTH, 320)
    assert_streams(random_model(seed), x, 64, seed=seed)
