"""Small causal models of one audio channel, as plug-ins have them.

`forward` takes a whole signal. `step` takes a block and the state, and gives the output and the
next state, as it must be written for a runtime that cannot derive it.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Lstm(nn.Module):
    """On [1, length, 1]."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.recurrence = nn.LSTM(1, width, batch_first=True)
        self.head = nn.Linear(width, 1)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.head(self.recurrence(x)[0])
        return y

    def default_state(self) -> list[Tensor]:
        return [torch.zeros(1, 1, self.head.in_features) for _ in range(2)]

    def step(self, x: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        y, after = self.recurrence(x, state)
        return self.head(y), *after


class Tcn(nn.Module):
    """Residual layers of three taps and tanh, whose dilation doubles, on [1, 1, length]."""

    def __init__(self, width: int = 16, depth: int = 10) -> None:
        super().__init__()
        self.stem = nn.Conv1d(1, width, 1)
        self.layers = nn.ModuleList(nn.Conv1d(width, width, 3, dilation=2**i) for i in range(depth))
        self.head = nn.Conv1d(width, 1, 1)
        self.reaches = [2 * 2**i for i in range(depth)]

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for layer, reach in zip(self.layers, self.reaches, strict=True):
            x = x + torch.tanh(layer(F.pad(x, (reach, 0))))
        y: Tensor = self.head(x)
        return y

    def default_state(self) -> list[Tensor]:
        return [torch.zeros(1, self.stem.out_channels, reach) for reach in self.reaches]

    def step(self, x: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """Each layer's padding is the end of its earlier input."""
        x, after = self.stem(x), []
        for layer, reach, padding in zip(self.layers, self.reaches, state, strict=True):
            padded = torch.cat([padding, x], 2)
            after.append(padded[..., -reach:])
            x = x + torch.tanh(layer(padded))
        return self.head(x), *after
