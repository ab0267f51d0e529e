"""Graphs with symbolic sizes, made by putting formulas in place of the examples' prime numbers."""

import json

import torch
from torch import nn

import ssmc

BATCH, LENGTH, WIDTH = 7, 11, 4


def _with_formulas(item, primes):
    if isinstance(item, dict):
        return {key: _with_formulas(value, primes) for key, value in item.items()}
    if isinstance(item, list):
        return [_with_formulas(value, primes) for value in item]
    factors = []
    for prime, formula in primes.items():
        while type(item) is int and 0 < item < 2**40 and item % prime == 0:
            item //= prime
            factors.append(formula)
    return {"formula": ["*", item, *factors]} if factors else item


def make_symbolic(graph, primes, conditions=()):
    """Replaces each factor in `primes`, in shapes, strides and arguments, by its formula."""
    for value in graph["values"].values():
        value |= _with_formulas({key: value[key] for key in ("shape", "strides")}, primes)
    for node in graph["nodes"]:
        node["args"] = _with_formulas(node["args"], primes)
    return graph | {"version": 2, "conditions": list(conditions)}


def bounds(**sizes):
    """Takes the least, the example and the most of each size."""
    return {
        name: {"min": least, "example": example, "max": most}
        for name, (least, example, most) in sizes.items()
    }


def edit(path, primes, conditions=(), **keys):
    graph = make_symbolic(json.loads(path.read_text()), primes, conditions)
    path.write_text(json.dumps(graph | keys))


class Mixer(nn.Module):
    """A batch of one takes another path: no transform, no index, and no gradient for `gain`."""

    level: torch.Tensor

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)
        self.gain = nn.Parameter(torch.randn(WIDTH))
        self.register_buffer("level", torch.ones(WIDTH))

    def forward(self, x, carry, slot):
        y = (self.linear(x) * self.level * carry[:, None]).tanh()
        if len(x) == 1:
            y = y * self.gain.detach()
        else:
            y = torch.fft.fft(y * self.gain[slot], dim=1).real.contiguous()
        with torch.no_grad():
            carry.copy_(y.mean(1).cos())
            self.level.mul_(0.5)
        return y


def mixer(path, most_batch=9, most_length=40):
    """Exports a `Mixer` for any batch and at least two steps, and returns it."""
    torch.manual_seed(0)
    model = Mixer()

    def export(batch):
        x = torch.randn(batch, LENGTH, WIDTH, requires_grad=True)
        ssmc.export(model, (x, torch.ones(batch, WIDTH), torch.tensor([1])), path)

    export(1)
    single = make_symbolic(json.loads(path.read_text()), {LENGTH: "length"}, [["==", "batch", 1]])
    export(BATCH)
    edit(
        path,
        {BATCH: "batch", LENGTH: "length"},
        [["<", 1, "batch"]],
        sizes=bounds(batch=(1, BATCH, most_batch), length=(2, LENGTH, most_length)),
        alternatives=[single],
    )
    return model
