"""PyTorch's own layers and losses, as they surround a sequence model, to the second derivative."""

import pytest
import torch
import torch.nn.functional as F
from comparing import assert_same, gradients, leaf, to_second_order
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

import ssmc

pytestmark = pytest.mark.usefixtures("interpreter")


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def ctc(lengths):
    targets = torch.tensor([[1, 2, 2], [3, 1, 0]])
    return Function(
        lambda x: F.ctc_loss(
            x.transpose(0, 1).log_softmax(2), targets, *map(lengths, ([6, 4], [3, 2]))
        )
    )


def spectrogram(x):
    window = torch.hann_window(4, dtype=x.dtype)
    spectrum = torch.stft(x.flatten(1), 4, 2, window=window, return_complex=True)
    return torch.istft(spectrum * spectrum.abs().log1p(), 4, 2, window=window)


# Each takes [2, 6, 4].
LAYERS = {
    "transformer": lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True),
    "causal attention": lambda: Function(
        lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True)
    ),
    "lstm": lambda: nn.LSTM(4, 3, bidirectional=True),
    "gru": lambda: nn.GRU(4, 3, 2),
    "codec": lambda: nn.Sequential(
        nn.Conv1d(6, 4, 3, 2, 1, groups=2, padding_mode="reflect"),
        nn.PReLU(4),
        nn.ConvTranspose1d(4, 2, 4, 2, 1),
        nn.InstanceNorm1d(2, affine=True, track_running_stats=True),
        nn.Upsample(scale_factor=1.5, mode="linear"),
    ),
    "image": lambda: nn.Sequential(
        nn.Unflatten(0, (2, 1)),
        nn.Conv2d(1, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.MaxPool2d(3, 2, 1),
        nn.ConvTranspose2d(4, 4, 2, 2, groups=2),
        nn.GroupNorm(2, 4),
        nn.PixelShuffle(2),
        nn.AdaptiveAvgPool2d((5, 3)),
        nn.RMSNorm(3),
    ),
    "spectrogram": lambda: Function(spectrogram),
    "cross entropy": lambda: Function(
        lambda x: F.cross_entropy(x, x.argmin(1), label_smoothing=0.1, ignore_index=2)
    ),
    "solve": lambda: Function(
        lambda x: torch.linalg.solve(x[:, :4] * 1j + 3 * torch.eye(4), x[:, 2:] + 0j)
    ),
}


def flat(results):
    return torch.cat([y.flatten() for y in pytree.tree_leaves(results)])


@pytest.mark.parametrize("layer", LAYERS)
def test_layer(layer):
    def scenario(call, model):
        x = leaf(2, 6, 4, dtype=torch.float64)
        with sdpa_kernel(SDPBackend.MATH):  # Eager's fused attention has no second derivative.
            return to_second_order(flat(call(x)), [x, *model.parameters()]), model.state_dict()

    assert_same(LAYERS[layer]().double(), scenario)


def test_weight_norm():
    """Eager's fused form has a wrong second derivative, so the reference is the formula."""
    direction, gain = leaf(4, 3, dtype=torch.float64), leaf(4, 1, dtype=torch.float64)
    fused = ssmc.compile(torch._weight_norm)(direction, gain, 0)
    formula = direction * gain / direction.norm(dim=1, keepdim=True)
    torch.testing.assert_close(*(to_second_order(y, [direction, gain]) for y in (fused, formula)))


@pytest.mark.parametrize("lengths", [tuple, torch.tensor])
def test_ctc(lengths):
    assert_same(ctc(lengths), lambda call, _: (y := call(x := leaf(2, 6, 4)), gradients(y, x)))


@pytest.mark.parametrize("layer", ["transformer", "lstm", "gru", "image"])
def test_as_a_gpu_records_it(layer, emulated):
    def scenario(call, _):
        with torch.no_grad():
            return call(torch.randn(2, 6, 4))

    assert_same(LAYERS[layer]().eval(), scenario, emulated.compile)


def test_an_eigendecomposition_in_set_up():
    def model(x, a):
        with torch.no_grad():
            values, vectors = torch.linalg.eig(a)
        return x * values.abs() * torch.linalg.inv(vectors).abs().sum()

    assert_same(model, lambda call, _: [call(leaf(3), torch.randn(3, 3)) for _ in range(2)])
