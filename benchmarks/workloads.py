"""The rows of the benchmark: models, sizes, and the least work that each needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from models import s4d, upstream
from models.stacks import GatedConv, LongConv, S4Stack
from torch import Tensor, nn

import ssmc

NAMES = ("s4d", "dplr", "gated", "conv")
MODES = {"s4d": "diag", "dplr": "dplr"}
DEPTH = 4

CONTESTANTS: dict[str, Callable[[nn.Module], Callable[..., Any]]] = {
    "ssmc": ssmc.compile,
    "fuse=False": lambda model: ssmc.compile(model, fuse=False),
    "eager": lambda model: model,
    "torch.compile": lambda model: torch.compile(model, dynamic=False),
}
PEERS = ("eager", "torch.compile")


@dataclass(frozen=True)
class Workload:
    name: str
    device: str
    batch: int
    width: int
    length: int

    def __str__(self) -> str:
        return f"{self.name} B{self.batch} H{self.width} L{self.length}"

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.device == "cuda" else torch.float32

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.device == "cuda")

    def model(self, depth: int = DEPTH) -> nn.Module:
        torch.manual_seed(0)
        if self.name in MODES:
            block = upstream.s4_block() if upstream.CHECKOUT else s4d.S4Block
            model = S4Stack(partial(block, mode=MODES[self.name]), self.width, self.length, depth)
            if self.name == "dplr":  # Its first call sets the kernel's length.
                with torch.no_grad():
                    model(torch.randn(1, 2, self.width))
            return model.to(self.device)
        layer = GatedConv if self.name == "gated" else LongConv
        return layer(self.width, self.length).to(self.device)

    def input(self) -> Tensor:
        if self.name != "conv":
            return torch.randn(self.batch, self.length, self.width, device=self.device)
        u = torch.randn(self.batch, self.width, self.length, device=self.device, dtype=self.dtype)
        return u.requires_grad_()

    def step(self, call: Callable[..., Any], model: nn.Module, x: Tensor) -> None:
        """Forward and backward, with the mean square output as the loss."""
        model.zero_grad()
        x.grad = None
        with self.autocast():
            y = call(x)
        y.square().mean().backward()

    @property
    def _elements(self) -> int:
        return self.batch * self.width * self.length

    @property
    def operations(self) -> float:
        """Backward does each product twice more. Pointwise work is not counted."""
        # A product of 64 x 64 blocks for each of a chunked SSM's three steps.
        ssm = 3 * 3 * 2 * 64
        # Five real transforms of twice the length: two in forward, three in backward.
        convolution = 5 * 5 * math.log2(2 * self.length)
        # Three sums over 64 poles at half as many points as steps, each with four numerators.
        cauchy = 3 * 64 * 4 * 8 / 2 / self.batch
        linear = 3 * 2 * self.width
        each = {
            "s4d": DEPTH * (2 * linear + ssm),
            "dplr": DEPTH * (2 * linear + convolution + cauchy),
            "gated": 4 * linear + convolution,
            "conv": convolution,
        }
        return self._elements * each[self.name]

    @property
    def bytes(self) -> int:
        """A layer reads its input twice and its cotangent, and writes its output and a gradient."""
        return 5 * self._elements * self.dtype.itemsize * (DEPTH if self.name in MODES else 1)


def standard(name: str, device: str) -> list[Workload]:
    if name == "conv":
        sizes = [(64, 1024), (16, 4096), (4, 16384), (16, 3000)]
        return [Workload(name, device, batch, 512, length) for batch, length in sizes]
    return [Workload(name, device, *((16, 512, 4096) if device == "cuda" else (8, 128, 1024)))]
