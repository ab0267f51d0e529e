"""Steps and blocks agree with the full sequence."""

import copy

import cached_conv
import pytest
import torch
import torch.nn.functional as F
from models import s4d
from models.precision import relative_error
from models.stacks import S4Stack
from torch import nn

import ssmc
from ssmc.nn.functional import diagonal_ssm, linear_scan

WIDTH = 5


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def stepped(step, x, state):
    outputs = []
    for u in x.unbind(1):
        y, state = step(u, state)
        outputs.append(y)
    return torch.stack(outputs, 1)


def assert_steps_agree(backend, model, x, set_up):
    """By the precision rule, with eager's own steps as the yardstick."""
    model, x = model.to(backend.device).eval(), x.to(backend.device)
    whole = copy.deepcopy(model).double()(x.double())[0]
    model(x)
    set_up(model)
    eager = stepped(model.step, x, model.default_state(len(x)))
    fast = backend.compile(model.step)
    error = relative_error(stepped(fast, x, model.default_state(len(x))), whole)
    assert error <= max(2 * relative_error(eager, whole), 1e-5) < 1e-3
    return fast


@pytest.mark.parametrize("mode", ["diag", "dplr"])
def test_a_blocks_own_step(backend, s4_block, mode):
    model = s4_block(WIDTH, d_state=8, transposed=False, mode=mode)
    assert_steps_agree(backend, model, torch.randn(2, 20, WIDTH), lambda m: m.setup_step())


@pytest.mark.slow(backend=["emulated"])
def test_sashimis_step(backend, make_sashimi):
    model = make_sashimi(d_model=4, pool=[2, 2], mode="dplr")
    fast = assert_steps_agree(backend, model, torch.randn(2, 32, 4), lambda m: m.setup_rnn())
    assert len(fast._ssmc_runner.variants) <= 12, "the calls repeat with a period of four"


def test_cached_convolutions(backend):
    def codec(cached):
        cached_conv.use_cached_conv(cached)
        torch.manual_seed(0)
        return nn.Sequential(
            cached_conv.Conv1d(1, 4, 5, padding=cached_conv.get_padding(5, mode="causal")),
            nn.ELU(),
            cached_conv.Conv1d(4, 3, 3, dilation=2, padding=(4, 0)),
        ).to(backend.device)

    x = torch.randn(2, 1, 48, device=backend.device)
    fast = backend.compile(codec(True))
    torch.testing.assert_close(torch.cat([*map(fast, x.split(16, 2))], 2), codec(False)(x))


def streamed(stream, x, sizes, axis=1):
    state, outputs = None, []
    for block in x.split(sizes, axis):
        y, state = stream(block, state=state)
        outputs.append(y[0] if isinstance(y, tuple) else y)
    return torch.cat(outputs, axis)


def test_a_derived_stream(backend, s4_block):
    model = S4Stack(s4_block, WIDTH, 300, depth=2).to(backend.device)
    x = torch.randn(2, 300, WIDTH, device=backend.device)
    blocks = streamed(backend.stream(model, x), x, [1, 1, 97, 64, 1, 136])
    assert relative_error(blocks, model.double()(x.double())) < 1e-5


@pytest.mark.parametrize("size", [1, 7])
def test_a_stream_may_outlast_its_example(size):
    model, x = s4d.S4D(WIDTH, 8), torch.randn(WIDTH, WIDTH, 21)
    blocks = streamed(ssmc.stream(model, (x[..., :WIDTH],)), x, size, axis=2)
    assert relative_error(blocks, model.double()(x.double())[0]) < 1e-5


class Around(nn.Module):
    def __init__(self, before=lambda x: x, after=lambda x: x, **options):
        super().__init__()
        self.before, self.after = before, after
        self.block = s4d.S4Block(WIDTH, d_state=8, transposed=False, **options)

    def forward(self, x):
        return self.after(self.block(self.before(x))[0])


def test_a_stream_of_tokens_checks_them_and_follows_the_weights():
    model = Around(nn.Embedding(11, WIDTH), nn.LogSoftmax(2), channels=2)
    tokens = torch.randint(11, (2, 18))
    stream = ssmc.stream(model, (tokens,))
    model.before.weight.mul_(2)
    torch.testing.assert_close(streamed(stream, tokens, 6), model(tokens))
    with pytest.raises(IndexError, match="out of range"):
        stream(torch.full((2, 6), 11))
    with pytest.raises(ssmc.Error, match=r"needs 'x' to be .*\[2, 6\].*not .*\[3, 6\]"):
        stream(torch.zeros(3, 6, dtype=torch.int64))
    with pytest.raises(ssmc.Error, match="needs 'stream_state"):
        stream(tokens[:, :6], state={})


@pytest.mark.parametrize("example", [12, 16])
def test_a_stream_ends_where_the_filter_is_cut(example):
    model, x = Around(nn.Embedding(11, WIDTH), l_max=16), torch.randint(11, (2, 20))
    stream, state = ssmc.stream(model, (x[:, :example],)), None
    for start in range(0, 16, 4):
        y, state = stream(x[:, start : start + 4], state=state)
    torch.testing.assert_close(y, model(x)[:, 12:16])
    with pytest.raises(ssmc.Error, match=r"s4d.py:\d+: error: this stream cannot go past 16 steps"):
        stream(x[:, 16:], state=state)
    with pytest.raises(IndexError):
        stream(x[:, :4] + 11)


def checked(x):
    assert x.shape[1] <= 12
    return x


@pytest.mark.parametrize(
    ("model", "limit"),
    [
        (Around(), None),
        (Around(l_max=5000), 5000),
        (Around(l_max=10**6), 10**6),
        (Around(after=lambda y: y / y.shape[1]), 12),
        (Around(checked), 12),
        (Around(after=lambda y: -y if 100 < y.shape[1] < 200 else y), 100),
        (Around(after=lambda y: -y if 2 * y.shape[1] in (7, 80) else y), 39),
        (Around(after=lambda y: -y if y.shape[1] % 100 == 7 else y), 106),
        (Around(after=lambda y: y * {30: 2}.get(y.shape[1], 1)), 29),
        (Around(after=lambda y: y[:] if y.shape[1] > 50 else y), None),
    ],
)
def test_a_graph_holds_the_limit_of_its_stream(model, limit, graph_of):
    assert graph_of(model, torch.randn(2, 12, WIDTH)).get("stream_limit") == limit


def test_a_stream_of_a_single_mode():
    weights, rates, u = torch.randn(3, 1), -torch.rand(3, 1), torch.randn(2, 3, 8)
    stream = ssmc.stream(lambda u: diagonal_ssm(u, weights, rates), (u,))
    state, expected = 0, []
    for step in u.unbind(2):
        state = rates[:, 0].exp() * state + step
        expected.append(weights[:, 0] * state)
    torch.testing.assert_close(streamed(stream, u, 4, axis=2), torch.stack(expected, 2))


def test_the_state_of_a_diagonal_ssm_is_as_it_was_released():
    model, x = s4d.S4D(WIDTH, 8), torch.randn(2, WIDTH, 9)
    _, state = ssmc.stream(model, (x,))(x)
    assert {name: (t.dtype, t.shape) for name, t in state.items()} == {
        "stream_state.0": (torch.complex128, (2, WIDTH, 4))
    }


def test_a_stream_carries_a_running_sum():
    model, x = Around(after=lambda y: y.cumsum(1)), torch.randn(2, 12, WIDTH)
    torch.testing.assert_close(streamed(ssmc.stream(model, (x,)), x, 4), model(x))


def test_a_stream_carries_linear_and_matrix_scans():
    first, turn = torch.randn(2, WIDTH, WIDTH), torch.polar(torch.rand(WIDTH), torch.randn(WIDTH))

    def model(x, scan=linear_scan):
        x = scan(turn, x.to(turn.dtype), 1, turn).imag[..., None]
        return (x.cos() * scan(x.sigmoid(), x.sin() * x.mT, 1, first)).sum(-2)

    def by_steps(a, b, _dim, h):
        steps = zip(a.expand_as(b).unbind(1), b.unbind(1), strict=True)
        return torch.stack([h := a * h + b for a, b in steps], 1)

    x = torch.randn(2, 21, WIDTH)
    blocks = streamed(ssmc.stream(model, (x[:, :12],)), x, 10)
    assert relative_error(blocks, model(x, by_steps)) < 1e-5


@pytest.mark.parametrize("divides", [False, True])
def test_a_stream_of_a_loop_lasts_as_long_as_the_model(divides):
    decay, first = (torch.rand(WIDTH, requires_grad=True) for _ in range(2))

    def model(x):
        h, outputs = first.expand_as(x[:, 0]), []
        for step in x.unbind(1):
            h = decay * h + step / (x.shape[1] if divides else 3)
            outputs.append(h)
        return torch.stack(outputs, 1)

    x = torch.randn(2, 20, WIDTH)
    stream = ssmc.stream(model, (x[:, :10],))
    assert relative_error(streamed(stream, x[:, :10], 5), model(x[:, :10])) < 1e-5
    if divides:
        with pytest.raises(ssmc.Error, match="10 steps"):
            streamed(stream, x, 5)
    else:
        assert relative_error(streamed(stream, x, 5), model(x)) < 1e-5


@pytest.mark.parametrize(
    ("says", "model"),
    [
        ("looks ahead without bound", Around(bidirectional=True)),
        ("runs backwards", nn.GRU(WIDTH, 3, batch_first=True, bidirectional=True)),
        ("all earlier steps", lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True)),
        ("all later steps", lambda x: F.scaled_dot_product_attention(x, x, x)),
        ("no recurrence, convolution", nn.Linear(WIDTH, 3)),
        ("random numbers", Around(dropout=0.5)),
        ("mixes different steps", Around(after=lambda y: y.mean(1))),
        ("mixes different steps", Around(lambda x: x - x.mean(1, keepdim=True))),
        ("mixes different steps", Around(after=lambda y: y - y.mean(1, keepdim=True))),
        ("reverses time", Around(lambda x: x.flip(1))),
        ("mixes different steps", Around(after=lambda y: y @ y.mT)),
        ("mixes different steps", Around(lambda x: x - x[:, -1:])),
        ("mixes different steps", Around(lambda x: x.roll(1, 1))),
        ("changes its state", Around(nn.BatchNorm1d(12))),
    ],
)
def test_what_cannot_stream_is_refused(says, model):
    with pytest.raises(ssmc.Error, match=says) as caught:
        ssmc.stream(model, (torch.randn(2, 12, WIDTH),))
    assert "note: " in str(caught.value)
