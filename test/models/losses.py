"""The losses of the xbm and penalty benchmarks."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

#: The stored rows that share a group, on average.
GROUP = 16


class HardTriplets(nn.Module):
    memory: Tensor
    groups: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("memory", torch.randn(size, width))
        self.register_buffer("groups", torch.randint(size // GROUP, (size,)))

    def forward(self, x: Tensor, groups: Tensor) -> Tensor:
        distance, same = torch.cdist(x, self.memory), groups[:, None] == self.groups
        return F.relu(
            (distance * same).amax(1) - distance.masked_fill(same, math.inf).amin(1) + 0.2
        )


class PenalisedCritic(nn.Module):
    """SoundStream's critic of waveforms. The wave must require a gradient."""

    def __init__(self, width: int = 1024) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Conv1d(1, 16, 15, padding=7)]
        for before, after in ((16, 64), (64, 256), (256, width), (width, width)):
            layers += [nn.LeakyReLU(0.1), nn.Conv1d(before, after, 41, 4, 20, groups=before // 4)]
        layers += [nn.LeakyReLU(0.1), nn.Conv1d(width, width, 5, padding=2)]
        self.critic = nn.Sequential(*layers, nn.LeakyReLU(0.1), nn.Conv1d(width, 1, 3, padding=1))

    def forward(self, wave: Tensor) -> Tensor:
        (slope,) = torch.autograd.grad(self.critic(wave).sum(), wave, create_graph=True)
        excess: Tensor = slope.flatten(1).norm(dim=1) - 1
        return excess
