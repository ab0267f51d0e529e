"""A block limits loud inputs, and chooses by `torch.cond`. The input grows from step to
step, so both branches are taken. A compiler can crash on the higher-order op."""

import torch
from torch import nn

STEPS = 3


class Limiter(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(4, 4)

    def forward(self, x):
        return torch.cond(
            x.abs().max() > 1.1, lambda y: torch.tanh(y), lambda y: 0.5 * y, (self.mix(x),)
        )


def build():
    return Limiter(), (torch.linspace(-1, 1, 12).view(3, 4).requires_grad_(),)
