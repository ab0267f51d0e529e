"""`ssmc explain` says why a loop was not folded."""

import subprocess

import pytest
import torch
from cli.command import BINARY
from torch import nn

import ssmc


def growing(x):
    return torch.stack([x[:, : t + 1].mean(1).tanh() for t in range(x.shape[1])])


def shuffled(x):
    h = x[:, 0]
    for t in (3, 1, 4, 0, 5, 9, 2, 6, 8, 7):
        h = torch.tanh(h + x[:, t])
    return h


def own_weights(x):
    h, weights = x[:, 0], [x.sum(1) * (n + 0.5) for n in range(3)]
    for t in range(x.shape[1]):
        h = torch.tanh(h * weights[t * t % 3] + weights[t // 4])
    return h


def irregular(x):
    h = x[:, 0]
    for t in range(x.shape[1]):
        h = torch.tanh(h + x[:, t])
        if t in (2, 3, 5, 7):
            h = -h
    return h


def overlapping(x):
    h = x.clone()
    for t in range(x.shape[1] - 1):
        h[:, t : t + 2].mul_(0.5).tanh_()
    return h


def newton(x):
    y = x
    for _ in range(10):
        y = (y + x / y) / 2
    return y


def place(function, offset):
    return f"{__file__}:{function.__code__.co_firstlineno + offset}"


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (growing, f"the shape of slice at {place(growing, 1)} changes from step to step"),
        (shuffled, f"select at {place(shuffled, 3)} takes an operand that is not carried"),
        (own_weights, f"at {place(own_weights, 3)} takes an operand that is not carried"),
        (irregular, f"only some of its steps run neg at {place(irregular, 5)}"),
        (overlapping, f"mul at {place(overlapping, 3)} writes to memory that is also reached"),
        (newton, "it is short, and walks along no sequence"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_reason_names_the_line(function, reason):
    report = ssmc.explain(function, (torch.rand(2, 10, 3),))
    (line,) = (line for line in report.splitlines() if "stays unrolled" in line)
    assert reason in line


def test_an_exported_graph_keeps_the_reason(tmp_path):
    ssmc.export(growing, (torch.rand(2, 10, 3),), tmp_path / "model.json")
    report = subprocess.check_output([BINARY, "explain", tmp_path / "model.json"], text=True)
    assert "steps stays unrolled, because the shape of slice" in report


def test_layers_and_folded_loops_are_not_reported():
    class Deep(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(nn.GRU(3, 3, batch_first=True) for _ in range(9))

        def forward(self, x):
            for number, layer in enumerate(self.layers):
                x = x + layer(x)[0]
                if number % 4 == 1:
                    x = x.tanh()
            return x

    report = ssmc.explain(Deep(), (torch.rand(2, 10, 3),))
    assert "runs step by step" in report
    assert "stays unrolled" not in report


def norm(x):
    return x * x.square().mean(-1, keepdim=True).add(1e-6).rsqrt()


def straight(x):
    x = norm(norm(norm(x) + 1).sin())
    x = norm(norm(norm(x).cos()) * 2)
    x = norm(norm(norm(x) - 1).exp())
    return norm(x.tanh())


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(12))

    def forward(self, x):
        for layer in self.layers:
            x = norm(x + layer(norm(x)).relu())
        return x + sum(weight.square().sum() for weight in self.parameters())


@pytest.mark.parametrize("model", [straight, Residual()], ids=["helper", "residual"])
def test_other_repeated_code_is_not_reported(model):
    assert "stays unrolled" not in ssmc.explain(model, (torch.rand(2, 3),))
