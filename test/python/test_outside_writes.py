"""Between forward and backward, the caller may overwrite what eager does not save."""

import pytest
import torch
import torch.nn.functional as F
from backends import plans
from comparing import gradients, leaf

import ssmc

#: Each takes x of 4 x 8, with no gradient, and two weights of 8. Eager relies on `gain` alone.
MODELS = {
    "sum": lambda x, bias, gain: (x + bias).tanh() * gain,
    "constant factor": lambda x, bias, gain: (2 * x).sin() * bias.exp() * gain,
    "mask": lambda x, bias, gain: torch.where(x > 0, bias.sigmoid(), gain.sin()),
    "gather": lambda x, bias, gain: bias.gather(0, (x[0] > 0).long()).sin() * gain,
    "padding": lambda x, bias, gain: F.pad(bias[None], (1, 1), "reflect")[:, 2:].sin() * gain,
    "norm": lambda x, bias, gain: F.layer_norm(x + 1, (8,), gain, bias).sin(),
    "transform": lambda x, bias, gain: torch.fft.rfft(bias).abs().sum() * (bias + x).sin() * gain,
    "complex": lambda x, bias, gain: torch.complex(bias, bias).exp().real * gain,
    "convolution": lambda x, bias, gain: (
        F.conv1d(bias[None], torch.ones(1, 1, 1)) + (bias + x).sin() * gain
    ),
}


def observed(call, write, create_graph=False):
    torch.manual_seed(0)
    x, bias, gain = torch.randn(4, 8), leaf(8), leaf(8)
    y = call(x, bias, gain)
    write(x, bias)
    return gradients(y, (bias, gain), create_graph=create_graph)


def unseen(x, bias):
    x.numpy().fill(5)
    bias.data.clamp_(-0.01, 0.01)


@torch.no_grad()
def counted(x, bias):
    x.fill_(5)
    bias.zero_()


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_unseen_writes(model):
    expected = observed(model, lambda *_: None)
    torch.testing.assert_close(observed(model, unseen), expected)
    torch.testing.assert_close(observed(ssmc.compile(model), unseen), expected)


def test_in_compiled_code(backend):
    if backend.device != "cpu":
        pytest.skip("NumPy cannot reach a GPU's memory")
    model = MODELS["sum"]
    fast, expected = backend.compile(model), observed(model, lambda *_: None)
    for write in (unseen, counted):
        torch.testing.assert_close(observed(fast, write), expected)
    torch.testing.assert_close(observed(fast, lambda *_: None, create_graph=True), expected)
    for write in (unseen, counted):
        with pytest.raises(ssmc.Error, match="has been modified"):
            observed(fast, write, create_graph=True)


@pytest.mark.usefixtures("interpreter")
def test_a_write_before_the_second_backward():
    def second(call):
        torch.manual_seed(0)
        x, bias, cotangent = torch.randn(4, 8), leaf(8), torch.randn(4, 8)
        y = call(x, bias)
        (first,) = torch.autograd.grad(y, bias, cotangent, create_graph=True)
        unseen(x, bias)
        cotangent.numpy().fill(3)
        return gradients(first, bias)

    def model(x, bias):
        return 2 * (x + bias).tanh()

    torch.testing.assert_close(second(ssmc.compile(model)), second(model))


@pytest.mark.parametrize(
    ("model", "saved"),
    [
        (lambda x, w: x.t().flip(0) * w, False),
        (lambda x, w: x[:2] * w + x[2:].sum(), False),
        (lambda x, w: x[:, ::2] * w, False),
        (lambda x, w: x.t() * w, True),
        (lambda x, w: x.view(2, 1, 16).expand(2, 3, 16) * w, True),
        (lambda x, w: x[:, :4] * w + x[:, 4:] * w, True),
        (lambda x, w: x.unfold(1, 4, 2) * w, True),
    ],
)
@pytest.mark.usefixtures("interpreter")
def test_backward_reads_an_input_only_if_eager_saves_all_of_it(model, saved):
    fast = ssmc.compile(model)
    fast(torch.randn(4, 8), leaf())
    assert any(argument.name == "x" for argument in plans(fast)[-1].backward) == saved
