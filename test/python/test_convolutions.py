"""Convolutions with short filters: the op, its kernels on each target, and what fuses with them."""

import random
import re

import pytest
import torch
import torch.nn.functional as F
from backends import CPU
from comparing import assert_same, gradients, leaf, to_second_order
from torch import nn

import ssmc

LAYERS = {
    "dilated": (lambda: nn.Conv1d(5, 18, 4, padding=5, dilation=3), (2, 5, 40)),
    "strided": (lambda: nn.Conv2d(3, 8, (3, 5), (2, 3), (1, 0)), (2, 3, 9, 20)),
    "grouped": (lambda: nn.Conv2d(12, 18, 3, padding="same", groups=3), (1, 12, 5, 4)),
    "depthwise": (lambda: nn.Conv1d(10, 10, 15, padding=7, groups=10), (2, 10, 21)),
    "transposed": (lambda: nn.ConvTranspose1d(8, 6, 7, 4, 2, 3, 2, dilation=2), (2, 8, 9)),
    "transposed image": (lambda: nn.ConvTranspose2d(4, 9, 2, 3), (1, 4, 3, 5)),
    "volume": (lambda: nn.Conv3d(4, 6, (3, 2, 2), (2, 1, 1), 1, groups=2), (2, 4, 5, 3, 3)),
    "transposed volume": (
        lambda: nn.ConvTranspose3d(4, 6, 2, (3, 1, 2), groups=2),
        (2, 4, 2, 3, 2),
    ),
    "no batch": (lambda: nn.Conv1d(4, 4, 3, padding=2, padding_mode="reflect"), (4, 11)),
    "one place": (lambda: nn.Conv2d(4, 8, 3, bias=False), (1, 4, 3, 3)),
}


def launches(report):
    return re.findall(r"\b(direct_conv|direct_corr|cudnn_conv|map|transpose)\b", report)


@pytest.mark.parametrize("name", LAYERS)
def test_two_derivatives(interpreter, name):
    make, shape = LAYERS[name]

    def scenario(call, model):
        x = leaf(*shape, dtype=torch.float64)
        return to_second_order(call(x), [x, *model.parameters()])

    assert_same(nn.Sequential(nn.Tanh(), make(), nn.Tanh()).double(), scenario)


class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Conv1d(4, 16, 4, 2, 1), nn.ConvTranspose1d(16, 4, 4, 2, 1)
        self.depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16)

    def forward(self, x):
        h = self.down(x.sin())
        return self.up(h + self.depthwise(h.unflatten(2, (4, -1))).flatten(2).tanh())


@pytest.mark.slow(autocast=[torch.bfloat16])
@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_compiled(backend, autocast):
    backend.assert_precise(Codec(), torch.randn(2, 4, 48), autocast=autocast)


class Causal(nn.Module):
    """The two usual spellings: zeros in front, and a longer result whose end is cut off."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv1d(8, 8, 3, dilation=2), nn.Conv1d(8, 8, 3, padding=2)
        self.third = nn.ConvTranspose1d(8, 8, 4, 2)

    def forward(self, x):
        x = self.second(self.first(F.pad(x.tanh(), (4, 0))).relu())[..., :-2].relu()
        return self.third(x)[..., 1:-2].sigmoid()


def test_neighbours_padding_and_cropping_join_the_kernel(interpreter):
    x = torch.randn(2, 8, 40)
    with torch.no_grad():
        report = ssmc.explain(Causal(), (x,))
    assert launches(report[report.index("Forward") :]) == ["direct_conv"] * 3
    CPU.assert_precise(Causal(), x)


def test_one_plan_serves_every_size(unoptimised):
    model = Causal()
    fast = ssmc.compile(model)
    for batch, length in [(2, 20), (3, 23), (4, 31), (5, 17), (2, 40), (6, 9)]:
        x = leaf(batch, 8, length)
        ours, theirs = fast(x), model(x)
        torch.testing.assert_close(ours, theirs)
        wanted = [x, *model.parameters()]
        torch.testing.assert_close(
            gradients(ours, wanted), gradients(theirs, wanted), rtol=1e-4, atol=1e-4
        )
    assert ssmc.stats(fast).compilations == 3


@pytest.mark.parametrize("allowed", [False, True])
def test_cudnn_follows_its_own_switch_for_tf32(emulated, monkeypatch, allowed):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allowed)
    model, x = nn.Conv1d(8, 8, 3, bias=False), torch.randn(1, 8, 10)
    with torch.no_grad():
        error = (emulated.compile(model)(x) - model(x)).abs().max()
    assert (1e-5 < error < 1e-2) if allowed else (error < 1e-5)


def test_a_filter_across_frequencies_streams(unoptimised):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(4, 4, (1, 3), padding=(0, 1))

        def forward(self, x):
            y = self.conv(x)
            return ssmc.nn.functional.linear_scan(y.sigmoid(), y, dim=2)

    model, x = Model(), torch.randn(1, 4, 12, 5)
    with torch.no_grad():
        stream = CPU.stream(model, x)
        first, state = stream(x[:, :, :5])
        rest, _ = stream(x[:, :, 5:], state=state)
        torch.testing.assert_close(torch.cat([first, rest], 2), model(x))


@pytest.mark.slow(seed=range(4, 60))
@pytest.mark.parametrize("seed", range(60))
def test_random_layers(interpreter, seed):
    pick = random.Random(seed)
    rank, transposed, groups = (
        pick.choice([1, 2, 3]),
        pick.random() < 0.4,
        pick.choice([1, 1, 2, 5]),
    )
    taps, stride, dilation, padding = (
        [pick.randint(low, 3) for _ in range(rank)] for low in (1, 1, 1, 0)
    )
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if transposed:
        options["output_padding"] = [
            pick.randrange(max(p)) for p in zip(stride, dilation, strict=True)
        ]
    kind = getattr(nn, f"Conv{'Transpose' * transposed}{rank}d")
    layer = kind(groups * pick.randint(1, 5), groups * pick.randint(1, 5), taps, **options)
    x = torch.randn(pick.randint(1, 3), layer.in_channels, *(pick.randint(7, 10) for _ in taps))
    x = x.movedim(1, -1).contiguous().movedim(-1, 1) if pick.random() < 0.5 else x
    CPU.assert_precise(nn.Sequential(nn.SiLU(), layer, nn.Tanh()), x)
