"""An activation is clipped under `no_grad`, and another rounded through `.data`. The values
change and the gradient paths stay; rewriting these writes as plain values loses or masks the
gradient."""

import torch
from torch import nn


class StraightThrough(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(5))

    def forward(self, x):
        clipped = 2 * x
        with torch.no_grad():
            clipped[:, 1:].clamp_(max=0.5)
        rounded = x + self.gain
        rounded.data.round_()
        return clipped.sin() * self.gain, rounded.square()


def build():
    return StraightThrough(), (torch.randn(4, 5, requires_grad=True),)
