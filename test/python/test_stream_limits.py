"""A stream ends where a model with a loop would compute something that its example never showed."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import ssmc

WIDTH, EXAMPLE = 3, 24


@pytest.fixture(autouse=True)
def _quick(unoptimised):
    with torch.no_grad():
        yield


class Recurrent(nn.Module):
    """A GRU over (batch, time, width), and then a function."""

    def __init__(self, after=lambda y: y):
        super().__init__()
        self.gru, self.after = nn.GRU(WIDTH, WIDTH, batch_first=True), after

    def forward(self, x):
        return self.after(self.gru(x)[0])


def loop(factor=lambda t, outputs: 1):
    def run(x):
        h, outputs = torch.zeros_like(x[:, 0]), []
        for t in range(x.shape[1]):
            h = torch.tanh(h * factor(t, outputs) + x[:, t])
            outputs.append(h)
        return torch.stack(outputs, 1)

    return run


def while_loop(x):
    h, outputs, t = torch.zeros_like(x[:, 0]), [], 0
    while t < x.shape[1]:
        h, t = torch.tanh(h + x[:, t]), t + 1
        outputs.append(h)
    return torch.stack(outputs, 1)


def echo(steps):
    return lambda y: y + functional.pad(y, (0, 0, steps, 0))[:, :-steps]


def fade(start):
    def run(y):
        y = y.clone()
        y[:, start:] *= 0.5
        return y

    return run


def in_pieces(x):
    return torch.cat([loop()(piece) for piece in x.split(64, 1)], 1)


LIMITS = {
    "a GRU": (Recurrent(), None),
    "a loop": (loop(), None),
    "a while loop": (while_loop, None),
    "a fade": (Recurrent(fade(60)), 60),
    "a late fade": (Recurrent(fade(100_000)), 100_000),
    "a late fade after a while loop": (lambda x: fade(100_000)(while_loop(x)), 100_000),
    "pieces": (in_pieces, 64),
    "a branch on the step": (loop(lambda t, _: 0.5 if t >= 64 else 1), 64),
    "a late branch on the step": (loop(lambda t, _: 0.5 if t >= 9000 else 1), 9000),
    "a branch that changes nothing": (loop(lambda t, _: 1 if t >= 64 else 1), None),  # noqa: RUF034
    "a reset": (loop(lambda t, _: 0 if t % 200 == 199 else 1), 199),
    "a schedule": (loop(lambda t, _: min(1.0, 60 / (t + 1))), 60),
    "the outputs so far": (loop(lambda _, outputs: 0.5 if len(outputs) >= 64 else 1), 64),
}


@pytest.mark.parametrize("name", LIMITS)
def test_the_limit(name):
    model, limit = LIMITS[name]
    assert ssmc.stream(model, (torch.randn(2, EXAMPLE, WIDTH),)).limit == limit


@pytest.mark.parametrize("example", [EXAMPLE, 100])
def test_an_echo_is_right_for_as_long_as_its_stream_lasts(example):
    model, x = Recurrent(echo(60)), torch.randn(2, 150, WIDTH)
    stream = ssmc.stream(model, (x[:, :example],))
    assert stream.axis == 1
    y, state = stream(x[:, : stream.limit])
    torch.testing.assert_close(y, model(x)[:, : stream.limit])
    if example > 60:
        assert stream.limit is None
    else:
        with pytest.raises(ssmc.Error, match=r"limits.py:\d+: .* give an example that is longer"):
            stream(x[:, :1], state=state)
